//! The breaker of one partner on one route.

use std::time::{Duration, Instant};

use crate::config;

/// Closed, and counting retryable failures in a row; or open, and letting one message through now and then.
#[derive(Default)]
pub struct Breaker {
    failures: u32,
    open: Option<Open>,
}

struct Open {
    next_probe: Instant,
    /// Until then, a held message is due back for the next probe.
    has_probe_until: Instant,
}

#[derive(Debug, PartialEq)]
pub enum Gate {
    Pass,
    Probe,
    /// For so long, or else backing off.
    Hold(Option<Duration>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Result {
    Success,
    Retryable,
    /// It says nothing of whether the cause has passed.
    Other,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn is_blank(&self) -> bool {
        self.failures == 0 && !self.is_open()
    }

    pub fn gate(&mut self, config: config::Breaker, now: Instant) -> Gate {
        match &mut self.open {
            None => Gate::Pass,
            Some(open) if open.next_probe <= now => {
                open.next_probe = now + config.probe_every;
                Gate::Probe
            }
            Some(open) => Gate::Hold(open.hold(now)),
        }
    }

    /// A failure while it is open spends no attempt: the answer is then `Hold`.
    pub fn note(&mut self, config: config::Breaker, result: Result, now: Instant) -> Gate {
        match (result, &mut self.open) {
            // It backs off. Due back for the next probe, one that can never succeed would keep the breaker open.
            (Result::Retryable, Some(_)) => return Gate::Hold(None),
            (Result::Other, Some(open)) => open.next_probe = now,
            (Result::Retryable, None) => {
                self.failures += 1;
                let open = Open {
                    next_probe: now + config.probe_every,
                    has_probe_until: now,
                };
                self.open = (self.failures >= config.failures).then_some(open);
            }
            (Result::Success | Result::Other, _) => *self = Self::default(),
        }
        Gate::Pass
    }
}

impl Open {
    /// One message waits only until the next probe, since all the others may be in the longest tier by then.
    fn hold(&mut self, now: Instant) -> Option<Duration> {
        (self.has_probe_until <= now).then(|| {
            self.has_probe_until = self.next_probe;
            self.next_probe.saturating_duration_since(now)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Gate::*, Result::*, *};

    #[test]
    fn it_opens_on_failures_in_a_row_probes_one_at_a_time_and_closes_on_a_success() {
        let (start, mut breaker, seconds) =
            (Instant::now(), Breaker::default(), Duration::from_secs);
        let (config, at) = (
            config::Breaker {
                failures: 2,
                probe_every: seconds(30),
            },
            |n| start + seconds(n),
        );
        for result in [Retryable, Success, Retryable, Other, Retryable] {
            assert_eq!(
                (
                    breaker.note(config, result, at(0)),
                    breaker.gate(config, at(0))
                ),
                (Pass, Pass)
            );
        }
        assert_eq!(breaker.note(config, Retryable, at(0)), Pass);
        assert_eq!(
            [10, 11, 30].map(|n| breaker.gate(config, at(n))),
            [Hold(Some(seconds(20))), Hold(None), Probe]
        );
        assert_eq!(breaker.note(config, Retryable, at(31)), Hold(None));
        assert_eq!(
            [58, 59, 60].map(|n| breaker.gate(config, at(n))),
            [Hold(Some(seconds(2))), Hold(None), Probe]
        );
        breaker.note(config, Other, at(61));
        assert_eq!(breaker.gate(config, at(61)), Probe);
        breaker.note(config, Success, at(62));
        assert!(breaker.is_blank());
    }
}
