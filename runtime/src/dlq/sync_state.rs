//! What this host knows about how well a catalogue matches its dead-letter queue, and the rules for
//! when that calls for a scan.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::reader::LimitTestState;

/// A queue up to this deep counts as small, and is scanned as soon as its count differs.
pub const MAX_SMALL_DEPTH: u32 = 1000;
/// A small queue is also scanned this often, because equal counts can hide that one letter has left
/// and another has arrived.
const VERIFY_INTERVAL: Duration = Duration::from_secs(300);
/// A large queue is scanned for a difference only once this many checks in a row have shown it.
const CHECKS_BEFORE_SCAN: usize = 3;

/// The condition under which a caller wants the queue to be scanned.
#[derive(Clone, Copy, PartialEq)]
pub enum ScanCondition {
    /// The queue is scanned if it is small, and the catalogue may differ from it.
    IfSmall,
    /// The queue is scanned if the catalogue may differ from it, however deep it is.
    IfDifferent,
    Always,
}

impl ScanCondition {
    /// Returns the condition for a listing with this `refresh` flag.
    pub fn for_listing(refresh: Option<bool>) -> Self {
        if refresh == Some(true) {
            Self::Always
        } else {
            Self::IfSmall
        }
    }
}

/// A comparison of a queue's depth with the number of letters in its catalogue.
#[derive(Clone, Copy)]
pub struct Comparison {
    pub depth: u32,
    /// The depth minus the catalogue's count.
    pub difference: i64,
}

/// What this host knows about one dead-letter queue and its catalogue.
#[derive(Default)]
pub struct SyncState {
    /// When the catalogue was last known to match the queue, in epoch milliseconds, or 0 for never.
    matched_at: AtomicI64,
    /// The latest depth that no scan was hiding, minus the letters that this host has removed
    /// since.
    last_depth: AtomicU32,
    /// When this host last saw every letter. It is `None` at the start, and again once a listed
    /// letter has turned out to be gone.
    verified_at: Mutex<Option<Instant>>,
    checks: Mutex<RecentChecks>,
    /// Callers that find the same difference wait for this lock, so that only the first one scans.
    pub scan_lock: tokio::sync::Mutex<()>,
    pub limit_test: Arc<Mutex<LimitTestState>>,
}

/// What the periodic check remembers from one round to the next.
#[derive(Default)]
struct RecentChecks {
    /// The latest values of [`Comparison::difference`], newest first.
    differences: VecDeque<i64>,
    /// The periodic check does not scan a large queue again before this time.
    cooldown_until: Option<Instant>,
}

impl SyncState {
    /// Returns when the catalogue was last known to match the queue, in epoch milliseconds.
    pub fn matched_at(&self) -> Option<i64> {
        Some(self.matched_at.load(Relaxed)).filter(|time| *time > 0)
    }

    /// Records that the catalogue matched the queue at `time`.
    pub fn note_match(&self, time: i64) {
        self.matched_at.fetch_max(time, Relaxed);
    }

    pub fn last_depth(&self) -> u32 {
        self.last_depth.load(Relaxed)
    }

    pub fn set_last_depth(&self, depth: u32) {
        self.last_depth.store(depth, Relaxed);
    }

    /// Records that this host has removed letters from the queue.
    pub fn note_removed(&self, letters: usize) {
        let letters = u32::try_from(letters).unwrap_or(u32::MAX);
        let _ = self.last_depth.fetch_update(Relaxed, Relaxed, |depth| {
            Some(depth.saturating_sub(letters))
        });
    }

    /// Records that this host has just seen every letter in the queue.
    pub fn mark_verified(&self) {
        *self.verified_at.lock() = Some(Instant::now());
    }

    /// Records that the catalogue needs a scan, even if its count is right.
    pub fn mark_unverified(&self) {
        *self.verified_at.lock() = None;
    }

    fn is_unverified(&self, depth: u32) -> bool {
        self.verified_at
            .lock()
            .is_none_or(|at| depth <= MAX_SMALL_DEPTH && at.elapsed() > VERIFY_INTERVAL)
    }

    /// Returns whether the catalogue can be taken to match the queue, without a scan.
    pub fn is_in_sync(&self, comparison: Comparison) -> bool {
        comparison.difference == 0 && !self.is_unverified(comparison.depth)
    }

    /// Returns whether a caller's condition for a scan is met. `comparison` is `None` while another
    /// scan hides the queue's depth.
    pub fn needs_scan(&self, condition: ScanCondition, comparison: Option<Comparison>) -> bool {
        match (condition, comparison) {
            (ScanCondition::Always, _) | (ScanCondition::IfDifferent, None) => true,
            (ScanCondition::IfDifferent, Some(comparison)) => !self.is_in_sync(comparison),
            (ScanCondition::IfSmall, None) => self.matched_at().is_none(),
            (ScanCondition::IfSmall, Some(comparison)) => {
                !self.is_in_sync(comparison) && comparison.depth <= MAX_SMALL_DEPTH
            }
        }
    }

    /// Records the result of a periodic check, and returns whether a scan is due.
    ///
    /// While letters arrive quickly, the counts never quite agree. So a large queue is scanned only
    /// for a difference that stays the same, or that is over a tenth of its depth.
    pub fn record_check(&self, comparison: Comparison) -> bool {
        let Comparison { depth, difference } = comparison;
        let mut checks = self.checks.lock();
        checks.differences.push_front(difference);
        checks.differences.truncate(CHECKS_BEFORE_SCAN);
        let is_unverified = self.is_unverified(depth);
        if depth <= MAX_SMALL_DEPTH {
            return difference != 0 || is_unverified;
        }
        let is_persistent = checks.differences.len() == CHECKS_BEFORE_SCAN
            && checks.differences.iter().all(|&recent| {
                recent != 0 && (recent == difference || recent.abs() > i64::from(depth / 10))
            });
        let has_cooled_down = checks
            .cooldown_until
            .is_none_or(|until| until < Instant::now());
        (is_persistent || is_unverified) && has_cooled_down
    }

    /// Delays the next periodic scan of a large queue, so that such scans take at most a tenth of
    /// the time.
    pub fn start_cooldown(&self, scan_duration: Duration) {
        self.checks.lock().cooldown_until = Some(Instant::now() + 10 * scan_duration);
    }
}
