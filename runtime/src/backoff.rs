//! Pauses between tries of something that has failed.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// A series of jittered pauses that grow from a tenth of a second to at most ten seconds.
pub struct Backoff(backon::ExponentialBackoff);

impl Backoff {
    pub fn new() -> Self {
        let builder = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(5));
        Self(builder.with_jitter().without_max_times().build())
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or_default()).await;
    }
}
