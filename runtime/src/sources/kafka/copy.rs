//! The loop that copies records. An offset is stored only once its record is safe.
//!
//! Records go to RabbitMQ in batches, one batch at a time. If one of them is not confirmed, the
//! client goes back to it, so it and all later records are sent again in their order. The loop
//! polls between tries, because a client that does not poll holds up its group's rebalances. It
//! does not poll while RabbitMQ blocks publishers, when no other replica could copy either.

use std::{
    cell::Cell,
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{
    KafkaSource,
    client::{self, Callbacks, Partition},
    offsets::{REQUEST_TIMEOUT, describe},
    record,
};
use crate::{
    backoff::Backoff,
    config::{Config, Queue},
    model::{Message, category, code, headers, now_ms, text},
    rabbitmq::{BrokerError, PublishError},
    telemetry::metrics::{self, SourceOutcome},
};

const MAX_BATCH: usize = 512;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// How long a poll waits for a first record, and so how long a stop can go unnoticed.
const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// At a stop, a batch that has been sent gets this long for its confirms.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// After a full queue has refused a record, records go one at a time for this long. In a batch, the
/// queue could refuse one record and then have room for the next.
const CAUTION_AFTER_REFUSAL: Duration = Duration::from_secs(30);

/// A record that has been read, and where it came from.
struct Record {
    partition: Partition,
    offset: i64,
    message: Message,
}

/// One client's time in the group.
struct Copier<'a> {
    source: &'a KafkaSource,
    client: BaseConsumer<Callbacks>,
    runtime: &'a Handle,
    stop: &'a CancellationToken,
    /// How many records the next batch may have. It doubles with each success.
    batch_size: usize,
    cautious_until: Cell<Instant>,
    backoff: Backoff,
}

/// Copies until `stop` is cancelled. After an error, the caller starts again with a new client.
///
/// Dropping the client commits the stored offsets, and leaves the group.
pub fn run(
    source: &Arc<KafkaSource>,
    runtime: &Handle,
    stop: &CancellationToken,
) -> Result<(), String> {
    let client = client::connect(source)?;
    let topics: Vec<_> = source.config.topics.iter().map(String::as_str).collect();
    client
        .subscribe(&topics)
        .map_err(|error| describe(&error))?;
    let mut copier = Copier {
        source,
        client,
        runtime,
        stop,
        batch_size: 1,
        cautious_until: Cell::new(Instant::now()),
        backoff: Backoff::new(),
    };
    while !stop.is_cancelled() {
        let config = source.destinations.config.get();
        let queue = config.queue_named(&source.config.queue);
        let queue = queue.ok_or("its queue is no longer configured")?;
        let batch = copier.read_batch(queue)?;
        if batch.is_empty() {
            copier.store_positions();
        } else {
            copier.copy_batch(&config, queue, batch)?;
        }
    }
    Ok(())
}

impl Copier<'_> {
    /// Waits briefly for a record, and adds those that have already arrived behind it.
    fn read_batch(&self, queue: &Queue) -> Result<Vec<Record>, String> {
        let callbacks = self.client.context();
        let mut batch: Vec<Record> = Vec::new();
        let mut bytes = 0;
        let mut timeout = POLL_TIMEOUT;
        while batch.len() < self.batch_size && bytes < MAX_BATCH_BYTES {
            let polled = self.client.poll(std::mem::take(&mut timeout));
            if let Some(error) = callbacks.start_error.lock().take() {
                return Err(error);
            }
            // The next owner of a partition reads these records itself.
            for revoked in callbacks.revoked.lock().drain(..) {
                batch.retain(|record| record.partition != revoked);
            }
            match polled {
                Some(Ok(record)) => {
                    bytes += record.payload().map_or(0, <[u8]>::len);
                    batch.push(Record {
                        partition: (record.topic().to_owned(), record.partition()),
                        offset: record.offset(),
                        message: record::to_message(&record, &self.source.config, queue),
                    });
                }
                Some(Err(error)) => {
                    self.note_error(&error)?;
                    break;
                }
                None => break,
            }
        }
        Ok(batch)
    }

    /// The client recovers from most errors by itself. This fails if it cannot.
    fn note_error(&self, error: &KafkaError) -> Result<(), String> {
        use RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure};
        if let Some((_, reason)) = self.client.client().fatal_error() {
            return Err(reason);
        }
        let reason = client::take_connection_error(&self.client);
        // Brokers close idle connections. If Kafka is really down, the measurement of lag says so.
        let code = error.rdkafka_error_code();
        if !matches!(code, Some(AllBrokersDown | BrokerTransportFailure)) {
            let reason = reason.unwrap_or_else(|| describe(error));
            self.source.observations.copying_failed(reason);
        }
        Ok(())
    }

    fn copy_batch(
        &mut self,
        config: &Config,
        queue: &Arc<Queue>,
        mut batch: Vec<Record>,
    ) -> Result<(), String> {
        let mut rest = &mut batch[..];
        while !rest.is_empty() {
            let Some(delivered) = self.unless_stopped(self.deliver(config, queue, rest)) else {
                return Ok(());
            };
            match delivered {
                Ok(count) => {
                    let done;
                    (done, rest) = rest.split_at_mut(count);
                    self.store_offsets(done);
                }
                Err(error) => return self.go_back_to(rest, error),
            }
        }
        self.source.observations.copying_works();
        self.backoff = Backoff::new();
        self.batch_size = if self.is_cautious() {
            1
        } else {
            (self.batch_size * 2).min(MAX_BATCH)
        };
        Ok(())
    }

    fn is_cautious(&self) -> bool {
        Instant::now() < self.cautious_until.get()
    }

    /// Makes some of the first records safe, and returns how many.
    async fn deliver(
        &self,
        config: &Config,
        queue: &Arc<Queue>,
        records: &[Record],
    ) -> Result<usize, Failure> {
        let destinations = &self.source.destinations;
        let at_most = if self.is_cautious() { 1 } else { records.len() };
        let messages: Vec<_> = records[..at_most]
            .iter()
            .map(|record| &record.message)
            .collect();
        let confirms = destinations.broker.publish_in_order(&messages).await;
        if confirms.has_refusal {
            self.cautious_until
                .set(Instant::now() + CAUTION_AFTER_REFUSAL);
        }
        let mut confirmed = confirms.in_a_row;
        if confirmed == 0 {
            // A publish by itself finds out what is wrong, and declares the queue if it is missing.
            match destinations
                .topology
                .publish(config, queue, messages[0])
                .await
            {
                Ok(()) => confirmed = 1,
                Err(
                    error @ (PublishError::TooLarge(_)
                    | PublishError::Broker(BrokerError::TooLong(_))),
                ) => return self.archive(queue, messages[0], &error).await.map(|()| 1),
                Err(error) => return Err(Failure::Publish(error)),
            }
        }
        self.count(SourceOutcome::Published, confirmed);
        Ok(confirmed)
    }

    /// Writes a record that RabbitMQ can never take to an archive file.
    async fn archive(
        &self,
        queue: &Arc<Queue>,
        message: &Message,
        error: &PublishError,
    ) -> Result<(), Failure> {
        let cause = text::shorten(&format!("RabbitMQ cannot take it: {error}"), 500);
        let mut letter = message.clone();
        letter.set_header(headers::CATEGORY, category::VALIDATION);
        letter.set_header(headers::CODE, code::CANNOT_SEND);
        letter.set_header(headers::REASON, cause.as_str());
        letter.set_header(headers::FAILED_AT, now_ms());
        let written = self.source.destinations.archive.write(queue, vec![letter]);
        let files = written
            .await
            .map_err(|error| Failure::Archive(error.to_string()))?;

        let id = message.properties.message_id.as_deref().unwrap_or_default();
        for file in files {
            let observations = &self.source.observations;
            observations.record_archived(id, &file, &cause);
        }
        metrics::count_archived(&queue.name, 1);
        self.count(SourceOutcome::Archived, 1);
        Ok(())
    }

    fn count(&self, outcome: SourceOutcome, records: usize) {
        let source = &self.source.config;
        let kind = source.kind.into();
        metrics::count_source_messages(kind, &source.name, &source.queue, outcome, records);
    }

    /// Lets the client commit these records' offsets.
    fn store_offsets(&self, records: &[Record]) {
        let next_offsets = records.iter().map(|one| (&one.partition, one.offset + 1));
        // This fails for a partition that the client has lost. Its next owner repeats the records.
        let _ = offset_list(next_offsets).and_then(|list| self.client.store_offsets(&list));
    }

    /// Lets the client commit all that it has read. No record may be waiting for its confirm.
    ///
    /// The marker that ends a Kafka transaction has an offset, but is not a record. Without this,
    /// it would count as lag for ever.
    fn store_positions(&self) {
        for position in self.client.position().unwrap_or_default().elements() {
            if let Offset::Offset(offset) = position.offset() {
                let partition = (position.topic().to_owned(), position.partition());
                let list = offset_list([(&partition, offset)].into_iter());
                let _ = list.and_then(|list| self.client.store_offsets(&list));
            }
        }
    }

    /// Makes the client read these records again, and pauses before it does.
    fn go_back_to(&mut self, records: &[Record], failure: Failure) -> Result<(), String> {
        self.source.observations.copying_failed(failure.to_string());
        self.batch_size = 1;
        let first_offsets = records.iter().rev().map(|one| (&one.partition, one.offset));
        let seek = || {
            let list = offset_list(first_offsets)?;
            let outcomes = self.client.seek_partitions(list, REQUEST_TIMEOUT)?;
            outcomes.elements().iter().try_for_each(|one| one.error())
        };
        seek().map_err(|error| format!("{failure}; cannot go back: {}", describe(&error)))?;
        self.runtime
            .block_on(self.stop.run_until_cancelled(self.backoff.wait()));
        Ok(())
    }

    /// Runs `work`, and gives up on it shortly after a stop.
    fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let given_up = async {
            self.stop.cancelled().await;
            tokio::time::sleep(STOP_GRACE).await;
        };
        self.runtime.block_on(async {
            tokio::select! {
                output = work => Some(output),
                () = given_up => None,
            }
        })
    }
}

/// Why a record is not safe yet.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("RabbitMQ has not confirmed a record: {0}")]
    Publish(PublishError),
    #[error("{0}")]
    Archive(String),
}

/// Returns a list with the last of the offsets that are given for each partition.
fn offset_list<'a>(
    offsets: impl Iterator<Item = (&'a Partition, i64)>,
) -> KafkaResult<TopicPartitionList> {
    let mut last_offsets = BTreeMap::new();
    last_offsets.extend(offsets);
    let mut list = TopicPartitionList::new();
    for ((topic, number), offset) in last_offsets {
        list.add_partition_offset(topic, *number, Offset::Offset(offset))?;
    }
    Ok(list)
}
