//! Remembers which dead-letter queues have a delivery limit from a policy.
//!
//! Each scan of such a queue brings its letters nearer to the limit, and only a scan can show that
//! the policy has changed. So a finding is kept in the store until an operator clears it. There it
//! stops the scans of every replica, and outlasts restarts.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;

use crate::{
    config::Queue,
    model::now_ms,
    rabbitmq::{drift::Drift, topology::log_drift},
    storage::store::{Store, StoreError},
};

/// What is known about the delivery limit of each dead-letter queue.
pub struct PolicyLimits {
    store: Arc<Store>,
    /// The key is the name of the work queue.
    findings: RwLock<BTreeMap<String, Finding>>,
}

/// What is known about one queue's limit. Both times only grow, so two findings can be merged in
/// any order.
#[derive(Clone, Copy, Default)]
struct Finding {
    /// When a limit last discarded a letter, or 0 for never.
    found_at: i64,
    /// When an operator last said that the limit was gone, or 0 for never.
    cleared_at: i64,
}

impl Finding {
    fn is_limited(self) -> bool {
        self.found_at > self.cleared_at
    }
}

impl PolicyLimits {
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            findings: RwLock::default(),
        }
    }

    /// Returns whether the dead-letter queue is known to have a limit, as of the latest
    /// [`Self::refresh`].
    pub fn is_limited(&self, queue: &Queue) -> bool {
        self.finding(queue).is_limited()
    }

    /// Records in memory that a limit has just been met. The next [`Self::refresh`] stores it.
    pub fn note_found(&self, queue: &Queue) {
        let found_at = now_ms().max(self.finding(queue).cleared_at + 1);
        let finding = Finding {
            found_at,
            cleared_at: 0,
        };
        self.merge(queue, finding);
    }

    /// Records that a limit discarded a letter at `time`. That changes nothing if an operator has
    /// cleared the limit since.
    pub async fn note_past_discard(&self, queue: &Queue, time: i64) {
        // The first refresh learns of any clearing, and the second stores the finding.
        self.refresh(queue).await;
        let finding = Finding {
            found_at: time.min(now_ms()),
            cleared_at: 0,
        };
        self.merge(queue, finding);
        self.refresh(queue).await;
    }

    /// Lets every replica scan the dead-letter queue again.
    pub async fn clear(&self, queue: &Queue) -> Result<(), StoreError> {
        let cleared_at = now_ms().max(self.finding(queue).found_at);
        self.store
            .set_marks([cleared_mark(queue)], cleared_at)
            .await?;
        let finding = Finding {
            found_at: 0,
            cleared_at,
        };
        self.merge(queue, finding);
        Ok(())
    }

    /// Shares findings with the other replicas. While the store is down, the host goes by what it
    /// knew before.
    pub async fn refresh(&self, queue: &Queue) {
        let known = self.finding(queue);
        let Ok(found_at) = self.sync_mark(found_mark(queue), known.found_at).await else {
            return;
        };
        let Ok(cleared_at) = self.sync_mark(cleared_mark(queue), known.cleared_at).await else {
            return;
        };
        let finding = Finding {
            found_at,
            cleared_at,
        };
        self.merge(queue, finding);
    }

    /// Returns the later of `known` and the mark's time, and moves the mark up to that time.
    async fn sync_mark(&self, mark: String, known: i64) -> Result<i64, StoreError> {
        let stored = self.store.mark(&mark).await?;
        if known > stored {
            self.store.set_marks([mark], known).await?;
        }
        Ok(known.max(stored))
    }

    fn finding(&self, queue: &Queue) -> Finding {
        self.findings
            .read()
            .get(&queue.name)
            .copied()
            .unwrap_or_default()
    }

    fn merge(&self, queue: &Queue, other: Finding) {
        let mut findings = self.findings.write();
        let finding = findings.entry(queue.name.clone()).or_default();
        let was_limited = finding.is_limited();
        finding.found_at = finding.found_at.max(other.found_at);
        finding.cleared_at = finding.cleared_at.max(other.cleared_at);
        if finding.is_limited() && !was_limited {
            log_drift(&Drift::limited_by_policy(queue));
        }
    }
}

fn found_mark(queue: &Queue) -> String {
    format!("delivery-limit-found:{}", queue.dead_letter_queue)
}

fn cleared_mark(queue: &Queue) -> String {
    format!("delivery-limit-cleared:{}", queue.dead_letter_queue)
}
