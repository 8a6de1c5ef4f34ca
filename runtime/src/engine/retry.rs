//! How long a message waits, and when it has had its last chance.

use std::time::Duration;

use super::classify::Classified;
use crate::{
    config::{Category, Config, Queue, Retry, Route},
    model::{Action, RetryState},
};

/// One pass through a wait queue, and the counters that the message takes with it.
#[derive(Debug, PartialEq)]
pub struct Wait {
    pub tier: Duration,
    pub retry_state: RetryState,
}

impl Wait {
    /// This leg and those that follow it.
    pub fn total(&self) -> Duration {
        self.tier + self.retry_state.remaining_delay
    }
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Retry(Wait),
    DeadLetter,
    Archive,
}

/// The wait queues of one work queue, and the ceilings on using them.
#[derive(Clone)]
pub struct Schedule {
    /// Shortest first, and never empty.
    tiers: Vec<Duration>,
    max_hold: Duration,
    max_retry_after: Duration,
}

impl Schedule {
    pub fn of(config: &Config, queue: &Queue) -> Self {
        Self {
            tiers: config.tiers(queue),
            max_hold: queue.max_hold,
            max_retry_after: config.limits.retry_after,
        }
    }

    pub fn after_failure(
        &self,
        retry: &Retry,
        classified: &Classified,
        retry_state: RetryState,
    ) -> Next {
        match (
            classified.action,
            delay(retry, classified.category, retry_state.retries),
        ) {
            (Action::Archive, _) => Next::Archive,
            (Action::Retry, Some(delay)) => {
                let asked = classified
                    .retry_after
                    .unwrap_or_default()
                    .min(self.max_retry_after);
                Next::Retry(self.wait(
                    delay.max(asked),
                    RetryState {
                        retries: retry_state.retries + 1,
                        ..retry_state
                    },
                ))
            }
            (Action::Retry | Action::DeadLetter, _) => Next::DeadLetter,
        }
    }

    /// A wait that spends no attempt, or `None` if it would go past `max_hold`. With no time
    /// given, each hold of a message takes the next tier, so that a held backlog does not churn.
    pub fn hold(&self, time: Option<Duration>, retry_state: RetryState) -> Option<Wait> {
        let left = self.max_hold.saturating_sub(retry_state.held);
        let time = time.unwrap_or_else(|| {
            nth_or_last(&self.tiers, retry_state.holds).min(self.longest_within(left))
        });
        let held = self.rounded_up(time);
        (held <= left).then(|| {
            self.wait(
                time,
                RetryState {
                    holds: retry_state.holds.saturating_add(1),
                    held: retry_state.held + held,
                    ..retry_state
                },
            )
        })
    }

    /// The next leg of a wait that the message itself asks for. It counts as no hold, and the
    /// message carries no remainder, because its time is read again at each delivery.
    pub fn delay(&self, time: Duration, retry_state: RetryState) -> Wait {
        Wait {
            tier: self.longest_within(time),
            retry_state,
        }
    }

    /// The next leg of a wait that is longer than one tier, if the message is in the middle of one.
    pub fn resume(&self, retry_state: RetryState) -> Option<Wait> {
        let remaining_delay = retry_state
            .remaining_delay
            .min(self.max_hold.max(self.max_retry_after));
        (!remaining_delay.is_zero()).then(|| self.wait(remaining_delay, retry_state))
    }

    fn wait(&self, time: Duration, retry_state: RetryState) -> Wait {
        let tier = self.longest_within(time);
        Wait {
            tier,
            retry_state: RetryState {
                remaining_delay: time.saturating_sub(tier),
                ..retry_state
            },
        }
    }

    /// The longest tier that fits in `time`, or else the shortest.
    pub fn longest_within(&self, time: Duration) -> Duration {
        let fitting = self.tiers.partition_point(|tier| *tier <= time);
        self.tiers
            .get(fitting.saturating_sub(1))
            .copied()
            .unwrap_or_default()
    }

    /// How long the legs of a wait of `time` take together.
    fn rounded_up(&self, time: Duration) -> Duration {
        let shortest = nth_or_last(&self.tiers, 0);
        let rest = self
            .tiers
            .iter()
            .rev()
            .fold(time.as_millis(), |rest, tier| rest % tier.as_millis());
        match Duration::from_millis(rest as u64) {
            Duration::ZERO => time.max(shortest),
            rest => (time - rest).saturating_add(shortest),
        }
    }
}

/// The wait before the next run of a message that has been retried so often, if it gets one.
fn delay(retry: &Retry, category: &Category, retries: u32) -> Option<Duration> {
    let max_attempts = retry
        .max_attempts
        .min(category.retry.max_attempts.unwrap_or(u32::MAX));
    let delays = category.retry.delays.as_ref().unwrap_or(&retry.delays);
    (retries.saturating_add(1) < max_attempts)
        .then(|| nth_or_last(delays, retries + category.skip_tiers))
}

/// The longest that a route's message can take to become a dead letter, holds and `retry-after` aside.
pub fn worst_case(config: &Config, route: &Route) -> Duration {
    let longest = |retries| {
        config
            .categories
            .iter()
            .filter_map(|category| delay(&route.retry, category, retries))
            .max()
    };
    let run: Duration = route.plugins().map(|used| used.plugin.timeout).sum();
    (0..).map_while(longest).sum::<Duration>() + run * route.retry.max_attempts
}

fn nth_or_last(delays: &[Duration], n: u32) -> Duration {
    delays
        .get(n as usize)
        .or(delays.last())
        .copied()
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        config::tests::config,
        engine::classify::classify,
        model::{Failure, Verdict},
    };

    const QUEUE: &str = r#"
        queues.q = { retry = { delays = ["5s", "30s", "5m"], max_attempts = 4 }, max_hold = "1h" }
        categories.once.retry = { max_attempts = 2 }
        categories.greedy.retry = { max_attempts = 100, delays = ["30s"] }
        limits.retry_after = "10m"
    "#;

    /// Follows a wait to its end, and returns the seconds of each leg.
    fn legs(schedule: &Schedule, first: Wait, retry_state: &mut RetryState) -> Vec<u64> {
        let waits = std::iter::successors(Some(first), |wait| schedule.resume(wait.retry_state));
        waits
            .inspect(|wait| *retry_state = wait.retry_state)
            .map(|wait| wait.tier.as_secs())
            .collect()
    }

    /// The waits between the runs of a message that always fails.
    fn life(category: &str, retry_after: Option<Duration>) -> Vec<Vec<u64>> {
        let config = config(QUEUE);
        let (queue, mut retry_state, mut waits) =
            (&config.queues[0], RetryState::default(), Vec::new());
        let schedule = Schedule::of(&config, queue);
        let failure = Failure {
            category: Some(category.into()),
            retry_after,
            ..Failure::default()
        };
        while let Next::Retry(wait) = schedule.after_failure(
            &queue.retry,
            &classify(&config.categories, &failure, None),
            retry_state,
        ) {
            waits.push(legs(&schedule, wait, &mut retry_state));
        }
        waits
    }

    #[test]
    fn each_category_waits_its_own_tiers_and_none_raises_the_attempts() {
        assert_eq!(life("transient", None), [[5], [30], [300]]);
        assert_eq!(life("partner_api", None), [[30], [300], [300]]);
        assert_eq!(life("once", None), [[5]]);
        assert_eq!(life("greedy", None), [[30], [30], [30]]);
        assert!(life("validation", None).is_empty());
    }

    #[test]
    fn retry_after_chains_tiers_up_to_its_ceiling() {
        assert_eq!(
            life("transient", Some(Duration::from_secs(36))),
            [vec![30, 5, 5], vec![30, 5, 5], vec![300]]
        );
        assert_eq!(life("once", Some(Duration::MAX)), [[300, 300]]);
    }

    #[test]
    fn holds_back_off_through_the_tiers_and_use_all_of_max_hold() {
        let config = config(&QUEUE.replace("1h", "11m"));
        let schedule = Schedule::of(&config, &config.queues[0]);
        let holds = std::iter::successors(schedule.hold(None, RetryState::default()), |wait| {
            schedule.hold(None, wait.retry_state)
        });
        assert_eq!(
            holds.map(|wait| wait.tier.as_secs()).collect::<Vec<_>>(),
            [5, 30, 300, 300, 5, 5, 5, 5, 5]
        );
    }

    proptest! {
        #![proptest_config(crate::fuzz::seeded())]

        /// Whatever its handler and its classifier answer, and whatever counters it arrived with.
        #[test]
        fn every_message_leaves_the_loop_within_its_ceilings(
            retries in prop_oneof![0..6_u32, Just(u32::MAX)],
            remaining_delay in prop_oneof![Just(0), any::<u64>()],
            answers in prop::collection::vec((0..9_usize, prop::option::of(any::<u64>()), any::<bool>()), 1..8),
        ) {
            let config = config(QUEUE);
            let (queue, schedule) = (&config.queues[0], Schedule::of(&config, &config.queues[0]));
            let mut retry_state = RetryState { retries, remaining_delay: Duration::from_millis(remaining_delay), ..RetryState::default() };
            let (mut failures, mut waited) = (0, 0);
            if let Some(wait) = schedule.resume(retry_state) {
                waited += legs(&schedule, wait, &mut retry_state).iter().sum::<u64>();
            }
            for (choice, ms, insists) in answers.into_iter().cycle() {
                let retry_after = ms.map(|ms| Duration::from_millis(ms >> (ms % 64)));
                let wait = match ["transient", "partner_api", "greedy", "once", "validation", "made-up"].get(choice) {
                    None => schedule.hold(retry_after, retry_state),
                    Some(category) => {
                        failures += 1;
                        let action = insists.then_some(Action::Retry);
                        let verdict = Verdict { category: category.to_string(), action, retry_after, ..Verdict::default() };
                        let classified = classify(&config.categories, &Failure::default(), Some(("c", verdict)));
                        match schedule.after_failure(&queue.retry, &classified, retry_state) {
                            Next::Retry(wait) => Some(wait),
                            _ => None,
                        }
                    }
                };
                let Some(wait) = wait else { break };
                waited += legs(&schedule, wait, &mut retry_state).iter().sum::<u64>();
                // max_hold, three retries at limits.retry_after, and as much again as the longer of those on arrival.
                prop_assert!(failures < 4 && waited <= 3600 + 3 * 600 + 3600, "{failures} failures, {waited} s");
            }
        }

        #[test]
        fn deferring_spends_no_attempt_waits_long_enough_and_ends(ms in prop_oneof![0..400_000_u64, any::<u64>()]) {
            let config = config(QUEUE);
            let schedule = Schedule::of(&config, &config.queues[0]);
            let (asked, mut retry_state, mut total) = (Duration::from_millis(ms), RetryState::default(), 0);
            while let Some(wait) = schedule.hold(Some(asked), retry_state) {
                let waited: u64 = legs(&schedule, wait, &mut retry_state).iter().sum();
                prop_assert!(waited * 1000 >= ms.max(1) && waited * 1000 <= ms + 5000);
                total += waited;
                prop_assert_eq!((retry_state.held.as_secs(), retry_state.retries), (total, 0));
                prop_assert!(total <= 3600);
            }
        }
    }
}
