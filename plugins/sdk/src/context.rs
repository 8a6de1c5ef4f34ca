//! Write to the host's log, and get settings, the time and random bytes. No grant is needed.

use std::{
    fmt::Display,
    time::{Duration, SystemTime},
};

use serde::de::DeserializeOwned;

use crate::{Failure, Result, host::context};
pub use crate::{
    bindings::wharfage::plugin::context::Level,
    host::context::{annotate, now_ms, setting, stage},
};

/// Writes a line to the host's log, or to standard error in a native test.
pub fn log(level: Level, message: impl Display) {
    context::log(level, &message.to_string());
}

/// Logs at [`Level::Debug`].
pub fn debug(message: impl Display) {
    log(Level::Debug, message);
}

/// Logs at [`Level::Info`].
pub fn info(message: impl Display) {
    log(Level::Info, message);
}

/// Logs at [`Level::Warn`].
pub fn warn(message: impl Display) {
    log(Level::Warn, message);
}

/// Logs at [`Level::Error`].
pub fn error(message: impl Display) {
    log(Level::Error, message);
}

/// Reads a setting or secret as a `T`. Returns `None` if it is not set.
///
/// A value that is not a valid `T` is a `processing` failure with the code `bad_setting`.
pub fn setting_as<T: DeserializeOwned>(name: &str) -> Result<Option<T>> {
    let Some(text) = setting(name) else {
        return Ok(None);
    };
    // The host sends a string without quotes, and every other value as JSON.
    let json_error = match serde_json::from_str(&text) {
        Ok(value) => return Ok(Some(value)),
        Err(error) => error,
    };
    match serde_json::from_value(serde_json::Value::String(text)) {
        Ok(value) => Ok(Some(value)),
        Err(_) => Err(bad_setting(format!(
            "the setting {name} is wrong: {json_error}"
        ))),
    }
}

/// Reads a setting or secret that the plugin cannot work without.
///
/// If it is not set, or is empty, the result is a `processing` failure with the code `bad_setting`.
pub fn required(name: &str) -> Result<String> {
    match setting(name) {
        Some(value) if !value.is_empty() => Ok(value),
        _ => Err(bad_setting(format!("the setting {name} is not set"))),
    }
}

fn bad_setting(reason: String) -> Failure {
    Failure::processing(reason).with_code("bad_setting")
}

/// Returns the current time.
///
/// Use this in place of `SystemTime::now`, which panics on `wasm32-unknown-unknown`.
pub fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(now_ms())
}

/// Returns the current time for `chrono`. Use this in place of `Utc::now`.
#[cfg(feature = "chrono")]
pub fn now_chrono() -> chrono::DateTime<chrono::Utc> {
    now().into()
}

/// Returns the current time for `jiff`. Use this in place of `Timestamp::now` and
/// `ZonedDateTime::now`.
#[cfg(feature = "jiff")]
pub fn now_jiff() -> jiff::Timestamp {
    jiff::Timestamp::UNIX_EPOCH + Duration::from_millis(now_ms())
}

/// Returns up to 1 MiB of random bytes, which are fit for keys and nonces. A replay of a failed run
/// gets the same bytes as that run did.
pub fn random_bytes(count: usize) -> Vec<u8> {
    assert!(count <= 1 << 20, "random_bytes returns at most 1 MiB");
    context::random_bytes(count as u32)
}
