//! The log, settings and the time. These need no grant.

use std::{
    fmt::Display,
    time::{Duration, SystemTime},
};

use serde::de::DeserializeOwned;

pub use crate::bindings::wharfage::plugin::context::{Level, annotate, now_ms, setting, stage};
use crate::{Failure, Result, bindings::wharfage::plugin::context};

/// Writes a line to the host's log, or to standard error in a native test.
pub fn log(level: Level, message: impl Display) {
    if cfg!(target_family = "wasm") {
        context::log(level, &message.to_string());
    } else {
        eprintln!("{level:?}: {message}");
    }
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

/// A setting as `T`, if it is set. One that does not fit is a `processing` failure.
pub fn setting_as<T: DeserializeOwned>(name: &str) -> Result<Option<T>> {
    let Some(text) = setting(name) else {
        return Ok(None);
    };
    // Strings come bare, and everything else as JSON.
    let value = serde_json::from_str(&text)
        .or_else(|error| serde_json::from_value(text.into()).map_err(|_| error));
    value.map(Some).map_err(|error| {
        Failure::processing(format!("the setting {name} is wrong: {error}"))
            .with_code("bad_setting")
    })
}

/// A setting that must be there, and not empty.
pub fn required(name: &str) -> Result<String> {
    let unset =
        || Failure::processing(format!("the setting {name} is not set")).with_code("bad_setting");
    setting(name)
        .filter(|value| !value.is_empty())
        .ok_or_else(unset)
}

/// The time now. `SystemTime::now` panics on `wasm32-unknown-unknown`.
pub fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(now_ms())
}
