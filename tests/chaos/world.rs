//! The servers and hosts of a run. One host is never killed, so that its memory can be watched.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use lapin::{options::QueueDeclareOptions, types::FieldTable};
use tokio::time::sleep;

use crate::{
    ledger::{Ledger, Sign, Verdict},
    support::*,
    traffic::{Numbered, Traffic, id_of},
};

pub const DELAYS: [&str; 3] = ["200ms", "500ms", "1s"];
/// With no sign of life for this long, whatever is still out is not coming.
const PATIENCE: Duration = Duration::from_secs(30);
/// Longer than any delay, and than the broker's wait below.
const QUIET: Duration = Duration::from_secs(7);
/// The broker repeats an unconfirmed move out of a wait queue after three minutes, unless it is told otherwise.
const ADVANCED: &str = "[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 5000}]}].";
const CONFIG: &str = "
    store.url = '${STORE}'
    archive.path = 'archive'
    mail = { smtp_url = '${SMTP}', from = 'wharfage@example.com' }
    alerts = { to = ['ops@example.com'], interval = '2s' }
    queues.q = { retention = '20s', retry = { delays = ['200ms', '500ms', '1s'], max_attempts = 5 } }
    plugins.test = { path = 'test.wasm', timeout = '10s', allow = { kv = true, mail = ['*@example.com'] } }
    routes = [
        { queue = 'q', task_type = 'TEST', handler = 'test' },
        { queue = 'q', task_type = 'TRACKED', handler = 'test', track.key = ['/id'] },
    ]
";

pub struct World {
    pub hosts: Vec<Host>,
    pub rig: Rig,
    pub broker: OwnBroker,
    pub traffic: Arc<Traffic>,
    /// Between the hosts and each server.
    pub to_broker: Proxy,
    pub to_store: Proxy,
    pub to_mail: Proxy,
}

impl World {
    pub async fn new(messages: usize, seed: u64) -> Self {
        let mut broker = OwnBroker::new();
        broker.write("advanced.config", ADVANCED);
        broker.start().await;
        let mut rig = Rig::on(&broker.url(), CONFIG).await;
        let to_broker = Proxy::to(&broker.url()).await;
        let to_store = Proxy::to(&new_postgres_store().await).await;
        let to_mail = Proxy::to(&from_script("WHARFAGE_TEST_SMTP_URL")).await;
        rig.env.extend([
            ("AMQP_URL", format!("{}?heartbeat=4", to_broker.url)),
            ("STORE", to_store.url.clone()),
            ("SMTP", to_mail.url.clone()),
            ("WHARFAGE_LOG", "info,wharfage=debug,plugin=warn".to_owned()),
        ]);
        rig.write("test.wasm", test_plugin(0));
        std::fs::create_dir(rig.path("disk")).unwrap();
        rig.ok("topology apply");
        let traffic = Traffic::start(Ledger::new(messages, seed), broker.url(), &rig);
        let world = Self {
            hosts: Vec::new(),
            rig,
            broker,
            traffic,
            to_broker,
            to_store,
            to_mail,
        };
        world.mount_archive("disk");
        let_new_queues_be_saved().await;
        world
    }

    /// Points the archive at a folder, or at something that is none.
    pub fn mount_archive(&self, target: &str) {
        std::os::unix::fs::symlink(target, self.rig.path("archive.new")).unwrap();
        std::fs::rename(self.rig.path("archive.new"), self.rig.path("archive")).unwrap();
    }

    pub async fn start_hosts(&mut self) {
        while self.hosts.len() < 2 {
            let host = self.rig.start().await;
            self.traffic.follow(host.open_log(), self.hosts.is_empty());
            self.hosts.push(host);
        }
    }

    pub fn steady(&self) -> &Host {
        &self.hosts[0]
    }

    pub fn victim(&self) -> &Host {
        &self.hosts[1]
    }

    /// Waits until the hosts are back, and says whether every message then ended with no further help.
    pub async fn recover(&mut self) -> bool {
        self.start_hosts().await;
        for host in &self.hosts {
            host.wait_until_ready().await;
        }
        self.rig.amqp = Amqp::connect(&self.broker.url()).await;
        self.wait(|outstanding, still| outstanding == 0 || still > PATIENCE)
            .await;
        self.traffic.ledger.lock().outstanding == 0
    }

    /// Waits until every message has ended, and so have their duplicates and redriven letters.
    pub async fn quieten(&self) {
        self.wait(|outstanding, still| still > if outstanding == 0 { QUIET } else { PATIENCE })
            .await;
    }

    async fn wait(&self, is_over: impl Fn(usize, Duration) -> bool) {
        let (mut seen, mut since) = (0, Instant::now());
        loop {
            let (outstanding, activity) = {
                let ledger = self.traffic.ledger.lock();
                (ledger.outstanding, ledger.activity)
            };
            if std::mem::replace(&mut seen, activity) != activity {
                since = Instant::now();
            }
            if is_over(outstanding, since.elapsed()) {
                return;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Takes every letter out of the dead-letter queue, and into the ledger.
    pub async fn take_letters(&self) {
        for id in self.empty(&self.rig.dlq).await {
            self.traffic.ledger.lock().note(id, Sign::Letter);
        }
    }

    /// A host's scan can hide messages for a moment, so only two readings with no consumer end it.
    async fn empty(&self, queue: &str) -> Vec<usize> {
        let (mut ids, mut empty_readings) = (Vec::new(), 0);
        let amqp = Amqp::connect(&self.broker.url()).await;
        while empty_readings < 2 && amqp.depth(queue).await.is_some() {
            while let Some(message) = amqp
                .channel
                .basic_get(queue.into(), Default::default())
                .await
                .unwrap()
            {
                ids.push(id_of(&message.data));
                message.ack(Default::default()).await.unwrap();
            }
            sleep(Duration::from_millis(300)).await;
            let passive = QueueDeclareOptions::default().passive();
            let left = amqp
                .channel
                .queue_declare(queue.into(), passive, FieldTable::default())
                .await
                .unwrap();
            empty_readings = if left.message_count() + left.consumer_count() == 0 {
                empty_readings + 1
            } else {
                0
            };
        }
        ids
    }

    pub async fn finish(mut self) -> Verdict {
        self.quieten().await;
        self.take_letters().await;
        // For the letters that expired last to become files.
        sleep(QUIET).await;
        for host in &mut self.hosts {
            host.stop().await;
        }
        let (work, mut still_queued) = (&self.rig.queue, BTreeSet::new());
        let waits = DELAYS.map(|delay| format!("{work}.retry.{delay}"));
        for queue in waits
            .into_iter()
            .chain([work.clone(), format!("{work}_archive")])
        {
            still_queued.extend(self.empty(&queue).await);
        }
        #[derive(serde::Deserialize)]
        struct Record {
            message: Numbered,
        }
        let mut ledger = self.traffic.ledger.lock();
        for file in walkdir::WalkDir::new(self.rig.path("disk"))
            .into_iter()
            .map(Result::unwrap)
        {
            if file.file_name().to_string_lossy().ends_with(".json") {
                let record: Record =
                    serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
                ledger.note(record.message.id, Sign::File);
            }
        }
        ledger.verdict(&still_queued)
    }
}
