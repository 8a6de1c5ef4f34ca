//! Publishes the messages of `[[schedules]]`, each time once across all replicas.
//!
//! A mark in the store has the last time that a schedule published. A replica claims the mark,
//! publishes, and then moves the mark on. If it dies in between, another replica publishes the
//! same message again, with the same id, once the claim has lapsed.

use std::{collections::HashMap, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::Destinations;
use crate::{
    config::{Missed, Schedule},
    model::{Message, Properties, fingerprint, headers, now_ms, text},
    rabbitmq::PublishError,
    storage::store::StoreError,
    telemetry::metrics::{self, SourceOutcome},
};

/// A time counts as missed once it is this old. That is longer than a dead replica's claim lasts.
const MISSED_AFTER_MS: i64 = 300_000;
/// One round publishes at most this many messages of a schedule.
const MAX_PER_ROUND: usize = 100;
/// A schedule that has failed is tried again after this long.
const RETRY_AFTER_MS: i64 = 2000;
/// The replica that has the claim gives up on the broker after this long, before its claim lapses.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs the schedules of the current configuration.
pub struct Schedules {
    destinations: Destinations,
    /// What this replica knows about each schedule, by the name of the schedule's mark.
    states: Mutex<HashMap<String, State>>,
}

#[derive(Clone, Default)]
struct State {
    /// The store need not be asked about the schedule before this time.
    next_check: i64,
    error: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum ScheduleError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("its message was not confirmed: {0}")]
    Publish(#[from] PublishError),
    #[error(
        "its message was not confirmed within {}",
        text::duration(PUBLISH_TIMEOUT)
    )]
    Timeout,
}

impl Schedules {
    /// How often [`Self::publish_due`] should be called.
    pub const INTERVAL: Duration = Duration::from_millis(200);

    pub fn new(destinations: Destinations) -> Self {
        Self {
            destinations,
            states: Mutex::default(),
        }
    }

    /// Publishes every message that is due, unless another replica does.
    pub async fn publish_due(&self) {
        let config = self.destinations.config.get();
        let schedules = config.schedules.iter();
        let marks: Vec<_> = schedules.clone().map(|one| mark_name(one)).collect();
        self.states.lock().retain(|mark, _| marks.contains(mark));
        join_all(
            schedules
                .zip(&marks)
                .map(|(one, mark)| self.check(one, mark)),
        )
        .await;
    }

    /// Says why this replica cannot publish a schedule's messages, if it cannot.
    pub fn error(&self, schedule: &Schedule) -> Option<String> {
        self.states.lock().get(&mark_name(schedule))?.error.clone()
    }

    /// Returns the last time that any replica published or skipped. Before the first such time, it
    /// is when the schedule was added.
    pub async fn covered_until(&self, schedule: &Schedule) -> Result<Option<i64>, StoreError> {
        let time = self.destinations.store.mark(&mark_name(schedule)).await?;
        Ok((time > 0).then_some(time))
    }

    async fn check(&self, schedule: &Schedule, mark: &str) {
        let before = self.states.lock().get(mark).cloned().unwrap_or_default();
        if now_ms() < before.next_check {
            return;
        }
        let after = match self.catch_up(schedule, mark).await {
            Ok(covered_until) => State {
                next_check: schedule.next_after(covered_until).unwrap_or(i64::MAX),
                error: None,
            },
            Err(error) => State {
                next_check: now_ms() + RETRY_AFTER_MS,
                error: Some(error.to_string()),
            },
        };
        if let Some(error) = &after.error
            && after.error != before.error
        {
            tracing::warn!(
                schedule = schedule.name,
                error,
                "not published; trying again"
            );
        }
        self.states.lock().insert(mark.to_owned(), after);
    }

    /// Publishes what is due, and returns the time until which the schedule is then covered.
    async fn catch_up(&self, schedule: &Schedule, mark: &str) -> Result<i64, ScheduleError> {
        let store = &self.destinations.store;
        let now = now_ms();
        let covered_until = store.mark(mark).await?;
        if covered_until == 0 {
            store.start_mark(mark, now).await?;
            return Ok(store.mark(mark).await?);
        }
        let Some(round) = Round::plan(schedule, covered_until, now) else {
            return Ok(covered_until);
        };
        if !store.claim_mark(mark, covered_until, now).await? {
            return Ok(covered_until);
        }
        if round.skipped_until > covered_until {
            let after = text::time(covered_until);
            let until = text::time(round.skipped_until);
            tracing::warn!(
                schedule = schedule.name,
                after,
                until,
                "skipping missed times"
            );
        }

        let mut reached = round.skipped_until;
        let publishing = async {
            for time in round.times {
                self.publish(schedule, time).await?;
                reached = time;
            }
            Ok(())
        };
        let published = tokio::time::timeout(PUBLISH_TIMEOUT, publishing).await;
        store.set_marks([mark.to_owned()], reached).await?;
        published.unwrap_or(Err(ScheduleError::Timeout))?;
        Ok(reached)
    }

    async fn publish(&self, schedule: &Schedule, time: i64) -> Result<(), PublishError> {
        let Destinations {
            config,
            broker,
            topology,
            ..
        } = &self.destinations;
        let config = config.get();
        let message = message_for(schedule, time);
        match config.queue_named(&schedule.queue) {
            Some(queue) => topology.publish(&config, queue, &message).await?,
            // A reload has just removed the queue and its schedule.
            None => broker.publish(&message).await?,
        }
        let name = &schedule.name;
        let outcome = SourceOutcome::Published;
        metrics::count_source_messages("schedule", name, &schedule.queue, outcome, 1);
        tracing::info!(
            schedule = name,
            time = text::time(time),
            "published a scheduled message"
        );
        Ok(())
    }
}

/// What one claim on a schedule's mark is to do.
#[derive(Debug, PartialEq)]
struct Round {
    /// The times up to this one get no message in this round.
    skipped_until: i64,
    times: Vec<i64>,
}

impl Round {
    /// Returns `None` if no time has come since `covered_until`.
    fn plan(schedule: &Schedule, covered_until: i64, now: i64) -> Option<Self> {
        let first = schedule.next_after(covered_until).filter(|at| *at <= now)?;
        let mut skipped_until = covered_until;
        if first < now - MISSED_AFTER_MS {
            let last_skipped = match schedule.missed {
                Missed::All => None,
                Missed::Latest => schedule.last_until(schedule.last_until(now)? - 1),
                Missed::Skip => schedule.last_until(now - MISSED_AFTER_MS),
            };
            skipped_until = last_skipped.unwrap_or(0).max(covered_until);
        }
        let after = |time: &i64| schedule.next_after(*time);
        let times = std::iter::successors(after(&skipped_until), after);
        Some(Self {
            skipped_until,
            times: times
                .take_while(|at| *at <= now)
                .take(MAX_PER_ROUND)
                .collect(),
        })
    }
}

/// The name has the schedule's times in it. Otherwise a change to them could make a time that has
/// just passed look missed.
fn mark_name(schedule: &Schedule) -> String {
    let times = [&schedule.cron_text, schedule.time_zone_name()];
    let times = fingerprint(&times.map(str::as_bytes));
    format!("schedule:{}:{times}", schedule.name)
}

fn message_for(schedule: &Schedule, time: i64) -> Message {
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&schedule.body).is_ok();
    let mut message = Message {
        exchange: String::new(),
        routing_key: schedule.queue.clone(),
        properties: Properties {
            content_type: is_json.then(|| "application/json".to_owned()),
            message_id: Some(format!("{}@{}", schedule.name, text::time(time))),
            timestamp: u64::try_from(time / 1000).ok(),
            ..Properties::default()
        },
        headers: schedule.headers.clone(),
        body: schedule.body.clone().into(),
    };
    message.set_header(headers::SCHEDULE, schedule.name.as_str());
    message.set_header(headers::SCHEDULED_FOR, text::time(time));
    message
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::tests::config, model::parse_time};

    /// Returns the times that are published at `now`, as hours and minutes in UTC.
    fn published(settings: &str, covered_until: &str, now: &str) -> Vec<String> {
        let config = config(&format!(
            "queues.q = {{}}\n[[schedules]]\nname = 's'\nqueue = 'q'\nbody = 1\n{settings}"
        ));
        let time = |text| parse_time(text).unwrap();
        let round = Round::plan(&config.schedules[0], time(covered_until), time(now));
        let times = round.map(|round| round.times).unwrap_or_default();
        times
            .iter()
            .map(|at| text::time(*at)[11..16].to_owned())
            .collect()
    }

    #[test]
    fn missed_times_are_made_up_for_as_the_schedule_says() {
        let after_an_outage = |missed: &str, now| {
            let settings = format!("cron = '0 * * * *'\nmissed = '{missed}'");
            published(&settings, "2026-01-05T06:00Z", now)
        };
        assert_eq!(after_an_outage("latest", "2026-01-05T09:30Z"), ["09:00"]);
        assert_eq!(
            after_an_outage("all", "2026-01-05T09:30Z"),
            ["07:00", "08:00", "09:00"]
        );
        assert_eq!(after_an_outage("skip", "2026-01-05T09:30Z"), [""; 0]);
        assert_eq!(after_an_outage("skip", "2026-01-05T09:04Z"), ["09:00"]);
        assert_eq!(after_an_outage("latest", "2026-01-05T07:30Z"), ["07:00"]);
        assert_eq!(after_an_outage("all", "2026-01-05T06:59:59.9Z"), [""; 0]);
    }

    #[test]
    fn a_short_delay_misses_nothing() {
        let settings = "cron = '* * * * *'\nmissed = 'skip'";
        let times = published(settings, "2026-01-05T06:00Z", "2026-01-05T06:03:10Z");
        assert_eq!(times, ["06:01", "06:02", "06:03"]);
    }

    #[test]
    fn a_daily_time_comes_once_on_the_days_when_the_clocks_change() {
        let settings = "cron = '30 2 * * *'\ntime_zone = 'Europe/Warsaw'\nmissed = 'all'";
        // On 29 March there is no 02:30, and on 25 October there are two.
        let spring = published(settings, "2026-03-28T00:00Z", "2026-03-30T12:00Z");
        assert_eq!(spring, ["01:30", "01:00", "00:30"]);
        let autumn = published(settings, "2026-10-24T00:00Z", "2026-10-26T12:00Z");
        assert_eq!(autumn, ["00:30", "00:30", "01:30"]);
    }
}
