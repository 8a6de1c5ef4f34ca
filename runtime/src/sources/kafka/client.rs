//! Builds a Kafka client, and takes its callbacks. They run on the thread that polls the client.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
};

use super::{KafkaSource, offsets};
use crate::tls;

/// A topic's name and the number of one of its partitions.
pub type Partition = (String, i32);

/// What the callbacks leave for the code that polls.
pub struct Callbacks {
    source: Arc<KafkaSource>,
    /// The partitions that this client has lost since this list was last emptied.
    pub revoked: Mutex<Vec<Partition>>,
    /// Why the client does not know where to start in its partitions. It must then copy nothing.
    pub start_error: Mutex<Option<String>>,
    connection_error: Mutex<Option<String>>,
}

/// Builds a client, which connects in the background.
pub fn connect(source: &Arc<KafkaSource>) -> Result<BaseConsumer<Callbacks>, String> {
    let mut settings = ClientConfig::new();
    for (name, value) in &source.config.client_settings {
        settings.set(name, value.expose());
    }
    // OpenSSL may be linked statically, and would then not know where this system keeps its
    // authorities.
    if settings.get("ssl.ca.location").is_none() {
        let own = settings.get("ssl.ca.pem").unwrap_or_default();
        let trusted = format!("{}\n{}", own.trim(), tls::system_authorities_as_pem());
        if !trusted.trim().is_empty() {
            settings.set("ssl.ca.pem", trusted.trim());
        }
    }
    settings
        .set("group.id", &source.config.group)
        // The client commits in the background, but only the offsets that the source has stored.
        .set("enable.auto.commit", "true")
        .set("enable.auto.offset.store", "false")
        // This applies only if Kafka has deleted the records at the group's offset.
        .set("auto.offset.reset", "earliest")
        .set_log_level(RDKafkaLogLevel::Debug);
    let callbacks = Callbacks {
        source: source.clone(),
        revoked: Mutex::default(),
        start_error: Mutex::default(),
        connection_error: Mutex::default(),
    };
    settings
        .create_with_context(callbacks)
        .map_err(|error| match error {
            // The whole error would quote the value, which may be a secret.
            KafkaError::ClientConfig(_, description, ..) => description,
            error => error.to_string(),
        })
}

/// Returns why a connection failed, if one has since this was last called.
pub fn take_connection_error(client: &BaseConsumer<Callbacks>) -> Option<String> {
    client.context().connection_error.lock().take()
}

pub fn partitions_in(list: &TopicPartitionList) -> Vec<Partition> {
    let elements = list.elements().into_iter();
    elements
        .map(|one| (one.topic().to_owned(), one.partition()))
        .collect()
}

impl ClientContext for Callbacks {
    /// The client repeats itself for as long as a broker is down. The source logs each problem once.
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(source = self.source.config.name, facility, "{message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(source = self.source.config.name, %error, "{reason}");
        // "All brokers are down" follows the error that says why.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.connection_error.lock() = Some(without_timing(reason).to_owned());
        }
    }
}

impl ConsumerContext for Callbacks {
    fn pre_rebalance(&self, client: &BaseConsumer<Self>, rebalance: &Rebalance) {
        match rebalance {
            Rebalance::Assign(assigned) => {
                if let Err(error) = offsets::choose_starts(client, assigned, &self.source) {
                    let error = format!("cannot find where to start: {error}");
                    *self.start_error.lock() = Some(error);
                }
            }
            Rebalance::Revoke(revoked) => self.revoked.lock().extend(partitions_in(revoked)),
            Rebalance::Error(_) => {}
        }
    }

    fn post_rebalance(&self, client: &BaseConsumer<Self>, _: &Rebalance) {
        let assigned = client.assignment().unwrap_or_default();
        self.source.observations.assigned(partitions_in(&assigned));
    }

    /// A failed commit is repeated, or its records are copied again. If commits keep failing, the
    /// lag stands still, and health reports that.
    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        if let Err(error) = result {
            tracing::debug!(source = self.source.config.name, %error, "a commit failed");
        }
    }
}

/// Cuts off an ending such as "(after 3ms in state CONNECT)", which differs at each failure.
fn without_timing(reason: &str) -> &str {
    reason.split(" (after ").next().unwrap_or(reason)
}
