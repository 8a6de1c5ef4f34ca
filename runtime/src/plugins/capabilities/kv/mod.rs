//! `kv`: keys in the host's store. Each plugin has its own keys for each partner.
//!
//! A run sees its own writes, but they reach the store only if its task succeeds. A swap is the
//! exception: it takes effect at once, so that runs can use it as a lock.

use serde_json::json;

use super::Effect;
use crate::{
    config::reading::{Item, Key, Kind, Section},
    model::{now_ms, text},
    plugins::{
        Record, Simulation,
        host_call::{HostCall, dispatch, invalid, over_limit},
        observer::as_text,
        recording::{Question, excerpt},
        run_context::RunContext,
        sandbox::{
            State,
            wit::{ErrorKind, HostError, kv::Host},
        },
    },
    storage::store::{KeyScope, KeyValue, KeyWrites, StoreError},
};

const MAX_KEY_BYTES: usize = 512;
/// Each write counts for this much more than its key and value, so that empty ones are not free.
const WRITE_OVERHEAD_BYTES: usize = 128;

pub const GRANT_KEY: Key = Key::new("kv", Kind::Flag)
    .default("false")
    .description("Whether the plugin may keep keys and values of its own in the host's store.");

/// Reads `allow.kv`.
pub fn read_grant(allow: &Section) -> bool {
    allow.read_or_default("kv", Item::flag)
}

/// The writes that wait for the task to succeed.
#[derive(Default)]
pub struct RunState {
    pending: KeyWrites,
    /// How much of `limits.keys` the run has used.
    written_bytes: usize,
}

impl Host for State {
    async fn get(&mut self, key: String) -> Result<Option<Vec<u8>>, HostError> {
        dispatch(&self.run, &mut self.capabilities.kv, Get { key }).await
    }

    async fn set(
        &mut self,
        key: String,
        value: Vec<u8>,
        ttl_ms: Option<u64>,
    ) -> Result<(), HostError> {
        let stored = Some(KeyValue { value, ttl_ms });
        dispatch(&self.run, &mut self.capabilities.kv, Write { key, stored }).await
    }

    async fn delete(&mut self, key: String) -> Result<(), HostError> {
        let call = Write { key, stored: None };
        dispatch(&self.run, &mut self.capabilities.kv, call).await
    }

    async fn swap(
        &mut self,
        key: String,
        expected: Option<Vec<u8>>,
        value: Vec<u8>,
        ttl_ms: Option<u64>,
    ) -> Result<bool, HostError> {
        let call = Swap {
            key,
            expected,
            stored: KeyValue { value, ttl_ms },
        };
        dispatch(&self.run, &mut self.capabilities.kv, call).await
    }
}

#[derive(Clone)]
struct Get {
    key: String,
}

impl HostCall for Get {
    type State = RunState;
    type Answer = Option<Vec<u8>>;

    fn authorize(&self, run: &RunContext) -> Result<(), HostError> {
        authorize_key(run, &self.key)
    }

    fn question(&self, state: &RunState) -> Option<Question> {
        let key = self.key.clone();
        (!state.pending.writes.contains_key(&key)).then_some(Question::GetKey { key })
    }

    async fn perform(
        self,
        run: &RunContext,
        state: &mut RunState,
    ) -> Result<Option<Vec<u8>>, HostError> {
        state.get(run, &self.key).await
    }
}

/// Sets a key, or deletes it if `stored` is `None`.
#[derive(Clone)]
struct Write {
    key: String,
    stored: Option<KeyValue>,
}

impl HostCall for Write {
    type State = RunState;
    type Answer = ();

    fn authorize(&self, run: &RunContext) -> Result<(), HostError> {
        authorize_key(run, &self.key)
    }

    fn question(&self, _: &RunState) -> Option<Question> {
        Some(Question::WriteKey {
            key: self.key.clone(),
            value: self.stored.as_ref().map(|stored| excerpt(&stored.value)),
        })
    }

    async fn perform(self, run: &RunContext, state: &mut RunState) -> Result<(), HostError> {
        state.write(run, self.key, self.stored)
    }
}

#[derive(Clone)]
struct Swap {
    key: String,
    expected: Option<Vec<u8>>,
    stored: KeyValue,
}

impl HostCall for Swap {
    type State = RunState;
    /// Whether the key had the expected value, and so was set.
    type Answer = bool;

    fn authorize(&self, run: &RunContext) -> Result<(), HostError> {
        authorize_key(run, &self.key)
    }

    fn question(&self, _: &RunState) -> Option<Question> {
        Some(Question::SwapKey {
            key: self.key.clone(),
            expected: self.expected.as_deref().map(excerpt),
            value: excerpt(&self.stored.value),
        })
    }

    async fn perform(self, run: &RunContext, state: &mut RunState) -> Result<bool, HostError> {
        let key = &self.key;
        state.charge(run, key.len() + self.stored.value.len())?;
        // The plugin expects what `get` would return, which is its own pending write if it has one.
        let mut expected_in_store = self.expected;
        if let Some(pending) = state.pending.writes.get(key) {
            if pending.as_ref().map(|stored| &stored.value) != expected_in_store.as_ref() {
                return Ok(false);
            }
            expected_in_store = read_from_store(run, key).await?;
        }
        let store = &run.backends.store;
        let is_swapped = store
            .swap_key(&scope(run), key, expected_in_store, &self.stored, now_ms())
            .await
            .map_err(unavailable)?;
        if is_swapped {
            state.pending.writes.remove(key);
        }
        Ok(is_swapped)
    }

    async fn simulate(
        self,
        run: &RunContext,
        state: &mut RunState,
        simulation: &Simulation,
    ) -> Result<bool, HostError> {
        match simulation {
            // A test has a store of its own.
            Simulation::Fixtures(_) | Simulation::Replay(_) => self.perform(run, state).await,
            // A trial reads the real store, so the swap becomes a write that is never committed.
            Simulation::Trial => {
                let is_expected = state.get(run, &self.key).await? == self.expected;
                if is_expected {
                    state.write(run, self.key, Some(self.stored))?;
                }
                Ok(is_expected)
            }
        }
    }

    fn note_replayed(&self, state: &mut RunState, is_swapped: &bool) {
        if *is_swapped {
            state.pending.writes.remove(&self.key);
        }
    }

    fn record(&self, _: &RunContext, is_swapped: &Result<bool, HostError>) -> Option<Record> {
        matches!(is_swapped, Ok(true)).then(|| Record::Entry {
            field: "swapped",
            key: self.key.clone(),
            value: as_text(&self.stored.value).into(),
        })
    }
}

impl RunState {
    pub(super) fn add_effects(self, effects: &mut Vec<Effect>) {
        if !self.pending.writes.is_empty() {
            effects.push(Effect::Keys(self.pending));
        }
    }

    async fn get(&self, run: &RunContext, key: &str) -> Result<Option<Vec<u8>>, HostError> {
        match self.pending.writes.get(key) {
            Some(pending) => Ok(pending.as_ref().map(|stored| stored.value.clone())),
            None => read_from_store(run, key).await,
        }
    }

    fn write(
        &mut self,
        run: &RunContext,
        key: String,
        stored: Option<KeyValue>,
    ) -> Result<(), HostError> {
        let value_bytes = stored.as_ref().map_or(0, |stored| stored.value.len());
        self.charge(run, key.len() + value_bytes)?;
        self.pending.scope = scope(run);
        self.pending.writes.insert(key, stored);
        Ok(())
    }

    /// Counts a write against `limits.keys`.
    fn charge(&mut self, run: &RunContext, bytes: usize) -> Result<(), HostError> {
        let total = self.written_bytes + bytes + WRITE_OVERHEAD_BYTES;
        if total > run.limits.keys {
            let limit = text::size(run.limits.keys);
            return Err(over_limit(format!(
                "this run would write more than {limit} to keys (limits.keys)"
            )));
        }
        self.written_bytes = total;
        Ok(())
    }
}

pub(super) fn records(keys: &KeyWrites) -> Vec<Record> {
    let record = |(key, stored): (&String, &Option<KeyValue>)| Record::Entry {
        field: "keys",
        key: key.clone(),
        value: json!(stored.as_ref().map(|stored| as_text(&stored.value))),
    };
    keys.writes.iter().map(record).collect()
}

fn authorize_key(run: &RunContext, key: &str) -> Result<(), HostError> {
    run.require_grant("kv", run.plugin.allow.kv, || "keep keys".to_owned())?;
    if key.len() > MAX_KEY_BYTES || key.contains('\0') {
        return Err(invalid(format!(
            "a key has at most {MAX_KEY_BYTES} bytes, and no zero byte"
        )));
    }
    Ok(())
}

fn scope(run: &RunContext) -> KeyScope {
    KeyScope::of(&run.plugin.name, run.partner.as_deref())
}

async fn read_from_store(run: &RunContext, key: &str) -> Result<Option<Vec<u8>>, HostError> {
    let value = run.backends.store.key(&scope(run), key, now_ms()).await;
    value.map_err(unavailable)
}

/// The store's own error names the host's files and addresses, so it goes only to the host's log.
fn unavailable(_: StoreError) -> HostError {
    HostError::new(
        ErrorKind::Unavailable,
        "the host's store, which has the keys, is unavailable",
    )
}
