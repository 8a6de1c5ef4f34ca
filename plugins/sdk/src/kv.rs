//! Keep values from one message to the next, in the host's durable key-value store.
//!
//! The plugin needs the `allow.kv` setting. Keys are private to the plugin and to the task's
//! partner, so two partners can use the same key without seeing each other's values.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

pub use crate::host::kv::{delete, get};
use crate::{Failure, HostError, Result, host::kv, task::to_millis};

/// Sets a key. The key expires after `ttl`, or never if `ttl` is `None`.
///
/// The value is stored only if the task succeeds, but this run can read it back at once.
pub fn set(key: &str, value: impl AsRef<[u8]>, ttl: Option<Duration>) -> Result<(), HostError> {
    kv::set(key, value.as_ref(), ttl.map(to_millis))
}

/// Sets a key only if its current value is `expected`, and returns whether it did so. An `expected`
/// of `None` means that the key must not exist.
///
/// Unlike [`set`], this writes at once, and the write stays even if the task then fails. Use it to
/// record something that has already happened outside, such as a token that was rotated.
pub fn swap(
    key: &str,
    expected: Option<&[u8]>,
    value: impl AsRef<[u8]>,
    ttl: Option<Duration>,
) -> Result<bool, HostError> {
    kv::swap(key, expected, value.as_ref(), ttl.map(to_millis))
}

/// Reads a key and parses its value as JSON. Returns `None` if the key does not exist.
///
/// A value that does not match `T` is a `processing` failure.
pub fn get_json<T: DeserializeOwned>(key: &str) -> Result<Option<T>> {
    let Some(json) = get(key)? else {
        return Ok(None);
    };
    match serde_json::from_slice(&json) {
        Ok(value) => Ok(Some(value)),
        Err(error) => Err(Failure::processing(format!(
            "the key {key} holds something else: {error}"
        ))),
    }
}

/// Sets a key to `value` as JSON. In every other way it works as [`set`] does.
pub fn set_json(key: &str, value: &impl Serialize, ttl: Option<Duration>) -> Result {
    Ok(set(key, crate::to_json(value)?, ttl)?)
}
