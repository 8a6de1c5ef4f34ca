//! What a redrive does next.

use std::time::Duration;

use crate::storage::store::Counts;

pub const FIRST_BATCH: u32 = 10;
/// A few failures prove nothing of the rest.
const FEWEST_FAILURES: u64 = 3;
/// For letters that were sent, and are neither handled nor failed.
pub const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Debug, PartialEq)]
pub enum Step {
    Send,
    Wait,
    TooManyFail,
    NoAnswer,
    Finish,
}

/// `recent` counts the last two batches, and `waited` is the time since the last.
pub fn step(all: Counts, recent: Counts, max_failure_percent: u32, waited: Duration) -> Step {
    let too_many = recent.failed >= FEWEST_FAILURES
        && 100 * recent.failed > u64::from(max_failure_percent) * recent.sent();
    match all.pending {
        0 if all.under_way == 0 => Step::Finish,
        1.. if too_many => Step::TooManyFail,
        1.. if all.under_way <= recent.sent() / 10
            && !(too_few_to_tell(recent) && all.under_way > 0) =>
        {
            Step::Send
        }
        _ if waited > PATIENCE => Step::NoAnswer,
        _ => Step::Wait,
    }
}

fn too_few_to_tell(recent: Counts) -> bool {
    recent.sent() <= FIRST_BATCH.into()
}

/// Twice the last, up to a second's worth. A deep queue is slow to read, so then it may be up to ten seconds' worth.
pub fn next_batch(last: u32, interval: Duration, pass_took: Duration) -> u32 {
    let period = (4 * pass_took).clamp(Duration::from_secs(1), Duration::from_secs(10));
    let most = (period.as_secs_f64() / interval.as_secs_f64()).round() as u32;
    last.saturating_mul(2)
        .clamp(FIRST_BATCH.min(most), most)
        .max(FEWEST_FAILURES.div_ceil(2) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_waits_for_each_batch_and_stops_when_too_many_of_the_latest_fail() {
        let after = |under_way, succeeded, failed, pending| {
            let recent = Counts {
                under_way,
                succeeded,
                failed,
                ..Counts::default()
            };
            step(
                Counts {
                    pending,
                    succeeded: succeeded + 5000,
                    ..recent
                },
                recent,
                20,
                Duration::ZERO,
            )
        };
        assert_eq!(
            [after(0, 0, 0, 9), after(0, 8, 2, 9), after(3, 21, 6, 9)],
            [Step::Send, Step::Send, Step::Send]
        );
        assert_eq!(
            [after(1, 9, 0, 9), after(4, 26, 0, 9), after(1, 0, 9, 0)],
            [Step::Wait, Step::Wait, Step::Wait]
        );
        assert_eq!(
            [after(7, 0, 3, 9), after(0, 0, 10, 0)],
            [Step::TooManyFail, Step::Finish]
        );
        let silent = Counts {
            under_way: 10,
            pending: 1,
            ..Counts::default()
        };
        assert_eq!(step(silent, silent, 20, 2 * PATIENCE), Step::NoAnswer);
    }

    #[test]
    fn batches_grow_up_to_the_rate() {
        let ms = Duration::from_millis;
        let batches = |interval, took| {
            let grown = std::iter::successors(Some(0), |last| {
                Some(next_batch(*last, ms(interval), ms(took)))
            });
            grown.skip(1).take(5).collect::<Vec<_>>()
        };
        assert_eq!(batches(20, 100), [10, 20, 40, 50, 50]);
        assert_eq!(batches(20, 500), [10, 20, 40, 80, 100]);
        assert_eq!(batches(60_000, 100), [2; 5]);
    }
}
