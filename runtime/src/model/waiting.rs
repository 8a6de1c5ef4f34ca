//! A task's state, and what a message in a wait queue says about its own wait.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{HOUR_MS, HoldReason, Message, headers};

/// A time in a header is not believed if it is further ahead than this, since any producer can
/// write the header.
const MAX_CLOCK_SKEW_MS: i64 = HOUR_MS;

/// Where a task stands. The first three mean that it has yet to run again.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum TaskState {
    Scheduled,
    Retrying,
    Held,
    Succeeded,
    Dead,
    Archived,
}

/// Why a task is waiting. The names are stored, and are part of the API.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum WaitReason {
    NotDue,
    Retry,
    Deferred,
    Paused,
    BreakerOpen,
    RateLimited,
    Congested,
    NoSlot,
    NoMemory,
    NoConnection,
    KeyBlocked,
    CopyRunning,
    StoreUnavailable,
    HostResources,
    /// An included file that may have the task's route cannot be used.
    UnusableFile,
}

/// The value of the header [`headers::WAITING`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Waiting {
    pub reason: WaitReason,
    /// When the whole wait ends, in epoch milliseconds.
    pub until: i64,
}

impl TaskState {
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Scheduled | Self::Retrying | Self::Held)
    }
}

impl WaitReason {
    /// Returns `None` for a hold that only continues an earlier wait.
    pub fn of_hold(reason: HoldReason) -> Option<Self> {
        Some(match reason {
            HoldReason::WaitNotOver => return None,
            HoldReason::NotDue => Self::NotDue,
            HoldReason::Deferred => Self::Deferred,
            HoldReason::Paused => Self::Paused,
            HoldReason::BreakerOpen | HoldReason::FailedWhileBreakerOpen => Self::BreakerOpen,
            HoldReason::RateLimited => Self::RateLimited,
            HoldReason::LaneCongested | HoldReason::KeyCongested => Self::Congested,
            HoldReason::NoSlot => Self::NoSlot,
            HoldReason::NoMemory | HoldReason::NoPluginMemory => Self::NoMemory,
            HoldReason::UnusableFile => Self::UnusableFile,
            HoldReason::NoConnection | HoldReason::ConnectionDeadlock => Self::NoConnection,
            HoldReason::KeyBlocked => Self::KeyBlocked,
            HoldReason::CopyRunning => Self::CopyRunning,
            HoldReason::StoreUnavailable => Self::StoreUnavailable,
            HoldReason::NoFileDescriptors | HoldReason::NoSandbox => Self::HostResources,
        })
    }

    pub fn state(self) -> TaskState {
        match self {
            Self::NotDue => TaskState::Scheduled,
            Self::Retry => TaskState::Retrying,
            _ => TaskState::Held,
        }
    }
}

impl Waiting {
    pub fn from_headers(message: &Message) -> Option<Self> {
        let written = message.header_text(headers::WAITING)?;
        let (reason, until) = written.split_once(' ')?;
        Some(Self {
            reason: reason.parse().ok()?,
            until: until.parse().ok()?,
        })
    }

    pub fn write(self, message: &mut Message) {
        message.set_header(headers::WAITING, self.to_string());
    }

    pub fn time_left(self, now: i64) -> Duration {
        Duration::from_millis(self.until.saturating_sub(now).try_into().unwrap_or(0))
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.reason, self.until)
    }
}

impl Message {
    /// Returns the time of the latest event in the history of the message's task, if it has had
    /// one.
    pub fn last_event_at(&self, now: i64) -> Option<i64> {
        let at = self.header_number(headers::EVENT_AT)?;
        Some(if (0..now + MAX_CLOCK_SKEW_MS).contains(&at) {
            at
        } else {
            now
        })
    }

    /// Returns the time to give to the task's next event. It is always later than the event before,
    /// so a task's events stay in order even if the replicas' clocks differ.
    pub fn next_event_at(&self, now: i64) -> i64 {
        self.last_event_at(now)
            .map_or(now, |last| now.max(last + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_follows_the_one_before_unless_that_time_is_absurd() {
        let now = 10 * MAX_CLOCK_SKEW_MS;
        for (header, expected) in [
            (now - 5, now),
            (now + 5, now + 6),
            (i64::MAX, now + 1),
            (-1, now + 1),
        ] {
            let mut message = Message::default();
            message.set_header(headers::EVENT_AT, header);
            assert_eq!(message.next_event_at(now), expected, "{header}");
        }
        assert_eq!(Message::default().next_event_at(now), now);
    }
}
