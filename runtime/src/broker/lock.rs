//! One reader of a queue at a time, across all replicas.
//!
//! The lock on `QUEUE` is the exclusive queue `QUEUE.lock`. A node that dies under it leaves it behind
//! as an orphan, which nobody can take or delete until that node is back. Replicas then use the next
//! name, `QUEUE.lock+`, and after a second such death `QUEUE.lock++`. The broker does not say that a
//! lock is an orphan, so a replica infers it, and checks for another reader before it uses a later name.

use std::time::{Duration, Instant};

use lapin::{
    Channel,
    options::{QueueDeclareOptions, QueueDeleteOptions, QueuePurgeOptions},
};

use super::{
    Broker, BrokerError, Depth,
    connect::{Session, answer},
    error::Refusal,
    topology::count,
    wire::{self, short},
};
use crate::policy::topology::{TYPE, lock_of};

const LOCK_WAIT: Duration = Duration::from_secs(30);
/// A lock counts as an orphan once nobody has read its queue for this long.
const ORPHANED_AFTER: Duration = Duration::from_secs(10);
/// How long a replica that has just taken a lock is given to start reading.
const START_OF_READING: Duration = Duration::from_secs(2);
/// How long a queue may take to get back what a closed channel held.
const SETTLING: Duration = Duration::from_secs(2);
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
    /// This host now holds `name`. The channel is for giving it up.
    Taken { name: String, channel: Channel },
    /// Another connection holds `name`, and it is not known to be an orphan.
    Held { name: String },
}

impl Broker {
    /// Waits for the lock on `queue`.
    pub async fn lock(&self, queue: &str) -> Result<Lock, BrokerError> {
        let session = self.connector.open(&format!("read {queue}")).await?;
        let deadline = Instant::now() + LOCK_WAIT;
        let mut idle_since = Instant::now();
        while Instant::now() < deadline {
            match self.try_lock(&session, queue).await? {
                Attempt::Taken { name, channel } => {
                    if !self.is_read_under_another_name(queue, &name).await? {
                        return Ok(Lock { queue: queue.to_owned(), name, session, channel });
                    }
                    give_up(&channel, &name).await?;
                    self.orphaned_locks.lock().retain(|orphan| !name.starts_with(orphan));
                    idle_since = Instant::now();
                }
                Attempt::Held { name } if self.is_being_read(queue).await? => {
                    // A replica that reads under the next name has found this one to be an orphan. Its
                    // reading would keep the queue from ever looking idle, so this host follows it.
                    if self.is_held(&next_name(&name)).await {
                        self.orphaned_locks.lock().insert(name);
                    }
                    idle_since = Instant::now();
                }
                Attempt::Held { name } if idle_since.elapsed() > ORPHANED_AFTER => {
                    tracing::warn!(lock = name, "passing over a lock whose holder does not read; its node may be down");
                    self.orphaned_locks.lock().insert(name);
                    idle_since = Instant::now();
                }
                Attempt::Held { .. } => {}
            }
            tokio::time::sleep(5 * POLL).await;
        }
        Err(BrokerError::Busy(queue.to_owned()))
    }

    /// Tries the lock's names in order, passing over known orphans. An orphan is tried all the same,
    /// because its name is free again once its node is back.
    async fn try_lock(&self, session: &Session, queue: &str) -> Result<Attempt, BrokerError> {
        let classic = wire::table(&[(TYPE.to_owned(), "classic".into())].into())?;
        let mut name = lock_of(queue);
        loop {
            let channel = answer(session.connection.create_channel()).await?;
            let declare = channel.queue_declare(short(&name)?, QueueDeclareOptions::exclusive(), classic.clone());
            match answer(declare).await {
                Ok(_) => {
                    self.orphaned_locks.lock().remove(&name);
                    return Ok(Attempt::Taken { name, channel });
                }
                Err(BrokerError::Refused { kind: Refusal::Locked, .. }) => {}
                Err(error) => return Err(error),
            }
            if !self.orphaned_locks.lock().contains(&name) {
                return Ok(Attempt::Held { name });
            }
            name = next_name(&name);
        }
    }

    /// Whether another replica reads `queue`, although this host holds the lock `name`. That can happen
    /// when a dead node has just returned, and not every replica knows it yet.
    async fn is_read_under_another_name(&self, queue: &str, name: &str) -> Result<bool, BrokerError> {
        if name == lock_of(queue) {
            // Other programs may read the queue too, so a reader counts only if the next name is held.
            return Ok(self.is_being_read(queue).await? && self.is_held(&next_name(name)).await);
        }
        // What this host took for an orphan may by now be a live replica's lock.
        tokio::time::sleep(START_OF_READING).await;
        self.is_being_read(queue).await
    }

    /// A lock on a name that is no queue, as a migration takes, has no reader to show. So it always counts as read.
    async fn is_being_read(&self, queue: &str) -> Result<bool, BrokerError> {
        Ok(self.depth(queue).await?.is_none_or(|depth| depth.consumers > 0))
    }

    async fn is_held(&self, lock: &str) -> bool {
        matches!(self.depth(lock).await, Err(BrokerError::Refused { kind: Refusal::Locked, .. }))
    }

    /// The depth, or `None` while a pass hides part of it.
    pub async fn full_depth(&self, queue: &str) -> Result<Option<Depth>, BrokerError> {
        let read = async || self.depth(queue).await?.ok_or_else(|| BrokerError::Missing(queue.to_owned()));
        match read().await? {
            depth if depth.consumers == 0 => Ok(Some(depth)),
            _ if self.is_held(&lock_of(queue)).await => Ok(None),
            _ => read().await.map(Some),
        }
    }
}

fn next_name(lock: &str) -> String {
    format!("{lock}+")
}

async fn give_up(channel: &Channel, lock: &str) -> Result<(), BrokerError> {
    answer(channel.queue_delete(short(lock)?, QueueDeleteOptions::default())).await.map(drop)
}

impl Lock {
    pub async fn purge(&self) -> Result<u32, BrokerError> {
        self.settled_depth(0).await?;
        answer(self.channel.queue_purge(short(&self.queue)?, QueuePurgeOptions::default())).await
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
            let depth = answer(count(&self.channel, &self.queue)).await?;
            if depth.consumers <= expected || Instant::now() > deadline {
                return Ok(depth);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
