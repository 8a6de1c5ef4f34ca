//! `kv`: keys in the host's store. A run sees its own writes, which are kept until its task succeeds.

use super::{invalid, over_limit};
use crate::{
    model::{now_ms, text},
    plugins::sandbox::{
        state::State,
        wit::{ErrorKind, HostError, kv::Host},
    },
    storage::store::{Scope, StoreError, Stored},
};

const LONGEST_KEY: usize = 512;
/// What a write costs beside its key and value.
const WRITE_COST: usize = 128;

impl Host for State {
    async fn get(&mut self, key: String) -> Result<Option<Vec<u8>>, HostError> {
        let scope = self.scope_for(&key)?;
        match self.call.effects.keys.writes.get(&key) {
            Some(pending) => Ok(pending.as_ref().map(|stored| stored.value.clone())),
            None => self
                .store
                .key(&scope, &key, now_ms())
                .await
                .map_err(unavailable),
        }
    }

    async fn set(
        &mut self,
        key: String,
        value: Vec<u8>,
        ttl_ms: Option<u64>,
    ) -> Result<(), HostError> {
        self.write_key(key, Some(Stored { value, ttl_ms }))
    }

    async fn delete(&mut self, key: String) -> Result<(), HostError> {
        self.write_key(key, None)
    }

    async fn swap(
        &mut self,
        key: String,
        expected: Option<Vec<u8>>,
        value: Vec<u8>,
        ttl_ms: Option<u64>,
    ) -> Result<bool, HostError> {
        if self
            .call
            .observer
            .as_ref()
            .is_some_and(|observer| observer.is_trial)
        {
            let holds_it = self.get(key.clone()).await? == expected;
            return if holds_it {
                self.write_key(key, Some(Stored { value, ttl_ms }))
                    .map(|()| true)
            } else {
                Ok(false)
            };
        }
        let scope = self.scope_for(&key)?;
        self.reserve_keys(key.len() + value.len())?;
        // It compares with what `get` would return, and then takes the place of this run's earlier write.
        let expected = match self.call.effects.keys.writes.get(&key) {
            Some(pending) if pending.as_ref().map(|stored| &stored.value) != expected.as_ref() => {
                return Ok(false);
            }
            Some(_) => self
                .store
                .key(&scope, &key, now_ms())
                .await
                .map_err(unavailable)?,
            None => expected,
        };
        let stored = Stored { value, ttl_ms };
        let swapped = self
            .store
            .swap_key(&scope, &key, expected, &stored, now_ms())
            .await
            .map_err(unavailable)?;
        if swapped {
            if let Some(observer) = &self.call.observer {
                observer
                    .transcript
                    .lock()
                    .swapped
                    .push((key.clone(), stored.value));
            }
            self.call.effects.keys.writes.remove(&key);
        }
        Ok(swapped)
    }
}

impl State {
    fn scope_for(&self, key: &str) -> Result<Scope, HostError> {
        self.granted(
            self.plugin.allow.kv.then_some(()),
            || "keep keys".to_owned(),
            "kv",
        )?;
        if key.len() > LONGEST_KEY || key.contains('\0') {
            return Err(invalid(format!(
                "a key has at most {LONGEST_KEY} bytes, and no zero byte"
            )));
        }
        Ok(Scope::of(&self.plugin.name, self.call.partner.as_deref()))
    }

    fn write_key(&mut self, key: String, stored: Option<Stored>) -> Result<(), HostError> {
        self.call.effects.keys.scope = self.scope_for(&key)?;
        self.reserve_keys(key.len() + stored.as_ref().map_or(0, |stored| stored.value.len()))?;
        self.call.effects.keys.writes.insert(key, stored);
        Ok(())
    }

    fn reserve_keys(&mut self, bytes: usize) -> Result<(), HostError> {
        let total = self.call.key_bytes + bytes + WRITE_COST;
        if total > self.limits.keys {
            return Err(over_limit(format!(
                "this run would write more than {} to keys (limits.keys)",
                text::size(self.limits.keys)
            )));
        }
        self.call.key_bytes = total;
        Ok(())
    }
}

/// The cause names the host's own files and addresses, and is in the host's log.
fn unavailable(_: StoreError) -> HostError {
    HostError::new(
        ErrorKind::Unavailable,
        "the host's store, which has the keys, is unavailable",
    )
}
