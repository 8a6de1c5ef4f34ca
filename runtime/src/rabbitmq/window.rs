//! Fitting the prefetch, which counts messages, to a budget in bytes.

/// How many deliveries it takes to trust that they have become small again.
const SAMPLE: usize = 256;

pub struct Window {
    pub budget: usize,
    configured: u16,
    pub prefetch: u16,
    /// The largest delivery that was turned away since the consumer last started.
    refused: usize,
    /// How many were accepted lately, and their bytes.
    sample: (usize, usize),
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Accept,
    /// Accept it, and consume again with a larger prefetch.
    Widen,
    /// Give it back, and consume again with a smaller prefetch once there is room.
    Refuse,
}

impl Window {
    pub fn new(prefetch: u16, budget: usize) -> Self {
        Self {
            budget,
            configured: prefetch,
            prefetch,
            refused: 0,
            sample: (0, 0),
        }
    }

    /// `held` is what earlier deliveries still take. There is always room for one.
    pub fn judge(&mut self, bytes: usize, held: usize) -> Verdict {
        // After one refusal all are refused, so that the refused one is first when the consumer starts again.
        if self.refused > 0 || (held > 0 && held + bytes > self.budget) {
            self.refused = self.refused.max(bytes);
            self.prefetch = self.prefetch.min(self.fitting(self.refused));
            return Verdict::Refuse;
        }
        self.sample = (self.sample.0 + 1, self.sample.1 + bytes);
        if self.sample.0 < SAMPLE {
            return Verdict::Accept;
        }
        let mean = std::mem::take(&mut self.sample).1 / SAMPLE;
        let fitting = self.fitting(mean);
        if fitting > self.prefetch && (fitting == self.configured || fitting / 2 >= self.prefetch) {
            self.prefetch = fitting;
            return Verdict::Widen;
        }
        Verdict::Accept
    }

    pub fn is_lowered(&self) -> bool {
        self.prefetch < self.configured
    }

    /// Starts afresh, and returns how little must be held before the consumer starts again.
    pub fn restart(&mut self) -> usize {
        self.sample = (0, 0);
        match std::mem::take(&mut self.refused) {
            0 => self.budget,
            refused => self.budget.saturating_sub(refused).min(self.budget / 2),
        }
    }

    /// Half of the budget, since what an earlier consumer delivered may take the other half.
    pub fn fitting(&self, bytes: usize) -> u16 {
        (self.budget / 2 / bytes.max(1)).clamp(1, self.configured.into()) as u16
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    #[test]
    fn the_window_narrows_for_large_messages_and_widens_when_they_have_passed() {
        let mut window = Window::new(512, 100_000);
        assert_eq!(
            [window.judge(500_000, 0), window.judge(10_000, 90_000)],
            [Accept, Accept]
        );
        assert_eq!(
            [window.judge(10_000, 90_001), window.judge(1, 0)],
            [Refuse, Refuse]
        );
        assert_eq!((window.prefetch, window.restart()), (5, 50_000));

        assert!((0..1024).all(|_| window.judge(10_000, 40_000) == Accept));
        assert_eq!(
            (0..1024).filter(|_| window.judge(50, 0) == Widen).count(),
            1
        );
        assert_eq!(window.prefetch, 512);

        assert_eq!(
            (window.judge(500_000, 50), window.prefetch, window.restart()),
            (Refuse, 1, 0)
        );
    }
}
