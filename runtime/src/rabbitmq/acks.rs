//! Coalescing acknowledgements: one frame for a run of settled deliveries, and single ones for
//! those that finished behind a slow one.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use lapin::{
    Channel,
    options::{BasicAckOptions, BasicNackOptions},
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// The longest that a settled delivery waits for company.
const LINGER: Duration = Duration::from_millis(3);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    /// Acknowledges this tag and every earlier one.
    Through(u64),
    One(u64),
    Requeue(u64),
}

/// A channel's deliveries that the broker has no answer for. Each is open, then settled or
/// abandoned, then forgotten once its answer is taken.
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

    /// What to send, in order. Up to `patience` tags behind an open one stay for a later run.
    fn take(&mut self, patience: usize) -> Vec<Answer> {
        // Requeues go first, or the `Through` would cover them.
        let mut answers: Vec<_> = self.abandoned.drain(..).map(Answer::Requeue).collect();
        let behind = self
            .open
            .first()
            .map(|first| self.settled.split_off(first))
            .unwrap_or_default();
        answers.extend(
            std::mem::replace(&mut self.settled, behind)
                .last()
                .copied()
                .map(Answer::Through),
        );
        if self.settled.len() > patience {
            answers.extend(
                std::mem::take(&mut self.settled)
                    .into_iter()
                    .map(Answer::One),
            );
        }
        answers
    }

    fn unanswered(&self) -> usize {
        self.settled.len() + self.abandoned.len()
    }
}

pub struct Acks {
    ledger: Mutex<Ledger>,
    /// How many settled deliveries are worth a frame at once.
    batch: usize,
    wake: Notify,
}

impl Acks {
    pub fn new(prefetch: u16) -> Arc<Self> {
        Arc::new(Self {
            ledger: Mutex::default(),
            batch: usize::from(prefetch / 4).max(1),
            wake: Notify::new(),
        })
    }

    /// Must be called in the order of delivery.
    pub fn open(&self, tag: u64) {
        self.ledger.lock().open.insert(tag);
    }

    pub fn finish(&self, tag: u64, is_settled: bool) {
        let mut ledger = self.ledger.lock();
        ledger.finish(tag, is_settled);
        if ledger.unanswered() == 1 || ledger.unanswered().is_multiple_of(self.batch) {
            self.wake.notify_one();
        }
    }

    /// The channel's one writer. It ends with the channel, or after a last flush once `stop` fires.
    pub async fn write(
        self: Arc<Self>,
        channel: Channel,
        stop: CancellationToken,
    ) -> lapin::Result<()> {
        let mut due = None;
        loop {
            let is_last = stop.is_cancelled();
            let is_due = is_last || due.is_some_and(|due| due <= tokio::time::Instant::now());
            let answers = {
                let mut ledger = self.ledger.lock();
                let answers = match ledger.unanswered() {
                    _ if is_due => ledger.take(0),
                    waiting if waiting >= self.batch => ledger.take(2 * (self.batch - 1)),
                    _ => Vec::new(),
                };
                due = match ledger.unanswered() {
                    0 => None,
                    _ if answers.is_empty() && due.is_some() => due,
                    _ => Some(tokio::time::Instant::now() + LINGER),
                };
                answers
            };
            send(&channel, answers).await?;
            if is_last {
                return Ok(());
            }
            tokio::select! {
                () = self.wake.notified() => {}
                () = stop.cancelled() => {}
                () = tokio::time::sleep_until(due.unwrap_or_else(tokio::time::Instant::now)), if due.is_some() => {}
            }
        }
    }
}

async fn send(channel: &Channel, answers: Vec<Answer>) -> lapin::Result<()> {
    let send_one = async |answer: &Answer| match *answer {
        Answer::Through(tag) => {
            channel
                .basic_ack(tag, BasicAckOptions { multiple: true })
                .await
        }
        Answer::One(tag) => {
            channel
                .basic_ack(tag, BasicAckOptions { multiple: false })
                .await
        }
        // From RabbitMQ 4.3 a reject counts towards the delivery limit, and a nack does not.
        Answer::Requeue(tag) => {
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
    let (requeues, acks) =
        answers.split_at(answers.partition_point(|answer| matches!(answer, Answer::Requeue(_))));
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
        [2, 1, 3, 5, 6]
            .into_iter()
            .for_each(|tag| ledger.finish(tag, true));
        assert_eq!(ledger.take(2), [Answer::Through(3)]);
        assert_eq!(ledger.take(0), [Answer::One(5), Answer::One(6)]);
        ledger.finish(4, true);
        assert_eq!(ledger.take(0), [Answer::Through(4)]);
    }

    proptest! {
        #![proptest_config(crate::fuzz::seeded())]

        /// Plays the broker, which closes the channel over a tag that it no longer knows.
        #[test]
        fn the_broker_acknowledges_exactly_what_was_settled(
            order in Just((1..=40).collect::<Vec<u64>>()).prop_shuffle(),
            steps in prop::collection::vec((prop::bool::weighted(0.9), prop::option::of(0..5_usize)), 40),
        ) {
            let mut ledger = Ledger { open: order.iter().copied().collect(), ..Ledger::default() };
            let (mut unacked, mut settled, mut acked) = (ledger.open.clone(), BTreeSet::new(), BTreeSet::new());
            for (step, (tag, (is_settled, patience))) in order.into_iter().zip(steps).enumerate() {
                ledger.finish(tag, is_settled);
                settled.extend(is_settled.then_some(tag));
                let patience = if step == 39 { Some(0) } else { patience };
                for answer in patience.map(|patience| ledger.take(patience)).unwrap_or_default() {
                    let (Answer::Through(tag) | Answer::One(tag) | Answer::Requeue(tag)) = answer;
                    prop_assert!(unacked.remove(&tag));
                    match answer {
                        Answer::Through(_) => acked.extend(unacked.extract_if(..tag, |_| true).chain([tag])),
                        Answer::One(_) => acked.extend([tag]),
                        Answer::Requeue(_) => {}
                    }
                    prop_assert!(acked.is_subset(&settled));
                }
            }
            prop_assert!(unacked.is_empty());
            prop_assert_eq!(acked, settled);
        }
    }
}
