//! Where a queue's jobs run.
//!
//! Handing a job to another core costs more than a quick handler does, so quick jobs stay in their consumer's own task.
//! While they take longer, each gets a task of its own, and so all the cores.

use std::{
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Instant,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio_util::task::TaskTracker;

/// In microseconds of computing: what a quick job may take, how far beyond that jobs may lately have gone, and the
/// most that one poll counts for, since the system may have run something else in the middle of it.
const ALLOWANCE: u32 = 100;
const MOST_OWED: u32 = 8000;
const LONGEST_POLL: u32 = 2000;
/// Then other tasks get the thread, the writer of acknowledgements among them.
const MOST_IN_A_ROW: u32 = 32;

#[derive(Default)]
pub struct Jobs {
    near: FuturesUnordered<BoxFuture<'static, ()>>,
    apart: TaskTracker,
    /// By how much jobs have lately gone over their allowance.
    owed: Arc<AtomicU32>,
    in_a_row: u32,
}

impl Jobs {
    pub fn add(&mut self, job: impl Future<Output = ()> + Send + 'static) {
        // A panic must cost only its own delivery, which then goes back to the queue.
        let job = AssertUnwindSafe(job).catch_unwind().map(drop);
        let (owed, mut job, mut allowed) = (self.owed.clone(), Box::pin(job), ALLOWANCE);
        let before = owed.load(Relaxed);
        owed.store(
            before.saturating_sub(ALLOWANCE / 2).min(2 * MOST_OWED),
            Relaxed,
        );
        let timed = std::future::poll_fn(move |cx| {
            let (began, polled) = (Instant::now(), job.as_mut().poll(cx));
            let took = began.elapsed().as_micros().min(LONGEST_POLL.into()) as u32;
            if took > allowed {
                owed.fetch_add(took - allowed, Relaxed);
            }
            allowed = allowed.saturating_sub(took);
            polled
        });
        if before < MOST_OWED {
            // Sharing their task's budget, most would be polled in vain once it ran out.
            self.near
                .push(Box::pin(tokio::task::coop::unconstrained(timed)));
        } else {
            self.apart.spawn(timed);
        }
    }

    /// Runs the near jobs until `other` is ready. They go first, so that each is over before the next is read.
    pub async fn alongside<T>(&mut self, other: impl Future<Output = T>) -> T {
        let mut other = pin!(other);
        self.in_a_row = (self.in_a_row + 1) % MOST_IN_A_ROW;
        if self.in_a_row == 0 {
            tokio::task::yield_now().await;
        }
        std::future::poll_fn(|cx| {
            while let std::task::Poll::Ready(Some(())) = self.near.poll_next_unpin(cx) {}
            other.as_mut().poll(cx)
        })
        .await
    }

    /// From now on the near jobs go on by themselves too. Returns what waits for them all.
    pub fn let_go(&mut self) -> &TaskTracker {
        self.apart
            .spawn(std::mem::take(&mut self.near).collect::<()>());
        &self.apart
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_job_that_panics_leaves_the_others_running() {
        let (mut jobs, (tell, told)) = (Jobs::default(), tokio::sync::oneshot::channel());
        jobs.add(async { panic!("on purpose") });
        jobs.add(async { tell.send(7).unwrap() });
        assert_eq!(jobs.alongside(told).await, Ok(7));
    }
}
