//! Waiting for a condition by polling. A wait that never ends fails the test, and its message
//! says `what` the test was waiting for.

use std::time::{Duration, Instant};

/// How long a wait lasts before it fails the test. Only a failing test waits this long.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(25);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Polls until `probe` returns a value, and returns that value.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let probe = async || match probe().await {
        Some(value) => Progress::Done(value),
        None => Progress::Counted(0),
    };
    poll(what, probe).await
}

/// Polls until `condition` is true.
pub async fn wait_until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(())).await;
}

/// Polls until `count` reaches `goal`. However slow the machine is, the wait fails only when the
/// count stops rising.
pub async fn wait_for_count(what: &str, goal: usize, mut count: impl AsyncFnMut() -> usize) {
    let probe = async || match count().await {
        current if current < goal => Progress::Counted(current),
        _ => Progress::Done(()),
    };
    poll(&format!("{goal} of {what}"), probe).await;
}

/// Polls until `is_done` is true. The wait fails only when `progress` stops rising.
pub async fn wait_with_progress(
    what: &str,
    is_done: impl Fn() -> bool,
    progress: impl Fn() -> usize,
) {
    let probe = async || {
        if is_done() {
            Progress::Done(())
        } else {
            Progress::Counted(progress())
        }
    };
    poll(what, probe).await;
}

/// The result of one probe.
enum Progress<T> {
    Done(T),
    /// The wait is not over, and the probe has counted this many of the things that it expects.
    Counted(usize),
}

/// Polls until `probe` is done. Each rise in its count restarts the timeout.
async fn poll<T>(what: &str, mut probe: impl AsyncFnMut() -> Progress<T>) -> T {
    let mut highest_count = 0;
    let mut last_rise = Instant::now();
    loop {
        let probe_started = Instant::now();
        match probe().await {
            Progress::Done(value) => return value,
            Progress::Counted(count) if count > highest_count => {
                highest_count = count;
                last_rise = Instant::now();
            }
            Progress::Counted(_) => assert!(
                last_rise.elapsed() < WAIT_TIMEOUT,
                "gave up waiting for {what}, with {highest_count} seen"
            ),
        }
        // A costly probe pauses for longer, to leave the CPU to the work that it is waiting for.
        let pause = (probe_started.elapsed() * 2).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        tokio::time::sleep(pause).await;
    }
}
