//! Fits a consumer's prefetch, which counts messages, to a memory budget in bytes.
//!
//! The prefetch is lowered as soon as a delivery exceeds the budget. It is raised again only after
//! many deliveries have shown that the messages are smaller.

/// It takes this many deliveries to trust that the messages have become small again.
const SAMPLE_SIZE: usize = 256;

/// The prefetch of one subscription, with the measurements that decide it.
pub struct PrefetchWindow {
    /// The number of bytes that the unsettled deliveries may take together.
    pub budget: usize,
    /// The configured prefetch.
    max_prefetch: u16,
    pub prefetch: u16,
    /// The size of the largest delivery that was refused since the consumer last started, or 0.
    largest_refused: usize,
    sample: Sample,
}

/// The deliveries that were accepted since their mean size was last computed.
#[derive(Default)]
struct Sample {
    deliveries: usize,
    bytes: usize,
}

/// What a subscription must do with a delivery.
#[derive(Debug, PartialEq)]
pub enum Admission {
    Accept,
    /// The subscription accepts the delivery, and consumes again with a larger prefetch.
    AcceptAndRaise,
    /// The subscription puts the delivery back. Once there is room, it consumes again with a
    /// smaller prefetch.
    Refuse,
}

impl PrefetchWindow {
    pub fn new(prefetch: u16, budget: usize) -> Self {
        Self {
            budget,
            max_prefetch: prefetch,
            prefetch,
            largest_refused: 0,
            sample: Sample::default(),
        }
    }

    /// Decides on a delivery of `bytes`, while earlier deliveries still take `held_bytes`. While
    /// those take no more than half of the budget, there is room for one delivery of any size.
    pub fn admit(&mut self, bytes: usize, held_bytes: usize) -> Admission {
        let is_over_budget = held_bytes > self.budget / 2 && held_bytes + bytes > self.budget;
        // After one refusal every delivery is refused, so that the first of them is still first
        // when the consumer starts again.
        if self.largest_refused > 0 || is_over_budget {
            self.largest_refused = self.largest_refused.max(bytes);
            self.prefetch = self.prefetch.min(self.prefetch_for(self.largest_refused));
            return Admission::Refuse;
        }
        self.sample.deliveries += 1;
        self.sample.bytes += bytes;
        if self.sample.deliveries < SAMPLE_SIZE {
            return Admission::Accept;
        }
        let mean_bytes = std::mem::take(&mut self.sample).bytes / SAMPLE_SIZE;
        let fitting = self.prefetch_for(mean_bytes);
        let is_worth_a_restart = fitting == self.max_prefetch || fitting / 2 >= self.prefetch;
        if fitting > self.prefetch && is_worth_a_restart {
            self.prefetch = fitting;
            return Admission::AcceptAndRaise;
        }
        Admission::Accept
    }

    /// Returns whether the prefetch is below the configured one.
    pub fn is_lowered(&self) -> bool {
        self.prefetch < self.max_prefetch
    }

    /// Prepares for a new consumer. That consumer may start once the held bytes have fallen to the
    /// number that this returns.
    pub fn restart(&mut self) -> usize {
        if std::mem::take(&mut self.largest_refused) == 0 {
            // The sample is kept, or frequent restarts would keep the prefetch from ever rising.
            return self.budget;
        }
        self.sample = Sample::default();
        self.budget / 2
    }

    /// Returns the prefetch for messages of this size. They get half of the budget, because the
    /// deliveries of an earlier consumer may take the other half.
    pub fn prefetch_for(&self, bytes: usize) -> u16 {
        (self.budget / 2 / bytes.max(1)).clamp(1, self.max_prefetch.into()) as u16
    }
}

#[cfg(test)]
mod tests {
    use super::{Admission::*, *};

    #[test]
    fn the_prefetch_is_lowered_for_large_messages_and_raised_when_they_have_passed() {
        let mut window = PrefetchWindow::new(512, 100_000);
        assert_eq!(window.admit(500_000, 0), Accept);
        assert_eq!(window.admit(10_000, 90_000), Accept);
        assert_eq!(window.admit(10_000, 90_001), Refuse);
        assert_eq!(window.admit(1, 0), Refuse);
        assert_eq!(window.prefetch, 5);
        assert_eq!(window.restart(), 50_000);

        assert!((0..1024).all(|_| window.admit(10_000, 40_000) == Accept));
        let raises = (0..1024)
            .filter(|_| window.admit(50, 0) == AcceptAndRaise)
            .count();
        assert_eq!(raises, 1);
        assert_eq!(window.prefetch, 512);

        assert_eq!(window.admit(500_000, 50_000), Accept);
        assert_eq!(window.admit(500_000, 50_001), Refuse);
        assert_eq!(window.prefetch, 1);
        assert_eq!(window.restart(), 50_000);
    }

    #[test]
    fn a_lowered_prefetch_rises_again_even_if_the_consumer_restarts_after_every_delivery() {
        let mut window = PrefetchWindow::new(512, 100_000);
        assert_eq!(window.admit(500_000, 100_000), Refuse);
        for _ in 0..SAMPLE_SIZE {
            window.restart();
            window.admit(50, 0);
        }
        assert_eq!(window.prefetch, 512);
    }
}
