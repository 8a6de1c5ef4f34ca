//! Compares the depth of a dead-letter queue with its thresholds, and decides when the queue has
//! recovered.

use crate::config::Thresholds;

/// A queue has recovered after this many low readings in a row. One low reading proves nothing,
/// because a quorum queue with no leader reports 0.
const LOW_READINGS_TO_RECOVER: u32 = 3;

/// The health of a queue or of another component, from best to worst.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
    strum::Display,
    utoipa::ToSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Healthy,
    Degraded,
    Unhealthy,
}

/// Returns the status of a dead-letter queue that holds this many letters.
pub fn status(thresholds: &Thresholds, letters: u32) -> Status {
    if letters >= thresholds.critical {
        Status::Unhealthy
    } else if letters >= thresholds.warning {
        Status::Degraded
    } else {
        Status::Healthy
    }
}

/// The kind of mail that a queue's depth calls for.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Notice {
    Warning,
    Critical,
    Recovered,
}

/// Counts how many readings in a row have found a queue below its thresholds.
#[derive(Default)]
pub struct RecoveryCounter {
    low_readings: u32,
}

impl RecoveryCounter {
    /// Records a reading, and returns the notice that it calls for. The caller must check whether
    /// that notice has been sent already.
    pub fn record(&mut self, status: Status) -> Option<Notice> {
        self.low_readings = if status == Status::Healthy {
            self.low_readings.saturating_add(1)
        } else {
            0
        };
        match status {
            Status::Unhealthy => Some(Notice::Critical),
            Status::Degraded => Some(Notice::Warning),
            Status::Healthy => {
                (self.low_readings >= LOW_READINGS_TO_RECOVER).then_some(Notice::Recovered)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[test]
    fn thresholds_are_inclusive_and_recovery_takes_three_low_readings_in_a_row() {
        use Notice::*;
        let config = config("queues.q = {}");
        let mut counter = RecoveryCounter::default();
        let notices = [19, 20, 49, 50, 0, 0, 50, 0, 19, 0]
            .map(|letters| counter.record(status(&config.alerts.thresholds, letters)));
        assert_eq!(
            notices,
            [
                None,
                Some(Warning),
                Some(Warning),
                Some(Critical),
                None,
                None,
                Some(Critical),
                None,
                None,
                Some(Recovered)
            ]
        );
    }
}
