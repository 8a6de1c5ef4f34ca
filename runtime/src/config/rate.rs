//! A rate such as `50/s`, for a route's `rate_limit` and for redrives.

use std::{fmt, str::FromStr, time::Duration};

use crate::model::text;

const MAX_COUNT: u32 = 1_000_000;
const MIN_PERIOD: Duration = Duration::from_millis(1);
const MAX_PERIOD: Duration = Duration::from_secs(86_400);

/// A number of events in each period, spread evenly over the period.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    count: u32,
    period: Duration,
}

impl Rate {
    pub const fn per_second(count: u32) -> Self {
        Self {
            count,
            period: Duration::from_secs(1),
        }
    }

    /// Returns the time between two events.
    pub fn interval(self) -> Duration {
        self.period / self.count
    }

    fn parse(text: &str) -> Option<Self> {
        let (count, period) = text.split_once('/')?;
        let count: u32 = count.trim().parse().ok()?;
        let period = parse_period(period.trim())?;
        let is_in_range =
            (1..=MAX_COUNT).contains(&count) && (MIN_PERIOD..=MAX_PERIOD).contains(&period);
        is_in_range.then_some(Self { count, period })
    }
}

/// Parses a duration in which a unit alone, such as `s`, stands for one of that unit.
fn parse_period(text: &str) -> Option<Duration> {
    if text.starts_with(char::is_numeric) {
        humantime::parse_duration(text).ok()
    } else {
        humantime::parse_duration(&format!("1{text}")).ok()
    }
}

impl FromStr for Rate {
    /// A hint on how to correct the text.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hint =
            "write a count and a time of up to a day, such as \"50/s\", \"600/m\" or \"3/10s\"";
        Self::parse(text).ok_or_else(|| hint.to_owned())
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let period = text::duration(self.period);
        // A period of `1s` is written as `s`.
        match period.strip_prefix('1') {
            Some(unit) if !unit.starts_with(char::is_numeric) => write!(f, "{}/{unit}", self.count),
            _ => write!(f, "{}/{period}", self.count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_a_count_and_a_time() {
        for (text, shown, interval_ms) in [
            ("50/s", "50/s", 20),
            ("600 / min", "600/m", 100),
            ("4/10s", "4/10s", 2500),
        ] {
            let rate: Rate = text.parse().unwrap();
            assert_eq!(rate.to_string(), shown);
            assert_eq!(rate.interval().as_millis(), interval_ms);
        }
        for text in ["50", "0/s", "-1/s", "1.5/s", "5/M", "5/0s", "5/"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }
}
