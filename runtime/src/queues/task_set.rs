//! Where one queue's tasks run.
//!
//! Handing a task to another core costs more than a quick handler does, so quick tasks are polled
//! inline, by the consumer itself. While tasks are using more CPU time than that, each one is
//! spawned instead, so that they use all the cores.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    task::Poll,
    time::Instant,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio_util::task::TaskTracker;

/// The CPU time that a quick task may take.
const ALLOWANCE_US: u32 = 40;
/// Tasks are spawned while they have lately gone over their allowance by this much in total.
const MAX_INLINE_DEBT_US: u32 = 8000;
/// One poll counts for at most this long, because the system may have run something else during it.
const MAX_POLL_US: u32 = 2000;
/// After this many deliveries the consumer yields its thread, for example to the writer of acks.
const DELIVERIES_PER_YIELD: u32 = 32;

/// The tasks of one queue that have not finished.
#[derive(Default)]
pub struct TaskSet {
    inline: FuturesUnordered<BoxFuture<'static, ()>>,
    spawned: TaskTracker,
    /// How far tasks have lately gone over their allowance. Each new task pays some of it off.
    cpu_debt_us: Arc<AtomicU32>,
    deliveries_since_yield: u32,
}

impl TaskSet {
    pub fn add(&mut self, mut task: impl Future<Output = ()> + Send + Unpin + 'static) {
        let cpu_debt_us = self.cpu_debt_us.clone();
        let debt_us = cpu_debt_us.load(Relaxed);
        let paid_down = debt_us.saturating_sub(ALLOWANCE_US / 2);
        cpu_debt_us.store(paid_down.min(2 * MAX_INLINE_DEBT_US), Relaxed);

        let mut allowance_us = ALLOWANCE_US;
        let timed_task = poll_fn(move |cx| {
            let began = Instant::now();
            let polled = task.poll_unpin(cx);
            let took_us = began.elapsed().as_micros().min(MAX_POLL_US.into()) as u32;
            if took_us > allowance_us {
                cpu_debt_us.fetch_add(took_us - allowance_us, Relaxed);
            }
            allowance_us = allowance_us.saturating_sub(took_us);
            polled
        });
        if debt_us < MAX_INLINE_DEBT_US {
            // Inline tasks would share the consumer's budget of polls. Once that ran out, most of
            // them would be polled in vain.
            let unconstrained = tokio::task::coop::unconstrained(timed_task);
            self.inline.push(Box::pin(unconstrained));
        } else {
            self.spawned.spawn(timed_task);
        }
    }

    /// Polls the inline tasks until the next delivery has come.
    pub async fn run_until<T>(&mut self, next_delivery: impl Future<Output = T>) -> T {
        self.deliveries_since_yield += 1;
        if self.deliveries_since_yield == DELIVERIES_PER_YIELD {
            self.deliveries_since_yield = 0;
            tokio::task::yield_now().await;
        }
        // The tasks go first, so that a quick one is over before the next delivery is read.
        let mut next_delivery = pin!(next_delivery);
        poll_fn(|cx| {
            while let Poll::Ready(Some(())) = self.inline.poll_next_unpin(cx) {}
            next_delivery.as_mut().poll(cx)
        })
        .await
    }

    /// Awaits `work`, and keeps the inline tasks going for as long as it is pending.
    pub async fn poll_beside<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|cx| {
            let polled = work.as_mut().poll(cx);
            if polled.is_pending() {
                while let Poll::Ready(Some(())) = self.inline.poll_next_unpin(cx) {}
            }
            polled
        })
        .await
    }

    /// Lets the inline tasks go on without the consumer.
    pub fn spawn_inline_tasks(&mut self) {
        let inline = std::mem::take(&mut self.inline);
        self.spawned.spawn(inline.collect::<()>());
    }

    pub fn spawned_count(&self) -> usize {
        self.spawned.len()
    }

    /// Waits until every task has finished.
    pub async fn finished(&mut self) {
        self.spawn_inline_tasks();
        self.spawned.close();
        self.spawned.wait().await;
    }
}
