//! Durable keys, with `allow.kv`. They are private to the plugin and the task's partner.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

pub use crate::bindings::wharfage::plugin::kv::{delete, get};
use crate::{Failure, HostError, Result, bindings::wharfage::plugin::kv, task::millis};

/// Sets a key, for `ttl` or for ever, if the task succeeds. This run sees the value at once.
pub fn set(key: &str, value: impl AsRef<[u8]>, ttl: Option<Duration>) -> Result<(), HostError> {
    kv::set(key, value.as_ref(), ttl.map(millis))
}

/// Writes at once if the key holds `expected`, and says whether it did. The write outlives a failure.
pub fn swap(
    key: &str,
    expected: Option<&[u8]>,
    value: impl AsRef<[u8]>,
    ttl: Option<Duration>,
) -> Result<bool, HostError> {
    kv::swap(key, expected, value.as_ref(), ttl.map(millis))
}

/// A key's value as `T`. One that does not fit is a `processing` failure.
pub fn get_json<T: DeserializeOwned>(key: &str) -> Result<Option<T>> {
    let value = get(key)?
        .map(|json| serde_json::from_slice(&json))
        .transpose();
    value.map_err(|error| {
        Failure::processing(format!("the key {key} holds something else: {error}"))
    })
}

/// [`set`], with `value` as JSON.
pub fn set_json(key: &str, value: &impl Serialize, ttl: Option<Duration>) -> Result {
    Ok(set(key, crate::to_json(value)?, ttl)?)
}
