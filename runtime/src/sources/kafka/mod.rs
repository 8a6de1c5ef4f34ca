//! Copies records from Kafka, or from Event Hubs' Kafka endpoint, into a work queue.
//!
//! Each source has two clients. One is a member of the consumer group, and copies the partitions
//! that the group gives it. The other only measures the whole group's lag, so that the figure
//! stays true while the first is stuck. librdkafka's calls block, so each client has a thread.
//!
//! - `copy.rs` reads batches of records, publishes them, and stores their offsets.
//! - `record.rs` turns a record into a message.
//! - `client.rs` builds a client, and takes its callbacks.
//! - `offsets.rs` chooses where to start in a partition, and measures the lag.
//! - `status.rs` keeps what health and the API report.

mod client;
mod copy;
mod offsets;
mod record;
mod status;

use std::{sync::Arc, time::Duration};

use rdkafka::consumer::BaseConsumer;
use status::Observations;
pub use status::{PartitionLag, Status};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::Destinations;
use crate::{backoff::Backoff, config::Source, supervisor::off_thread, telemetry::metrics};

const LAG_INTERVAL: Duration = Duration::from_secs(5);

/// One configured source on this replica.
pub struct KafkaSource {
    pub config: Arc<Source>,
    destinations: Destinations,
    observations: Observations,
}

impl KafkaSource {
    pub fn new(config: Arc<Source>, destinations: Destinations) -> Self {
        Self {
            observations: Observations::new(&config.name),
            config,
            destinations,
        }
    }

    pub fn status(&self) -> Status {
        self.observations.status(&self.config)
    }

    /// Copies records until `stop` is cancelled, and then commits and leaves the group.
    pub async fn copy(self: Arc<Self>, stop: CancellationToken) {
        let mut backoff = Backoff::new();
        while !stop.is_cancelled() {
            let source = self.clone();
            let stopped = stop.clone();
            let runtime = Handle::current();
            if let Err(error) = off_thread(move || copy::run(&source, &runtime, &stopped)).await {
                self.observations.copying_failed(error);
                stop.run_until_cancelled(backoff.wait()).await;
            }
        }
    }

    /// Measures the lag until `stop` is cancelled.
    pub async fn watch_lag(self: Arc<Self>, stop: CancellationToken) {
        let mut client = None;
        let watch = async {
            loop {
                let source = self.clone();
                let old_client = client.take();
                client = off_thread(move || source.measure_lag(old_client)).await;
                self.publish_lag(&self.status().partitions);
                tokio::time::sleep(LAG_INTERVAL).await;
            }
        };
        stop.run_until_cancelled(watch).await;
        self.publish_lag(&None);
        // Closing a client blocks.
        tokio::task::spawn_blocking(move || drop(client));
    }

    /// Takes one measurement, and returns the client for the next one.
    fn measure_lag(
        self: &Arc<Self>,
        client: Option<BaseConsumer<client::Callbacks>>,
    ) -> Option<BaseConsumer<client::Callbacks>> {
        let client = match client.map_or_else(|| client::connect(self), Ok) {
            Ok(client) => client,
            Err(error) => {
                self.observations.lag_measured(Err(error));
                return None;
            }
        };
        let lag = offsets::measure_lag(&client, self);
        // The client explains a failed connection only in a callback, which a poll runs.
        while client.poll(Duration::from_millis(10)).is_some() {}
        let cause = client::take_connection_error(&client);
        self.observations
            .lag_measured(lag.map_err(|error| match cause {
                Some(cause) => format!("{error}: {cause}"),
                None => error,
            }));
        Some(client)
    }

    fn publish_lag(&self, partitions: &Option<Vec<PartitionLag>>) {
        for topic in &self.config.topics {
            let records = partitions.as_ref().map(|partitions| {
                let of_topic = partitions.iter().filter(|one| one.topic == *topic);
                of_topic.map(|partition| partition.lag).sum()
            });
            metrics::set_source_lag(&self.config.name, topic, records);
        }
    }
}
