//! What a source's clients have observed, and what that means for its health.

use std::{collections::HashMap, ops::Range, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::client::Partition;
use crate::{config::Source, model::text};

/// A partition counts as stuck once it has had records waiting, and no commit, for this long.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// A record that was archived, or that Kafka deleted, shows in health for this long.
const REPORT_EVENT_FOR: Duration = Duration::from_secs(600);

/// How far one partition has been copied, by any replica.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct PartitionLag {
    pub topic: String,
    pub partition: i32,
    /// The offset of the next record to copy.
    pub offset: i64,
    /// How many records are left to copy.
    pub lag: u64,
}

/// A source's state at one moment.
pub struct Status {
    /// This is `None` if the latest measurement failed, or if there has been none yet.
    pub partitions: Option<Vec<PartitionLag>>,
    /// How many partitions this replica copies.
    pub assigned: usize,
    pub problems: Vec<String>,
}

impl Status {
    pub fn lag(&self) -> Option<u64> {
        Some(self.partitions.as_ref()?.iter().map(|one| one.lag).sum())
    }
}

/// What the threads of one source report. Each problem is logged when it first appears.
pub struct Observations {
    source: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lag: Option<Result<Vec<PartitionLag>, String>>,
    /// For each partition that has records waiting, its offset and since when it has been that.
    waiting_since: HashMap<Partition, (i64, Instant)>,
    assigned: Vec<Partition>,
    copy_error: Option<(String, Instant)>,
    latest_archived: Option<(String, Instant)>,
    latest_deleted: Option<(String, Instant)>,
    /// For each partition, the offset up to which a deletion has been reported.
    deleted_until: HashMap<Partition, i64>,
}

impl Observations {
    pub fn new(source: &str) -> Self {
        Self {
            source: source.to_owned(),
            state: Mutex::default(),
        }
    }

    pub fn lag_measured(&self, lag: Result<Vec<PartitionLag>, String>) {
        let mut state = self.state.lock();
        let was_failing = matches!(state.lag, Some(Err(_)));
        let before = std::mem::take(&mut state.waiting_since);
        match &lag {
            Ok(partitions) => {
                for one in partitions.iter().filter(|one| one.lag > 0) {
                    let partition = (one.topic.clone(), one.partition);
                    let unmoved = before.get(&partition).filter(|(at, _)| *at == one.offset);
                    let since = unmoved.map_or_else(Instant::now, |(_, since)| *since);
                    state.waiting_since.insert(partition, (one.offset, since));
                }
                if was_failing {
                    tracing::info!(source = self.source, "Kafka answers again");
                }
            }
            Err(error) if !was_failing => {
                tracing::warn!(source = self.source, error, "the source's lag is unknown");
            }
            Err(_) => {}
        }
        state.lag = Some(lag);
    }

    pub fn assigned(&self, partitions: Vec<Partition>) {
        let mut state = self.state.lock();
        if state.assigned != partitions {
            let count = partitions.len();
            tracing::info!(
                source = self.source,
                partitions = count,
                "assigned partitions"
            );
        }
        state.assigned = partitions;
    }

    pub fn copying_failed(&self, error: String) {
        let mut state = self.state.lock();
        if state.copy_error.as_ref().map(|(last, _)| last) != Some(&error) {
            tracing::warn!(source = self.source, error, "not copying; trying again");
        }
        state.copy_error = Some((error, Instant::now()));
    }

    pub fn copying_works(&self) {
        if self.state.lock().copy_error.take().is_some() {
            tracing::info!(source = self.source, "copying again");
        }
    }

    pub fn record_archived(&self, id: &str, file: &str, cause: &str) {
        tracing::error!(source = self.source, id, file, cause, "archived a record");
        let event = format!("the record {id} was archived, because {cause}");
        self.state.lock().latest_archived = Some((event, Instant::now()));
    }

    /// Notes that Kafka no longer has these offsets, which the group has not committed.
    pub fn records_deleted(&self, partition: &Partition, offsets: Range<i64>) {
        let (topic, number) = partition;
        let records = text::count(offsets.end.abs_diff(offsets.start), "record", "records");
        let event = format!(
            "Kafka deleted up to {records} of partition {number} of {topic} before they were copied"
        );
        let mut state = self.state.lock();
        if state.deleted_until.insert(partition.clone(), offsets.end) != Some(offsets.end) {
            tracing::error!(source = self.source, "{event}");
            state.latest_deleted = Some((event, Instant::now()));
        }
    }

    pub fn status(&self, config: &Source) -> Status {
        let state = self.state.lock();
        let mut status = Status {
            partitions: state.lag.clone().and_then(Result::ok),
            assigned: state.assigned.len(),
            problems: Vec::new(),
        };
        match &state.lag {
            None => status.problems.push("connecting".to_owned()),
            Some(Err(error)) => status.problems.push(error.clone()),
            Some(Ok(_)) => {}
        }
        // A source that goes on failing reports its error again within seconds.
        for (event, shown_for) in [
            (&state.copy_error, STUCK_AFTER / 2),
            (&state.latest_archived, REPORT_EVENT_FOR),
            (&state.latest_deleted, REPORT_EVENT_FOR),
        ] {
            let recent = event.as_ref().filter(|(_, at)| at.elapsed() < shown_for);
            status.problems.extend(recent.map(|(text, _)| text.clone()));
        }
        let waiting = state.waiting_since.values();
        let stuck = waiting.filter(|(_, since)| since.elapsed() > STUCK_AFTER);
        if let count @ 1.. = stuck.count() as u64 {
            let partitions = text::count(count, "partition has", "partitions have");
            let problem = format!("{partitions} records waiting, and no commit for a minute");
            status.problems.push(problem);
        }
        if let Some(lag) = status.lag().filter(|lag| *lag > config.max_lag) {
            let problem = format!("{lag} records are waiting, which is more than max_lag");
            status.problems.push(problem);
        }
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[tokio::test(start_paused = true)]
    async fn lag_is_a_problem_only_if_it_is_large_or_stands_still() {
        let config = config(
            "queues.q = {}\n[sources.s]\nkind = 'kafka'\nbrokers = 'k:1'\ntopics = 't'\n\
             group = 'g'\nqueue = 'q'\nmax_lag = 50",
        );
        let observations = Observations::new("s");
        let measure = async |offset, lag| {
            tokio::time::sleep(Duration::from_secs(40)).await;
            observations.lag_measured(Ok(vec![PartitionLag {
                topic: "t".to_owned(),
                partition: 0,
                offset,
                lag,
            }]));
            observations.status(&config.sources[0]).problems.join("; ")
        };

        for offset in [1, 2, 3, 3] {
            assert_eq!(measure(offset, 50).await, "");
        }
        let stuck = "1 partition has records waiting, and no commit for a minute";
        assert_eq!(measure(3, 50).await, stuck);
        assert!(measure(4, 51).await.starts_with("51 records are waiting"));
        for _ in 0..3 {
            assert_eq!(measure(55, 0).await, "");
        }

        observations.lag_measured(Err("no answer".to_owned()));
        assert_eq!(observations.status(&config.sources[0]).lag(), None);
    }
}
