//! Sends a channel's acknowledgements in batches.
//!
//! A run of consecutive settled deliveries takes one frame. Deliveries that were settled behind a
//! slow delivery take one frame each.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use lapin::{
    Channel,
    options::{BasicAckOptions, BasicNackOptions},
};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

/// A settled delivery waits this long for other deliveries to join its batch.
const MAX_ACK_DELAY: Duration = Duration::from_millis(3);

/// A frame that tells the broker the outcome of a delivery, which it names by its tag.
#[derive(Clone, Copy, Debug, PartialEq)]
enum AckFrame {
    /// Acknowledges this tag and every earlier one.
    Multiple(u64),
    /// Acknowledges only this tag.
    Single(u64),
    /// Puts the message back in its queue.
    Requeue(u64),
}

/// The tags of a channel's deliveries whose outcome the broker has not been told.
///
/// - A delivery is open from its arrival.
/// - [`Self::finish`] makes it settled, to be acknowledged, or abandoned, to be requeued.
/// - [`Self::take`] returns its frame, and forgets it.
#[derive(Default)]
struct Ledger {
    open: BTreeSet<u64>,
    settled: BTreeSet<u64>,
    abandoned: Vec<u64>,
}

impl Ledger {
    fn finish(&mut self, tag: u64, is_settled: bool) {
        self.open.remove(&tag);
        if is_settled {
            self.settled.insert(tag);
        } else {
            self.abandoned.push(tag);
        }
    }

    /// Returns the frames to send, in order. Settled tags behind an open tag stay for a later call,
    /// unless there are more than `max_deferred` of them.
    fn take(&mut self, max_deferred: usize) -> Vec<AckFrame> {
        // Requeues go first, or the `Multiple` would cover them.
        let mut frames: Vec<_> = self.abandoned.drain(..).map(AckFrame::Requeue).collect();
        let behind_open = self
            .open
            .first()
            .map(|first| self.settled.split_off(first))
            .unwrap_or_default();
        let run = std::mem::replace(&mut self.settled, behind_open);
        frames.extend(run.last().copied().map(AckFrame::Multiple));
        if self.settled.len() > max_deferred {
            let deferred = std::mem::take(&mut self.settled);
            frames.extend(deferred.into_iter().map(AckFrame::Single));
        }
        frames
    }

    /// Returns how many deliveries are finished, and wait for their frame.
    fn unsent(&self) -> usize {
        self.settled.len() + self.abandoned.len()
    }
}

/// The acknowledgements of one channel. Any task can record an outcome, and [`Self::write`] sends
/// the outcomes to the broker.
pub struct Acks {
    ledger: Mutex<Ledger>,
    /// Once this many deliveries are finished, their frames are sent without further delay.
    batch_size: usize,
    wake_writer: Notify,
}

impl Acks {
    pub fn new(prefetch: u16) -> Arc<Self> {
        Arc::new(Self {
            ledger: Mutex::default(),
            batch_size: usize::from(prefetch / 4).max(1),
            wake_writer: Notify::new(),
        })
    }

    /// Records that a delivery has arrived. It must be called in the order of delivery.
    pub fn open(&self, tag: u64) {
        self.ledger.lock().open.insert(tag);
    }

    /// Records a delivery's outcome. The message is acknowledged if `is_settled`, and is otherwise
    /// requeued.
    pub fn finish(&self, tag: u64, is_settled: bool) {
        let mut ledger = self.ledger.lock();
        ledger.finish(tag, is_settled);
        if ledger.unsent() == 1 || ledger.unsent().is_multiple_of(self.batch_size) {
            self.wake_writer.notify_one();
        }
    }

    /// Sends the frames as they become due, and must be the channel's only sender of them. It ends
    /// when the channel does, or after a last flush once `stop` fires.
    pub async fn write(
        self: Arc<Self>,
        channel: Channel,
        stop: CancellationToken,
    ) -> lapin::Result<()> {
        // This is the time by which the frames that are waiting must be sent.
        let mut due = None;
        loop {
            let is_last = stop.is_cancelled();
            let is_due = is_last || due.is_some_and(|due| due <= Instant::now());
            let frames = {
                let mut ledger = self.ledger.lock();
                let frames = match ledger.unsent() {
                    _ if is_due => ledger.take(0),
                    // A batch is full. Some tags behind an open tag may wait to join a later run.
                    waiting if waiting >= self.batch_size => ledger.take(2 * (self.batch_size - 1)),
                    _ => Vec::new(),
                };
                due = match ledger.unsent() {
                    0 => None,
                    _ if frames.is_empty() && due.is_some() => due,
                    _ => Some(Instant::now() + MAX_ACK_DELAY),
                };
                frames
            };
            send(&channel, frames).await?;
            if is_last {
                return Ok(());
            }
            tokio::select! {
                () = self.wake_writer.notified() => {}
                () = stop.cancelled() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }
}

/// Sends the requeues, which come first in `frames`, and only then the acknowledgements.
async fn send(channel: &Channel, frames: Vec<AckFrame>) -> lapin::Result<()> {
    let send_one = async |frame: &AckFrame| match *frame {
        AckFrame::Multiple(tag) => {
            channel
                .basic_ack(tag, BasicAckOptions { multiple: true })
                .await
        }
        AckFrame::Single(tag) => {
            channel
                .basic_ack(tag, BasicAckOptions { multiple: false })
                .await
        }
        // From RabbitMQ 4.3 a reject counts towards the delivery limit, and a nack does not.
        AckFrame::Requeue(tag) => {
            channel
                .basic_nack(
                    tag,
                    BasicNackOptions {
                        multiple: false,
                        requeue: true,
                    },
                )
                .await
        }
    };
    let first_ack = frames.partition_point(|frame| matches!(frame, AckFrame::Requeue(_)));
    let (requeues, acks) = frames.split_at(first_ack);
    for group in [requeues, acks] {
        try_join_all(group.iter().map(&send_one)).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_run_takes_one_frame_and_those_behind_a_slow_delivery_go_singly() {
        let mut ledger = Ledger {
            open: (1..=7).collect(),
            ..Ledger::default()
        };
        for tag in [2, 1, 3, 5, 6] {
            ledger.finish(tag, true);
        }
        assert_eq!(ledger.take(2), [AckFrame::Multiple(3)]);
        assert_eq!(ledger.take(0), [AckFrame::Single(5), AckFrame::Single(6)]);
        ledger.finish(4, true);
        assert_eq!(ledger.take(0), [AckFrame::Multiple(4)]);
    }

    proptest! {
        #![proptest_config(crate::fuzz::seeded())]

        /// The test acts as the broker, which closes the channel over a tag that it no longer
        /// knows. Each step finishes one delivery, and may then take the frames that are ready.
        #[test]
        fn the_broker_acknowledges_exactly_what_was_settled(
            order in Just((1..=40).collect::<Vec<u64>>()).prop_shuffle(),
            steps in prop::collection::vec(
                (prop::bool::weighted(0.9), prop::option::of(0..5_usize)),
                40,
            ),
        ) {
            let mut ledger = Ledger { open: order.iter().copied().collect(), ..Ledger::default() };
            let mut unacked = ledger.open.clone();
            let mut settled = BTreeSet::new();
            let mut acked = BTreeSet::new();
            for (step, tag) in order.into_iter().enumerate() {
                let (is_settled, max_deferred) = steps[step];
                ledger.finish(tag, is_settled);
                settled.extend(is_settled.then_some(tag));
                let max_deferred = if step == 39 { Some(0) } else { max_deferred };
                let Some(max_deferred) = max_deferred else { continue };
                for frame in ledger.take(max_deferred) {
                    let (AckFrame::Multiple(tag) | AckFrame::Single(tag) | AckFrame::Requeue(tag)) =
                        frame;
                    prop_assert!(unacked.remove(&tag));
                    match frame {
                        AckFrame::Multiple(_) => {
                            acked.extend(unacked.extract_if(..tag, |_| true).chain([tag]));
                        }
                        AckFrame::Single(_) => acked.extend([tag]),
                        AckFrame::Requeue(_) => {}
                    }
                    prop_assert!(acked.is_subset(&settled));
                }
            }
            prop_assert!(unacked.is_empty());
            prop_assert_eq!(acked, settled);
        }
    }
}
