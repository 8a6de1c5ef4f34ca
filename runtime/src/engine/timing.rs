//! When a task may run, by the times that `not_before_from` and `expires_from` find in its message,
//! and by the delay that a plugin gave the message.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    config::Queue,
    model::{Failure, Selector, View, category, code, headers, parse_time, text},
};

/// The replica that accepted a plugin's delay may have a clock that is this far ahead of this one.
const MAX_CLOCK_DIFFERENCE: Duration = Duration::from_secs(60);

/// The span of time in which a task may start.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    /// Is `None` if the task was due already when its message arrived.
    pub due_at: Option<Instant>,
    /// The same time, in epoch milliseconds.
    pub due_epoch_ms: Option<i64>,
    pub expiry: Option<Expiry>,
    /// Whether the due time comes from a delay that a plugin gave the message.
    is_follow_up: bool,
}

#[derive(Clone, Copy)]
pub struct Expiry {
    pub at: Instant,
    /// The same time as the message gave it, for the dead letter's reason.
    epoch_ms: i64,
}

impl Timing {
    /// Reads the message's times. The error says why the task can never run.
    pub fn read(queue: &Queue, view: &View, max_delay: Duration) -> Result<Self, Failure> {
        let delayed_ms = view.message.header_number(headers::NOT_BEFORE);
        if queue.not_before_from.is_none() && queue.expires_from.is_none() && delayed_ms.is_none() {
            return Ok(Self::default());
        }
        let now_ms = crate::model::now_ms();
        let now = Instant::now();
        let time_until = |epoch_ms: i64| Duration::from_millis(epoch_ms.abs_diff(now_ms));

        let expires_ms = select_time(view, queue.expires_from.as_ref())?;
        if let Some(expires_ms) = expires_ms.filter(|ms| *ms <= now_ms) {
            return Err(expired(expires_ms));
        }
        let is_hurried = view.message.headers.contains_key(headers::HURRIED);
        let due_ms = select_time(view, queue.not_before_from.as_ref())?.max(delayed_ms);
        let due_ms = due_ms.filter(|ms| *ms > now_ms && !is_hurried);
        let is_follow_up = due_ms.is_some() && due_ms == delayed_ms;
        if let Some(due_ms) = due_ms {
            let due = text::time(due_ms);
            if let Some(expires_ms) = expires_ms.filter(|ms| *ms <= due_ms) {
                let expires = text::time(expires_ms);
                let reason = format!("the task expires at {expires}, before it may run at {due}");
                return Err(Failure::host(category::VALIDATION, code::EXPIRED, reason));
            }
            let allowance = if is_follow_up {
                MAX_CLOCK_DIFFERENCE
            } else {
                Duration::ZERO
            };
            if time_until(due_ms) > max_delay + allowance {
                let limit = text::duration(max_delay);
                let reason = format!(
                    "the task is to run at {due}, which is more than {limit} away (limits.delay)"
                );
                return Err(Failure::host(
                    category::VALIDATION,
                    code::OVER_LIMIT,
                    reason,
                ));
            }
        }
        Ok(Self {
            due_at: due_ms.map(|epoch_ms| now + time_until(epoch_ms)),
            due_epoch_ms: due_ms,
            is_follow_up,
            expiry: expires_ms.map(|epoch_ms| Expiry {
                at: now + time_until(epoch_ms),
                epoch_ms,
            }),
        })
    }

    /// Returns whether the task is a follow-up that takes its place among the tasks of its key only
    /// once it is due. It would otherwise block that key for the whole of its delay.
    ///
    /// A task that can expire may spend the end of its wait in memory, so it needs its place then.
    pub fn waits_outside_its_key(&self, queue: &Queue) -> bool {
        let shortest_wait = queue.wait_delays.first().copied().unwrap_or_default();
        let is_far_off = |due_at| due_at > Instant::now() + 2 * shortest_wait;
        self.is_follow_up && (self.expiry.is_none() || self.due_at.is_some_and(is_far_off))
    }

    /// Fails if the task has expired since its times were read.
    pub fn check_expiry(&self) -> Result<(), Failure> {
        match self.expiry {
            Some(expiry) if expiry.at <= Instant::now() => Err(expired(expiry.epoch_ms)),
            _ => Ok(()),
        }
    }
}

fn expired(epoch_ms: i64) -> Failure {
    let reason = format!("the task expired at {}", text::time(epoch_ms));
    Failure::host(category::VALIDATION, code::EXPIRED, reason)
}

/// Returns the selected time in epoch milliseconds, if the message has one.
fn select_time(view: &View, selector: Option<&Selector>) -> Result<Option<i64>, Failure> {
    let Some(selector) = selector else {
        return Ok(None);
    };
    let Some(written) = view.select(selector) else {
        return Ok(None);
    };
    if let Some(epoch_ms) = parse_time(written.trim()) {
        return Ok(Some(epoch_ms));
    }
    let reason = format!(
        "{selector} is \"{}\", which is neither an RFC 3339 time nor epoch seconds or milliseconds",
        text::shorten(&written, 80)
    );
    Err(Failure::host(category::VALIDATION, code::BAD_TIME, reason))
}
