//! Spacing out the letters of a batch, so that a redrive never sends faster than its rate.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};

/// Timers are coarse, so a turn that is late by up to this much is made up for.
const CATCH_UP: Duration = Duration::from_millis(20);
/// Letters are removed from their queue at least this often. If the host is killed, only those that
/// were sent since then are both run and left in the queue.
const REMOVAL_INTERVAL: Duration = Duration::from_millis(200);

/// Hands out turns that are at least an interval apart.
pub struct Pacer {
    interval: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next_turn: Option<Instant>,
    waited: Duration,
}

impl Pacer {
    pub fn new(interval: Duration) -> Self {
        Self {
            interval,
            state: Mutex::default(),
        }
    }

    pub async fn wait_for_turn(&self) {
        let mut state = self.state.lock().await;
        let asked_at = Instant::now();
        let turn = state.next_turn.unwrap_or(asked_at);
        if turn > asked_at {
            tokio::time::sleep_until(turn).await;
            state.waited += asked_at.elapsed();
        }
        let now = Instant::now();
        let too_late_by = (now - turn).saturating_sub(CATCH_UP);
        state.next_turn = Some(turn + too_late_by + self.interval);
    }

    /// Returns how many letters may be sent before they are removed from their queue.
    pub fn letters_per_removal(&self) -> usize {
        (REMOVAL_INTERVAL.div_duration_f64(self.interval) as usize).max(1)
    }

    /// Returns the time that has been spent waiting for turns, and the time until the next turn.
    pub async fn waited_and_remaining(&self) -> (Duration, Duration) {
        let state = self.state.lock().await;
        let remaining = state.next_turn.map(|turn| turn - Instant::now());
        (state.waited, remaining.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn turns_are_an_interval_apart_and_a_pause_is_not_made_up_for() {
        let pacer = Pacer::new(Duration::from_millis(100));
        let start = Instant::now();
        let mut turns = Vec::new();
        for pause_ms in [0, 0, 0, 5000, 0, 0] {
            tokio::time::sleep(Duration::from_millis(pause_ms)).await;
            pacer.wait_for_turn().await;
            turns.push(start.elapsed().as_millis());
        }
        assert_eq!(turns, [0, 100, 200, 5200, 5280, 5380]);
    }
}
