//! Starts and stops the Kafka sources, so that those which run are those of the configuration.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Host, Part};
use crate::{sources::kafka::KafkaSource, supervisor::Supervisor};

/// The running sources by name, each with the token that stops it.
#[derive(Default)]
pub struct RunningSources(Mutex<BTreeMap<String, (Arc<KafkaSource>, CancellationToken)>>);

impl RunningSources {
    /// Returns the sources in the order of their names.
    pub fn all(&self) -> Vec<Arc<KafkaSource>> {
        let running = self.0.lock();
        running.values().map(|(source, _)| source.clone()).collect()
    }
}

impl Host {
    /// Stops each source that has changed or gone, and starts each that has changed or is new.
    pub(super) fn update_sources(&self) {
        let config = self.config.get();
        let mut running = self.sources.0.lock();
        running.retain(|_, (source, stop)| {
            let is_unchanged = config.sources.contains(&source.config);
            if !is_unchanged {
                stop.cancel();
            }
            is_unchanged
        });
        for source in &config.sources {
            running.entry(source.name.clone()).or_insert_with(|| {
                let source = Arc::new(KafkaSource::new(source.clone(), self.destinations.clone()));
                let stop = self.start_source(&source);
                (source, stop)
            });
        }
    }

    /// Every process measures a source's lag, for its own health. Only a worker copies records.
    fn start_source(&self, source: &Arc<KafkaSource>) -> CancellationToken {
        let stop = self.supervisor.stop.child_token();
        let services = Supervisor::new(stop.clone(), self.panics.clone());
        let name = &source.config.name;
        services.spawn(format!("the lag of {name}"), source, KafkaSource::watch_lag);
        if self.runs(Part::Worker) {
            services.spawn(format!("the source {name}"), source, KafkaSource::copy);
        }
        let finished = async move { services.finished().await };
        self.supervisor.tasks.spawn(finished);
        stop
    }
}
