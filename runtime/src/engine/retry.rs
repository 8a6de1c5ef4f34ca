//! How long a message waits before its next run, and when it has had its last attempt.
//!
//! Each work queue has one wait queue for each delay that is configured for it. A wait queue
//! returns its messages to the work queue after that fixed delay. A wait of any other length is
//! made of several legs: with wait queues of 5 s and 30 s, a wait of 36 s takes legs of 30, 5 and 5
//! s. Between two legs, the message carries what is left of its wait in a header.

use std::time::Duration;

use super::classify::Classification;
use crate::{
    config::{Category, Config, Queue, Retry, Route},
    model::RetryState,
};

/// One leg of a wait.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    /// The delay of the wait queue that the message goes to.
    pub delay: Duration,
    /// The counters that the message takes with it.
    pub retry_state: RetryState,
}

impl Wait {
    /// Returns the length of this leg and of those that follow it.
    pub fn total(&self) -> Duration {
        self.delay + self.retry_state.remaining_delay
    }
}

/// The wait queues of one work queue, and the limits on using them.
pub struct WaitQueues<'a> {
    config: &'a Config,
    /// The wait queues' delays, shortest first. There is always at least one.
    delays: &'a [Duration],
    max_hold: Duration,
}

impl<'a> WaitQueues<'a> {
    pub fn of(config: &'a Config, queue: &'a Queue) -> Self {
        Self {
            config,
            delays: &queue.wait_delays,
            max_hold: queue.max_hold,
        }
    }

    /// Returns the wait before the next attempt, or `None` if no attempt is left.
    pub fn retry(
        &self,
        policy: &Retry,
        classification: &Classification,
        mut state: RetryState,
    ) -> Option<Wait> {
        let category = self.config.categories.get(&classification.category);
        let delay = retry_delay(policy, category, state.retries)?;
        let requested = classification.retry_after.unwrap_or_default();
        let requested = requested.min(self.config.limits.retry_after);
        state.retries += 1;
        Some(self.first_leg(delay.max(requested), state))
    }

    /// Returns a wait that spends no attempt, or `None` if it would go past `max_hold`.
    ///
    /// With no `duration` the hold backs off: each hold of a message takes the next longer wait
    /// queue, up to the longest, so that a held backlog does not keep coming back. Near the end
    /// of `max_hold`, the holds get shorter again, to fit in the time that is left.
    pub fn hold(&self, duration: Option<Duration>, mut state: RetryState) -> Option<Wait> {
        let time_left = self.max_hold.saturating_sub(state.held);
        let backoff = || nth_or_last(self.delays, state.holds).min(self.longest_within(time_left));
        let duration = duration.unwrap_or_else(backoff);
        let time_held = self.length_of_all_legs(duration);
        if time_held > time_left {
            return None;
        }
        state.holds = state.holds.saturating_add(1);
        state.held += time_held;
        Some(self.first_leg(duration, state))
    }

    /// Returns the next leg for a task that is due in `time`. It does not count towards `max_hold`.
    /// The message carries no remainder, because its due time is read again at each delivery.
    pub fn until_due(&self, time: Duration, retry_state: RetryState) -> Wait {
        Wait {
            delay: self.longest_within(time),
            retry_state,
        }
    }

    /// Returns the next leg, if the message is in the middle of a wait.
    pub fn next_leg(&self, state: RetryState) -> Option<Wait> {
        // The remainder comes from a header, so a producer could have written any value there.
        let longest_wait = self.max_hold.max(self.config.limits.retry_after);
        let remaining = state.remaining_delay.min(longest_wait);
        (!remaining.is_zero()).then(|| self.first_leg(remaining, state))
    }

    /// Returns the longest delay that fits in `time`, or the shortest delay if none fits.
    pub fn longest_within(&self, time: Duration) -> Duration {
        let fitting = self.delays.partition_point(|delay| *delay <= time);
        nth_or_last(self.delays, fitting.saturating_sub(1) as u32)
    }

    pub fn shortest(&self) -> Duration {
        nth_or_last(self.delays, 0)
    }

    fn first_leg(&self, time: Duration, mut retry_state: RetryState) -> Wait {
        let delay = self.longest_within(time);
        retry_state.remaining_delay = time.saturating_sub(delay);
        Wait { delay, retry_state }
    }

    /// Returns how long a wait of `time` really takes. Its last leg is rounded up to a whole delay.
    fn length_of_all_legs(&self, time: Duration) -> Duration {
        let shortest = self.shortest();
        let mut rest_ms = time.as_millis();
        for delay in self.delays.iter().rev() {
            rest_ms %= delay.as_millis();
        }
        match Duration::from_millis(rest_ms as u64) {
            Duration::ZERO => time.max(shortest),
            rest => (time - rest).saturating_add(shortest),
        }
    }
}

/// Returns the delay before the next attempt of a task that has been retried `retries` times, or
/// `None` if it gets no more. A category can lower the route's `max_attempts`, but never raise it.
fn retry_delay(policy: &Retry, category: &Category, retries: u32) -> Option<Duration> {
    let category_attempts = category.retry.max_attempts.unwrap_or(u32::MAX);
    let attempts_made = retries.saturating_add(1);
    if attempts_made >= policy.max_attempts.min(category_attempts) {
        return None;
    }
    let delays = category.retry.delays.as_ref().unwrap_or(&policy.delays);
    // `skip_tiers` lets a category begin further along the list of delays.
    Some(nth_or_last(delays, retries + category.skip_tiers))
}

/// Returns the longest time in which a route's message becomes a dead letter, if it always fails.
/// Holds, and waits that a plugin asks for, are not counted.
pub fn worst_case(config: &Config, route: &Route) -> Duration {
    let longest_delay = |retries| {
        let categories = config.categories.iter();
        categories
            .filter_map(|category| retry_delay(&route.retry, category, retries))
            .max()
    };
    let waiting: Duration = (0..).map_while(longest_delay).sum();
    let one_run: Duration = route.plugins().map(|used| used.plugin.timeout).sum();
    waiting + one_run * route.retry.max_attempts
}

fn nth_or_last(delays: &[Duration], n: u32) -> Duration {
    let delay = delays.get(n as usize).or(delays.last());
    delay.copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;
    use crate::{
        config::tests::config,
        engine::classify::{ClassifierAnswer, classify},
        model::{Action, Failure, Verdict},
    };

    const CATEGORIES: [&str; 6] = [
        "transient",
        "partner_api",
        "greedy",
        "once",
        "validation",
        "made-up",
    ];

    fn configuration(max_hold: &str) -> Arc<Config> {
        config(&format!(
            "queues.q.retry = {{ delays = ['5s', '30s', '5m'], max_attempts = 4 }}
             queues.q.max_hold = '{max_hold}'
             categories.once.retry = {{ max_attempts = 2 }}
             categories.greedy.retry = {{ max_attempts = 100, delays = ['30s'] }}
             limits.retry_after = '10m'"
        ))
    }

    /// Follows a wait to its end, and returns the seconds of each leg.
    fn legs(wait_queues: &WaitQueues, first: Wait, state: &mut RetryState) -> Vec<u64> {
        let mut seconds = Vec::new();
        let mut next = Some(first);
        while let Some(wait) = next {
            seconds.push(wait.delay.as_secs());
            *state = wait.retry_state;
            next = wait_queues.next_leg(*state);
        }
        seconds
    }

    /// Returns the waits between the runs of a task that always fails.
    fn waits_of(category: &str, retry_after: Option<Duration>) -> Vec<Vec<u64>> {
        let config = configuration("1h");
        let queue = &config.queues[0];
        let wait_queues = WaitQueues::of(&config, queue);
        let failure = Failure {
            category: Some(category.into()),
            retry_after,
            ..Failure::default()
        };
        let classification = classify(&config.categories, &failure, None);
        let mut state = RetryState::default();
        let mut waits = Vec::new();
        while let Some(wait) = wait_queues.retry(&queue.retry, &classification, state) {
            waits.push(legs(&wait_queues, wait, &mut state));
        }
        waits
    }

    #[test]
    fn each_category_has_its_own_delays_and_none_raises_the_attempts() {
        assert_eq!(waits_of("transient", None), [[5], [30], [300]]);
        assert_eq!(waits_of("partner_api", None), [[30], [300], [300]]);
        assert_eq!(waits_of("once", None), [[5]]);
        assert_eq!(waits_of("greedy", None), [[30], [30], [30]]);
    }

    #[test]
    fn retry_after_chains_wait_queues_up_to_its_ceiling() {
        assert_eq!(
            waits_of("transient", Some(Duration::from_secs(36))),
            [vec![30, 5, 5], vec![30, 5, 5], vec![300]]
        );
        assert_eq!(waits_of("once", Some(Duration::MAX)), [[300, 300]]);
    }

    #[test]
    fn holds_back_off_through_the_wait_queues_and_use_all_of_max_hold() {
        let config = configuration("11m");
        let wait_queues = WaitQueues::of(&config, &config.queues[0]);
        let first = wait_queues.hold(None, RetryState::default());
        let holds = std::iter::successors(first, |wait| wait_queues.hold(None, wait.retry_state));
        let seconds: Vec<_> = holds.map(|wait| wait.delay.as_secs()).collect();
        assert_eq!(seconds, [5, 30, 300, 300, 5, 5, 5, 5, 5]);
    }

    /// What a handler and its classifier make of one run.
    #[derive(Clone, Debug)]
    struct Answer {
        /// With `None`, the handler defers the task.
        category: Option<&'static str>,
        requested_wait: Option<Duration>,
        insists_on_retry: bool,
    }

    fn any_answer() -> impl Strategy<Value = Answer> {
        let parts = (0..9_usize, any::<Option<u64>>(), any::<bool>());
        parts.prop_map(|(index, ms, insists_on_retry)| Answer {
            category: CATEGORIES.get(index).copied(),
            // The shift spreads the waits over every order of magnitude.
            requested_wait: ms.map(|ms| Duration::from_millis(ms >> (ms % 64))),
            insists_on_retry,
        })
    }

    fn wait_after(config: &Config, answer: &Answer, state: RetryState) -> Option<Wait> {
        let queue = &config.queues[0];
        let wait_queues = WaitQueues::of(config, queue);
        let Some(category) = answer.category else {
            return wait_queues.hold(answer.requested_wait, state);
        };
        let verdict = Verdict {
            category: category.to_owned(),
            action: answer.insists_on_retry.then_some(Action::Retry),
            retry_after: answer.requested_wait,
            ..Verdict::default()
        };
        let answer = ClassifierAnswer {
            plugin: "errors".to_owned(),
            verdict,
        };
        let classification = classify(&config.categories, &Failure::default(), Some(answer));
        let wait = wait_queues.retry(&queue.retry, &classification, state);
        wait.filter(|_| classification.action == Action::Retry)
    }

    proptest! {
        #![proptest_config(crate::fuzz::seeded())]

        /// This holds whatever the plugins answer, and whatever counters the message came with.
        #[test]
        fn every_message_leaves_the_loop_within_its_ceilings(
            retries in prop_oneof![0..6_u32, Just(u32::MAX)],
            remaining_ms in prop_oneof![Just(0), any::<u64>()],
            answers in prop::collection::vec(any_answer(), 1..8),
        ) {
            let config = configuration("1h");
            let wait_queues = WaitQueues::of(&config, &config.queues[0]);
            let remaining_delay = Duration::from_millis(remaining_ms);
            let mut state = RetryState { retries, remaining_delay, ..RetryState::default() };
            let mut failures = 0;
            let mut seconds = 0;
            if let Some(wait) = wait_queues.next_leg(state) {
                seconds += legs(&wait_queues, wait, &mut state).iter().sum::<u64>();
            }
            for answer in answers.iter().cycle() {
                failures += u32::from(answer.category.is_some());
                let Some(wait) = wait_after(&config, answer, state) else { break };
                seconds += legs(&wait_queues, wait, &mut state).iter().sum::<u64>();
                prop_assert!(failures < 4);
                // The most is the wait that it came with, max_hold, and three times retry_after.
                prop_assert!(seconds <= 3600 + 3600 + 3 * 600, "{seconds} s");
            }
        }

        #[test]
        fn deferring_spends_no_attempt_waits_long_enough_and_ends(
            ms in prop_oneof![0..400_000_u64, any::<u64>()],
        ) {
            let config = configuration("1h");
            let wait_queues = WaitQueues::of(&config, &config.queues[0]);
            let mut state = RetryState::default();
            let mut total = 0;
            while let Some(wait) = wait_queues.hold(Some(Duration::from_millis(ms)), state) {
                let seconds: u64 = legs(&wait_queues, wait, &mut state).iter().sum();
                prop_assert!(seconds * 1000 >= ms.max(1) && seconds * 1000 <= ms + 5000);
                total += seconds;
                prop_assert_eq!(state.held.as_secs(), total);
                prop_assert_eq!(state.retries, 0);
                prop_assert!(total <= 3600);
            }
        }
    }
}
