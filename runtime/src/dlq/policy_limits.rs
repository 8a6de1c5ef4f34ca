//! Remembering which dead-letter queues have a delivery limit from a policy.
//!
//! Each read of such a queue brings its letters nearer to the limit, and only a read can show that the
//! policy has changed. So a finding is kept in the store, where it stops every replica and outlasts
//! restarts, until an operator clears it.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;

use crate::{
    config::Queue,
    model::now_ms,
    rabbitmq::drift::Drift,
    storage::store::{Store, StoreError},
};

/// What is known of each queue's limit, by the name of its work queue.
pub struct PolicyLimits {
    store: Arc<Store>,
    findings: RwLock<BTreeMap<String, Finding>>,
}

/// Both times only grow, so two findings merge in any order.
#[derive(Clone, Copy, Default)]
struct Finding {
    /// When a limit last discarded a letter, or 0.
    found_at: i64,
    /// When an operator last said that the limit was gone, or 0.
    cleared_at: i64,
}

impl Finding {
    fn stands(self) -> bool {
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

    /// Whether the dead-letter queue is known to have a limit, as of the latest [`Self::refresh`].
    pub fn has(&self, queue: &Queue) -> bool {
        self.finding(queue).stands()
    }

    /// Records in memory that a limit has just been met. The next [`Self::refresh`] stores it.
    pub fn note(&self, queue: &Queue) {
        let found_at = now_ms().max(self.finding(queue).cleared_at + 1);
        self.merge(
            queue,
            Finding {
                found_at,
                cleared_at: 0,
            },
        );
    }

    /// Records that a limit discarded a letter at `time`. That changes nothing if it has been cleared since.
    pub async fn note_past_discard(&self, queue: &Queue, time: i64) {
        // The first refresh learns of any clearing, and the second stores the finding.
        self.refresh(queue).await;
        self.merge(
            queue,
            Finding {
                found_at: time.min(now_ms()),
                cleared_at: 0,
            },
        );
        self.refresh(queue).await;
    }

    /// Lets every replica read the dead-letter queue again.
    pub async fn clear(&self, queue: &Queue) -> Result<(), StoreError> {
        let cleared_at = now_ms().max(self.finding(queue).found_at);
        self.store
            .set_marks([cleared_mark(queue)], cleared_at)
            .await?;
        self.merge(
            queue,
            Finding {
                found_at: 0,
                cleared_at,
            },
        );
        Ok(())
    }

    /// Shares findings with the other replicas. While the store is down, the host goes by what it knew before.
    pub async fn refresh(&self, queue: &Queue) {
        let known = self.finding(queue);
        let Ok(found_at) = self.latest(found_mark(queue), known.found_at).await else {
            return;
        };
        let Ok(cleared_at) = self.latest(cleared_mark(queue), known.cleared_at).await else {
            return;
        };
        self.merge(
            queue,
            Finding {
                found_at,
                cleared_at,
            },
        );
    }

    /// Returns the later of `known` and the mark's time, and moves the mark up to it.
    async fn latest(&self, mark: String, known: i64) -> Result<i64, StoreError> {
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
        let stood = finding.stands();
        finding.found_at = finding.found_at.max(other.found_at);
        finding.cleared_at = finding.cleared_at.max(other.cleared_at);
        if finding.stands() && !stood {
            crate::rabbitmq::topology::log(&Drift::limited_by_policy(queue));
        }
    }
}

fn found_mark(queue: &Queue) -> String {
    format!("delivery-limit-found:{}", queue.dead_letter_queue)
}

fn cleared_mark(queue: &Queue) -> String {
    format!("delivery-limit-cleared:{}", queue.dead_letter_queue)
}
