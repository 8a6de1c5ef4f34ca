//! One reader of a queue at a time, across all replicas.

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
/// A lock outlives a node that dies under it, until that node is back. A live holder would have been seen reading by now.
const ORPHANED_AFTER: Duration = Duration::from_secs(10);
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

impl Broker {
    /// Passes over an orphaned lock to one with the next name, as every replica will.
    pub async fn lock(&self, queue: &str) -> Result<Lock, BrokerError> {
        let (session, deadline) = (self.connector.open(&format!("read {queue}")).await?, Instant::now() + LOCK_WAIT);
        let (mut name, mut idle_since) = (lock_of(queue), Instant::now());
        while Instant::now() < deadline {
            let channel = answer(session.connection.create_channel()).await?;
            let classic = wire::table(&[(TYPE.to_owned(), "classic".into())].into())?;
            match answer(channel.queue_declare(short(&name)?, QueueDeclareOptions::exclusive(), classic)).await {
                Ok(_) => {
                    self.orphaned_locks.lock().remove(&name);
                    self.wait_out(queue, &after(&name), deadline).await?;
                    return Ok(Lock { queue: queue.to_owned(), name, session, channel });
                }
                Err(BrokerError::Refused { kind: Refusal::Locked, .. }) => {}
                Err(error) => return Err(error),
            }
            let patience = if self.orphaned_locks.lock().contains(&name) { SETTLING } else { ORPHANED_AFTER };
            if self.is_being_read(queue).await? {
                (name, idle_since) = (lock_of(queue), Instant::now());
            } else if idle_since.elapsed() > patience {
                if self.orphaned_locks.lock().insert(name.clone()) {
                    tracing::warn!(lock = name, "passing over a lock whose holder does not read; its node may be down");
                }
                (name, idle_since) = (after(&name), Instant::now());
                continue;
            }
            tokio::time::sleep(5 * POLL).await;
        }
        Err(BrokerError::Busy(queue.to_owned()))
    }

    /// Whoever passed over a lock's name may still be at work under the `next`.
    async fn wait_out(&self, queue: &str, next: &str, deadline: Instant) -> Result<(), BrokerError> {
        while self.is_being_read(queue).await? && self.is_held(next).await {
            if Instant::now() > deadline {
                return Err(BrokerError::Busy(queue.to_owned()));
            }
            tokio::time::sleep(5 * POLL).await;
        }
        Ok(())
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

fn after(lock: &str) -> String {
    format!("{lock}+")
}

impl Lock {
    pub async fn purge(&self) -> Result<u32, BrokerError> {
        self.settled_depth(0).await?;
        answer(self.channel.queue_purge(short(&self.queue)?, QueuePurgeOptions::default())).await
    }

    /// If this fails or is never called, the lock ends with its connection.
    pub async fn release(self) {
        if let Ok(name) = short(&self.name) {
            let _ = answer(self.channel.queue_delete(name, QueueDeleteOptions::default())).await;
        }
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
