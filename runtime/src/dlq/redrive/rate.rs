//! Keeping a redrive to its rate.
//!
//! Letters go in bursts of at most a second's worth, which are about a second apart. A batch is
//! usually one burst, so the job waits between batches and does not hold the queue's lock meanwhile.

use std::time::Duration;

use parking_lot::Mutex;

/// Splits one batch into bursts.
pub struct Pacer {
    interval: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    sent_in_burst: u32,
    waited: Duration,
}

/// Returns how many letters make up `period` at one for each `interval`. It is at least one.
pub fn letters_in(period: Duration, interval: Duration) -> u32 {
    (period.div_duration_f64(interval).round() as u32).max(1)
}

impl Pacer {
    pub fn new(interval: Duration) -> Self {
        Self {
            interval,
            state: Mutex::default(),
        }
    }

    fn burst(&self) -> u32 {
        letters_in(Duration::from_secs(1), self.interval)
    }

    /// Returns how many letters may be sent together next.
    pub fn room(&self) -> usize {
        (self.burst() - self.state.lock().sent_in_burst % self.burst()) as usize
    }

    /// Waits if the last burst is full, and then counts `letters` as sent. They must fit the room.
    pub async fn make_room_for(&self, letters: usize) {
        if letters > 0 && self.state.lock().sent_in_burst >= self.burst() {
            let pause = self.pause();
            tokio::time::sleep(pause).await;
            let mut state = self.state.lock();
            state.sent_in_burst = 0;
            state.waited += pause;
        }
        self.state.lock().sent_in_burst += letters as u32;
    }

    /// Returns how long to wait after the last burst. Batches double, so while they are small, all
    /// of them and the next one are still under a second's worth together.
    pub fn pause(&self) -> Duration {
        let state = self.state.lock();
        let sent = state.sent_in_burst;
        let is_small = state.waited.is_zero() && sent.saturating_mul(4) <= self.burst();
        self.interval * if is_small { sent } else { self.burst() }
    }

    /// Returns the time that has been spent waiting between bursts.
    pub fn waited(&self) -> Duration {
        self.state.lock().waited
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::dlq::redrive::pacing::next_batch_size;

    #[tokio::test(start_paused = true)]
    async fn no_second_has_more_letters_than_the_rate_however_slow_the_scans_are() {
        for (rate, scan_seconds) in [(1, 0), (10, 0), (10, 4), (50, 0), (1000, 0), (1000, 9)] {
            let interval = Duration::from_secs(1) / rate;
            let mut times = Vec::new();
            let mut size = 0;
            for _ in 0..14 {
                size = next_batch_size(size, interval, Duration::from_secs(scan_seconds));
                let pacer = Pacer::new(interval);
                let mut left = size as usize;
                while left > 0 {
                    let letters = left.min(pacer.room()).min(128);
                    pacer.make_room_for(letters).await;
                    times.extend(vec![Instant::now(); letters]);
                    left -= letters;
                }
                assert!(scan_seconds > 0 || pacer.waited().is_zero());
                tokio::time::sleep(pacer.pause()).await;
            }
            for window in times.windows(rate as usize + 1) {
                let span = window[rate as usize] - window[0];
                assert!(span >= Duration::from_secs(1), "{rate}/s: {span:?}");
            }
        }
    }
}
