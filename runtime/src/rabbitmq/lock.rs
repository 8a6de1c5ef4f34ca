//! A lock that lets only one replica at a time read a queue.
//!
//! The lock on `QUEUE` is the exclusive queue `QUEUE.lock`. If the RabbitMQ node that has that
//! queue dies, the queue stays as an orphan, which nobody can take or delete until the node is
//! back. Replicas then use the next name, `QUEUE.lock+`, and after a second such death
//! `QUEUE.lock++`.
//!
//! The broker refuses to declare an orphan just as it refuses a live lock. A passive declare tells
//! them apart: the broker asks the queue's own process first, so for an orphan it gives no answer
//! for a minute.
//!
//! A host that may not declare queues is instead the exclusive consumer of `QUEUE.guard`.

use std::time::{Duration, Instant};

use lapin::{
    Channel, Consumer,
    options::{BasicConsumeOptions, QueueDeclareOptions, QueueDeleteOptions, QueuePurgeOptions},
    types::FieldTable,
};

use super::{
    Broker, BrokerError, Depth,
    connect::{Session, with_timeout},
    declare::read_depth,
    error::Refusal,
    plan::{TYPE, guard_name, lock_name},
    wire,
    wire::short_string,
};

const MAX_LOCK_WAIT: Duration = Duration::from_secs(30);
/// A lock counts as an orphan once it has shown no live holder for this long.
const ORPHANED_AFTER: Duration = Duration::from_secs(5);
/// A live lock has this long to answer one passive declare.
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
/// A queue has this long to get back the messages that a closed channel held.
const MAX_REQUEUE_WAIT: Duration = Duration::from_secs(2);
/// A probe looks past this many orphans in a row. Each orphan takes the death of one more node.
const MAX_ORPHANS: usize = 2;
/// One more try at a lock, and the scan that follows it, need this many channels.
const CHANNELS_NEEDED: usize = 4;
/// The pause between two tries at a lock.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The pause between two reads of a queue's depth.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The sole right to scan or purge a queue, or to consume an ordered one.
///
/// The lock is an exclusive queue, so the broker deletes it when its holder's connection ends. That
/// is also the moment at which the holder's unacknowledged messages go back to the queue.
pub struct Lock {
    /// The queue that is locked.
    pub(super) queue: String,
    kind: LockKind,
    pub(super) session: Session,
    channel: Channel,
}

enum LockKind {
    /// The lock is the exclusive queue of this name.
    Queue(String),
    /// The lock lasts as long as this consumer of the queue's guard.
    Guard { _consumer: Consumer },
}

/// The result of one try at a lock.
enum Attempt {
    /// This host now holds `name`, after skipping `orphans`. It uses `channel` to release the lock.
    Taken {
        name: String,
        orphans: Vec<String>,
        channel: Channel,
    },
    /// Another connection holds `name`, and it is not known to be an orphan.
    Held { name: String },
}

/// The holder of a lock's name, as a passive declare shows it.
#[derive(PartialEq)]
enum Holder {
    Nobody,
    Live,
    /// The lock did not answer, although the broker did.
    Timeout,
}

impl Broker {
    /// Waits for the lock on `queue`. It fails with [`BrokerError::Busy`] if the wait is too long.
    pub async fn lock(&self, queue: &str) -> Result<Lock, BrokerError> {
        if !self.may_declare {
            return self.lock_guard(queue).await;
        }
        match self.lock_by_declaring(queue).await {
            Err(BrokerError::Refused {
                kind: Refusal::Access,
                ..
            }) => Err(BrokerError::NotApplied(lock_name(queue))),
            other => other,
        }
    }

    async fn lock_guard(&self, queue: &str) -> Result<Lock, BrokerError> {
        let exclusive = BasicConsumeOptions {
            exclusive: true,
            ..BasicConsumeOptions::default()
        };
        let deadline = Instant::now() + MAX_LOCK_WAIT;
        while Instant::now() < deadline {
            // The broker logs an error for each refused consumer, so a replica looks first.
            if !self.is_guarded(queue).await? {
                let session = self.connector.open(&format!("read {queue}")).await?;
                let channel = session.channel().await?;
                let consume = channel.basic_consume(
                    short_string(&guard_name(queue))?,
                    "".into(),
                    exclusive,
                    FieldTable::default(),
                );
                match with_timeout(consume).await {
                    Ok(consumer) => {
                        return Ok(Lock {
                            queue: queue.to_owned(),
                            kind: LockKind::Guard {
                                _consumer: consumer,
                            },
                            session,
                            channel,
                        });
                    }
                    // The broker has one code for this and for a missing permission.
                    Err(BrokerError::Refused {
                        kind: Refusal::Access,
                        text,
                    }) if text.contains("exclusive") => session.close().await,
                    Err(error) => return Err(error),
                }
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        Err(BrokerError::Busy(queue.to_owned()))
    }

    async fn is_guarded(&self, queue: &str) -> Result<bool, BrokerError> {
        let guard = guard_name(queue);
        let depth = self.depth(&guard).await?;
        Ok(depth.ok_or(BrokerError::NotApplied(guard))?.consumers > 0)
    }

    async fn is_locked(&self, queue: &str) -> Result<bool, BrokerError> {
        if self.may_declare {
            self.may_be_held_from(lock_name(queue)).await
        } else {
            self.is_guarded(queue).await
        }
    }

    async fn lock_by_declaring(&self, queue: &str) -> Result<Lock, BrokerError> {
        let mut session = self.connector.open(&format!("read {queue}")).await?;
        let deadline = Instant::now() + MAX_LOCK_WAIT;
        let mut silent_since = Instant::now();
        while Instant::now() < deadline {
            match self.try_lock(&session, queue).await? {
                Attempt::Taken {
                    name,
                    orphans,
                    channel,
                } => {
                    if !self
                        .is_held_under_another_name(queue, &name, &orphans)
                        .await?
                    {
                        return Ok(Lock {
                            queue: queue.to_owned(),
                            kind: LockKind::Queue(name),
                            session,
                            channel,
                        });
                    }
                    delete_lock_queue(&channel, &name).await?;
                    silent_since = Instant::now();
                }
                Attempt::Held { name } if self.has_live_holder(&name).await? => {
                    silent_since = Instant::now()
                }
                Attempt::Held { name } if silent_since.elapsed() > ORPHANED_AFTER => {
                    tracing::warn!(
                        lock = name,
                        "passing over a lock that does not answer; its node may be down"
                    );
                    self.orphaned_locks.lock().insert(name);
                    silent_since = Instant::now();
                }
                Attempt::Held { .. } => {}
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
            if session.has_fewer_channels_left_than(CHANNELS_NEEDED) {
                session.close().await;
                session = self.connector.open(&format!("read {queue}")).await?;
            }
        }
        Err(BrokerError::Busy(queue.to_owned()))
    }

    /// Takes the lock on a queue that has no consumer, or returns `None` if it has one.
    ///
    /// The broker may free a dead connection's lock before it has put that connection's deliveries
    /// back. They are back once the consumer is gone, so only then is it safe to start another.
    pub async fn lock_for_consuming(&self, queue: &str) -> Result<Option<Lock>, BrokerError> {
        // The broker logs an error for each refused lock, so a replica counts the consumers first.
        if self.has_consumer(queue).await? {
            return Ok(None);
        }
        let another_has_won = async {
            loop {
                tokio::time::sleep(RETRY_INTERVAL).await;
                if self.has_consumer(queue).await? {
                    return Ok(None);
                }
            }
        };
        let lock = tokio::select! {
            lock = self.lock(queue) => lock?,
            outcome = another_has_won => return outcome,
        };
        if lock.depth_after_requeue(0).await?.consumers > 0 {
            lock.release().await;
            return Ok(None);
        }
        Ok(Some(lock))
    }

    async fn has_consumer(&self, queue: &str) -> Result<bool, BrokerError> {
        match self.depth(queue).await? {
            Some(depth) => Ok(depth.consumers > 0),
            None => Err(BrokerError::Missing(queue.to_owned())),
        }
    }

    /// Tries the lock's names in order, and goes on to the next name after a known orphan. An
    /// orphan's name is still tried, because it is free again once its node is back.
    async fn try_lock(&self, session: &Session, queue: &str) -> Result<Attempt, BrokerError> {
        let classic = wire::table(&[(TYPE.to_owned(), "classic".into())].into())?;
        let mut name = lock_name(queue);
        let mut orphans = Vec::new();
        loop {
            let channel = session.channel().await?;
            let declare = channel.queue_declare(
                short_string(&name)?,
                QueueDeclareOptions::exclusive(),
                classic.clone(),
            );
            match with_timeout(declare).await {
                Ok(_) => {
                    self.orphaned_locks.lock().remove(&name);
                    return Ok(Attempt::Taken {
                        name,
                        orphans,
                        channel,
                    });
                }
                Err(BrokerError::Refused {
                    kind: Refusal::Locked,
                    ..
                }) => {}
                Err(error) => return Err(error),
            }
            if !self.orphaned_locks.lock().contains(&name) {
                return Ok(Attempt::Held { name });
            }
            orphans.push(name.clone());
            name = next_name(&name);
        }
    }

    /// Returns whether another replica has the lock on `queue`, although this host holds `name`.
    /// That can happen when a dead node has just returned, and the names that were orphans can be
    /// taken again.
    async fn is_held_under_another_name(
        &self,
        queue: &str,
        name: &str,
        orphans: &[String],
    ) -> Result<bool, BrokerError> {
        for orphan in orphans {
            if self.has_live_holder(orphan).await? {
                self.orphaned_locks.lock().remove(orphan);
                return Ok(true);
            }
        }
        // The broker logs an error when it is asked about a name that is free. So the next name
        // is asked about only while the queue is being read.
        Ok(self.is_being_read(queue).await? && self.may_be_held_from(next_name(name)).await?)
    }

    /// Returns whether `queue` has a consumer. A migration locks a name that is not a queue, and so
    /// can show no consumer. Such a name always counts as being read.
    async fn is_being_read(&self, queue: &str) -> Result<bool, BrokerError> {
        Ok(self
            .depth(queue)
            .await?
            .is_none_or(|depth| depth.consumers > 0))
    }

    async fn has_live_holder(&self, name: &str) -> Result<bool, BrokerError> {
        Ok(self.probe_holder(name).await? == Holder::Live)
    }

    /// Returns whether a replica may hold `name`, or the later name that it would use if `name` is
    /// an orphan.
    async fn may_be_held_from(&self, mut name: String) -> Result<bool, BrokerError> {
        for _ in 0..=MAX_ORPHANS {
            match self.probe_holder(&name).await? {
                Holder::Nobody => return Ok(false),
                Holder::Live => return Ok(true),
                Holder::Timeout => name = next_name(&name),
            }
        }
        Ok(true)
    }

    async fn probe_holder(&self, name: &str) -> Result<Holder, BrokerError> {
        let (_session, channel) = self.admin.channel().await?;
        // If a ping overtakes the declare, it is the lock that is silent, and not the network.
        let silence = async {
            tokio::time::sleep(PROBE_TIMEOUT).await;
            self.ping().await
        };
        tokio::select! {
            biased;
            reply = read_depth(&channel, name) => match reply {
                Err(BrokerError::Refused { kind: Refusal::Locked, .. }) => Ok(Holder::Live),
                Ok(_) | Err(BrokerError::Refused { kind: Refusal::NotFound, .. }) => {
                    Ok(Holder::Nobody)
                }
                Err(error) => Err(error),
            },
            ping = silence => ping.map(|()| Holder::Timeout),
        }
    }

    /// Returns the queue's depth, or `None` while a scan may be holding some of its messages, which
    /// the broker leaves out of the count.
    pub async fn full_depth(&self, queue: &str) -> Result<Option<Depth>, BrokerError> {
        let read = async || {
            self.depth(queue)
                .await?
                .ok_or_else(|| BrokerError::Missing(queue.to_owned()))
        };
        match read().await? {
            depth if depth.consumers == 0 => Ok(Some(depth)),
            _ if self.is_locked(queue).await? => Ok(None),
            _ => read().await.map(Some),
        }
    }
}

fn next_name(lock: &str) -> String {
    format!("{lock}+")
}

async fn delete_lock_queue(channel: &Channel, lock: &str) -> Result<(), BrokerError> {
    with_timeout(channel.queue_delete(short_string(lock)?, QueueDeleteOptions::default()))
        .await
        .map(drop)
}

impl Lock {
    /// Deletes the queue's messages, and returns how many there were.
    pub async fn purge(&self) -> Result<u32, BrokerError> {
        self.depth_after_requeue(0).await?;
        with_timeout(
            self.channel
                .queue_purge(short_string(&self.queue)?, QueuePurgeOptions::default()),
        )
        .await
    }

    /// Gives up the lock. If this fails or is never called, the lock ends with its connection.
    pub async fn release(self) {
        if let LockKind::Queue(name) = &self.kind {
            let _ = delete_lock_queue(&self.channel, name).await;
        }
        self.session.close().await;
    }

    /// Returns the queue's depth once it has at most `max_consumers`, so that the messages which
    /// other consumers held are back. After [`MAX_REQUEUE_WAIT`] it returns the depth as it is.
    pub(super) async fn depth_after_requeue(
        &self,
        max_consumers: u32,
    ) -> Result<Depth, BrokerError> {
        let deadline = Instant::now() + MAX_REQUEUE_WAIT;
        loop {
            let depth = with_timeout(read_depth(&self.channel, &self.queue)).await?;
            if depth.consumers <= max_consumers || Instant::now() > deadline {
                return Ok(depth);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
