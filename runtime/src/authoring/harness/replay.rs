//! Replaying a recorded run. The recording stands in for the configuration and for the world.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Error, Result, ensure};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Harness, Report, input};
use crate::{
    config::{self, DatabaseUrl, Limits, Route, Secret, Settings},
    engine::{self, CommitTarget, Event, Origin, Ports, Scheduler},
    model::{Failure, Task, payload},
    plugins::{
        Backends, Observer, Plugin, Runnable, Simulation,
        capabilities::http::{Replies, Reply},
        recording::{Answer, Matching, Playback, PlayedCall, Recording},
        sandbox::{Code, Export},
    },
    storage::store::Store,
};

/// A recording with the body of its letter, which is all that a replay needs. `--save-case` writes
/// this as JSON.
#[derive(Serialize)]
pub struct Incident {
    #[serde(flatten)]
    pub recording: Recording,
    #[serde(with = "payload")]
    pub body: Vec<u8>,
}

/// What a test case changes about a recording.
#[derive(Default)]
pub struct Overrides {
    pub settings: Settings,
    /// The names of settings and secrets that the plugin must do without.
    pub unset: Vec<String>,
    /// These answer requests before the recording is asked.
    pub replies: Vec<Reply>,
}

/// The result of a replay.
pub struct Replay {
    pub report: Report,
    /// Each call that the plugin made, with the recorded answer that it got.
    pub calls: Vec<(PlayedCall, Option<Answer>)>,
    pub failure: Option<Failure>,
}

impl Incident {
    pub fn read(file: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct WithBody {
            #[serde(with = "payload")]
            body: Vec<u8>,
        }
        let read = || -> Result<Self> {
            let bytes = std::fs::read(file)?;
            let recording = Recording::parse(&bytes).map_err(Error::msg)?;
            let json = crate::model::text::decode_file(&bytes).map_err(Error::msg)?;
            let WithBody { body } = serde_json::from_str(&json)?;
            Ok(Self { recording, body })
        };
        read().with_context(|| format!("cannot read the recording {}", file.display()))
    }

    /// Runs `code` on the letter, with each of its calls answered from the recording. Nothing is
    /// sent, and no file or database is opened.
    pub async fn replay(&self, code: Arc<Code>, overrides: Overrides) -> Result<Replay> {
        ensure!(
            code.exports(Export::Handler),
            "the plugin exports no handler"
        );
        let config = Harness::config_for_any_message(false)?.accept()?;
        let (Some(queue), Some(route)) = (config.queues.first(), config.routes.first()) else {
            unreachable!("that configuration has a queue and a route");
        };
        let plugin = self.plugin_config(&route.handler.plugin, &overrides);
        let body = Bytes::copy_from_slice(&self.body);
        let observer = Observer {
            simulation: Some(Simulation::Replay(Replies::new(overrides.replies))),
            playback: Some(Playback::new(
                self.recording.clone(),
                &body,
                &plugin,
                Matching::Offline,
            )),
            ..Observer::default()
        };
        // The store opens only when it is first used, and a replay never uses it.
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let backends = Backends {
            store: Arc::new(Store::new(&DatabaseUrl::Sqlite(
                folder.path().join("store.db"),
            ))?),
            databases: Vec::new(),
        };
        let ports = ReplayPorts {
            plugin: Plugin::new(Arc::new(plugin), code, self.limits(config.limits), backends),
            task: self.recording.task.with_body(body),
            observer: Arc::new(observer),
            took: Mutex::default(),
        };
        // The engine needs a message to route. The plugin gets the recorded task in its place.
        let message = input::json_message(Bytes::from_static(b"{}"));
        let scheduler = Scheduler::new(&config);
        let mut accepted =
            engine::accept(&scheduler, &config, queue, message, Origin::DryRun).await;
        let disposition = engine::execute(&mut accepted, &ports).await;

        let mut report = Report::new(&accepted.routed());
        report.add_replayed(&self.recording, &disposition);
        report.set_run_time(*ports.took.lock());
        report.add_transcript(std::mem::take(&mut ports.observer.transcript.lock()));
        let calls = ports.calls();
        report.faults.extend(ports.faults(&calls));
        Ok(Replay {
            report,
            calls,
            failure: disposition
                .diagnosis()
                .map(|diagnosis| diagnosis.failure.clone()),
        })
    }

    fn plugin_config(&self, base: &config::Plugin, overrides: &Overrides) -> config::Plugin {
        let recording = &self.recording;
        let is_set = |(name, _): &(String, String)| !overrides.unset.contains(name);
        let settings = recording.settings.clone().into_iter();
        let secrets = recording.secrets.clone().into_iter().filter(is_set);
        let secrets: BTreeMap<_, _> = secrets
            .map(|(name, value)| (name, Secret::new(value)))
            .collect();
        config::Plugin {
            name: recording.plugin.name.clone(),
            timeout: Duration::from_millis(recording.plugin.timeout_ms),
            memory: recording.plugin.memory_bytes,
            settings: settings
                .chain(overrides.settings.clone())
                .filter(is_set)
                .collect(),
            secrets,
            ..base.clone()
        }
    }

    /// The host's limits may have been higher than the defaults. Where a call went over one, the
    /// recording has the error.
    fn limits(&self, defaults: Limits) -> Limits {
        Limits {
            reason: self.recording.plugin.max_reason_bytes,
            log: 64 << 20,
            outbox: 1 << 30,
            keys: 256 << 20,
            http: 1 << 30,
            ..defaults
        }
    }
}

/// What the engine gets from a replay. No classifier runs, and nothing is committed.
struct ReplayPorts {
    plugin: Plugin,
    task: Task,
    observer: Arc<Observer>,
    took: Mutex<Duration>,
}

impl ReplayPorts {
    fn calls(&self) -> Vec<(PlayedCall, Option<Answer>)> {
        let mut calls = Vec::new();
        if let Some(playback) = &self.observer.playback {
            for call in playback.calls() {
                let answer = playback.answer_from(call.source);
                calls.push((call, answer));
            }
        }
        calls
    }

    /// A case proves nothing if the plugin went without an answer, or left one of its replies.
    fn faults(&self, calls: &[(PlayedCall, Option<Answer>)]) -> Vec<String> {
        let mut faults = Vec::new();
        for (call, _) in calls {
            if call.source.has_no_answer() {
                faults.push(format!(
                    "the recording has no answer for {:.300}",
                    call.question.to_string()
                ));
            }
        }
        if let Some(Simulation::Replay(replies)) = &self.observer.simulation {
            for unused in replies.take_unused() {
                faults.push(format!("no request took the reply for {}", unused.url));
            }
        }
        faults
    }
}

impl Ports for ReplayPorts {
    fn handler(&self, _: &Route) -> &dyn Runnable {
        &self.plugin
    }

    fn classifier(&self) -> Option<(&str, &dyn Runnable)> {
        None
    }

    fn commit_target(&self) -> Option<CommitTarget<'_>> {
        None
    }

    fn adjust_task(&self, task: &mut Task) {
        task.clone_from(&self.task);
    }

    fn observer(&self) -> Option<Arc<Observer>> {
        Some(self.observer.clone())
    }

    fn notify(&self, event: Event) {
        if let Event::HandlerReturned(took) = event {
            *self.took.lock() = took;
        }
    }
}
