//! Reading through a queue without consuming it, one reader at a time across all replicas.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream::SelectAll};
use lapin::{
    Channel, Consumer,
    options::{BasicAckOptions, BasicGetOptions, QueueDeclareOptions, QueueDeleteOptions, QueuePurgeOptions},
    types::FieldTable,
};

use super::{
    Broker, BrokerError, Depth,
    connect::{Session, answer},
    consume::{close_after_acks, consume},
    error::Refusal,
    wire::{self, short},
};
use crate::{message::Message, policy::topology::lock_of};

const LOCK_WAIT: Duration = Duration::from_secs(30);
/// Well under the broker's `consumer_timeout`.
const LONGEST_PASS: Duration = Duration::from_secs(15 * 60);
/// How long a queue may take to get back what a closed channel held.
const SETTLING: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);
const QUIET: Duration = Duration::from_millis(500);

/// The sole right to read or purge a queue. It is an exclusive queue, so the broker ends it with
/// its holder's connection: just when what the holder had taken goes back.
pub struct Lock {
    queue: String,
    session: Session,
    channel: Channel,
}

/// One walk over what a queue held when it began. What is not acknowledged goes back at the end.
pub struct Pass<'a> {
    lock: &'a Lock,
    channel: Channel,
    consumers: SelectAll<Consumer>,
    start: Depth,
    taken: u32,
    /// The prefetches of the consumers so far.
    capacity: u32,
    began: Instant,
}

pub struct Tag(u64);

impl Broker {
    pub async fn lock(&self, queue: &str) -> Result<Lock, BrokerError> {
        let (session, deadline) = (self.connector.open(&format!("read {queue}")).await?, Instant::now() + LOCK_WAIT);
        let classic = wire::table(&[(crate::policy::topology::TYPE.to_owned(), "classic".into())].into())?;
        loop {
            let channel = answer(session.connection.create_channel()).await?;
            match answer(channel.queue_declare(
                short(&lock_of(queue))?,
                QueueDeclareOptions::exclusive(),
                classic.clone(),
            ))
            .await
            {
                Ok(_) => return Ok(Lock { queue: queue.to_owned(), session, channel }),
                Err(BrokerError::Refused { kind: Refusal::Locked, .. }) if Instant::now() < deadline => {
                    tokio::time::sleep(5 * POLL).await
                }
                Err(BrokerError::Refused { kind: Refusal::Locked, .. }) => {
                    return Err(BrokerError::Busy(queue.to_owned()));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The depth, or `None` while a pass hides part of it.
    pub async fn full_depth(&self, queue: &str) -> Result<Option<Depth>, BrokerError> {
        let read = async || self.depth(queue).await?.ok_or_else(|| BrokerError::Missing(queue.to_owned()));
        match read().await? {
            depth if depth.consumers == 0 => Ok(Some(depth)),
            _ => match self.depth(&lock_of(queue)).await {
                Err(BrokerError::Refused { kind: Refusal::Locked, .. }) => Ok(None),
                _ => read().await.map(Some),
            },
        }
    }
}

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

    pub async fn purge(&self) -> Result<u32, BrokerError> {
        self.settled_depth(0).await?;
        answer(self.channel.queue_purge(short(&self.queue)?, QueuePurgeOptions::default())).await
    }

    /// Deletes the queue if reading it finds nothing. A count of 0 is no proof, and quorum queues refuse `if-empty`.
    pub async fn delete_if_empty(&self) -> Result<bool, BrokerError> {
        let channel = answer(self.session.connection.create_channel()).await?;
        if let Some(found) = answer(channel.basic_get(short(&self.queue)?, BasicGetOptions::default())).await? {
            self.session.inbox.take(found.data.len());
            answer(channel.close(200, "OK".into())).await?;
            return Ok(false);
        }
        answer(channel.queue_delete(short(&self.queue)?, QueueDeleteOptions::default())).await.map(|_| true)
    }

    /// If this fails or is never called, the lock ends with its connection.
    pub async fn release(self) {
        if let Ok(name) = short(&lock_of(&self.queue)) {
            let _ = answer(self.channel.queue_delete(name, QueueDeleteOptions::default())).await;
        }
        self.session.close().await;
    }

    async fn depth(&self) -> Result<Depth, BrokerError> {
        let passive = QueueDeclareOptions::default().passive();
        Ok(answer(self.channel.queue_declare(short(&self.queue)?, passive, FieldTable::default())).await?.into())
    }

    /// The depth once consumers beyond the `expected` have gone and given back what they held.
    async fn settled_depth(&self, expected: u32) -> Result<Depth, BrokerError> {
        let deadline = Instant::now() + SETTLING;
        loop {
            let depth = self.depth().await?;
            if depth.consumers <= expected || Instant::now() > deadline {
                return Ok(depth);
            }
            tokio::time::sleep(POLL).await;
        }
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
    pub async fn remove(&self, tags: impl IntoIterator<Item = Tag>) -> Result<(), BrokerError> {
        let acks: Vec<_> =
            tags.into_iter().map(|tag| self.channel.basic_ack(tag.0, BasicAckOptions::default())).collect();
        answer(futures_util::future::try_join_all(acks)).await.map(drop)
    }

    /// Returns once the queue has the rest back. After this the lock cannot read again.
    pub async fn end(self) -> Result<(), BrokerError> {
        self.lock.session.inbox.abandon();
        close_after_acks(&self.channel, &self.lock.queue).await?;
        self.lock.settled_depth(self.start.consumers).await.map(drop)
    }
}
