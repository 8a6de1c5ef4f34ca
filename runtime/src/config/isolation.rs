//! A route's `breaker` and `rate_limit`.

use std::{fmt, str::FromStr, time::Duration};

use super::item::Item;
use crate::model::text;

#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    pub failures: u32,
    pub probe_every: Duration,
}

/// So many in so long, evenly spread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    count: u32,
    per: Duration,
}

impl Breaker {
    pub(super) fn read(item: &Item) -> Option<Self> {
        let section = item.section();
        Some(Self {
            failures: section
                .read("failures", |item| item.number(1..=1_000_000))
                .unwrap_or(10),
            probe_every: section
                .read("probe_every", Item::duration)
                .unwrap_or(Duration::from_secs(30)),
        })
    }
}

impl Rate {
    pub const fn per_second(count: u32) -> Self {
        Self {
            count,
            per: Duration::from_secs(1),
        }
    }

    pub fn interval(self) -> Duration {
        self.per / self.count
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (count, per) = text.split_once('/')?;
            let one = if per.trim().starts_with(char::is_numeric) {
                ""
            } else {
                "1"
            };
            let per = humantime::parse_duration(&format!("{one}{}", per.trim())).ok()?;
            let count = count
                .trim()
                .parse()
                .ok()
                .filter(|count| (1..=1_000_000).contains(count))?;
            (Duration::from_millis(1)..=Duration::from_secs(86_400))
                .contains(&per)
                .then_some(Self { count, per })
        };
        parse().ok_or_else(|| {
            "write a count and a time of up to a day, such as \"50/s\", \"600/m\" or \"3/10s\""
                .into()
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let per = text::duration(self.per);
        write!(
            f,
            "{}/{}",
            self.count,
            per.strip_prefix('1')
                .filter(|unit| !unit.starts_with(char::is_numeric))
                .unwrap_or(&per)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_a_count_and_a_time() {
        for (text, shown, ms) in [
            ("50/s", "50/s", 20),
            ("600 / min", "600/m", 100),
            ("4/10s", "4/10s", 2500),
        ] {
            let rate: Rate = text.parse().unwrap();
            assert_eq!(
                (rate.to_string(), rate.interval().as_millis()),
                (shown.to_owned(), ms)
            );
        }
        assert!(
            ["50", "0/s", "-1/s", "1.5/s", "5/M", "5/0s", "5/"]
                .iter()
                .all(|text| text.parse::<Rate>().is_err())
        );
    }
}
