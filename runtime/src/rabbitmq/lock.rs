//! One reader of a queue at a time, across all replicas.
//!
//! The lock on `QUEUE` is the exclusive queue `QUEUE.lock`. If the RabbitMQ node that has it dies, it stays
//! as an orphan, which nobody can take or delete until that node is back. Replicas then use the next
//! name, `QUEUE.lock+`, and after a second such death `QUEUE.lock++`.
//!
//! The broker refuses to declare an orphan just as it refuses a live lock. A passive declare tells them
//! apart: it asks the queue's own process first, so for an orphan it has no answer for a minute.

use std::time::{Duration, Instant};

use lapin::{
    Channel,
    options::{QueueDeclareOptions, QueueDeleteOptions, QueuePurgeOptions},
};

use super::{
    Broker, BrokerError, Depth,
    connect::{Session, with_timeout},
    declare::count,
    error::Refusal,
    plan::{TYPE, lock_of},
    wire,
    wire::short,
};

const LOCK_WAIT: Duration = Duration::from_secs(30);
/// A lock counts as an orphan once it has shown no live holder for this long.
const ORPHANED_AFTER: Duration = Duration::from_secs(5);
/// How long a live lock is given to answer one passive declare.
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a queue may take to get back what a closed channel held.
const SETTLING: Duration = Duration::from_secs(2);
/// How many orphans in a row a probe looks past. Each takes the death of one more node.
const MOST_ORPHANS: usize = 2;
/// One more try at a lock, and the pass that follows it, need this many channels.
const CHANNELS_NEEDED: usize = 4;
const POLL: Duration = Duration::from_millis(20);

/// The sole right to read or purge a queue. It is an exclusive queue, so the broker ends it with
/// its holder's connection: just when what the holder had taken goes back.
pub struct Lock {
    pub(super) queue: String,
    name: String,
    pub(super) session: Session,
    channel: Channel,
}

/// The result of one try at a lock.
enum Attempt {
    /// This host now holds `name`, having passed over `orphans`. The channel is for giving it up.
    Taken {
        name: String,
        orphans: Vec<String>,
        channel: Channel,
    },
    /// Another connection holds `name`, and it is not known to be an orphan.
    Held { name: String },
}

/// What a passive declare says of a lock's name.
#[derive(PartialEq)]
enum Holder {
    Nobody,
    Live,
    /// The lock did not answer, although the broker did.
    Silent,
}

impl Broker {
    /// Waits for the lock on `queue`.
    pub async fn lock(&self, queue: &str) -> Result<Lock, BrokerError> {
        let mut session = self.connector.open(&format!("read {queue}")).await?;
        let deadline = Instant::now() + LOCK_WAIT;
        let mut last_sign_of_life = Instant::now();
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
                            name,
                            session,
                            channel,
                        });
                    }
                    give_up(&channel, &name).await?;
                    last_sign_of_life = Instant::now();
                }
                Attempt::Held { name } if self.has_live_holder(&name).await? => {
                    last_sign_of_life = Instant::now()
                }
                Attempt::Held { name } if last_sign_of_life.elapsed() > ORPHANED_AFTER => {
                    tracing::warn!(
                        lock = name,
                        "passing over a lock that does not answer; its node may be down"
                    );
                    self.orphaned_locks.lock().insert(name);
                    last_sign_of_life = Instant::now();
                }
                Attempt::Held { .. } => {}
            }
            tokio::time::sleep(5 * POLL).await;
            if session.has_fewer_channels_left_than(CHANNELS_NEEDED) {
                session.close().await;
                session = self.connector.open(&format!("read {queue}")).await?;
            }
        }
        Err(BrokerError::Busy(queue.to_owned()))
    }

    /// Tries the lock's names in order, passing over known orphans. An orphan is tried all the same,
    /// because its name is free again once its node is back.
    async fn try_lock(&self, session: &Session, queue: &str) -> Result<Attempt, BrokerError> {
        let classic = wire::table(&[(TYPE.to_owned(), "classic".into())].into())?;
        let mut name = lock_of(queue);
        let mut orphans = Vec::new();
        loop {
            let channel = session.channel().await?;
            let declare = channel.queue_declare(
                short(&name)?,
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

    /// Whether another replica has the lock on `queue`, although this host holds `name`. That can happen
    /// when a dead node has just returned, and the names that were orphans can be taken again.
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

    /// A lock on a name that is no queue, as a migration takes, has no reader to show. So it always counts as read.
    async fn is_being_read(&self, queue: &str) -> Result<bool, BrokerError> {
        Ok(self
            .depth(queue)
            .await?
            .is_none_or(|depth| depth.consumers > 0))
    }

    async fn has_live_holder(&self, name: &str) -> Result<bool, BrokerError> {
        Ok(self.holder(name).await? == Holder::Live)
    }

    /// Whether a replica may hold `name`, or the name that it would use if `name` is an orphan.
    async fn may_be_held_from(&self, mut name: String) -> Result<bool, BrokerError> {
        for _ in 0..=MOST_ORPHANS {
            match self.holder(&name).await? {
                Holder::Nobody => return Ok(false),
                Holder::Live => return Ok(true),
                Holder::Silent => name = next_name(&name),
            }
        }
        Ok(true)
    }

    async fn holder(&self, name: &str) -> Result<Holder, BrokerError> {
        let (_session, channel) = self.admin.channel().await?;
        // A ping that overtakes the declare shows that the silence is the lock's, and not the network's.
        let silence = async {
            tokio::time::sleep(PROBE_TIMEOUT).await;
            self.ping().await
        };
        tokio::select! {
            biased;
            counted = count(&channel, name) => match counted {
                Err(BrokerError::Refused { kind: Refusal::Locked, .. }) => Ok(Holder::Live),
                Ok(_) | Err(BrokerError::Refused { kind: Refusal::NotFound, .. }) => Ok(Holder::Nobody),
                Err(error) => Err(error),
            },
            pinged = silence => pinged.map(|()| Holder::Silent),
        }
    }

    /// The depth, or `None` while a pass hides part of it.
    pub async fn full_depth(&self, queue: &str) -> Result<Option<Depth>, BrokerError> {
        let read = async || {
            self.depth(queue)
                .await?
                .ok_or_else(|| BrokerError::Missing(queue.to_owned()))
        };
        match read().await? {
            depth if depth.consumers == 0 => Ok(Some(depth)),
            _ if self.may_be_held_from(lock_of(queue)).await? => Ok(None),
            _ => read().await.map(Some),
        }
    }
}

fn next_name(lock: &str) -> String {
    format!("{lock}+")
}

async fn give_up(channel: &Channel, lock: &str) -> Result<(), BrokerError> {
    with_timeout(channel.queue_delete(short(lock)?, QueueDeleteOptions::default()))
        .await
        .map(drop)
}

impl Lock {
    pub async fn purge(&self) -> Result<u32, BrokerError> {
        self.settled_depth(0).await?;
        with_timeout(
            self.channel
                .queue_purge(short(&self.queue)?, QueuePurgeOptions::default()),
        )
        .await
    }

    /// If this fails or is never called, the lock ends with its connection.
    pub async fn release(self) {
        let _ = give_up(&self.channel, &self.name).await;
        self.session.close().await;
    }

    /// The depth once consumers beyond the `expected` have gone and given back what they held.
    pub(super) async fn settled_depth(&self, expected: u32) -> Result<Depth, BrokerError> {
        let deadline = Instant::now() + SETTLING;
        loop {
            let depth = with_timeout(count(&self.channel, &self.queue)).await?;
            if depth.consumers <= expected || Instant::now() > deadline {
                return Ok(depth);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
