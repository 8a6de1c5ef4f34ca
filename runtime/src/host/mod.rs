//! The running host: it builds every part, connects them, and starts and stops their services.

mod alerts;
mod queue_runtime;
mod reload;
mod sources;
mod sweeper;

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use queue_runtime::QueueRuntimes;
use reload::Reloader;
pub use reload::reject_unapplied_files;
use sources::RunningSources;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::{
    access::Access,
    alerts::{Alerts, Reports},
    config::{Config, LiveConfig, Location},
    dlq::{Dlq, DlqParts, archiver::Archiver, policy_limits::PolicyLimits},
    engine::Scheduler,
    history::History,
    mail::Mailer,
    plugins::{
        registry::{Registry, Snapshot},
        sandbox::Sandbox,
    },
    queues::{
        Settler, SharedHolds, Worker,
        hurry::{Hurrier, Release},
        monitor::Monitor,
    },
    rabbitmq::{Broker, topology::Topology},
    releases::Releases,
    sources::{Destinations, schedule::Schedules},
    storage::{
        archive,
        store::{Recorder, Store},
    },
    supervisor::{PanicLog, Supervisor},
};

/// At a stop, background work gets at least this long to finish, even if `limits.drain` is shorter.
const MIN_STOP_TIME: Duration = Duration::from_secs(1);

const READINESS_INTERVAL: Duration = Duration::from_millis(100);
/// A request with a stored token reads the tokens itself. This finds a partner's token that was
/// made on another replica, and closes this replica's metrics too.
const TOKENS_INTERVAL: Duration = Duration::from_secs(5);
const MAX_HISTORY_CLOSE_TIME: Duration = Duration::from_secs(5);

/// The parts that `run --only` chooses among.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    Worker,
    Archive,
    Alerts,
    Api,
}

/// One running process. Nothing in it connects to anything until it is first used.
pub struct Host {
    pub config: LiveConfig,
    pub access: Access,
    pub broker: Arc<Broker>,
    pub topology: Arc<Topology>,
    pub store: Arc<Store>,
    pub mailer: Arc<Mailer>,
    pub policy_limits: Arc<PolicyLimits>,
    pub dlq: Arc<Dlq>,
    pub history: Arc<History>,
    pub hurrier: Hurrier,
    pub monitor: Monitor,
    pub alerts: Alerts,
    pub archiver: Archiver,
    pub archive: Arc<archive::Writer>,
    pub reloader: Reloader,
    pub sources: RunningSources,
    pub schedules: Schedules,
    /// These two are set once the plugins are loaded, if the process runs the worker.
    pub worker: OnceLock<Arc<Worker>>,
    pub releases: OnceLock<Arc<Releases>>,
    /// Runs the services that belong to no one queue. Its token stops the whole host.
    pub supervisor: Supervisor,
    pub panics: Arc<PanicLog>,
    /// When each component that is not healthy was first seen to be so.
    pub troubled_since: Mutex<HashMap<String, i64>>,
    recorder: Arc<Recorder>,
    destinations: Destinations,
    reports: Reports,
    queues: QueueRuntimes,
    parts: Vec<Part>,
    has_caught_up: OnceCell<()>,
    has_been_ready: AtomicBool,
}

impl Host {
    pub fn new(
        location: Location,
        config: Arc<Config>,
        parts: Vec<Part>,
    ) -> anyhow::Result<Arc<Self>> {
        let stop = CancellationToken::new();
        let panics = Arc::new(PanicLog::default());
        let broker = Arc::new(Broker::new(&config.broker)?);
        let store = Arc::new(Store::new(&config.store)?);
        let mailer = Arc::new(Mailer::new(&config.mail).map_err(anyhow::Error::msg)?);
        let archive = Arc::new(archive::Writer::new(&config.archive, config.limits)?);
        let topology = Arc::new(Topology::new(broker.clone()));
        let recorder = Arc::new(Recorder::new(store.clone()));
        let history = Arc::new(History::new(store.clone()));
        let policy_limits = Arc::new(PolicyLimits::new(store.clone()));
        let reloader = Reloader::new(location);
        let config = LiveConfig::new(config);
        let dlq = Dlq::new(DlqParts {
            config: config.clone(),
            broker: broker.clone(),
            topology: topology.clone(),
            policy_limits: policy_limits.clone(),
            store: store.clone(),
            recorder: recorder.clone(),
            history: history.clone(),
            archive: archive.clone(),
            stop: stop.clone(),
        });
        let destinations = Destinations {
            config: config.clone(),
            broker: broker.clone(),
            topology: topology.clone(),
            archive: archive.clone(),
            store: store.clone(),
        };
        Ok(Arc::new(Self {
            sources: RunningSources::default(),
            schedules: Schedules::new(destinations.clone()),
            destinations,
            monitor: Monitor::new(
                config.clone(),
                broker.clone(),
                topology.clone(),
                dlq.clone(),
                store.clone(),
            ),
            archiver: Archiver::new(
                config.clone(),
                broker.clone(),
                topology.clone(),
                policy_limits.clone(),
                store.clone(),
                archive.clone(),
                history.clone(),
            ),
            hurrier: Hurrier::new(
                config.clone(),
                broker.clone(),
                topology.clone(),
                store.clone(),
                history.clone(),
                stop.clone(),
            ),
            alerts: Alerts::new(
                config.clone(),
                broker.clone(),
                store.clone(),
                mailer.clone(),
                dlq.clone(),
            ),
            reports: Reports::new(
                config.clone(),
                topology.clone(),
                store.clone(),
                mailer.clone(),
                dlq.clone(),
            ),
            supervisor: Supervisor::new(stop, panics.clone()),
            troubled_since: Mutex::default(),
            worker: OnceLock::new(),
            releases: OnceLock::new(),
            queues: QueueRuntimes::default(),
            has_caught_up: OnceCell::new(),
            has_been_ready: AtomicBool::new(false),
            access: Access::new(config.clone(), store.clone()),
            config,
            broker,
            topology,
            store,
            mailer,
            policy_limits,
            dlq,
            history,
            reloader,
            panics,
            recorder,
            archive,
            parts,
        }))
    }

    pub fn runs(&self, part: Part) -> bool {
        self.parts.contains(&part)
    }

    /// Builds a worker for loaded plugins. It consumes nothing until it is told to.
    pub fn new_worker(&self, snapshot: Snapshot) -> Arc<Worker> {
        let settler = Settler {
            topology: self.topology.clone(),
            archive: self.archive.clone(),
            store: self.store.clone(),
            recorder: self.recorder.clone(),
            history: self.history.clone(),
        };
        Arc::new(Worker::new(
            Registry::new(snapshot),
            self.broker.clone(),
            self.mailer.clone(),
            settler,
            self.panics.clone(),
        ))
    }

    /// Runs until the host has been told to stop and has drained. With no snapshot, there is no
    /// worker.
    pub async fn run(self: &Arc<Self>, snapshot: Option<Snapshot>) {
        // These writers stop last, because draining tasks can still give them something to write.
        let recording = Supervisor::new(CancellationToken::new(), self.panics.clone());
        recording.spawn(
            "the catalogue's writer",
            &self.recorder,
            |recorder, stop| async move {
                stop.run_until_cancelled(recorder.run()).await;
            },
        );
        recording.spawn(
            "the history's writer",
            &self.history,
            |history, stop| async move {
                stop.run_until_cancelled(history.run()).await;
            },
        );
        if let Some(snapshot) = snapshot {
            let interval = History::COUNTS_INTERVAL;
            recording.repeat("the counts' writer", interval, self, |host| async move {
                host.history.note_running(&host.config.get()).await;
            });
            self.start_worker(snapshot);
        }
        for queue in &self.config.get().queues {
            self.start_queue(&queue.name);
        }
        self.update_sources();
        self.start_services();

        self.supervisor.stop.cancelled().await;
        let services = tokio::time::timeout(self.stop_time(), self.supervisor.finished());
        let _ = tokio::join!(services, self.queues.finished());
        recording.stop.cancel();
        // A store that does not answer must not keep the process from exiting.
        let history = tokio::time::timeout(MAX_HISTORY_CLOSE_TIME, self.history.close());
        let _ = tokio::join!(self.recorder.flush(), history, self.broker.close());
        self.store.checkpoint().await;
    }

    /// Says why the host is not taking messages, if it is not. Anyone may read the answer, so it
    /// names no address or user.
    pub fn unready(&self) -> Option<&'static str> {
        if self.supervisor.stop.is_cancelled() {
            return Some("shutting down");
        }
        match self.worker.get() {
            None => self.runs(Part::Worker).then_some("loading plugins"),
            Some(worker) => worker
                .unready()
                .map(|_| "a queue is not being consumed; /api/health and the log say why"),
        }
    }

    /// Like [`Self::unready`], but once the host has been ready, only stopping counts against it.
    pub fn not_serving(&self) -> Option<&'static str> {
        let reason = self.unready();
        let has_been_ready = self.has_been_ready.fetch_or(reason.is_none(), Relaxed);
        reason.filter(|_| !has_been_ready || self.supervisor.stop.is_cancelled())
    }

    /// Starts the services that belong to no one queue.
    fn start_services(self: &Arc<Self>) {
        let services = &self.supervisor;
        services.spawn("the wait for readiness", self, |host, stop| async move {
            while !stop.is_cancelled() && host.not_serving().is_some() {
                tokio::time::sleep(READINESS_INTERVAL).await;
            }
        });
        services.repeat(
            "the stored tokens",
            TOKENS_INTERVAL,
            self,
            |host| async move {
                host.access.stored.refresh().await;
            },
        );
        services.spawn("the reloader", self, |host, stop| async move {
            stop.run_until_cancelled(host.reloader.run(&host)).await;
        });
        services.spawn("the store's sweeper", self, |host, stop| async move {
            stop.run_until_cancelled(sweeper::run(&host)).await;
        });
        if self.runs(Part::Worker) {
            // A round is never cut short, because its claim would keep other replicas waiting.
            services.spawn("the schedules", self, |host, stop| async move {
                while !stop.is_cancelled() {
                    host.schedules.publish_due().await;
                    stop.run_until_cancelled(tokio::time::sleep(Schedules::INTERVAL))
                        .await;
                }
            });
        }
        if self.runs(Part::Alerts) && self.config.get().alerts.enabled {
            self.start_alerts();
        }
        if self.runs(Part::Api) {
            services.spawn("the redrive runner", &self.dlq, |dlq, _| async move {
                dlq.run_redrives().await;
            });
        }
        if self.runs(Part::Archive) {
            services.repeat(
                "the archive's pruner",
                Archiver::PRUNE_INTERVAL,
                self,
                |host| async move {
                    host.archiver.prune().await;
                },
            );
            services.repeat(
                "the archive's probe",
                Archiver::PROBE_INTERVAL,
                self,
                |host| async move {
                    // The writer remembers a failure, and health reports it.
                    let _ = host.archive.probe().await;
                },
            );
        }
    }

    fn start_worker(self: &Arc<Self>, snapshot: Snapshot) {
        for database in snapshot.databases.clone() {
            tokio::spawn(async move {
                // If this fails, each run that needs the database tries again.
                if let Err(error) = database.prepare().await {
                    tracing::warn!(%error, "a database cannot be prepared");
                }
            });
        }
        let worker = self.worker.get_or_init(|| self.new_worker(snapshot));
        let releases = Releases::new(
            worker.registry.clone(),
            worker.scheduler.clone(),
            self.store.clone(),
        );
        let releases = self.releases.get_or_init(|| Arc::new(releases));

        let services = &self.supervisor;
        services.repeat(
            "the scheduler",
            Scheduler::REVIEW_INTERVAL,
            &(self.clone(), worker.clone()),
            |(host, worker)| async move {
                worker.scheduler.review();
                for closed in worker.scheduler.take_closed_breakers() {
                    let route = Some(closed.route);
                    let partner = closed.partner;
                    host.hurrier
                        .release(&closed.queue, Release::Breaker { route, partner });
                }
                for open in worker.scheduler.take_overdue_probes() {
                    let route = Some(open.route);
                    let partner = open.partner;
                    host.hurrier
                        .release(&open.queue, Release::Probe { route, partner });
                }
            },
        );
        services.repeat(
            "the sandbox's upkeep",
            Sandbox::TIDY_INTERVAL,
            worker,
            |worker| async move {
                worker.registry.current().sandbox.tidy();
            },
        );
        let name = "the sharing of pauses and breakers";
        services.repeat(
            name,
            SharedHolds::SYNC_INTERVAL,
            worker,
            |worker| async move {
                worker.holds.load_pauses().await;
                worker
                    .holds
                    .report_breakers(&worker.registry.current().config)
                    .await;
            },
        );
        let context = (self.clone(), releases.clone());
        services.spawn(
            "the release follower",
            &context,
            |(host, releases), stop| async move {
                stop.run_until_cancelled(host.catch_up()).await;
                stop.run_until_cancelled(releases.follow_forever()).await;
            },
        );
    }

    /// Loads the releases and the pauses, once. Consumers wait for this, so that no message meets
    /// a file that an upload has replaced. If the store is down, they go ahead without it.
    async fn catch_up(&self) {
        let load = async || {
            if let Some((worker, releases)) = self.worker.get().zip(self.releases.get()) {
                let _ = releases.catch_up().await;
                worker.holds.load_pauses().await;
            }
        };
        self.has_caught_up.get_or_init(load).await;
    }

    /// Returns how long background work may go on after it has been told to stop.
    fn stop_time(&self) -> Duration {
        self.config.get().limits.drain.max(MIN_STOP_TIME)
    }
}
