//! Where one queue's tasks run.
//!
//! Handing a task to another core costs more than a quick handler does. So the consumer collects
//! tasks in a batch, spawns the batch, and yields. The batch runs on the same thread, and an idle
//! thread may take over the consumer. Quick tasks are thus accepted only as fast as they run, and
//! seldom have to wait for a slot.
//!
//! A task that has to wait is spawned by itself. So are the tasks behind a slow one, which lets
//! slow tasks use all the cores.

use std::{
    future::poll_fn,
    pin::pin,
    task::Poll,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::task::coop::unconstrained;
use tokio_util::task::TaskTracker;

/// The most tasks in a batch. A plugin has 64 slots by default, which is enough for two batches.
const FULL_BATCH: usize = 32;
/// A task is slow if its first poll takes longer than this.
const MAX_QUICK_POLL: Duration = Duration::from_micros(200);

/// The tasks of one queue that have not finished.
#[derive(Default)]
pub struct TaskSet {
    /// The tasks that have been added, and have not started.
    batch: Vec<BoxFuture<'static, ()>>,
    spawned: TaskTracker,
}

impl TaskSet {
    /// Adds a task. It starts when its batch is full, or when the consumer has to wait.
    pub fn add(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.batch.push(Box::pin(task));
    }

    /// Lets the batch run if it is full. The consumer calls this after it has added a task.
    pub async fn run_full_batch(&mut self) {
        if self.batch.len() >= FULL_BATCH {
            self.start_batch();
            yield_to_any_thread().await;
            // This lets the thread look at the sockets and the timers, and run the spawned tasks.
            tokio::task::yield_now().await;
        }
    }

    /// Awaits `work`, and starts the batch if that means waiting.
    pub async fn start_while_awaiting<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|cx| {
            let polled = work.as_mut().poll(cx);
            if polled.is_pending() {
                self.start_batch();
            }
            polled
        })
        .await
    }

    /// Spawns the batch as one task. tokio runs it on this thread, as soon as the consumer yields.
    pub fn start_batch(&mut self) {
        if !self.batch.is_empty() {
            let run = run_batch(std::mem::take(&mut self.batch), self.spawned.clone());
            // The tasks would share one budget of polls, and once that ran out none could finish.
            self.spawned.spawn(unconstrained(run));
        }
    }

    pub fn spawned_count(&self) -> usize {
        self.spawned.len()
    }

    /// Waits until every task has finished.
    pub async fn finished(&mut self) {
        self.start_batch();
        self.spawned.close();
        self.spawned.wait().await;
    }
}

/// Polls each task once, for as long as they are quick. Those that are left go on in `spawned`.
///
/// That first poll has no real waker, so an unfinished task is spawned, and polled with a real one.
async fn run_batch(batch: Vec<BoxFuture<'static, ()>>, spawned: TaskTracker) {
    let mut tasks = batch.into_iter();
    while let Some(mut task) = tasks.next() {
        let began = Instant::now();
        let is_done = (&mut task).now_or_never().is_some();
        let is_slow = began.elapsed() > MAX_QUICK_POLL;
        if is_slow {
            for later_task in &mut tasks {
                spawned.spawn(later_task);
            }
        }
        if !is_done {
            spawned.spawn(async move {
                // The task may have yielded at the end of its guest's time slice. To poll it again
                // at once would undo that yield.
                if is_slow {
                    tokio::task::yield_now().await;
                }
                task.await;
            });
        }
    }
}

/// Yields so that an idle thread can take over the calling task. After tokio's `yield_now`, the
/// task would wait for its own thread.
async fn yield_to_any_thread() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

#[cfg(test)]
mod tests {
    use std::{
        future::{pending, ready},
        sync::{
            Arc,
            atomic::{AtomicUsize, Ordering::Relaxed},
        },
    };

    use tokio::{sync::oneshot, task::id};

    use super::*;

    /// A task has its slot from the moment it is added. If consumers ran ahead of their tasks, many
    /// busy queues would use up a plugin's slots, and every task would have to wait for one.
    #[tokio::test]
    async fn a_consumer_with_a_backlog_is_never_more_than_a_batch_ahead_of_its_tasks() {
        let unstarted = Arc::new(AtomicUsize::new(0));
        let consume = async move {
            let mut tasks = TaskSet::default();
            let mut most_unstarted = 0;
            for _ in 0..10 * FULL_BATCH {
                tasks.start_while_awaiting(ready(())).await;
                most_unstarted = most_unstarted.max(unstarted.fetch_add(1, Relaxed) + 1);
                let unstarted = unstarted.clone();
                tasks.add(async move {
                    unstarted.fetch_sub(1, Relaxed);
                });
                tasks.run_full_batch().await;
            }
            most_unstarted
        };

        assert_eq!(tokio::spawn(consume).await.unwrap(), FULL_BATCH);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn an_idle_thread_takes_over_the_consumer_while_a_full_batch_runs() {
        let (has_moved_on, signal) = std::sync::mpsc::channel();
        let (sender, was_signalled) = oneshot::channel();
        tokio::spawn(async move {
            let mut tasks = TaskSet::default();
            // This blocks its thread. The timeout only turns a hang into a failure.
            tasks.add(async move {
                let _ = sender.send(signal.recv_timeout(Duration::from_secs(60)).is_ok());
            });
            for _ in 1..FULL_BATCH {
                tasks.add(ready(()));
            }
            tasks.run_full_batch().await;
            let _ = has_moved_on.send(());
        });

        assert!(was_signalled.await.unwrap());
    }

    #[tokio::test]
    async fn a_task_starts_when_its_consumer_waits_and_does_not_wait_for_the_one_before() {
        let mut tasks = TaskSet::default();
        let (sender, receiver) = oneshot::channel();
        tasks.add(pending());
        tasks.add(async move { sender.send(()).unwrap() });

        assert!(tasks.start_while_awaiting(receiver).await.is_ok());
        assert!(tasks.finished().now_or_never().is_none());
    }

    #[tokio::test]
    async fn the_tasks_behind_a_slow_one_are_spawned_and_are_waited_for() {
        let mut tasks = TaskSet::default();
        let ran_in = Arc::new(parking_lot::Mutex::new(Vec::new()));
        for time in [2 * MAX_QUICK_POLL, Duration::ZERO, Duration::ZERO] {
            let ran_in = ran_in.clone();
            tasks.add(async move {
                std::thread::sleep(time);
                ran_in.lock().push(id());
            });
        }

        tasks.finished().await;

        let distinct: std::collections::HashSet<_> = ran_in.lock().drain(..).collect();
        assert_eq!(distinct.len(), 3);
    }
}
