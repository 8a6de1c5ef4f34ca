//! Reading through a queue without consuming it.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream::SelectAll};
use lapin::{Channel, Consumer, options::BasicAckOptions};

use super::{
    BrokerError, Depth, Lock,
    connect::answer,
    consume::{close_after_acks, consume},
    wire,
};
use crate::message::Message;

/// Well under the broker's `consumer_timeout`.
const LONGEST_PASS: Duration = Duration::from_secs(15 * 60);
const QUIET: Duration = Duration::from_millis(500);

/// One walk over what a queue held when it began. What is not acknowledged goes back at the end.
pub struct Pass<'a> {
    lock: &'a Lock,
    channel: Channel,
    consumers: SelectAll<Consumer>,
    start: Depth,
    taken: u32,
    /// How many the consumers so far can deliver: their prefetches, and one for each acknowledgement. Until that many are
    /// taken the inbox may be full, and the broker's answer to a new consumer stuck behind it.
    capacity: u32,
    began: Instant,
}

pub struct Tag(u64);

impl Lock {
    pub async fn pass(&self) -> Result<Pass<'_>, BrokerError> {
        let start = self.settled_depth(0).await?;
        let channel = answer(self.session.connection.create_channel()).await?;
        Ok(Pass {
            lock: self,
            channel,
            consumers: SelectAll::new(),
            start,
            taken: 0,
            capacity: 0,
            began: Instant::now(),
        })
    }
}

impl Pass<'_> {
    /// `None` once it has seen as many as the queue held at the start, or all that are left of them.
    pub async fn next(&mut self) -> Result<Option<(Message, Tag)>, BrokerError> {
        let mut empty_readings = 0;
        while self.taken < self.start.messages && empty_readings < 3 {
            if self.began.elapsed() > LONGEST_PASS {
                return Err(BrokerError::TooSlow(LONGEST_PASS));
            }
            // With no prefetch a quorum queue stops at 2,000, and a prefetch cannot exceed 65,535.
            if self.taken >= self.capacity {
                let window = u16::try_from(self.start.messages - self.taken).unwrap_or(u16::MAX);
                self.consumers.push(consume(&self.channel, &self.lock.queue, window).await?);
                self.capacity += u32::from(window);
            }
            match tokio::time::timeout(QUIET, self.consumers.next()).await {
                Ok(Some(delivery)) => {
                    let delivery = delivery?;
                    self.taken += 1;
                    self.lock.session.inbox.take(delivery.data.len());
                    return Ok(Some((wire::open_envelope(delivery.data.into()), Tag(delivery.delivery_tag))));
                }
                Ok(None) => return Err(BrokerError::Cancelled(self.lock.queue.clone())),
                // Some may have expired since the start.
                Err(_) => empty_readings = if self.lock.depth().await?.messages == 0 { empty_readings + 1 } else { 0 },
            }
        }
        Ok(None)
    }

    /// Removes messages from the queue. Each is acknowledged singly, since those between them stay.
    pub async fn remove(&mut self, tags: impl IntoIterator<Item = Tag>) -> Result<(), BrokerError> {
        let acks: Vec<_> =
            tags.into_iter().map(|tag| self.channel.basic_ack(tag.0, BasicAckOptions::default())).collect();
        self.capacity += acks.len() as u32;
        answer(futures_util::future::try_join_all(acks)).await.map(drop)
    }

    /// Returns once the queue has the rest back. After this the lock cannot read again.
    pub async fn end(self) -> Result<(), BrokerError> {
        self.lock.session.inbox.abandon();
        close_after_acks(&self.channel, &self.lock.queue).await?;
        self.lock.settled_depth(self.start.consumers).await.map(drop)
    }
}
