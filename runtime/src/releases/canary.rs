//! Whether a canary fails more often than the version that it is to replace.

use crate::storage::store::Runs;

const FEWEST_FAILURES: u64 = 5;
/// How many standard deviations apart the rates must be. The question is asked every second, so chance must be rare.
const SURE: f64 = 3.0;

fn failure_rate(runs: Runs) -> f64 {
    runs.failures as f64 / runs.runs.max(1) as f64
}

/// The low end of the Wilson interval of the canary's rate, against the other's rate.
pub fn is_worse(canary: Runs, stable: Runs) -> bool {
    let (rate, spread) = (
        failure_rate(canary),
        SURE * SURE / canary.runs.max(1) as f64,
    );
    let at_least = (rate + spread / 2.0
        - (spread * rate * (1.0 - rate) + spread * spread / 4.0).sqrt())
        / (1.0 + spread);
    canary.failures >= FEWEST_FAILURES && at_least > failure_rate(stable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rate_that_is_surely_higher_is_worse() {
        let worse = |[failures, runs]: [u64; 2], [others, of]: [u64; 2]| {
            is_worse(
                Runs { runs, failures },
                Runs {
                    runs: of,
                    failures: others,
                },
            )
        };
        assert!(
            worse([5, 5], [0, 45])
                && worse([5, 5], [0, 0])
                && worse([10, 10], [45, 90])
                && worse([30, 100], [90, 900])
        );
        assert!(
            !worse([4, 4], [0, 36]) && !worse([15, 100], [90, 900]) && !worse([99, 99], [891, 891])
        );
    }
}
