//! A run's time limit.

use std::{pin::pin, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// A time limit whose clock stops while the run waits its turn for something that the host shares
/// out. Such a wait is not the plugin's fault, so it must not cost the task an attempt.
pub struct Deadline {
    timeout: Duration,
    clock: Mutex<Clock>,
}

struct Clock {
    /// The time that was used before the clock last started.
    used: Duration,
    /// When the clock last started, or `None` while it is stopped.
    running_since: Option<Instant>,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self {
            timeout,
            clock: Mutex::new(Clock {
                used: Duration::ZERO,
                running_since: Some(Instant::now()),
            }),
        }
    }

    /// Returns how much of the time limit has been used.
    pub fn elapsed(&self) -> Duration {
        let clock = self.clock.lock();
        clock.used
            + clock
                .running_since
                .map_or(Duration::ZERO, |at| at.elapsed())
    }

    /// Runs `work`, and returns `None` if the time runs out first. This can stop a guest, because
    /// a guest either waits in a host call or is made to yield at the end of each time slice.
    pub async fn limit<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        let mut remaining = self.timeout;
        while !remaining.is_zero() {
            if let Ok(output) = tokio::time::timeout(remaining, &mut work).await {
                return Some(output);
            }
            remaining = self.timeout.saturating_sub(self.elapsed());
        }
        None
    }

    /// Stops the clock while `wait` runs.
    pub async fn paused_during<T>(&self, wait: impl Future<Output = T>) -> T {
        let used = self.elapsed();
        *self.clock.lock() = Clock {
            used,
            running_since: None,
        };
        let output = wait.await;
        self.clock.lock().running_since = Some(Instant::now());
        output
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_paused_wait_does_not_count_and_the_rest_of_the_time_still_does() {
        let started = Instant::now();
        let deadline = Deadline::after(Duration::from_secs(10));
        let work = async {
            sleep(Duration::from_secs(4)).await;
            deadline.paused_during(sleep(Duration::from_secs(60))).await;
            sleep(Duration::from_secs(3600)).await;
        };

        assert_eq!(deadline.limit(work).await, None);
        assert_eq!(started.elapsed().as_secs(), 70);
        assert_eq!(deadline.elapsed().as_secs(), 10);
    }
}
