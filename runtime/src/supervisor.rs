//! Running background services, and restarting any that panics.

use std::{any::Any, collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{backoff::Backoff, model::text};

/// A panic shows in health for this long.
const REPORT_PANIC_FOR: Duration = Duration::from_secs(600);
const MAX_MESSAGE_BYTES: usize = 200;

/// A group of services that stop together.
pub struct Supervisor {
    pub stop: CancellationToken,
    /// The services, and any other work that should finish before the process exits.
    pub tasks: TaskTracker,
    panics: Arc<PanicLog>,
}

/// The recent panics of the whole host, by the name of what panicked.
#[derive(Default)]
pub struct PanicLog(Mutex<BTreeMap<String, Panic>>);

struct Panic {
    count: u64,
    message: String,
    at: Instant,
}

impl Supervisor {
    pub fn new(stop: CancellationToken, panics: Arc<PanicLog>) -> Self {
        Self {
            stop,
            tasks: TaskTracker::new(),
            panics,
        }
    }

    /// Runs a service, and starts it again after each panic. `service` gets a clone of `context`,
    /// and must return soon after the token is cancelled.
    pub fn spawn<C, F>(
        &self,
        name: impl Into<String>,
        context: &C,
        service: impl Fn(C, CancellationToken) -> F + Send + 'static,
    ) where
        C: Clone + Send + 'static,
        F: Future<Output = ()> + Send,
    {
        let name = name.into();
        let context = context.clone();
        let stop = self.stop.clone();
        let panics = self.panics.clone();
        self.tasks.spawn(async move {
            let mut backoff = Backoff::new();
            while !stop.is_cancelled() {
                let run = service(context.clone(), stop.clone());
                if panics.catch(&name, run).await.is_some() {
                    return;
                }
                stop.run_until_cancelled(backoff.wait()).await;
            }
        });
    }

    /// Runs `round` now, and again after each `pause`. Stopping cuts a round short.
    pub fn repeat<C, F>(
        &self,
        name: impl Into<String>,
        pause: Duration,
        context: &C,
        round: impl Fn(C) -> F + Copy + Send + 'static,
    ) where
        C: Clone + Send + 'static,
        F: Future<Output = ()> + Send,
    {
        self.spawn(name, context, move |context, stop| async move {
            let forever = async move {
                loop {
                    round(context.clone()).await;
                    tokio::time::sleep(pause).await;
                }
            };
            stop.run_until_cancelled(forever).await;
        });
    }

    /// Waits until every service has returned.
    pub async fn finished(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl PanicLog {
    /// Runs `work`. If it panics, records that under `name` and returns `None`.
    pub async fn catch<T>(&self, name: &str, work: impl Future<Output = T>) -> Option<T> {
        let result = AssertUnwindSafe(work).catch_unwind().await;
        result.map_err(|payload| self.record(name, &*payload)).ok()
    }

    pub fn record(&self, name: &str, payload: &(dyn Any + Send)) {
        let literal = payload.downcast_ref::<&str>().copied();
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = text::shorten(literal.or(formatted).unwrap_or_default(), MAX_MESSAGE_BYTES);
        tracing::error!(
            service = name,
            panic = message,
            "panicked; starting it again"
        );

        let mut panics = self.0.lock();
        panics.retain(|_, panic| panic.at.elapsed() < REPORT_PANIC_FOR);
        let panic = Panic {
            count: panics.get(name).map_or(1, |earlier| earlier.count + 1),
            message,
            at: Instant::now(),
        };
        panics.insert(name.to_owned(), panic);
    }

    /// Describes each service that has panicked lately.
    pub fn recent(&self) -> Vec<String> {
        let mut descriptions = Vec::new();
        for (name, panic) in self.0.lock().iter() {
            if panic.at.elapsed() < REPORT_PANIC_FOR {
                let times = text::count(panic.count, "time", "times");
                let message = &panic.message;
                descriptions.push(format!(
                    "{name} panicked {times}, and was started again: {message}"
                ));
            }
        }
        descriptions
    }
}

/// Runs blocking work away from the async threads. If the work panics, so does the caller, where
/// a supervisor can catch it.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(output) => output,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this future.
        Err(_) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_service_that_panics_is_restarted_and_reported_for_ten_minutes() {
        let panics = Arc::new(PanicLog::default());
        let supervisor = Supervisor::new(CancellationToken::new(), panics.clone());
        let rounds = Arc::new(AtomicU32::new(0));

        supervisor.repeat(
            "the sweeper",
            Duration::from_secs(60),
            &rounds,
            |rounds| async move {
                let round = rounds.fetch_add(1, SeqCst) + 1;
                assert!(round > 2, "round {round} broke");
            },
        );

        sleep(Duration::from_secs(90)).await;
        assert_eq!(rounds.load(SeqCst), 4);
        assert_eq!(
            panics.recent(),
            ["the sweeper panicked 2 times, and was started again: round 2 broke"]
        );
        sleep(REPORT_PANIC_FOR).await;
        assert!(panics.recent().is_empty());
        supervisor.stop.cancel();
        supervisor.finished().await;
    }
}
