//! Counting this process's deliveries by minute, route, partner and outcome.
//!
//! Every delivery passes here, so counting one allocates nothing.

use std::hash::BuildHasher;

use parking_lot::Mutex;

use super::{DeliveryEnd, History, storable_name};
use crate::{
    engine::RoutedMessage,
    model::{HoldReason, MINUTE_MS, now_ms},
    storage::store::{MinuteCount, OutcomeCounts, Store, StoreError},
    telemetry::metrics::DeliveryOutcome,
};

/// Partners' names come from messages, so there can be any number of them. Once this many totals
/// are in memory, further partners are counted together as [`OTHER_PARTNERS`].
const MAX_TOTALS: usize = 20_000;
const OTHER_PARTNERS: &str = "(others)";

/// The totals of the latest minutes, and of any earlier minutes that have not been written.
#[derive(Default)]
pub struct Counts {
    hasher: foldhash::quality::RandomState,
    totals: Mutex<foldhash::HashMap<u64, Total>>,
    /// This is held during a write, so that an earlier total cannot replace a later one.
    writing: tokio::sync::Mutex<()>,
}

struct Total {
    minute: MinuteCount,
    /// The counts as the store has them.
    written: OutcomeCounts,
}

impl History {
    /// Counts a delivery. A scheduled task that waits for its time is not counted as held.
    pub fn count(&self, routed: &RoutedMessage, end: DeliveryEnd) {
        let outcome = match end {
            DeliveryEnd::Held(_, HoldReason::NotDue) => return,
            DeliveryEnd::Held(..) => DeliveryOutcome::Held,
            DeliveryEnd::Done(_) => DeliveryOutcome::Done,
            DeliveryEnd::Skipped(_) => DeliveryOutcome::Skipped,
            DeliveryEnd::Duplicate => DeliveryOutcome::Duplicate,
            DeliveryEnd::Forwarded(_) => DeliveryOutcome::Forwarded,
            DeliveryEnd::Retrying(..) => DeliveryOutcome::Retried,
            DeliveryEnd::Dead(..) => DeliveryOutcome::DeadLettered,
            DeliveryEnd::Archived(_) => DeliveryOutcome::Archived,
        };
        let route = routed.route().map(|route| route.name.as_str());
        let partner = routed.partner().map(storable_name);
        let queue = &routed.queue.name;
        self.counts
            .add(now_ms(), queue, route, partner.as_deref(), outcome);
    }
}

impl Counts {
    pub fn add(
        &self,
        now: i64,
        queue: &str,
        route: Option<&str>,
        mut partner: Option<&str>,
        outcome: DeliveryOutcome,
    ) {
        let at = now - now % MINUTE_MS;
        let mut key = self.hasher.hash_one((at, queue, route, partner));
        let mut totals = self.totals.lock();
        if totals.len() >= MAX_TOTALS && !totals.contains_key(&key) {
            partner = Some(OTHER_PARTNERS);
            key = self.hasher.hash_one((at, queue, route, partner));
        }
        let total = totals.entry(key).or_insert_with(|| Total {
            minute: MinuteCount {
                queue: queue.to_owned(),
                at,
                route: route.map(str::to_owned),
                partner: partner.map(str::to_owned),
                counts: OutcomeCounts::default(),
            },
            written: OutcomeCounts::default(),
        });
        total.minute.counts[outcome as usize] += 1;
    }

    /// Writes the totals that have changed, and forgets those whose minute is well past.
    pub async fn write(&self, store: &Store, writer: &str) -> Result<(), StoreError> {
        let _writing = self.writing.lock().await;
        let (keys, changed): (Vec<u64>, Vec<MinuteCount>) = self
            .totals
            .lock()
            .iter()
            .filter(|(_, total)| total.written != total.minute.counts)
            .map(|(key, total)| (*key, total.minute.clone()))
            .unzip();
        store.set_counts(writer, &changed).await?;

        let mut totals = self.totals.lock();
        for (key, minute) in keys.iter().zip(changed) {
            if let Some(total) = totals.get_mut(key) {
                total.written = minute.counts;
            }
        }
        let oldest_kept = now_ms() - 2 * MINUTE_MS;
        totals.retain(|_, total| {
            total.minute.at > oldest_kept || total.written != total.minute.counts
        });
        Ok(())
    }
}
