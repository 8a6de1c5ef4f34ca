//! The running host: its services, started together and stopped together.

mod reload;

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use crate::{
    alerts::Alerts,
    config::{Config, Queue},
    dlq::{Dlq, archiver::Archiver},
    host::reload::Reloader,
    model::now_ms,
    queues::{Generation, Worker, monitor, monitor::Monitor},
    releases::Releases,
    services::Services,
};

const HEALTH_EVERY: Duration = Duration::from_secs(15);
const SWEEP_EVERY: Duration = Duration::from_secs(600);

/// What `run --only` chooses among.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    Worker,
    Archive,
    Alerts,
    Api,
}

pub struct Host {
    pub services: Arc<Services>,
    pub dlq: Arc<Dlq>,
    pub monitor: Monitor,
    pub archiver: Archiver,
    pub alerts: Alerts,
    pub reloader: Reloader,
    /// Set once the plugins are loaded.
    pub worker: OnceLock<Arc<Worker>>,
    pub releases: OnceLock<Releases>,
    /// Work that a shutdown waits for.
    pub tasks: TaskTracker,
    parts: Vec<Part>,
}

impl Host {
    pub fn new(file: PathBuf, config: Arc<Config>, parts: Vec<Part>) -> anyhow::Result<Arc<Self>> {
        let services = Services::new(config)?;
        let dlq = Dlq::new(services.clone());
        Ok(Arc::new(Self {
            monitor: Monitor::new(services.clone(), dlq.clone()),
            archiver: Archiver::new(services.clone()),
            alerts: Alerts::new(services.clone(), dlq.clone()),
            reloader: Reloader::new(file, services.clone()),
            worker: OnceLock::new(),
            releases: OnceLock::new(),
            tasks: TaskTracker::new(),
            services,
            dlq,
            parts,
        }))
    }

    pub fn runs(&self, part: Part) -> bool {
        self.parts.contains(&part)
    }

    /// Returns once the host has been told to stop and has drained. With no `generation` there is no worker.
    pub async fn run(self: &Arc<Self>, generation: Option<Generation>) {
        let Services {
            stop,
            recorder,
            broker,
            ..
        } = &*self.services;
        let config = &self.services.config();
        self.start(true, |host| async move {
            host.services
                .repeat_for_each_queue(monitor::EVERY, |queue| host.monitor.sample(queue))
                .await
        });
        self.start(true, |host| async move {
            host.services
                .repeat(HEALTH_EVERY, || host.measure_health())
                .await
        });
        self.start(true, |host| async move {
            let limits = &host.services.policy_limits;
            let refresh = |queue: Arc<Queue>| async move { limits.refresh(&queue).await };
            host.services
                .repeat_for_each_queue(monitor::EVERY, refresh)
                .await;
        });
        self.start(
            self.runs(Part::Api) || self.runs(Part::Alerts),
            |host| async move {
                host.services
                    .repeat_for_each_queue(monitor::EVERY, |queue| host.dlq.mend_catalogue(queue))
                    .await;
            },
        );
        self.start(self.runs(Part::Api), |host| async move {
            host.dlq.run_redrives().await
        });
        self.start(self.runs(Part::Archive), |host| async move {
            host.archiver.run().await
        });
        self.start(
            self.runs(Part::Alerts) && config.alerts.enabled,
            |host| async move { host.alerts.run().await },
        );
        self.start(
            self.runs(Part::Worker) && config.dlq.consumer,
            |host| async move {
                let places = 0..host.services.config().queues.len();
                join_all(places.map(|place| host.process_dead_letters(place))).await;
            },
        );
        self.start(self.runs(Part::Worker), |host| async move {
            let sweep =
                || async { while let Ok(true) = host.services.store.sweep_keys(now_ms()).await {} };
            host.services.repeat(SWEEP_EVERY, sweep).await;
        });
        // One that cannot be prepared now is tried again by each message that needs it.
        for database in generation
            .iter()
            .flat_map(|generation| generation.databases.clone())
        {
            tokio::spawn(async move {
                database.prepare().await.unwrap_or_else(
                    |error| tracing::warn!(%error, "a database cannot be prepared"),
                );
            });
        }
        let current = generation.map(|generation| watch::Sender::new(Arc::new(generation)));
        let worker = async {
            if let Some(current) = &current {
                let worker = self
                    .worker
                    .get_or_init(|| Worker::new(self.services.clone(), current.clone()));
                let releases = self
                    .releases
                    .get_or_init(|| Releases::new(self.services.clone(), worker.clone()));
                // No message may meet a file that an upload has replaced, unless the store cannot say so.
                stop.run_until_cancelled(releases.catch_up()).await;
                tokio::join!(worker.clone().run(), releases.run());
            }
        };
        let others = async {
            stop.run_until_cancelled(self.reloader.run(current.as_ref()))
                .await;
            self.tasks.close();
            let _ = tokio::time::timeout(
                config.limits.drain.max(Duration::from_secs(1)),
                self.tasks.wait(),
            )
            .await;
        };
        tokio::select! {
            () = recorder.run() => {}
            ((), ()) = async { tokio::join!(worker, others) } => {}
        }
        tokio::join!(recorder.flush(), broker.close());
    }

    /// A round ends by itself at shutdown. Cutting it short would repeat a batch.
    async fn process_dead_letters(&self, place: usize) {
        let services = &self.services;
        while services
            .stop
            .run_until_cancelled(tokio::time::sleep(services.config().dlq.interval))
            .await
            .is_some()
        {
            self.dlq
                .process_automatically(&services.config().queues[place])
                .await;
        }
    }

    fn start<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        is_wanted: bool,
        service: impl FnOnce(Arc<Self>) -> F,
    ) {
        if is_wanted {
            self.tasks.spawn(service(self.clone()));
        }
    }

    /// Why the host is not taking messages, if it is not. Anyone may read this, so it names no address or user.
    pub fn unready(&self) -> Option<&'static str> {
        match self.worker.get() {
            _ if self.services.stop.is_cancelled() => Some("shutting down"),
            None => self.runs(Part::Worker).then_some("loading plugins"),
            Some(worker) => worker
                .unready()
                .map(|_| "a queue is not being consumed; /api/health and the log say why"),
        }
    }
}
