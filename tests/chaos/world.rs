//! The servers and the two hosts of a run. The steady host is never killed, so that its memory can
//! be watched. The victim is the host that faults kill.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use lapin::{options::QueueDeclareOptions, types::FieldTable};
use tokio::time::sleep;

use crate::{
    ledger::{Evidence, Ledger, Verdict},
    support::*,
    traffic::{Numbered, Traffic, id_of},
};

/// The retry delays in `CONFIG`. Each delay has a wait queue.
pub const RETRY_DELAYS: [&str; 3] = ["200ms", "500ms", "1s"];
/// The folder that really holds the archive. The hosts reach it through a symbolic link.
pub const ARCHIVE_FOLDER: &str = "disk";
/// After this long with no activity, a message that is still outstanding will never finish.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// After this long with no activity, no message is still on its way. It is longer than any retry
/// delay, and than the timeout in `BROKER_CONFIG`.
const SETTLE_TIME: Duration = Duration::from_secs(7);
/// By default, the broker waits three minutes before it repeats an unconfirmed move out of a wait
/// queue. This setting makes it five seconds.
const BROKER_CONFIG: &str = "[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 5000}]}].";
const CONFIG: &str = "
    store.url = '${STORE}'
    archive.path = 'archive'
    mail = { smtp_url = '${SMTP}', from = 'wharfage@example.com' }
    alerts = { to = ['ops@example.com'], interval = '2s' }
    queues.q.retention = '20s'
    queues.q.retry = { delays = ['200ms', '500ms', '1s'], max_attempts = 5 }
    plugins.test.path = 'test.wasm'
    plugins.test.timeout = '10s'
    plugins.test.allow = { kv = true, mail = ['*@example.com'] }
    routes = [
        { queue = 'ordered', task_type = 'TEST', handler = 'test' },
        { queue = 'q', task_type = 'TEST', handler = 'test' },
        { queue = 'q', task_type = 'TRACKED', handler = 'test', track.key = ['/id'] },
    ]

    [queues.ordered]
    name = '${Q}.ordered'
    id_from = '/id'
    order_by = 'header:x-kafka-key'
    # A dead letter would release its key, so these tasks must outlast every fault.
    retry = { delays = ['200ms', '500ms', '1s'], max_attempts = 100 }
";

/// Says which of the two hosts is meant.
#[derive(Clone, Copy, PartialEq)]
pub enum HostRole {
    Steady,
    Victim,
}

/// Everything that a fault can act on.
pub struct World {
    /// The steady host, and then the victim if it is running.
    pub hosts: Vec<Host>,
    pub rig: Rig,
    pub broker: PrivateBroker,
    pub kafka: Kafka,
    pub traffic: Arc<Traffic>,
    // The hosts reach each server through a proxy, which a fault can cut or stall.
    pub broker_proxy: Proxy,
    pub store_proxy: Proxy,
    pub mail_proxy: Proxy,
}

/// The part of an archive file that identifies its message.
#[derive(serde::Deserialize)]
struct ArchiveRecord {
    message: Numbered,
}

impl World {
    /// Starts the brokers and the proxies, and declares the queues. It does not start the hosts.
    pub async fn new(messages: usize, seed: u64) -> Self {
        let mut broker = PrivateBroker::new();
        broker.write("advanced.config", BROKER_CONFIG);
        broker.start().await;
        let kafka = Kafka::start(8);
        let config = format!("{CONFIG}{}", kafka.source("ordered"));
        let mut rig = Rig::on(&broker.url(), &config).await;
        let broker_proxy = Proxy::to(&broker.url()).await;
        let store_proxy = Proxy::to(&new_postgres_store().await).await;
        let mail_proxy = Proxy::to(&required_env("WHARFAGE_TEST_SMTP_URL")).await;
        rig.env.extend([
            ("AMQP_URL", format!("{}?heartbeat=4", broker_proxy.url)),
            ("STORE", store_proxy.url.clone()),
            ("SMTP", mail_proxy.url.clone()),
            ("WHARFAGE_LOG", "info,wharfage=debug,plugin=warn".to_owned()),
        ]);
        rig.write("test.wasm", test_plugin(0));
        std::fs::create_dir(rig.path(ARCHIVE_FOLDER)).unwrap();
        rig.ok("topology apply");
        let traffic = Traffic::start(Ledger::new(messages, seed), broker.url(), &kafka, &rig);
        let world = Self {
            hosts: Vec::new(),
            rig,
            broker,
            kafka,
            traffic,
            broker_proxy,
            store_proxy,
            mail_proxy,
        };
        world.link_archive_to(ARCHIVE_FOLDER);
        let_new_queues_be_saved().await;
        world
    }

    /// Atomically points the hosts' archive path at `target`, which need not be a folder.
    pub fn link_archive_to(&self, target: &str) {
        std::os::unix::fs::symlink(target, self.rig.path("archive.new")).unwrap();
        std::fs::rename(self.rig.path("archive.new"), self.rig.path("archive")).unwrap();
    }

    /// Starts each host that is not running.
    pub async fn start_hosts(&mut self) {
        while self.hosts.len() < 2 {
            let role = if self.hosts.is_empty() {
                HostRole::Steady
            } else {
                HostRole::Victim
            };
            let host = self.rig.start().await;
            self.traffic.follow_log(host.open_log(), role);
            self.hosts.push(host);
        }
    }

    /// Returns the host that is never killed.
    pub fn steady(&self) -> &Host {
        &self.hosts[0]
    }

    /// Returns the host that faults kill.
    pub fn victim(&self) -> &Host {
        &self.hosts[1]
    }

    /// Kills the victim with SIGKILL, which is what dropping a host does.
    pub fn kill_victim(&mut self) {
        self.hosts.pop();
    }

    /// Returns whether any confirmed message has yet to finish.
    pub fn has_outstanding_messages(&self) -> bool {
        self.traffic.ledger.lock().outstanding > 0
    }

    /// Waits until both hosts are ready again. Returns whether every message then finished with no
    /// further help.
    pub async fn recover(&mut self) -> bool {
        self.start_hosts().await;
        for host in &self.hosts {
            host.wait_until_ready().await;
        }
        // The fault may have ended the rig's own connection.
        self.rig.amqp = Amqp::connect(&self.broker.url()).await;
        self.wait_until(|outstanding, idle_time| outstanding == 0 || idle_time > STALL_TIMEOUT)
            .await;
        !self.has_outstanding_messages()
    }

    /// Waits until every message has finished, and so have any duplicates and redriven letters.
    pub async fn wait_until_idle(&self) {
        self.wait_until(|outstanding, idle_time| {
            let required = if outstanding == 0 {
                SETTLE_TIME
            } else {
                STALL_TIMEOUT
            };
            idle_time > required
        })
        .await;
    }

    /// Polls the ledger until `is_over` returns true. It receives the number of outstanding
    /// messages, and the time since the last activity.
    async fn wait_until(&self, is_over: impl Fn(usize, Duration) -> bool) {
        let mut last_activity = 0;
        let mut idle_since = Instant::now();
        loop {
            let outstanding = {
                let ledger = self.traffic.ledger.lock();
                if ledger.activity != last_activity {
                    last_activity = ledger.activity;
                    idle_since = Instant::now();
                }
                ledger.outstanding
            };
            if is_over(outstanding, idle_since.elapsed()) {
                return;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Takes every letter out of the dead-letter queue, and records it in the ledger.
    pub async fn take_letters(&self) {
        for id in self.drain(&self.rig.dlq).await {
            self.traffic.ledger.lock().record(id, Evidence::DeadLetter);
        }
    }

    /// Takes every message out of a queue, and returns their ids. A host's scan can hide messages
    /// for a moment, so the queue must have no message and no consumer twice in a row.
    async fn drain(&self, queue: &str) -> Vec<usize> {
        let mut ids = Vec::new();
        let mut empty_readings = 0;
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
            let reading = amqp
                .channel
                .queue_declare(queue.into(), passive, FieldTable::default())
                .await
                .unwrap();
            if reading.message_count() == 0 && reading.consumer_count() == 0 {
                empty_readings += 1;
            } else {
                empty_readings = 0;
            }
        }
        ids
    }

    /// Stops the hosts, looks for messages in every queue and in the archive, and judges the run.
    pub async fn finish(mut self) -> Verdict {
        self.wait_until_idle().await;
        self.take_letters().await;
        // The letters that expired last need time to become archive files.
        sleep(SETTLE_TIME).await;
        for host in &mut self.hosts {
            host.stop().await;
        }

        let work_queue = &self.rig.queue;
        let mut still_queued = BTreeSet::new();
        for queue in [work_queue, &self.rig.named("ordered")] {
            for delay in RETRY_DELAYS {
                still_queued.extend(self.drain(&Self::wait_queue(queue, delay)).await);
            }
            still_queued.extend(self.drain(queue).await);
        }
        still_queued.extend(self.drain(&format!("{work_queue}_archive")).await);

        let mut ledger = self.traffic.ledger.lock();
        for id in self.archived_ids() {
            ledger.record(id, Evidence::ArchiveFile);
        }
        ledger.verdict(&still_queued)
    }

    /// Returns the broker's name for the wait queue of one of the retry delays.
    pub fn wait_queue(work_queue: &str, delay: &str) -> String {
        format!("{work_queue}.retry.{delay}")
    }

    /// Returns the id of the message in each archive file.
    fn archived_ids(&self) -> Vec<usize> {
        let mut ids = Vec::new();
        for entry in walkdir::WalkDir::new(self.rig.path(ARCHIVE_FOLDER)) {
            let entry = entry.unwrap();
            if entry.file_name().to_string_lossy().ends_with(".json") {
                let bytes = std::fs::read(entry.path()).unwrap();
                let record: ArchiveRecord = serde_json::from_slice(&bytes).unwrap();
                ids.push(record.message.id);
            }
        }
        ids
    }
}
