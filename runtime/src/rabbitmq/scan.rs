//! Reads through a queue without consuming it.
//!
//! A scan ends when it has received as many messages as the queue counted at its start. Silence
//! does not prove that the queue is empty, and neither does a count of zero, because a busy quorum
//! queue gives both. So a scan that receives nothing makes a [`DrainCheck`], and ends early only if
//! that check shows that nothing more is coming.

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
    BrokerError, Depth, Lock, connect::with_timeout, consume::close_after_acks,
    declare::read_depth, wire,
};
use crate::model::Message;

/// This is well under the broker's `consumer_timeout`.
const MAX_SCAN_TIME: Duration = Duration::from_secs(15 * 60);
/// The scan fails if it has waited this long for one message.
const MAX_SILENCE: Duration = Duration::from_secs(60);
/// After this long with no delivery, the scan checks whether more are coming.
const CHECK_AFTER: Duration = Duration::from_millis(500);
/// A delivery has this long to arrive after a check has found the queue drained.
const LATE_DELIVERY_WAIT: Duration = Duration::from_millis(50);
/// This is above the priority of other programs' consumers, so that a message which the scan puts
/// back is delivered to the scan again.
const CONSUMER_PRIORITY: i32 = 1_000_000;

/// One read through the messages that a queue held when the scan began. The scan holds each message
/// unacknowledged, and those that it has not removed go back to the queue at its end.
pub struct QueueScan<'a> {
    lock: &'a Lock,
    channel: Channel,
    consumers: SelectAll<Consumer>,
    initial_depth: Depth,
    /// The scan is complete after this many deliveries. This is `None` until the queue has given a
    /// count other than zero.
    expected_deliveries: Option<u32>,
    /// The number of deliveries so far. A message that was put back counts again when it returns.
    deliveries: u32,
    /// The value of `deliveries` when [`Self::next`] first returned `None`.
    deliveries_at_first_end: Option<u32>,
    /// The number of deliveries that the scan has removed from the queue.
    removed: u32,
    /// The number of deliveries that the scan no longer holds.
    removed_or_put_back: u32,
    /// The sum of the consumers' prefetches. Until the scan holds that many deliveries, the inbox
    /// may be full, and the broker's answer to a new consumer may be stuck behind it.
    total_prefetch: u32,
    check: Option<DrainCheck>,
    /// Whether `check` began before the latest [`Self::extend`]. If so, it says nothing about the
    /// messages that have arrived since.
    is_check_stale: bool,
    /// The number of other programs' consumers that the queue had at the latest count.
    other_consumers: u32,
    has_stopped_receiving: bool,
    started_at: Instant,
}

/// A check for whether the queue has more to deliver. It adds a consumer, and then reads the depth.
///
/// The queue accepts a consumer only after it has handled every earlier request. The depth can be
/// trusted only if it counts that consumer.
type DrainCheck = BoxFuture<'static, Result<(Consumer, Depth), BrokerError>>;

/// Identifies one delivery of a scan. A later delivery has a greater tag.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(u64);

/// What ended a scan's wait.
enum Event {
    Delivered(Box<Message>, Tag),
    Checked(Consumer, Depth),
    TimedOut,
}

impl Lock {
    /// Starts a scan of the locked queue.
    pub async fn scan(&self) -> Result<QueueScan<'_>, BrokerError> {
        let initial_depth = self.depth_after_requeue(0).await?;
        let channel = self.session.channel().await?;
        Ok(QueueScan {
            lock: self,
            channel,
            consumers: SelectAll::new(),
            initial_depth,
            expected_deliveries: Some(initial_depth.messages).filter(|messages| *messages > 0),
            deliveries: 0,
            deliveries_at_first_end: None,
            removed: 0,
            removed_or_put_back: 0,
            total_prefetch: 0,
            check: None,
            is_check_stale: false,
            other_consumers: initial_depth.consumers,
            has_stopped_receiving: false,
            started_at: Instant::now(),
        })
    }
}

impl QueueScan<'_> {
    /// Returns the next message. It returns `None` once the scan has received as many messages as
    /// the queue held at the start, or all that are left of them.
    pub async fn next(&mut self) -> Result<Option<(Message, Tag)>, BrokerError> {
        let waiting_since = Instant::now();
        let mut is_drained = false;
        while self
            .expected_deliveries
            .is_none_or(|expected| self.deliveries < expected)
        {
            if self.started_at.elapsed() > MAX_SCAN_TIME {
                return Err(BrokerError::TooSlow(MAX_SCAN_TIME));
            }
            if waiting_since.elapsed() > MAX_SILENCE {
                return Err(BrokerError::Unresponsive(self.lock.queue.clone()));
            }
            self.add_consumer_if_full().await?;
            let timeout = if is_drained {
                LATE_DELIVERY_WAIT
            } else {
                CHECK_AFTER
            };
            match self.next_event(timeout).await? {
                Event::Delivered(message, tag) => return Ok(Some((*message, tag))),
                Event::Checked(consumer, depth) => is_drained = self.finish_check(consumer, depth),
                Event::TimedOut if is_drained => break,
                Event::TimedOut => self.start_check(),
            }
        }
        self.deliveries_at_first_end.get_or_insert(self.deliveries);
        Ok(None)
    }

    /// Makes the scan go on to the messages that have arrived in the queue since it began.
    pub fn extend(&mut self) {
        self.expected_deliveries = None;
        self.is_check_stale = self.check.is_some();
    }

    pub fn has_other_consumers(&self) -> bool {
        self.other_consumers > 0
    }

    /// Removes messages from the queue. Each is acknowledged singly, because the messages between
    /// them must stay.
    pub async fn remove(&mut self, tags: impl IntoIterator<Item = Tag>) -> Result<(), BrokerError> {
        let acks: Vec<_> = tags
            .into_iter()
            .map(|tag| self.channel.basic_ack(tag.0, BasicAckOptions::default()))
            .collect();
        self.removed += acks.len() as u32;
        self.removed_or_put_back += acks.len() as u32;
        with_timeout(futures_util::future::try_join_all(acks))
            .await
            .map(drop)
    }

    /// Puts one message back, in a way that counts towards a delivery limit on every version of
    /// RabbitMQ. Unless the broker discards the message, [`Self::next`] returns it again.
    pub async fn put_back(&mut self, tag: Tag) -> Result<(), BrokerError> {
        self.removed_or_put_back += 1;
        self.extend();
        with_timeout(
            self.channel
                .basic_reject(tag.0, BasicRejectOptions { requeue: true }),
        )
        .await
    }

    /// Cancels the scan's consumers, so that later arrivals stay in the queue. The scan cannot read
    /// any further.
    ///
    /// The caller can still remove the messages that the scan holds. It must do so no faster than
    /// the queue confirms publishes, because [`Self::end`] will no longer wait for a backlog of
    /// acknowledgements.
    pub async fn stop_receiving(&mut self) -> Result<(), BrokerError> {
        self.has_stopped_receiving = true;
        if let Some(check) = self.check.take() {
            let (consumer, _) = with_timeout(check).await?;
            self.consumers.push(consumer);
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

    /// Ends the scan, and returns once the queue has the remaining messages back. The lock cannot
    /// be used for another scan.
    ///
    /// Set `must_be_complete` if the caller read to the end, and relies on having seen every
    /// message. A scan that missed some then fails with [`BrokerError::EndedShort`].
    pub async fn end(mut self, must_be_complete: bool) -> Result<(), BrokerError> {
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
            .depth_after_requeue(self.initial_depth.consumers)
            .await?
            .messages;
        // A scan may see fewer messages than it expected because some expired. It has missed
        // messages only if the queue now has more than the scan gave back.
        let seen = self.deliveries_at_first_end.unwrap_or(self.deliveries);
        if must_be_complete
            && seen < self.initial_depth.messages
            && left > seen.saturating_sub(self.removed)
        {
            let queue = self.lock.queue.clone();
            return Err(BrokerError::EndedShort {
                queue,
                seen,
                expected: self.initial_depth.messages,
            });
        }
        Ok(())
    }

    /// Deletes the queue, which the scan must have emptied. The broker cannot check that, because
    /// quorum queues refuse `if-empty`.
    ///
    /// The scan puts nothing back first, because RabbitMQ 4.3 can hide a message that was put back
    /// from counts and consumers.
    pub async fn delete_queue(self) -> Result<(), BrokerError> {
        let queue = wire::short_string(&self.lock.queue)?;
        with_timeout(
            self.channel
                .queue_delete(queue, QueueDeleteOptions::default()),
        )
        .await
        .map(drop)
    }

    /// Adds a consumer when the existing consumers hold all that their prefetches allow. One
    /// consumer may not be enough: a prefetch cannot exceed 65,535, and with no prefetch a quorum
    /// queue stops at 2,000.
    async fn add_consumer_if_full(&mut self) -> Result<(), BrokerError> {
        let held = self.deliveries - self.removed_or_put_back;
        if held < self.total_prefetch || self.check.is_some() {
            return Ok(());
        }
        let Some(expected) = self.expected_deliveries else {
            self.start_check();
            return Ok(());
        };
        let prefetch = u16::try_from(expected - self.deliveries).unwrap_or(u16::MAX);
        let consumer = consume(
            &self.channel,
            &self.lock.queue,
            prefetch,
            self.next_priority(),
        );
        self.consumers.push(with_timeout(consumer).await?);
        self.total_prefetch += u32::from(prefetch);
        Ok(())
    }

    /// A later consumer gets messages only while the earlier ones are full. The broker takes
    /// messages back consumer by consumer, so this keeps as many as possible in their order.
    fn next_priority(&self) -> i32 {
        CONSUMER_PRIORITY - self.consumers.len() as i32
    }

    /// Starts a check, unless one is running. The check runs while deliveries are read, because its
    /// answer may be queued behind a great many of them.
    fn start_check(&mut self) {
        let channel = self.channel.clone();
        let queue = self.lock.queue.clone();
        let priority = self.next_priority();
        self.check.get_or_insert_with(|| {
            async move {
                let consumer = consume(&channel, &queue, 1, priority).await?;
                let depth = read_depth(&channel, &queue).await?;
                Ok((consumer, depth))
            }
            .boxed()
        });
    }

    /// Takes in the result of a check, and returns whether it shows that the queue has delivered
    /// all that it has.
    fn finish_check(&mut self, consumer: Consumer, depth: Depth) -> bool {
        self.check = None;
        self.consumers.push(consumer);
        self.total_prefetch += 1;
        if std::mem::take(&mut self.is_check_stale) {
            return false;
        }
        let Some(others) = depth.consumers.checked_sub(self.consumers.len() as u32) else {
            // The count misses some of the scan's own consumers, so it cannot be trusted.
            return false;
        };
        self.other_consumers = others;
        if depth.messages > 0 {
            // The count leaves out what the consumers hold, and they are full while messages wait.
            self.expected_deliveries
                .get_or_insert(self.removed_or_put_back + self.total_prefetch + depth.messages);
        }
        depth.messages == 0
    }

    async fn next_event(&mut self, timeout: Duration) -> Result<Event, BrokerError> {
        let check = async {
            match &mut self.check {
                Some(check) => check.await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            delivery = self.consumers.next(), if !self.consumers.is_empty() => {
                let delivery =
                    delivery.ok_or_else(|| BrokerError::Cancelled(self.lock.queue.clone()))??;
                self.deliveries += 1;
                self.lock.session.inbox.take(delivery.data.len());
                let message = wire::open_envelope(delivery.data.into());
                Ok(Event::Delivered(Box::new(message), Tag(delivery.delivery_tag)))
            }
            checked = check => checked.map(|(consumer, depth)| Event::Checked(consumer, depth)),
            () = tokio::time::sleep(timeout) => Ok(Event::TimedOut),
        }
    }
}

async fn consume(
    channel: &Channel,
    queue: &str,
    prefetch: u16,
    priority: i32,
) -> Result<Consumer, BrokerError> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-priority".into(), AMQPValue::LongInt(priority));
    channel
        .basic_qos(prefetch, BasicQosOptions::default())
        .await?;
    Ok(channel
        .basic_consume(
            wire::short_string(queue)?,
            "".into(),
            BasicConsumeOptions::default(),
            arguments,
        )
        .await?)
}
