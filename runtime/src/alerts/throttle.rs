//! Makes sure that each alert is sent only once.
//!
//! A mark in the store makes that hold across restarts and replicas. While the store is down, each
//! replica goes by its own memory, because one mail too many is better than none.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{model::now_ms, storage::store::Store};

/// A record of when each alert was last sent. An alert is identified by the name of its mark.
pub struct Throttle {
    store: Arc<Store>,
    last_sent: Mutex<HashMap<String, i64>>,
}

impl Throttle {
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            last_sent: Mutex::default(),
        }
    }

    /// Returns when the alert was last sent, in epoch milliseconds, or 0 for never.
    pub async fn last_sent_at(&self, mark: &str) -> i64 {
        let stored = self.store.mark(mark).await.unwrap_or(0);
        self.remember(mark, stored)
    }

    /// Claims the right to send the alert, unless it has been sent after `cutoff` or another
    /// replica is sending it. If this returns `true`, the caller must call [`Self::finish`].
    pub async fn claim(&self, mark: &str, cutoff: i64) -> bool {
        if self.last_sent_at(mark).await > cutoff.max(0) {
            return false;
        }
        let claimed = self.store.claim_mark(mark, cutoff, now_ms()).await;
        claimed.unwrap_or(true)
    }

    /// Ends a claim. If the alert was not sent, it can be claimed again at once.
    pub async fn finish(&self, mark: &str, was_sent: bool) {
        let last_sent_at = self.remember(mark, if was_sent { now_ms() } else { 0 });
        let _ = self.store.set_marks([mark.to_owned()], last_sent_at).await;
    }

    /// Forgets the alerts whose marks start with `prefix`, and that were not sent after `cutoff`.
    pub fn forget(&self, prefix: &str, cutoff: i64) {
        let mut last_sent = self.last_sent.lock();
        last_sent.retain(|mark, sent_at| !mark.starts_with(prefix) || *sent_at > cutoff);
    }

    /// Keeps and returns the later of `time` and the time that this replica already remembers.
    fn remember(&self, mark: &str, time: i64) -> i64 {
        let mut last_sent = self.last_sent.lock();
        let latest = last_sent.entry(mark.to_owned()).or_default();
        *latest = time.max(*latest);
        *latest
    }
}
