//! The engine's rules, tested with no broker and no WebAssembly, on a paused clock.
//!
//! Each message's body is a [`Script`] for a fake plugin.

mod connections;
mod dispositions;
mod memory;
mod slots;
mod timing;

use std::{io::Write, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::{
    config::{self, Config, DatabaseUrl, LiveConfig, Route, tests::config},
    mail::{Mail, MailError},
    model::{Failure, HoldReason, Message, Outcome, Verdict},
    plugins::{ClassifierError, Effect, Invocation, Run, Runnable, capabilities::outbox::Sender},
    storage::store::Store,
};

/// Long enough to stand for a handler that hangs.
const HOUR_MS: u64 = 3_600_000;

/// What the fake plugin does, in the order of these fields.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Script {
    /// Takes a connection to each of these databases, and sleeps after each.
    databases: Vec<String>,
    sleep_ms: u64,
    defer_ms: Option<u64>,
    /// Fails with this reason.
    fail: Option<String>,
    /// Publishes a message with this routing key. The key "refused" is never confirmed.
    publish: Option<String>,
}

struct Rig {
    config: LiveConfig,
    scheduler: Arc<Scheduler>,
    store: Store,
    draining: CancellationToken,
    delivery_lost: CancellationToken,
    began: Instant,
    /// The id of each task that has started, and the time on the paused clock.
    starts: Mutex<Vec<(String, Duration)>>,
    published: Mutex<Vec<String>>,
    _folder: tempfile::TempDir,
}

/// Returns a configuration with one queue `q`, one plugin `p` and one route, and these extra keys.
fn configuration(queue: &str, plugin: &str, route: &str, rest: &str) -> Arc<Config> {
    config(&format!(
        "{rest}
         [queues.q]
         id_from = '/id'
         partner_from = '/partner'
         retry = {{ delays = ['5s', '1m'], max_attempts = 3 }}
         {queue}
         [plugins.p]
         path = 'p.wasm'
         timeout = '10m'
         {plugin}
         [[routes]]
         queue = 'q'
         task_type = '*'
         handler = 'p'
         {route}"
    ))
}

fn plain(body: Value) -> Message {
    Message {
        body: body.to_string().into(),
        ..Message::default()
    }
}

/// Returns a compressed message whose body inflates to about `bytes`.
fn gzipped(mut body: Value, bytes: usize) -> Message {
    body["padding"] = "x".repeat(bytes).into();
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(body.to_string().as_bytes()).unwrap();
    let mut message = Message {
        body: encoder.finish().unwrap().into(),
        ..Message::default()
    };
    message.properties.content_encoding = Some("gzip".to_owned());
    message
}

/// Describes a disposition in a few words.
fn describe(disposition: &Disposition) -> String {
    let failure = |diagnosis: &Diagnosis| {
        let code = diagnosis.classification.code.as_deref().unwrap_or("-");
        format!("{} {code}", diagnosis.classification.category)
    };
    match disposition {
        Disposition::Done(_) => "done".to_owned(),
        Disposition::Hold(wait, reason) => format!("hold {:?} {reason:?}", wait.total()),
        Disposition::Retry(wait, diagnosis) => {
            format!("retry {:?} {}", wait.total(), failure(diagnosis))
        }
        Disposition::DeadLetter(diagnosis) => format!("dead letter {}", failure(diagnosis)),
        Disposition::Archive(diagnosis) => format!("archive {}", failure(diagnosis)),
        other => format!("{other:?}"),
    }
}

impl Rig {
    fn new(config: Arc<Config>) -> Arc<Self> {
        let folder = tempfile::tempdir().unwrap();
        let scheduler = Scheduler::new(&config);
        let reviewed = scheduler.clone();
        tokio::spawn(async move {
            loop {
                sleep(Scheduler::REVIEW_INTERVAL).await;
                reviewed.review();
            }
        });
        Arc::new(Self {
            config: LiveConfig::new(config),
            scheduler,
            store: Store::new(&DatabaseUrl::Sqlite(folder.path().join("store.db"))).unwrap(),
            draining: CancellationToken::new(),
            delivery_lost: CancellationToken::new(),
            began: Instant::now(),
            starts: Mutex::default(),
            published: Mutex::default(),
            _folder: folder,
        })
    }

    async fn accept_from(&self, origin: Origin, message: Message) -> Accepted {
        let config = self.config.get();
        accept(&self.scheduler, &config, &config.queues[0], message, origin).await
    }

    async fn accept(&self, message: Message) -> Accepted {
        let prefetch = self.config.get().queues[0].prefetch;
        self.accept_from(Origin::Consumer { prefetch }, message)
            .await
    }

    /// Executes a message in a task of its own, as the worker does.
    fn spawn(self: &Arc<Self>, mut accepted: Accepted) -> JoinHandle<Disposition> {
        let rig = self.clone();
        tokio::spawn(async move {
            loop {
                let ports = TestPorts {
                    rig: &rig,
                    routed: accepted.routed(),
                };
                match execute(&mut accepted, &ports).await {
                    Disposition::Reroute => {
                        let config = rig.config.get();
                        accepted.reroute(&config, &config.queues[0]).await;
                    }
                    disposition => return disposition,
                }
            }
        })
    }

    async fn send(self: &Arc<Self>, message: Message) -> JoinHandle<Disposition> {
        self.spawn(self.accept(message).await)
    }

    async fn send_many(
        self: &Arc<Self>,
        count: usize,
        message: Message,
    ) -> Vec<JoinHandle<Disposition>> {
        let mut tasks = Vec::new();
        for _ in 0..count {
            tasks.push(self.send(message.clone()).await);
        }
        tasks
    }

    /// Executes one message to its end, and describes its disposition.
    async fn run(self: &Arc<Self>, body: Value) -> String {
        describe(&self.send(plain(body)).await.await.unwrap())
    }

    fn started_ids(&self) -> Vec<String> {
        self.starts
            .lock()
            .iter()
            .map(|(id, _)| id.clone())
            .collect()
    }

    fn start_time(&self, id: &str) -> Duration {
        self.starts
            .lock()
            .iter()
            .find(|(other, _)| other == id)
            .unwrap()
            .1
    }

    fn running(&self, partner: &str) -> u32 {
        let loads = self.scheduler.loads("q");
        let lane = loads
            .iter()
            .find(|load| load.partner.as_deref() == Some(partner));
        lane.map_or(0, |lane| lane.running)
    }

    async fn follow(&self, script: Script, invocation: &Invocation<'_>) -> (Outcome, Vec<Effect>) {
        let config = self.config.get();
        let pause = Duration::from_millis(script.sleep_ms);
        let mut connections = Vec::new();
        for name in &script.databases {
            match invocation
                .connections
                .acquire(&config.databases[name])
                .await
            {
                Ok(permit) => connections.push(permit),
                Err(reason) => return (Outcome::Held(reason), Vec::new()),
            }
            sleep(pause).await;
        }
        if script.databases.is_empty() {
            sleep(pause).await;
        }
        if let Some(ms) = script.defer_ms {
            return (Outcome::Deferred(Duration::from_millis(ms)), Vec::new());
        }
        if let Some(reason) = script.fail {
            let failure = Failure {
                reason,
                ..Failure::default()
            };
            return (Outcome::Failed(failure), Vec::new());
        }
        let message = script.publish.map(|routing_key| Message {
            routing_key,
            ..Message::default()
        });
        let delay = None;
        let effects = message.map(|message| {
            Effect::Publish(vec![crate::plugins::capabilities::outbox::Outgoing {
                message,
                delay,
            }])
        });
        (Outcome::Done, effects.into_iter().collect())
    }
}

/// Describes the disposition of each task that has one by now, and removes those tasks.
async fn take_finished(tasks: &mut Vec<JoinHandle<Disposition>>) -> Vec<String> {
    let mut descriptions = Vec::new();
    for task in tasks.extract_if(.., |task| task.is_finished()) {
        descriptions.push(describe(&task.await.unwrap()));
    }
    descriptions
}

impl Runnable for Rig {
    fn digest(&self) -> &str {
        "fake"
    }

    fn handle<'a>(&'a self, invocation: &'a Invocation) -> BoxFuture<'a, Run> {
        Box::pin(async move {
            let task = invocation.task;
            let started = Instant::now();
            self.starts
                .lock()
                .push((task.id.clone(), started - self.began));
            let script: Script = serde_json::from_slice(&task.body).unwrap();
            // As with a real plugin, waits for a connection are not part of the run's time.
            let sleeps = script.databases.len().max(1) as u64;
            let took = Duration::from_millis(script.sleep_ms * sleeps);
            let (outcome, effects) = self.follow(script, invocation).await;
            Run {
                outcome,
                effects,
                took,
                taped: None,
            }
        })
    }

    /// Crashes on the reason "break", and gives a reason "category NAME" that category.
    fn classify<'a>(
        &'a self,
        _: &'a Invocation,
        failure: &'a Failure,
    ) -> BoxFuture<'a, Result<Option<Verdict>, ClassifierError>> {
        Box::pin(async move {
            if failure.reason.contains("break") {
                return Err(ClassifierError::Failed("it crashed".to_owned()));
            }
            Ok(failure
                .reason
                .strip_prefix("category ")
                .map(|name| Verdict {
                    category: name.to_owned(),
                    ..Verdict::default()
                }))
        })
    }
}

impl Sender for Rig {
    fn reply<'a>(&'a self, message: &'a Message) -> BoxFuture<'a, Result<(), String>> {
        self.publish(message)
    }

    fn publish<'a>(&'a self, message: &'a Message) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async move {
            if message.routing_key == "refused" {
                return Err("no queue took it".to_owned());
            }
            self.published.lock().push(message.routing_key.clone());
            Ok(())
        })
    }

    fn mail<'a>(&'a self, _: &'a config::Plugin, _: Mail) -> BoxFuture<'a, Result<(), MailError>> {
        unreachable!("no script sends mail")
    }
}

struct TestPorts<'a> {
    rig: &'a Rig,
    routed: Arc<RoutedMessage>,
}

impl Ports for TestPorts<'_> {
    fn handler(&self, _: &Route) -> &dyn Runnable {
        self.rig
    }

    fn classifier(&self) -> Option<(&str, &dyn Runnable)> {
        Some((&self.routed.classifier()?.name, self.rig))
    }

    fn commit_target(&self) -> Option<CommitTarget<'_>> {
        Some(CommitTarget {
            store: &self.rig.store,
            sender: self.rig,
        })
    }

    fn is_outdated(&self) -> bool {
        !Arc::ptr_eq(&self.routed.config, &self.rig.config.get())
    }

    fn delivery_state(&self) -> DeliveryState {
        if self.rig.delivery_lost.is_cancelled() {
            DeliveryState::Lost
        } else if self.rig.draining.is_cancelled() {
            DeliveryState::Draining
        } else {
            DeliveryState::Live
        }
    }

    fn draining(&self) -> impl Future<Output = ()> + Send {
        self.rig.draining.cancelled()
    }

    fn delivery_lost(&self) -> impl Future<Output = ()> + Send {
        self.rig.delivery_lost.cancelled()
    }
}
