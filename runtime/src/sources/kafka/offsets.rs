//! Reads a group's offsets, to choose where to start and to measure the lag.

use std::time::Duration;

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
};

use super::{
    KafkaSource, PartitionLag,
    client::{Callbacks, Partition, partitions_in},
};
use crate::config::Start;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

type Client = BaseConsumer<Callbacks>;

/// The offsets of one partition.
struct Position {
    partition: Partition,
    /// The offset that the next record will get.
    end: i64,
    committed: Option<i64>,
    /// The offset of the next record to copy.
    next: i64,
}

/// Applies the source's `start` to each newly assigned partition that has no committed offset.
///
/// That first offset is committed at once. Otherwise `start = "latest"` would move on with each
/// restart, and skip the records that came in between.
pub fn choose_starts(
    client: &Client,
    assigned: &TopicPartitionList,
    source: &KafkaSource,
) -> KafkaResult<()> {
    let partitions = partitions_in(assigned);
    let positions = match read_positions(client, partitions.clone(), source) {
        Ok(positions) => positions,
        // One partition with no leader must not stop the others, if the client knows where to start.
        Err(_) if source.config.start == Start::Earliest => return Ok(()),
        Err(_) => read_positions(client, without_commit(client, partitions)?, source)?,
    };
    let mut first_starts = TopicPartitionList::new();
    for position in positions.iter().filter(|one| one.committed.is_none()) {
        let (topic, number) = &position.partition;
        let next = Offset::Offset(position.next);
        first_starts.add_partition_offset(topic, *number, next)?;
        if let Some(mut element) = assigned.find_partition(topic, *number) {
            element.set_offset(next)?;
        }
    }
    if first_starts.count() > 0 && source.config.start != Start::Earliest {
        client.commit(&first_starts, CommitMode::Sync)?;
    }
    Ok(())
}

/// Returns those of the partitions for which the group has committed no offset.
fn without_commit(client: &Client, partitions: Vec<Partition>) -> KafkaResult<Vec<Partition>> {
    let commits = read_commits(client, &partitions)?;
    let mut uncommitted = Vec::new();
    for partition in partitions {
        if offset_in(&commits, &partition)?.is_none() {
            uncommitted.push(partition);
        }
    }
    Ok(uncommitted)
}

/// Returns how many records are left to copy in each partition of the source's topics.
pub fn measure_lag(client: &Client, source: &KafkaSource) -> Result<Vec<PartitionLag>, String> {
    let unreachable = |error: KafkaError| format!("Kafka does not answer ({})", describe(&error));
    let mut partitions = Vec::new();
    for name in &source.config.topics {
        let metadata = client.fetch_metadata(Some(name), REQUEST_TIMEOUT);
        for topic in metadata.map_err(unreachable)?.topics() {
            if let Some(error) = topic.error() {
                let cause = RDKafkaErrorCode::from(error);
                return Err(format!("the topic {name} cannot be read: {cause}"));
            }
            partitions.extend(
                topic
                    .partitions()
                    .iter()
                    .map(|one| (name.clone(), one.id())),
            );
        }
    }
    let positions = read_positions(client, partitions, source)
        .map_err(|error| format!("the group's offsets cannot be read ({})", describe(&error)))?;
    let to_lag = |position: Position| PartitionLag {
        topic: position.partition.0,
        partition: position.partition.1,
        offset: position.next,
        lag: position.end.abs_diff(position.next),
    };
    Ok(positions.into_iter().map(to_lag).collect())
}

/// Returns Kafka's own words for an error, without the name of the call that met it.
pub fn describe(error: &KafkaError) -> String {
    match error.rdkafka_error_code() {
        Some(code) => code.to_string(),
        None => error.to_string(),
    }
}

/// Reads the partitions' offsets, and reports records that Kafka has deleted too early.
fn read_positions(
    client: &Client,
    partitions: Vec<Partition>,
    source: &KafkaSource,
) -> KafkaResult<Vec<Position>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    // The commits are read first, so that none of them can be past the end that is read later.
    let commits = read_commits(client, &partitions)?;
    let look_up = |what| client.offsets_for_times(list_of(&partitions, what)?, REQUEST_TIMEOUT);
    let oldest = look_up(Offset::Beginning)?;
    let ends = look_up(Offset::End)?;
    let mut at_start_time = None;

    let mut positions = Vec::new();
    for partition in &partitions {
        let unknown = || KafkaError::OffsetFetch(RDKafkaErrorCode::UnknownPartition);
        let oldest = offset_in(&oldest, partition)?.ok_or_else(unknown)?;
        let end = offset_in(&ends, partition)?.ok_or_else(unknown)?;
        let committed = offset_in(&commits, partition)?;
        if let Some(committed) = committed.filter(|committed| *committed < oldest) {
            source
                .observations
                .records_deleted(partition, committed..oldest);
        }
        let next = match (committed, source.config.start) {
            // A commit is past the end if the topic was deleted and made again.
            (Some(committed), _) if (oldest..=end).contains(&committed) => committed,
            (Some(_), _) | (None, Start::Earliest) => oldest,
            (None, Start::Latest) => end,
            (None, Start::At(time)) => {
                let found = match &at_start_time {
                    Some(found) => found,
                    None => at_start_time.insert(look_up(Offset::Offset(time))?),
                };
                offset_in(found, partition)?.unwrap_or(end).min(end)
            }
        };
        positions.push(Position {
            partition: partition.clone(),
            end,
            committed,
            next,
        });
    }
    Ok(positions)
}

fn read_commits(client: &Client, partitions: &[Partition]) -> KafkaResult<TopicPartitionList> {
    client.committed_offsets(list_of(partitions, Offset::Invalid)?, REQUEST_TIMEOUT)
}

fn list_of(partitions: &[Partition], offset: Offset) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, number) in partitions {
        list.add_partition_offset(topic, *number, offset)?;
    }
    Ok(list)
}

/// Returns the offset that a reply has for a partition, unless the reply says that there is none.
fn offset_in(reply: &TopicPartitionList, (topic, number): &Partition) -> KafkaResult<Option<i64>> {
    let Some(element) = reply.find_partition(topic, *number) else {
        return Ok(None);
    };
    element.error()?;
    Ok(match element.offset() {
        Offset::Offset(offset) => Some(offset),
        _ => None,
    })
}
