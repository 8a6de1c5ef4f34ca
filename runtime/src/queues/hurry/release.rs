//! Releasing held tasks once the reason for their hold has ended.
//!
//! A partner that has just recovered must not get its whole backlog at once. So a release goes in
//! steps, a second apart, and each step moves at least twice as many tasks as the one before. If
//! the breaker opens again or a new pause begins, the remaining tasks stay where they are.
//!
//! Releases are kept in memory. If one is lost or fails, its tasks still run when their waits end.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Hurrier, Moved, WaitingTask};
use crate::{
    config::Queue,
    model::{OrderKey, WaitReason, now_ms},
    queues::SharedHolds,
    storage::store::{EventDetail, EventKind, OpenBreaker, Pause},
};

const FIRST_STEP_TASKS: u64 = 10;
/// A step takes time in proportion to the backlog, so it moves at least this share of the tasks
/// that the step before it left.
const MIN_STEP_PERCENT: u64 = 2;
const STEP_INTERVAL: Duration = Duration::from_secs(1);
/// By then every replica has seen that a pause has ended or that a key has been released.
const FIRST_STEP_DELAY: Duration =
    SharedHolds::SYNC_INTERVAL.saturating_add(Duration::from_millis(500));
/// A wait queue with no longer a delay than this returns its messages as soon as a release would.
const SHORT_DELAY: Duration = Duration::from_secs(2);
/// A key's task that arrives before an earlier one is sent to wait again, so these go round again.
const MAX_KEY_STEPS: u32 = 3;
const MAX_FAILED_STEPS: u32 = 30;

/// Which held tasks may run again.
#[derive(Debug, PartialEq)]
pub enum Release {
    /// A pause has ended. `None` stands for every route, or every partner.
    Pause {
        route: Option<String>,
        partner: Option<String>,
    },
    /// The breakers of this partner are closed: on one route, or after a start on every route.
    Breaker {
        route: Option<String>,
        partner: Option<String>,
    },
    /// This open breaker needs one task, with which to find out whether its partner is back.
    Probe {
        route: Option<String>,
        partner: Option<String>,
    },
    /// The first task of each of these keys is no longer waiting.
    Keys(HashSet<OrderKey>),
    /// An included file that could not be used has been mended or removed.
    Files,
}

/// A release that has more steps to take.
pub struct PendingRelease {
    release: Release,
    next_step_at: Instant,
    /// Only tasks that were held before this time are moved, so none is moved twice.
    held_before: Option<i64>,
    steps: u32,
    failed_steps: u32,
    /// How many tasks the current step may move, has moved, and has had to leave.
    step_size: u64,
    moved_in_step: u64,
    left_in_step: u64,
}

/// The pauses and open breakers, which would hold a released task again at once.
struct ActiveHolds<'a> {
    pauses: Vec<Pause>,
    open_breakers: &'a [OpenBreaker],
}

impl Hurrier {
    /// How often [`Self::take_release_step`] should be called.
    pub const RELEASE_INTERVAL: Duration = Duration::from_millis(250);

    /// Begins a release. If the same release is under way, it starts again from its first step.
    pub fn release(&self, queue: &str, release: Release) {
        let mut releases = self.releases.lock();
        let pending = releases.entry(queue.to_owned()).or_default();
        pending.retain(|earlier| earlier.release != release);
        pending.push(PendingRelease::new(release));
    }

    /// Begins the releases that a restart may have lost. A new process has no open breaker, and a
    /// pause may have ended just before the last process stopped.
    pub async fn resume_releases(&self, queue: &Queue) {
        let (Ok(groups), Ok(pauses)) = (
            self.store.waiting_tasks(&queue.name, None, 0).await,
            self.store.pauses().await,
        ) else {
            return;
        };
        for group in groups {
            let route = None;
            let partner = group.partner;
            let is_paused = pauses.iter().any(|pause| {
                pause.queue == queue.name && (pause.partner.is_none() || pause.partner == partner)
            });
            match group.reason {
                WaitReason::Paused if !is_paused => {
                    self.release(&queue.name, Release::Pause { route, partner });
                }
                WaitReason::UnusableFile => self.release(&queue.name, Release::Files),
                WaitReason::BreakerOpen => {
                    self.release(&queue.name, Release::Breaker { route, partner });
                }
                _ => {}
            }
        }
    }

    /// Takes the next step of each of the queue's releases that is due. They share one scan.
    pub async fn take_release_step(
        &self,
        queue: &Arc<Queue>,
        open_breakers: impl FnOnce() -> Vec<OpenBreaker>,
    ) {
        // A release waits out an alarm, however long that lasts.
        if self.broker.is_blocked() {
            return;
        }
        let mut due = self.take_due(&queue.name);
        if due.is_empty() {
            return;
        }
        let active_holds = ActiveHolds {
            // If the store is down, a task that is still paused is only held again.
            pauses: self.store.pauses().await.unwrap_or_default(),
            open_breakers: &open_breakers(),
        };
        let reasons: Vec<_> = due.iter().map(|one| one.release.reason()).collect();
        let is_candidate =
            |reason: Option<WaitReason>| reason.is_some_and(|one| reasons.contains(&one));
        let choose = |task: &WaitingTask| {
            let is_ready = |one: &&mut PendingRelease| {
                one.covers(task) && !active_holds.would_hold(task, &one.release)
            };
            due.iter_mut().find(is_ready)?.take_task()
        };
        let delays = &queue.wait_delays;
        let long_delays = &delays[delays.partition_point(|delay| *delay <= SHORT_DELAY)..];
        let mut moved = Moved::default();
        let result = self
            .scan(queue, long_delays, is_candidate, choose, &mut moved)
            .await;

        if moved.count > 0 {
            tracing::info!(
                queue = queue.name,
                tasks = moved.count,
                "released held tasks"
            );
        }
        if let Err(error) = &result {
            tracing::warn!(queue = queue.name, %error, "cannot release held tasks");
        }
        due.retain_mut(|one| one.end_step(result.is_ok()));
        let mut releases = self.releases.lock();
        let pending = releases.entry(queue.name.clone()).or_default();
        due.retain(|one| pending.iter().all(|newer| newer.release != one.release));
        pending.extend(due);
        drop(releases);
        self.release_keys(queue, &mut moved);
    }

    fn take_due(&self, queue: &str) -> Vec<PendingRelease> {
        let mut releases = self.releases.lock();
        let Some(pending) = releases.get_mut(queue) else {
            return Vec::new();
        };
        let now = Instant::now();
        let mut due: Vec<_> = pending
            .extract_if(.., |one| one.next_step_at <= now)
            .collect();
        for one in &mut due {
            one.begin_step();
        }
        due
    }
}

impl Release {
    fn reason(&self) -> WaitReason {
        match self {
            Self::Pause { .. } => WaitReason::Paused,
            Self::Breaker { .. } | Self::Probe { .. } => WaitReason::BreakerOpen,
            Self::Keys(_) => WaitReason::KeyBlocked,
            Self::Files => WaitReason::UnusableFile,
        }
    }
}

impl PendingRelease {
    fn new(release: Release) -> Self {
        Self {
            release,
            next_step_at: Instant::now() + FIRST_STEP_DELAY,
            held_before: None,
            steps: 0,
            failed_steps: 0,
            moved_in_step: 0,
            step_size: FIRST_STEP_TASKS,
            left_in_step: 0,
        }
    }

    fn begin_step(&mut self) {
        self.held_before.get_or_insert_with(now_ms);
        self.moved_in_step = 0;
        self.left_in_step = 0;
    }

    fn covers(&self, task: &WaitingTask) -> bool {
        let routed = &task.routed;
        let is_on = |route: &Option<String>| {
            route.is_none() || route.as_ref() == routed.route().map(|route| &route.name)
        };
        task.reason == self.release.reason()
            && self.held_before.is_none_or(|time| task.since <= time)
            && match &self.release {
                Release::Pause { route, partner } => {
                    is_on(route) && (partner.is_none() || partner.as_deref() == routed.partner())
                }
                Release::Breaker { route, partner } | Release::Probe { route, partner } => {
                    is_on(route) && partner.as_deref() == routed.partner()
                }
                Release::Keys(keys) => routed.order_key().is_some_and(|key| keys.contains(&key)),
                Release::Files => !routed.awaits_its_file(),
            }
    }

    /// Returns the event for one more task, unless this step has moved all that it may.
    fn take_task(&mut self) -> Option<EventDetail> {
        let (limit, reason) = match self.release {
            Release::Pause { .. } => (self.step_size, "its pause ended"),
            Release::Breaker { route: None, .. } => {
                (self.step_size, "a host started, with its breakers closed")
            }
            Release::Breaker { .. } => (self.step_size, "its breaker closed"),
            Release::Files => (self.step_size, "its file was mended"),
            Release::Probe { .. } => (1, "its breaker needs a probe"),
            // The tasks of a key run one at a time, however many of them arrive.
            Release::Keys(_) => (u64::MAX, "the task before it stopped waiting"),
        };
        if self.moved_in_step == limit {
            self.left_in_step += 1;
            return None;
        }
        self.moved_in_step += 1;
        Some(EventDetail {
            kind: EventKind::Released,
            reason: Some(reason.to_owned()),
            ..EventDetail::default()
        })
    }

    /// Returns whether the release needs another step.
    fn end_step(&mut self, has_succeeded: bool) -> bool {
        self.next_step_at = Instant::now() + STEP_INTERVAL;
        if !has_succeeded {
            self.failed_steps += 1;
            return self.failed_steps < MAX_FAILED_STEPS;
        }
        self.steps += 1;
        match self.release {
            Release::Pause { .. } | Release::Breaker { .. } | Release::Files => {
                let share_of_backlog = self.left_in_step * MIN_STEP_PERCENT / 100;
                self.step_size = (2 * self.step_size).max(share_of_backlog);
                self.left_in_step > 0
            }
            Release::Probe { .. } => false,
            Release::Keys(_) => {
                self.held_before = None;
                self.moved_in_step > 0 && self.steps < MAX_KEY_STEPS
            }
        }
    }
}

impl ActiveHolds<'_> {
    fn would_hold(&self, task: &WaitingTask, release: &Release) -> bool {
        let queue = &task.routed.queue.name;
        let partner = task.routed.partner();
        let Some(route) = task.routed.route() else {
            return false;
        };
        let is_its_breaker = |breaker: &OpenBreaker| {
            breaker.queue == *queue
                && breaker.route == route.name
                && breaker.partner.as_deref() == partner
        };
        self.pauses
            .iter()
            .any(|pause| pause.covers(queue, &route.name, partner))
            || (matches!(release, Release::Breaker { .. })
                && self.open_breakers.iter().any(is_its_breaker))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps_for(mut backlog: u64) -> Vec<u64> {
        let mut pending = PendingRelease::new(Release::Pause {
            route: None,
            partner: None,
        });
        let mut steps = Vec::new();
        loop {
            pending.begin_step();
            let moved = (0..backlog).filter_map(|_| pending.take_task()).count() as u64;
            backlog -= moved;
            steps.push(moved);
            if !pending.end_step(true) {
                return steps;
            }
        }
    }

    #[test]
    fn steps_double_and_a_deep_backlog_takes_few_of_them() {
        assert_eq!(steps_for(100), [10, 20, 40, 30]);
        assert_eq!(
            steps_for(100_010),
            [10, 2000, 4000, 8000, 16_000, 32_000, 38_000]
        );
    }
}
