//! When a task may run, by the times that `not_before_from` and `expires_from` find in its message.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    config::Queue,
    model::{Failure, Selector, View, category, code, headers, parse_time, text},
};

/// The span of time in which a task may start.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    /// Is `None` if the task was due already when its message arrived.
    pub due_at: Option<Instant>,
    /// The same time, in epoch milliseconds.
    pub due_epoch_ms: Option<i64>,
    pub expiry: Option<Expiry>,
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
        if queue.not_before_from.is_none() && queue.expires_from.is_none() {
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
        let due_ms = select_time(view, queue.not_before_from.as_ref())?;
        let due_ms = due_ms.filter(|ms| *ms > now_ms && !is_hurried);
        if let Some(due_ms) = due_ms {
            let due = text::time(due_ms);
            if let Some(expires_ms) = expires_ms.filter(|ms| *ms <= due_ms) {
                let expires = text::time(expires_ms);
                let reason = format!("the task expires at {expires}, before it may run at {due}");
                return Err(Failure::host(category::VALIDATION, code::EXPIRED, reason));
            }
            if time_until(due_ms) > max_delay {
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
            expiry: expires_ms.map(|epoch_ms| Expiry {
                at: now + time_until(epoch_ms),
                epoch_ms,
            }),
        })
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
