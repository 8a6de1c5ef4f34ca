//! Sending each mail once. The store makes that hold across restarts and replicas. While it is down
//! each replica goes by its own memory, since a mail too many is better than none.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{model::now_ms, storage::store::Store};

pub struct Throttle {
    store: Arc<Store>,
    remembered: Mutex<HashMap<String, i64>>,
}

impl Throttle {
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            remembered: Mutex::default(),
        }
    }

    /// When this mail was last sent, or 0.
    pub async fn last(&self, name: &str) -> i64 {
        self.remember(name, self.store.mark(name).await.unwrap_or(0))
    }

    /// Whether to send it, given that one after `not_since` would do. If so, call [`Throttle::finish`].
    pub async fn claim(&self, name: &str, not_since: i64) -> bool {
        self.last(name).await <= not_since.max(0)
            && self
                .store
                .claim_mark(name, not_since, now_ms())
                .await
                .unwrap_or(true)
    }

    pub async fn finish(&self, name: &str, was_sent: bool) {
        let last = self.remember(name, if was_sent { now_ms() } else { 0 });
        let _ = self.store.set_marks([name.to_owned()], last).await;
    }

    fn remember(&self, name: &str, time: i64) -> i64 {
        let mut remembered = self.remembered.lock();
        let last = remembered.entry(name.to_owned()).or_default();
        *last = time.max(*last);
        *last
    }
}
