//! Rebuilding the host's own queues with the configured arguments.
//!
//! Each queue's messages move into a staging queue of a fixed name, the queue is deleted and
//! declared again, and they move back. A message is acknowledged only once its copy is confirmed,
//! and a staging queue that exists means "start over", so this can be killed at any point.

use std::collections::HashSet;

use anyhow::{Result, bail};
use futures_util::future::try_join_all;

use crate::{
    config::{Config, Queue},
    letters::{own_id, relocated, time_left},
    model::{Message, fingerprint, now_ms},
    rabbitmq::{
        Broker, QueueScan,
        drift::DeclaredQueue,
        plan::{Plan, QueuePlan, Role, staging_of},
    },
};

const BATCH_MESSAGES: usize = 256;
const BATCH_BYTES: usize = 16 << 20;
/// A queue that refills so often has something flowing in.
const ROUNDS: u32 = 20;

#[derive(serde::Serialize)]
pub struct Rebuilt {
    pub queue: String,
    pub messages: u64,
    /// Past the new retention, and so sent to the archive queue.
    pub expired: u64,
}

/// Calls `progress` with the number of messages moved since its last call.
pub async fn migrate(
    broker: &Broker,
    config: &Config,
    queue: &Queue,
    progress: &(dyn Fn(&str, u64) + Sync),
) -> Result<Vec<Rebuilt>> {
    let plan = Plan::of(config, queue);
    let lock = broker.lock(&staging_of(&queue.name)).await?;
    let stale = stale_queues(broker, broker.apply(&plan).await?).await?;
    for name in stale
        .iter()
        .map(|stale| &stale.name)
        .chain(stale.first().map(|_| &queue.name))
    {
        if let Some(consumers @ 1..) = broker.depth(name).await?.map(|depth| depth.consumers) {
            bail!(
                "{name} has consumers ({consumers}); stop every host and other consumer of it first"
            );
        }
    }

    for stale in &stale {
        let staging = QueuePlan {
            name: staging_of(&stale.name),
            role: Role::Archive,
            ttl: None,
            dead_letters_to: None,
            ..stale.clone()
        };
        broker
            .apply(&Plan {
                queues: vec![staging.clone()],
                bindings: Vec::new(),
            })
            .await?;
        empty_and_delete(broker, &stale.name, progress, |message| {
            Some(copy(queue, stale.role, message, &staging.name))
        })
        .await?;
    }
    broker.apply(&plan).await?;

    let mut rebuilt = Vec::new();
    // The archive queue first, so that what the dead-letter queue adds to it comes after what it had.
    for stale in stale.iter().rev() {
        let (mut done, mut seen) = (
            Rebuilt {
                queue: stale.name.clone(),
                messages: 0,
                expired: 0,
            },
            HashSet::new(),
        );
        let restore = |message: &Message| {
            // A run that was killed may have left a letter in both queues.
            if own_id(message)
                .is_some_and(|id| !seen.insert(fingerprint(&[id.as_bytes(), &message.body])))
            {
                return None;
            }
            let left =
                time_left(queue, message, now_ms()).filter(|_| stale.role == Role::DeadLetter);
            let mut copy = copy(
                queue,
                stale.role,
                message,
                if left == Some(0) {
                    &queue.archive_queue
                } else {
                    &stale.name
                },
            );
            // The queue's TTL would start again. This one runs out when the letter's own retention does.
            copy.properties.expiration = left.filter(|left| *left > 0).map(|left| left.to_string());
            done.messages += 1;
            done.expired += u64::from(left == Some(0));
            Some(copy)
        };
        empty_and_delete(broker, &staging_of(&stale.name), progress, restore).await?;
        rebuilt.push(done);
    }
    lock.release().await;
    Ok(rebuilt)
}

/// The host's queues that differ from the plan or are half moved, each before any that it flows into.
async fn stale_queues(broker: &Broker, found: Vec<DeclaredQueue>) -> Result<Vec<QueuePlan>> {
    let (mut stale, mut keeps_letters) = (Vec::new(), Vec::new());
    for found in found
        .into_iter()
        .rev()
        .filter(|found| !matches!(found.plan.role, Role::Work | Role::Output))
    {
        let is_stale = !found.warnings().is_empty()
            || broker.depth(&staging_of(&found.plan.name)).await?.is_some();
        match found.plan.role {
            Role::Wait => stale.extend(is_stale.then_some(found.plan)),
            _ => keeps_letters.push((found.plan, is_stale)),
        }
    }
    // Letters expire into the archive queue, so it can be deleted only while the dead-letter queue is gone too.
    let last_stale = keeps_letters.iter().rposition(|(_, is_stale)| *is_stale);
    stale.extend(
        keeps_letters
            .into_iter()
            .take(last_stale.map_or(0, |last| last + 1))
            .map(|(plan, _)| plan),
    );
    Ok(stale)
}

fn copy(queue: &Queue, role: Role, message: &Message, target: &str) -> Message {
    if role == Role::Wait {
        message.readdressed(target)
    } else {
        relocated(queue, message, target)
    }
}

/// Publishes what `copy` makes of each message of `source`, and then deletes it.
async fn empty_and_delete(
    broker: &Broker,
    source: &str,
    progress: &(dyn Fn(&str, u64) + Sync),
    mut copy: impl FnMut(&Message) -> Option<Message>,
) -> Result<()> {
    let lock = broker.lock(source).await?;
    let mut pass = lock.pass().await?;
    let mut empty_rounds = 0;
    for _ in 0..ROUNDS {
        let mut moved = 0;
        loop {
            let batch = move_batch(broker, source, &mut pass, &mut copy).await?;
            progress(source, batch.messages);
            moved += batch.messages;
            if batch.is_last {
                break;
            }
        }
        if pass.has_other_consumers() {
            bail!("{source} has consumers; stop every host and other consumer of it first");
        }
        // In a cluster a delivery can lag behind the count that says that there is none, so one round is no proof.
        empty_rounds = if moved == 0 { empty_rounds + 1 } else { 0 };
        if empty_rounds == 2 {
            pass.delete_queue().await?;
            lock.release().await;
            return Ok(());
        }
        pass.extend();
    }
    bail!("messages keep arriving in {source}; stop what sends them, and run this again")
}

struct Batch {
    messages: u64,
    is_last: bool,
}

async fn move_batch(
    broker: &Broker,
    source: &str,
    pass: &mut QueueScan<'_>,
    copy: &mut impl FnMut(&Message) -> Option<Message>,
) -> Result<Batch> {
    let mut copies = Vec::new();
    let mut tags = Vec::new();
    let mut bytes = 0;
    let mut is_last = false;
    while !is_last && tags.len() < BATCH_MESSAGES && bytes < BATCH_BYTES {
        match pass.next().await? {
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
    pass.remove(tags).await?;
    Ok(Batch { messages, is_last })
}
