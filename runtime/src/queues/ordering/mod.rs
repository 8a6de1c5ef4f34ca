//! Order by key. With a queue's `order_by`, the tasks that share a partner and a key run one at a
//! time, in queue order.
//!
//! While a key's tasks succeed, they only queue up in memory. When one of them must go to a wait
//! queue, it first gets a sequence number, which is written to the store and carried in a header.
//! That blocks the key. Later tasks of the key get numbers too, and go round through the wait
//! queues until their number is the lowest.
//!
//! One subscription at a time consumes an ordered queue, and its [`Ordering`] lives as long as it
//! does. The next subscription, on any replica, reads the numbers back from the store.
//!
//! - `line.rs` has the tasks of one key, and `lines.rs` decides which of them may wait in memory.
//! - `turn.rs` takes one delivery through those steps.
//! - `journal.rs` writes to the store.

mod journal;
mod line;
mod lines;
#[cfg(test)]
mod tests;
mod turn;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use journal::{Journal, JournalWriter};
use line::{Away, GRACE_IF_SENT, GRACE_IF_UNSENT};
use lines::{Limits, Lines, Return};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use turn::Place;
pub use turn::Turn;

use crate::{
    backoff::Backoff,
    config::{Config, Queue},
    engine::RoutedMessage,
    model::{OrderKey, Sequence, now_ms},
    rabbitmq::Broker,
    storage::store::{SequenceChange, SequenceState, SequencedTask, Store, StoreError},
    telemetry::metrics,
};

const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// The order of one subscription's tasks.
pub struct Ordering {
    queue: Arc<Queue>,
    store: Arc<Store>,
    lines: Mutex<Lines>,
    journal: Journal,
    /// How many deliveries have arrived.
    arrivals: AtomicU64,
    /// How many deliveries take a place in the prefetch now.
    in_memory: AtomicUsize,
    is_asking_store: AtomicBool,
    /// Is cancelled when no more tasks may start.
    halted: CancellationToken,
}

/// The background work of an [`Ordering`].
pub struct Upkeep {
    ordering: Arc<Ordering>,
    writer: JournalWriter,
}

impl Ordering {
    /// Reads the queue's blocked keys. The caller must be the queue's only consumer, and must run
    /// the upkeep.
    pub async fn load(
        config: &Config,
        queue: Arc<Queue>,
        store: Arc<Store>,
    ) -> Result<(Arc<Self>, Upkeep), StoreError> {
        let waiting = store.sequenced_tasks(&queue.name, SequenceState::Waiting);
        let waiting = waiting.await?;
        let limits = Limits {
            prefetch: queue.prefetch.into(),
            shortest_delay: queue.wait_delays.first().copied().unwrap_or_default(),
            slot_wait: config.limits.slot_wait,
        };
        let now = Instant::now();
        let mut lines = Lines::new(limits, now);
        for task in waiting {
            let away = inherited(&task, &queue, now);
            lines.inherit(task.key, task.sequence.number, away);
        }
        let (journal, writer) = Journal::new(store.clone(), queue.name.clone());
        let ordering = Arc::new(Self {
            queue,
            store,
            lines: Mutex::new(lines),
            journal,
            arrivals: AtomicU64::new(0),
            in_memory: AtomicUsize::new(0),
            is_asking_store: AtomicBool::new(false),
            halted: CancellationToken::new(),
        });
        Ok((ordering.clone(), Upkeep { ordering, writer }))
    }

    /// Gives a delivery its place. Each call must be awaited before the next one is made.
    pub async fn arrive(self: &Arc<Self>, routed: &RoutedMessage) -> Turn {
        self.arrivals.fetch_add(1, Relaxed);
        let sequence = Sequence::from_headers(&routed.message);
        let place = match (routed.order_key(), sequence) {
            (None, _) => Place::Unordered,
            (Some(key), None) => self.join(key),
            (Some(key), Some(sequence)) => Box::pin(self.rejoin(key, sequence)).await,
        };
        Turn::new(self.clone(), place)
    }

    /// Lets no more tasks start. The deliveries that are waiting stay unacknowledged.
    pub fn halt(&self) {
        self.halted.cancel();
        self.lines.lock().dismiss_waiters();
    }

    fn join(&self, key: OrderKey) -> Place {
        let answer = self.lines.lock().join(&key, Instant::now());
        Place::in_line(key, None, answer)
    }

    async fn rejoin(&self, key: OrderKey, sequence: Sequence) -> Place {
        let returned = self.lines.lock().rejoin(&key, sequence, Instant::now());
        match returned {
            Return::InLine(answer) => Place::in_line(key, Some(sequence), answer),
            Return::Duplicate => Place::Duplicate,
            // A message is dropped only if the store says that its task has finished. If the store
            // has been lost, the message runs as a new task.
            Return::Unknown => match self.stored_state(sequence).await {
                Some(SequenceState::Finished) => Place::Duplicate,
                Some(SequenceState::Releasing | SequenceState::Released) => Place::Unordered,
                Some(SequenceState::Waiting) | None => self.join(key),
            },
        }
    }

    /// Asks until the store answers. No other delivery arrives meanwhile.
    async fn stored_state(&self, sequence: Sequence) -> Option<SequenceState> {
        self.is_asking_store.store(true, Relaxed);
        let _ = self.journal.flush().await;
        let mut backoff = Backoff::new();
        let state = loop {
            let state = self.store.sequence_state(&self.queue.name, sequence.token);
            match state.await {
                Ok(state) => break state,
                Err(_) => backoff.wait().await,
            }
        };
        self.is_asking_store.store(false, Relaxed);
        state
    }

    /// Looks for vanished tasks and for operators' releases, and never returns.
    async fn review_forever(&self, broker: &Broker) {
        loop {
            let began = Instant::now();
            let arrivals = self.arrivals.load(Relaxed);
            let could_receive = self.can_receive();
            tokio::time::sleep(REVIEW_INTERVAL).await;
            let is_idle = could_receive && self.arrivals.load(Relaxed) == arrivals;
            let has_blocked_keys = self.lines.lock().blocked_keys() > 0;
            if is_idle && has_blocked_keys && self.is_queue_empty(broker).await {
                self.lines.lock().note_delivered_until(began);
            }
            self.skip_vanished_tasks();
            let blocked_keys = self.lines.lock().blocked_keys();
            metrics::set_blocked_keys(&self.queue.name, Some(blocked_keys));
            if blocked_keys > 0 {
                self.apply_releases().await;
            }
        }
    }

    /// Returns whether a message that the broker delivered now would arrive at once.
    fn can_receive(&self) -> bool {
        self.in_memory.load(Relaxed) < self.queue.prefetch.into()
            && !self.is_asking_store.load(Relaxed)
    }

    /// A quorum queue with no leader also counts no messages, but it counts no consumer either.
    async fn is_queue_empty(&self, broker: &Broker) -> bool {
        let depth = broker.depth(&self.queue.name).await;
        matches!(depth, Ok(Some(depth)) if depth.messages == 0 && depth.consumers > 0)
    }

    fn skip_vanished_tasks(&self) {
        let mut lines = self.lines.lock();
        let vanished = lines.review(Instant::now());
        for (_, sequence) in &vanished {
            self.note_released(*sequence);
        }
        if let Some((example, _)) = vanished.first() {
            tracing::warn!(
                queue = self.queue.name,
                tasks = vanished.len(),
                partner = example.partner,
                key = example.key,
                "tasks have not come back from their wait queues; their keys go on without them"
            );
        }
    }

    /// If the store is down, the next review tries again.
    async fn apply_releases(&self) {
        let state = SequenceState::Releasing;
        let asked = self.store.sequenced_tasks(&self.queue.name, state).await;
        for task in asked.unwrap_or_default() {
            let mut lines = self.lines.lock();
            if lines.release(&task.key, task.sequence, Instant::now()) {
                self.note_released(task.sequence);
            }
        }
    }

    /// The caller must hold the lock on the lines. A late copy of the task then finds the task
    /// either in its line or in the journal.
    fn note_released(&self, sequence: Sequence) {
        let released = SequenceChange::Ended(sequence.token, SequenceState::Released);
        self.journal.note(released);
    }
}

impl Upkeep {
    /// Runs until `ended` is cancelled. Cancel it once no task can be acknowledged any more.
    pub async fn run(self, broker: Arc<Broker>, ended: CancellationToken) {
        let ordering = self.ordering;
        let review = ended.run_until_cancelled(ordering.review_forever(&broker));
        tokio::join!(
            ordering.halted.run_until_cancelled(review),
            self.writer.run(&ended)
        );
        metrics::set_blocked_keys(&ordering.queue.name, None);
    }
}

/// Returns when to expect a task that an earlier consumer sent to a wait queue. That consumer did
/// not record each time that it sent the task round again, so it may be in the longest wait queue.
fn inherited(task: &SequencedTask, queue: &Queue, now: Instant) -> Away {
    let time_left = u64::try_from(task.due_at.saturating_sub(now_ms())).unwrap_or(0);
    let longest_delay = queue.wait_delays.last().copied().unwrap_or_default();
    Away {
        token: task.sequence.token,
        due_at: now + Duration::from_millis(time_left),
        grace: if task.is_sent {
            longest_delay + GRACE_IF_SENT
        } else {
            GRACE_IF_UNSENT
        },
    }
}
