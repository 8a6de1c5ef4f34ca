//! Reading through a queue without consuming it.
//!
//! A pass ends when it has seen as many messages as the queue counted at its start. Silence proves
//! nothing, and neither does a count of zero, because a busy quorum queue gives both. So a pass that
//! hears nothing makes a [`Check`], and ends early only if that shows that nothing more is coming.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::SelectAll};
use lapin::{
    Channel, Consumer,
    options::{
        BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicQosOptions,
        BasicRejectOptions, QueueDeleteOptions,
    },
    types::{AMQPValue, FieldTable},
};

use super::{
    BrokerError, Depth, Lock, connect::with_timeout, consume::close_after_acks, declare::count,
    wire,
};
use crate::model::Message;

/// Well under the broker's `consumer_timeout`.
const LONGEST_PASS: Duration = Duration::from_secs(15 * 60);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// After this long with no delivery, the pass checks whether more are coming.
const QUIET: Duration = Duration::from_millis(500);
/// The time that a delivery gets to follow the answer to a check.
const GRACE: Duration = Duration::from_millis(50);
/// Above that of other programs' consumers, so that a message that the pass puts back returns to the pass.
const CONSUMER_PRIORITY: i32 = 1_000_000;

/// One walk over what a queue held when it began. What is not acknowledged goes back at the end.
pub struct QueueScan<'a> {
    lock: &'a Lock,
    channel: Channel,
    consumers: SelectAll<Consumer>,
    start: Depth,
    /// How many deliveries make the pass whole. `None` until a count other than zero has been read.
    expected: Option<u32>,
    taken: u32,
    /// How many had been taken when the pass first came to an end.
    seen: Option<u32>,
    removed: u32,
    /// How many deliveries have been removed or put back.
    answered: u32,
    /// The sum of the consumers' prefetches. Until that many deliveries are unanswered the inbox may be
    /// full, and the broker's answer to a new consumer stuck behind it.
    prefetch: u32,
    check: Option<Check>,
    /// Whether `check` began before the latest [`Self::extend`], and so says nothing of what came since.
    is_check_stale: bool,
    /// How many consumers of other programs the queue had at the latest count.
    other_consumers: u32,
    has_stopped_receiving: bool,
    began: Instant,
}

/// A new consumer, and then a count. The queue accepts a consumer only after all that was asked of
/// it before, and the count is a true one only if it includes that consumer.
type Check = BoxFuture<'static, Result<(Consumer, Depth), BrokerError>>;

/// Names a delivery of a pass. A later delivery has a greater tag.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(u64);

enum Event {
    Delivered(Box<Message>, Tag),
    Checked(Consumer, Depth),
    Quiet,
}

impl Lock {
    pub async fn pass(&self) -> Result<QueueScan<'_>, BrokerError> {
        let start = self.settled_depth(0).await?;
        let channel = self.session.channel().await?;
        Ok(QueueScan {
            lock: self,
            channel,
            consumers: SelectAll::new(),
            start,
            expected: Some(start.messages).filter(|messages| *messages > 0),
            taken: 0,
            seen: None,
            removed: 0,
            answered: 0,
            prefetch: 0,
            check: None,
            is_check_stale: false,
            other_consumers: start.consumers,
            has_stopped_receiving: false,
            began: Instant::now(),
        })
    }
}

impl QueueScan<'_> {
    /// `None` once it has seen as many as the queue held at the start, or all that are left of them.
    pub async fn next(&mut self) -> Result<Option<(Message, Tag)>, BrokerError> {
        let waiting_since = Instant::now();
        let mut is_drained = false;
        while self.expected.is_none_or(|expected| self.taken < expected) {
            if self.began.elapsed() > LONGEST_PASS {
                return Err(BrokerError::TooSlow(LONGEST_PASS));
            }
            if waiting_since.elapsed() > LONGEST_SILENCE {
                return Err(BrokerError::Unresponsive(self.lock.queue.clone()));
            }
            self.make_room().await?;
            match self
                .next_event(if is_drained { GRACE } else { QUIET })
                .await?
            {
                Event::Delivered(message, tag) => return Ok(Some((*message, tag))),
                Event::Checked(consumer, depth) => is_drained = self.take_check(consumer, depth),
                Event::Quiet if is_drained => break,
                Event::Quiet => self.start_check(),
            }
        }
        self.seen.get_or_insert(self.taken);
        Ok(None)
    }

    /// Goes on to whatever has arrived in the queue since the pass began.
    pub fn extend(&mut self) {
        self.expected = None;
        self.is_check_stale = self.check.is_some();
    }

    pub fn has_other_consumers(&self) -> bool {
        self.other_consumers > 0
    }

    /// Removes messages from the queue. Each is acknowledged singly, since those between them stay.
    pub async fn remove(&mut self, tags: impl IntoIterator<Item = Tag>) -> Result<(), BrokerError> {
        let acks: Vec<_> = tags
            .into_iter()
            .map(|tag| self.channel.basic_ack(tag.0, BasicAckOptions::default()))
            .collect();
        self.removed += acks.len() as u32;
        self.answered += acks.len() as u32;
        with_timeout(futures_util::future::try_join_all(acks))
            .await
            .map(drop)
    }

    /// Puts one message back in a way that counts towards a delivery limit on every version of
    /// RabbitMQ. Unless the broker discards the message, [`Self::next`] gives it again.
    pub async fn put_back(&mut self, tag: Tag) -> Result<(), BrokerError> {
        self.answered += 1;
        self.extend();
        with_timeout(
            self.channel
                .basic_reject(tag.0, BasicRejectOptions { requeue: true }),
        )
        .await
    }

    /// Leaves later arrivals in the queue. The pass cannot read on. It can still remove what it holds, but only
    /// as fast as the queue confirms publishes, because its end no longer waits for a backlog of acknowledgements.
    pub async fn stop_receiving(&mut self) -> Result<(), BrokerError> {
        self.has_stopped_receiving = true;
        if let Some(check) = self.check.take() {
            self.consumers.push(with_timeout(check).await?.0);
        }
        for consumer in self.consumers.iter().map(Consumer::tag).collect::<Vec<_>>() {
            with_timeout(
                self.channel
                    .basic_cancel(consumer, BasicCancelOptions::default()),
            )
            .await?;
        }
        Ok(())
    }

    /// Returns once the queue has the rest back. After this the lock cannot read again.
    /// `is_whole` says that the caller read to the end, and relies on having seen everything.
    pub async fn end(mut self, is_whole: bool) -> Result<(), BrokerError> {
        self.lock.session.inbox.abandon();
        if let Some(check) = self.check.take() {
            with_timeout(check).await?;
        }
        if self.has_stopped_receiving {
            with_timeout(self.channel.close(200, "OK".into())).await?;
        } else {
            close_after_acks(&self.channel, &self.lock.queue).await?;
        }
        let left = self
            .lock
            .settled_depth(self.start.consumers)
            .await?
            .messages;
        // Messages that expired explain a short pass. Messages that are still there do not.
        let seen = self.seen.unwrap_or(self.taken);
        if is_whole && seen < self.start.messages && left > seen.saturating_sub(self.removed) {
            let queue = self.lock.queue.clone();
            return Err(BrokerError::EndedShort {
                queue,
                seen,
                expected: self.start.messages,
            });
        }
        Ok(())
    }

    /// Deletes the queue, which the pass must have emptied. Quorum queues refuse `if-empty`. The pass
    /// puts nothing back first, because RabbitMQ 4.3 can hide such a message from counts and consumers.
    pub async fn delete_queue(self) -> Result<(), BrokerError> {
        let queue = wire::short(&self.lock.queue)?;
        with_timeout(
            self.channel
                .queue_delete(queue, QueueDeleteOptions::default()),
        )
        .await
        .map(drop)
    }

    /// Adds a consumer when the others are full. With no prefetch a quorum queue stops at 2,000, and
    /// a prefetch cannot exceed 65,535.
    async fn make_room(&mut self) -> Result<(), BrokerError> {
        if self.taken - self.answered < self.prefetch || self.check.is_some() {
            return Ok(());
        }
        let Some(expected) = self.expected else {
            self.start_check();
            return Ok(());
        };
        let window = u16::try_from(expected - self.taken).unwrap_or(u16::MAX);
        self.consumers
            .push(with_timeout(consume(&self.channel, &self.lock.queue, window)).await?);
        self.prefetch += u32::from(window);
        Ok(())
    }

    /// The check runs beside the deliveries, because its answer may be queued behind a great many of them.
    fn start_check(&mut self) {
        let channel = self.channel.clone();
        let queue = self.lock.queue.clone();
        self.check.get_or_insert_with(|| {
            async move {
                Ok((
                    consume(&channel, &queue, 1).await?,
                    count(&channel, &queue).await?,
                ))
            }
            .boxed()
        });
    }

    /// Returns whether the check shows that the queue has sent all that it has.
    fn take_check(&mut self, consumer: Consumer, depth: Depth) -> bool {
        self.check = None;
        self.consumers.push(consumer);
        self.prefetch += 1;
        if std::mem::take(&mut self.is_check_stale) {
            return false;
        }
        let Some(others) = depth.consumers.checked_sub(self.consumers.len() as u32) else {
            return false;
        };
        self.other_consumers = others;
        if depth.messages > 0 {
            // The count leaves out what the consumers hold, and they are full while messages wait.
            self.expected
                .get_or_insert(self.answered + self.prefetch + depth.messages);
        }
        depth.messages == 0
    }

    async fn next_event(&mut self, patience: Duration) -> Result<Event, BrokerError> {
        let check = async {
            match &mut self.check {
                Some(check) => check.await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            delivery = self.consumers.next(), if !self.consumers.is_empty() => {
                let delivery = delivery.ok_or_else(|| BrokerError::Cancelled(self.lock.queue.clone()))??;
                self.taken += 1;
                self.lock.session.inbox.take(delivery.data.len());
                Ok(Event::Delivered(wire::open_envelope(delivery.data.into()).into(), Tag(delivery.delivery_tag)))
            }
            checked = check => checked.map(|(consumer, depth)| Event::Checked(consumer, depth)),
            () = tokio::time::sleep(patience) => Ok(Event::Quiet),
        }
    }
}

async fn consume(channel: &Channel, queue: &str, prefetch: u16) -> Result<Consumer, BrokerError> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-priority".into(), AMQPValue::LongInt(CONSUMER_PRIORITY));
    channel
        .basic_qos(prefetch, BasicQosOptions::default())
        .await?;
    Ok(channel
        .basic_consume(
            wire::short(queue)?,
            "".into(),
            BasicConsumeOptions::default(),
            arguments,
        )
        .await?)
}
