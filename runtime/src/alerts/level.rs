//! How bad a number of dead letters is, and when to say that it has passed.

use crate::config::Alerts;

/// One low reading proves nothing: a quorum queue with no leader reports 0.
const LOW_READINGS_TO_RECOVER: u32 = 3;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, utoipa::ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Healthy,
    Degraded,
    Unhealthy,
}

pub fn status(alerts: &Alerts, letters: u32) -> Status {
    match letters {
        _ if letters >= alerts.critical => Status::Unhealthy,
        _ if letters >= alerts.warning => Status::Degraded,
        _ => Status::Healthy,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Notice {
    Warning,
    Critical,
    Recovered,
}

/// One queue's run of readings.
#[derive(Default)]
pub struct Watch {
    low_readings: u32,
}

impl Watch {
    /// The notice that this reading calls for, if it has not been sent already.
    pub fn read(&mut self, status: Status) -> Option<Notice> {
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
        let (config, mut watch) = (config("queues.q = {}"), Watch::default());
        let notices = [19, 20, 49, 50, 0, 0, 50, 0, 19, 0]
            .map(|letters| watch.read(status(&config.alerts, letters)));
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
