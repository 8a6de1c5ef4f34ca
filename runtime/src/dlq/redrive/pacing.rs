//! Decides what a redrive does next, and how large its next batch is.

use std::time::Duration;

use super::rate::letters_in;
use crate::storage::store::Counts;

const FIRST_BATCH_SIZE: u32 = 10;
/// A job never stops for fewer failures than this, because they prove nothing about the rest.
const MIN_FAILURES_TO_STOP: u64 = 3;
/// A job stops if letters that it has sent have neither succeeded nor failed after this long.
pub const RESULT_TIMEOUT: Duration = Duration::from_secs(3600);

/// What a redrive does next.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// The job sends its next batch.
    Send,
    /// The job waits for the results of the letters that it has sent.
    Wait,
    /// The job stops, because too many of its latest letters have failed again.
    StopForFailures,
    /// The job stops, because it has waited too long for results.
    StopForTimeout,
    /// The job is complete.
    Finish,
}

/// Chooses a job's next step. `all` counts all of its letters, and `recent` counts the letters of
/// its [`recent_batches`]. `waited` is the time since its last batch.
pub fn next_step(all: Counts, recent: Counts, max_failure_percent: u32, waited: Duration) -> Step {
    if all.pending == 0 && all.under_way == 0 {
        return Step::Finish;
    }
    if all.pending > 0 {
        if has_too_many_failures(recent, max_failure_percent) {
            return Step::StopForFailures;
        }
        if all.under_way <= max_under_way(recent) {
            return Step::Send;
        }
    }
    if waited > RESULT_TIMEOUT {
        Step::StopForTimeout
    } else {
        Step::Wait
    }
}

fn has_too_many_failures(recent: Counts, max_failure_percent: u32) -> bool {
    recent.failed >= MIN_FAILURES_TO_STOP
        && 100 * recent.failed > u64::from(max_failure_percent) * recent.sent()
}

/// Returns how many letters may still lack a result when the next batch is sent. A small sample
/// proves little unless all of its results are in.
fn max_under_way(recent: Counts) -> u64 {
    if recent.sent() <= u64::from(FIRST_BATCH_SIZE) {
        0
    } else {
        recent.sent() / 10
    }
}

/// Returns twice the size of the last batch, up to a second's worth of letters at one for each
/// `interval`. A deep queue is slow to scan, so its batches may grow to ten seconds' worth.
pub fn next_batch_size(last_size: u32, interval: Duration, scan_duration: Duration) -> u32 {
    let seconds = (2 * scan_duration.as_secs()).clamp(1, 10);
    let max_size = letters_in(Duration::from_secs(seconds), interval);
    last_size
        .saturating_mul(2)
        .clamp(FIRST_BATCH_SIZE.min(max_size), max_size)
}

/// Returns how many of its latest batches a job is judged by. Together they must be able to have
/// enough failures to stop it.
pub fn recent_batches(batch_size: u32) -> i64 {
    if batch_size == 1 { 4 } else { 2 }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the next step of a job with these recent results, after many earlier successes.
    fn step_after(under_way: u64, succeeded: u64, failed: u64, pending: u64) -> Step {
        let recent = Counts {
            under_way,
            succeeded,
            failed,
            ..Counts::default()
        };
        let all = Counts {
            pending,
            succeeded: succeeded + 5000,
            ..recent
        };
        next_step(all, recent, 20, Duration::ZERO)
    }

    fn first_five_batch_sizes(interval_ms: u64, scan_ms: u64) -> Vec<u32> {
        let interval = Duration::from_millis(interval_ms);
        let scan_duration = Duration::from_millis(scan_ms);
        let mut sizes = Vec::new();
        let mut size = 0;
        for _ in 0..5 {
            size = next_batch_size(size, interval, scan_duration);
            sizes.push(size);
        }
        sizes
    }

    #[test]
    fn a_job_waits_for_each_batch_and_stops_when_too_many_recent_letters_fail() {
        assert_eq!(step_after(0, 0, 0, 9), Step::Send);
        assert_eq!(step_after(0, 8, 2, 9), Step::Send);
        assert_eq!(step_after(3, 21, 6, 9), Step::Send);

        assert_eq!(step_after(1, 9, 0, 9), Step::Wait);
        assert_eq!(step_after(4, 26, 0, 9), Step::Wait);
        assert_eq!(step_after(1, 0, 9, 0), Step::Wait);

        assert_eq!(step_after(7, 0, 3, 9), Step::StopForFailures);
        assert_eq!(step_after(0, 0, 10, 0), Step::Finish);

        let no_results = Counts {
            under_way: 10,
            pending: 1,
            ..Counts::default()
        };
        assert_eq!(
            next_step(no_results, no_results, 20, 2 * RESULT_TIMEOUT),
            Step::StopForTimeout
        );
    }

    #[test]
    fn batches_grow_up_to_the_rate() {
        assert_eq!(first_five_batch_sizes(20, 100), [10, 20, 40, 50, 50]);
        assert_eq!(first_five_batch_sizes(20, 1500), [10, 20, 40, 80, 100]);
        assert_eq!(first_five_batch_sizes(60_000, 100), [1; 5]);
    }
}
