//! A lane's circuit breaker, which stops a partner's outage from spending its tasks' attempts.
//!
//! | State | Event | Result |
//! | --- | --- | --- |
//! | Closed | A task asks to run | It may. |
//! | Closed | `failures` retryable failures come in a row | The breaker opens. |
//! | Closed | A success or a permanent failure | The count of failures starts again. |
//! | Open | A task asks to run | It is held, except that one runs every `probe_every` as a probe. |
//! | Open | A success | The breaker closes. |
//! | Open | A retryable failure | The task is held, and spends no attempt. |
//! | Open | A permanent failure | That proves nothing, so the next task probes at once. |
//! | Open | An operator hurries the lane's tasks | The next task probes at once. |
//! | Open | No task comes for a probe | The host fetches a held task from its wait queue. |

use std::time::Duration;

use tokio::time::Instant;

use super::Hold;
use crate::{
    config,
    model::{HoldReason, now_ms, text},
};

const MAX_REASON_BYTES: usize = 300;
/// Fetching a task means reading the wait queues, so a probe must be at least this late.
const MIN_LATENESS_TO_FETCH: Duration = Duration::from_secs(5);

pub enum Breaker {
    Closed { failures_in_a_row: u32 },
    Open(Opening),
}

/// The state of an open breaker.
pub struct Opening {
    /// When the breaker opened.
    pub epoch_ms: i64,
    /// The reason of the failure that opened it.
    pub reason: String,
    next_probe: Instant,
    /// The time of the probe for which a held task is already due back.
    probe_has_task: Instant,
    probe_every: Duration,
    /// Whether a task has been held since the last fetch, so that another fetch may find one.
    may_have_held_tasks: bool,
}

/// How a task got past the breaker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passage {
    WhileClosed,
    AsProbe,
}

/// How a run ended, as far as a breaker cares.
#[derive(Clone, Copy)]
pub enum RunResult<'a> {
    Success,
    /// The run failed, with this reason, in a category that is retried.
    RetryableFailure(&'a str),
    /// The run failed in a category that is not retried, so the fault lies with the message.
    PermanentFailure,
}

impl Default for Breaker {
    fn default() -> Self {
        Self::Closed {
            failures_in_a_row: 0,
        }
    }
}

impl Breaker {
    pub fn opening(&self) -> Option<&Opening> {
        match self {
            Self::Closed { .. } => None,
            Self::Open(opening) => Some(opening),
        }
    }

    /// Returns whether a new breaker would behave the same.
    pub fn is_idle(&self) -> bool {
        matches!(
            self,
            Self::Closed {
                failures_in_a_row: 0
            }
        )
    }

    /// Decides whether a task may run.
    pub fn admit(&mut self, config: config::Breaker, now: Instant) -> Result<Passage, Hold> {
        let Self::Open(opening) = self else {
            return Ok(Passage::WhileClosed);
        };
        // A probe counts too, because the tasks that were held before it are still waiting.
        opening.may_have_held_tasks = true;
        if opening.next_probe <= now {
            opening.next_probe = now + config.probe_every;
            return Ok(Passage::AsProbe);
        }
        if opening.probe_has_task > now {
            return Err(Hold::with_backoff(HoldReason::BreakerOpen));
        }
        // One task is held only until the next probe. The others back off, and by then they may all
        // be in the longest wait queue.
        opening.probe_has_task = opening.next_probe;
        let until_probe = opening.next_probe - now;
        Err(Hold::lasting(until_probe, HoldReason::BreakerOpen))
    }

    /// Makes the next task a probe, if the breaker is open.
    pub fn probe_now(&mut self, now: Instant) {
        if let Self::Open(opening) = self {
            opening.next_probe = now;
        }
    }

    /// Returns true, once, when a probe is overdue and the held tasks are all in long waits.
    pub fn take_overdue_probe(&mut self, now: Instant) -> bool {
        let Self::Open(opening) = self else {
            return false;
        };
        let overdue_at = opening.next_probe + opening.probe_every.max(MIN_LATENESS_TO_FETCH);
        overdue_at <= now && std::mem::take(&mut opening.may_have_held_tasks)
    }

    /// Records how a run ended. The error says that the task is held instead of being retried.
    pub fn record(
        &mut self,
        config: config::Breaker,
        result: RunResult,
        now: Instant,
    ) -> Result<(), Hold> {
        match (&mut *self, result) {
            (_, RunResult::Success) | (Self::Closed { .. }, RunResult::PermanentFailure) => {
                *self = Self::default();
            }
            (Self::Closed { failures_in_a_row }, RunResult::RetryableFailure(reason)) => {
                *failures_in_a_row += 1;
                if *failures_in_a_row >= config.failures {
                    *self = Self::Open(Opening {
                        epoch_ms: now_ms(),
                        reason: text::shorten(reason, MAX_REASON_BYTES),
                        next_probe: now + config.probe_every,
                        probe_has_task: now,
                        probe_every: config.probe_every,
                        may_have_held_tasks: false,
                    });
                }
            }
            (Self::Open(opening), RunResult::PermanentFailure) => opening.next_probe = now,
            // The task backs off. If it came back for each probe, one task that can never succeed
            // would keep the breaker open.
            (Self::Open(opening), RunResult::RetryableFailure(_)) => {
                opening.may_have_held_tasks = true;
                return Err(Hold::with_backoff(HoldReason::FailedWhileBreakerOpen));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Passage::*, RunResult::*, *};

    #[test]
    fn it_opens_on_failures_in_a_row_probes_one_at_a_time_and_closes_on_a_success() {
        let seconds = Duration::from_secs;
        let start = Instant::now();
        let at = |n| start + seconds(n);
        let config = config::Breaker {
            failures: 2,
            probe_every: seconds(30),
        };
        let held_for = |n| Err(Hold::lasting(seconds(n), HoldReason::BreakerOpen));
        let backs_off = Err(Hold::with_backoff(HoldReason::BreakerOpen));
        let retryable = RetryableFailure("timeout");
        let mut breaker = Breaker::default();

        for result in [retryable, Success, retryable, PermanentFailure, retryable] {
            assert_eq!(breaker.record(config, result, at(0)), Ok(()));
            assert_eq!(breaker.admit(config, at(0)), Ok(WhileClosed));
        }
        assert_eq!(breaker.record(config, retryable, at(0)), Ok(()));
        let answers = [10, 11, 30].map(|n| breaker.admit(config, at(n)));
        assert_eq!(answers, [held_for(20), backs_off, Ok(AsProbe)]);

        assert!(breaker.record(config, retryable, at(31)).is_err());
        let answers = [58, 59, 60].map(|n| breaker.admit(config, at(n)));
        assert_eq!(answers, [held_for(2), backs_off, Ok(AsProbe)]);

        breaker.record(config, PermanentFailure, at(61)).unwrap();
        assert_eq!(breaker.admit(config, at(61)), Ok(AsProbe));
        let overdue = [120, 121, 999].map(|n| breaker.take_overdue_probe(at(n)));
        assert_eq!(overdue, [false, true, false]);
        breaker.record(config, Success, at(62)).unwrap();
        assert!(breaker.is_idle());
    }
}
