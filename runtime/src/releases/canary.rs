//! Deciding whether a canary fails more often than the active version, which it is to replace.

use crate::storage::store::Runs;

const MIN_FAILURES: u64 = 5;
/// How many standard deviations apart the failure rates must be. The host compares them every
/// second, so a difference that is only chance must very rarely pass.
const Z_SCORE: f64 = 3.0;
/// A failure rate that is higher by no more than this counts as the same.
const TOLERANCE: f64 = 0.01;

/// Whether the canary's failure rate is higher than the active version's, beyond reasonable doubt.
pub fn is_worse(canary: Runs, active: Runs) -> bool {
    canary.failures >= MIN_FAILURES && lowest_plausible_rate(canary) > failure_rate(active)
}

/// Whether the canary fails no more than the active version does, give or take a little. A canary
/// can be neither this nor [worse](is_worse), and then needs more runs.
pub fn is_as_good(canary: Runs, active: Runs) -> bool {
    failure_rate(canary) <= failure_rate(active) + TOLERANCE && !is_worse(canary, active)
}

fn failure_rate(runs: Runs) -> f64 {
    runs.failures as f64 / runs.runs.max(1) as f64
}

/// Returns the low end of the Wilson score interval of the failure rate.
fn lowest_plausible_rate(runs: Runs) -> f64 {
    let rate = failure_rate(runs);
    let spread = Z_SCORE * Z_SCORE / runs.runs.max(1) as f64;
    let margin = (spread * rate * (1.0 - rate) + spread * spread / 4.0).sqrt();
    (rate + spread / 2.0 - margin) / (1.0 + spread)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed(failures: u64, runs: u64) -> Runs {
        Runs { runs, failures }
    }

    #[test]
    fn a_canary_that_is_not_yet_known_to_be_worse_is_not_therefore_as_good() {
        assert!(is_as_good(failed(0, 100), failed(0, 900)));
        assert!(is_as_good(failed(1, 101), failed(0, 900)));
        assert!(is_as_good(failed(11, 111), failed(100, 1000)));

        assert!(!is_as_good(failed(4, 104), failed(0, 900)));
        assert!(!is_as_good(failed(5, 1000), failed(0, 9000)));
    }

    #[test]
    fn only_a_rate_that_is_surely_higher_is_worse() {
        assert!(is_worse(failed(5, 5), failed(0, 45)));
        assert!(is_worse(failed(5, 5), failed(0, 0)));
        assert!(is_worse(failed(10, 10), failed(45, 90)));
        assert!(is_worse(failed(30, 100), failed(90, 900)));

        assert!(!is_worse(failed(4, 4), failed(0, 36)));
        assert!(!is_worse(failed(15, 100), failed(90, 900)));
        assert!(!is_worse(failed(99, 99), failed(891, 891)));
    }
}
