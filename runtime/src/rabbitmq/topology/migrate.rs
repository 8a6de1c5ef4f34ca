//! Rebuilds the host's own queues with the configured arguments.
//!
//! Each queue's messages move into a staging queue with a fixed name. The queue is then deleted and
//! declared again, and the messages move back.
//!
//! A migration can be killed at any point. A message is acknowledged only once its copy is
//! confirmed, and a staging queue that still exists makes the next migration start over.

use std::collections::HashSet;

use anyhow::{Result, bail};
use futures_util::future::try_join_all;

use crate::{
    config::{Config, Queue},
    letters::{assigned_id, relocated, time_left},
    model::{Message, fingerprint, now_ms},
    rabbitmq::{
        Broker, QueueScan,
        drift::DeclaredQueue,
        plan::{Plan, QueuePlan, Role, staging_name},
    },
};

const MAX_BATCH_MESSAGES: usize = 256;
const MAX_BATCH_BYTES: usize = 16 << 20;
/// A queue that is not empty after this many rounds still has something publishing to it.
const MAX_ROUNDS: u32 = 20;

/// The result of rebuilding one queue.
#[derive(serde::Serialize)]
pub struct Rebuilt {
    pub queue: String,
    pub messages: u64,
    /// The number of letters that were past the new retention, and so went to the archive queue.
    pub expired: u64,
}

/// Rebuilds those wait, dead-letter and archive queues of `queue` that differ from the plan.
///
/// It calls `progress` with the name of the queue that it is emptying, and the number of messages
/// that it has moved since the last call.
pub async fn migrate(
    broker: &Broker,
    config: &Config,
    queue: &Queue,
    progress: &(dyn Fn(&str, u64) + Sync),
) -> Result<Vec<Rebuilt>> {
    let plan = Plan::of(config, queue);
    let lock = broker.lock(&staging_name(&queue.name)).await?;
    let stale_plans = stale_queues(broker, broker.apply_as_admin(&plan).await?).await?;
    for stale in &stale_plans {
        ensure_no_consumers(broker, &stale.name).await?;
    }
    if !stale_plans.is_empty() {
        ensure_no_consumers(broker, &queue.name).await?;
    }

    for stale in &stale_plans {
        move_to_staging(broker, queue, stale, progress).await?;
    }
    let declared = broker.apply_as_admin(&plan).await?;
    if !config.broker.declare {
        broker.mark_as_applied(&plan, &declared).await?;
    }

    // The archive queue is restored first, so that its own messages come before the expired letters
    // that restoring the dead-letter queue adds to it.
    let mut rebuilt = Vec::new();
    for stale in stale_plans.iter().rev() {
        rebuilt.push(restore_from_staging(broker, queue, stale, progress).await?);
    }
    lock.release().await;
    Ok(rebuilt)
}

/// Returns the plans of the host's own queues that differ from them, or that a migration left half
/// moved. Each queue comes before any queue that its messages flow into.
async fn stale_queues(broker: &Broker, declared: Vec<DeclaredQueue>) -> Result<Vec<QueuePlan>> {
    let mut stale = Vec::new();
    let mut pending = Vec::new();
    for queue in declared.into_iter().rev() {
        if matches!(queue.plan.role, Role::Work | Role::Output) {
            continue;
        }
        let is_stale = !queue.warnings().is_empty()
            || broker
                .depth(&staging_name(&queue.plan.name))
                .await?
                .is_some();
        match queue.plan.role {
            Role::Wait if is_stale => stale.push(queue.plan),
            Role::Wait => {}
            // Letters expire into the archive queue, so it can be deleted only while the
            // dead-letter queue is gone too. The dead-letter queue comes first in this loop, and
            // stays pending in case the archive queue is stale.
            _ => {
                pending.push(queue.plan);
                if is_stale {
                    stale.append(&mut pending);
                }
            }
        }
    }
    Ok(stale)
}

async fn ensure_no_consumers(broker: &Broker, name: &str) -> Result<()> {
    let consumers = broker.depth(name).await?.map_or(0, |depth| depth.consumers);
    if consumers > 0 {
        bail!("{name} has consumers ({consumers}); stop every host and other consumer of it first");
    }
    Ok(())
}

/// Moves the messages of the `stale` queue into its staging queue, and deletes the `stale` queue.
async fn move_to_staging(
    broker: &Broker,
    queue: &Queue,
    stale: &QueuePlan,
    progress: &(dyn Fn(&str, u64) + Sync),
) -> Result<()> {
    let staging = QueuePlan {
        name: staging_name(&stale.name),
        role: Role::Archive,
        ttl: None,
        dead_letters_to: None,
        ..stale.clone()
    };
    let plan = Plan {
        queues: vec![staging.clone()],
        bindings: Vec::new(),
    };
    broker.apply_as_admin(&plan).await?;
    empty_and_delete(broker, &stale.name, progress, |message| {
        Some(copy_for(queue, stale.role, message, &staging.name))
    })
    .await
}

/// Moves the staged messages back into the queue that replaced `stale`, and deletes the staging
/// queue. A dead letter that is past its retention goes to the archive queue instead.
async fn restore_from_staging(
    broker: &Broker,
    queue: &Queue,
    stale: &QueuePlan,
    progress: &(dyn Fn(&str, u64) + Sync),
) -> Result<Rebuilt> {
    let mut rebuilt = Rebuilt {
        queue: stale.name.clone(),
        messages: 0,
        expired: 0,
    };
    let mut seen = HashSet::new();
    let restore = |message: &Message| {
        // A migration that was killed may have left a letter in both queues, so it is staged twice.
        if let Some(id) = assigned_id(message)
            && !seen.insert(fingerprint(&[id.as_bytes(), &message.body]))
        {
            return None;
        }
        let retention_left = match stale.role {
            Role::DeadLetter => time_left(queue, message, now_ms()),
            _ => None,
        };
        let is_expired = retention_left == Some(0);
        let target = if is_expired {
            &queue.archive_queue
        } else {
            &stale.name
        };
        let mut copy = copy_for(queue, stale.role, message, target);
        // The queue's TTL would start again, so the copy expires when its own retention ends.
        copy.properties.expiration = retention_left
            .filter(|left| *left > 0)
            .map(|left| left.to_string());
        rebuilt.messages += 1;
        rebuilt.expired += u64::from(is_expired);
        Some(copy)
    };
    empty_and_delete(broker, &staging_name(&stale.name), progress, restore).await?;
    Ok(rebuilt)
}

/// Returns a copy of `message` that is addressed to `target`. `role` is that of the queue which is
/// being rebuilt.
fn copy_for(queue: &Queue, role: Role, message: &Message, target: &str) -> Message {
    if role == Role::Wait {
        message.readdressed(target)
    } else {
        relocated(queue, message, target)
    }
}

/// Publishes the copy that `copy` makes of each message of `source`, and then deletes `source`. A
/// message for which `copy` returns `None` is dropped.
async fn empty_and_delete(
    broker: &Broker,
    source: &str,
    progress: &(dyn Fn(&str, u64) + Sync),
    mut copy: impl FnMut(&Message) -> Option<Message>,
) -> Result<()> {
    let lock = broker.lock(source).await?;
    let mut scan = lock.scan().await?;
    let mut empty_rounds = 0;
    for _ in 0..MAX_ROUNDS {
        let mut moved = 0;
        loop {
            let batch = move_batch(broker, source, &mut scan, &mut copy).await?;
            progress(source, batch.messages);
            moved += batch.messages;
            if batch.is_last {
                break;
            }
        }
        if scan.has_other_consumers() {
            bail!("{source} has consumers; stop every host and other consumer of it first");
        }
        // In a cluster, a delivery can arrive after a count that shows no messages. So one empty
        // round is no proof that the queue is empty.
        empty_rounds = if moved == 0 { empty_rounds + 1 } else { 0 };
        if empty_rounds == 2 {
            scan.delete_queue().await?;
            lock.release().await;
            return Ok(());
        }
        scan.extend();
    }
    bail!("messages keep arriving in {source}; stop what sends them, and run this again")
}

/// The result of [`move_batch`].
struct Batch {
    messages: u64,
    is_last: bool,
}

/// Reads a batch of messages and publishes their copies. It removes the originals only once every
/// copy is confirmed.
async fn move_batch(
    broker: &Broker,
    source: &str,
    scan: &mut QueueScan<'_>,
    copy: &mut impl FnMut(&Message) -> Option<Message>,
) -> Result<Batch> {
    let mut copies = Vec::new();
    let mut tags = Vec::new();
    let mut bytes = 0;
    let mut is_last = false;
    while !is_last && tags.len() < MAX_BATCH_MESSAGES && bytes < MAX_BATCH_BYTES {
        match scan.next().await? {
            Some((message, tag)) => {
                bytes += message.body.len();
                copies.extend(copy(&message));
                tags.push(tag);
            }
            None => is_last = true,
        }
    }
    try_join_all(copies.iter().map(|copy| broker.publish(copy)))
        .await
        .map_err(|error| anyhow::anyhow!("a message of {source} cannot be moved: {error}"))?;
    let messages = tags.len() as u64;
    scan.remove(tags).await?;
    Ok(Batch { messages, is_last })
}
