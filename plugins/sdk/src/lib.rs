//! Write Wharfage plugins in Rust.
//!
//! Wharfage, the *host*, takes a message from a queue and calls your *handler* with it. A handler
//! is a function that takes the [`Task`] and the message's body, parsed into a type of your choice.
//! Export it with [`handler!`], and build the crate as a `cdylib` for `wasm32-unknown-unknown`.
//!
//! ```
//! use wharfage_sdk::{Result, Task, outbox};
//!
//! #[derive(serde::Deserialize)]
//! struct Order {
//!     id: String,
//!     quantity: String,
//! }
//!
//! fn handle(_: &Task, order: Order) -> Result {
//!     let quantity: u32 = order.quantity.parse()?;
//!     outbox::send("picking", &serde_json::json!({"order": order.id, "quantity": quantity}))
//! }
//!
//! wharfage_sdk::handler!(handle);
//! ```
//!
//! When the handler returns `Ok`, the host acknowledges the message. [`Outcome`] lists the other
//! ways to end without failing. When the handler returns a [`Failure`], the failure's [`category`]
//! decides whether the host retries the message or dead-letters it.
//!
//! In the example, a body that does not match `Order` is a `validation` failure, and so is a
//! quantity that does not parse. [`Failure`] says which category `?` gives to other errors.
//!
//! A plugin can also export a *classifier*, which decides what happens after a handler has failed.
//! See [`classifier!`].
//!
//! # Capabilities
//!
//! A plugin runs in a sandbox, and reaches the outside only through these modules. The host refuses
//! a call unless the plugin's configuration grants it.
//!
//! | Module | Use it to | Grant |
//! | --- | --- | --- |
//! | [`context`] | Write to the log, and get settings, the time and random bytes | none |
//! | [`files`] | Read files | `allow.files` |
//! | [`http`] | Send HTTP requests | `allow.http` |
//! | [`kv`] | Keep values from one message to the next | `allow.kv` |
//! | [`mail`] | Send mail | `allow.mail` |
//! | [`outbox`] | Publish messages, and reply to a caller | `allow.publish`, `allow.reply` |
//! | [`sql`] | Query and change databases | `allow.sql` |
//!
//! In `cargo test`, the module `testing` has a fake host that answers these calls.

#![warn(missing_docs)]

#[cfg(all(feature = "arena", any(target_family = "wasm", test)))]
mod arena;
#[doc(hidden)]
pub mod bindings;
pub mod context;
#[doc(hidden)]
pub mod export;
mod failure;
pub mod files;
mod host;
pub mod http;
mod id;
pub mod kv;
#[cfg(feature = "log")]
mod logger;
pub mod mail;
pub mod outbox;
#[cfg(all(feature = "getrandom", target_family = "wasm", target_os = "unknown"))]
mod randomness;
mod redirect;
pub mod sql;
mod task;
#[cfg(not(target_family = "wasm"))]
pub mod testing;
mod verdict;

pub use bindings::wharfage::plugin::types::{ErrorKind, HostError, Task};
pub use failure::{Context, Failure, Result, category};
pub use id::Id;
pub use task::{Input, Outcome, Raw};
pub use verdict::{Action, Severity, Verdict};

/// Serialises `value`. An error here is the plugin's own fault, so it is a `processing` failure.
fn to_json(value: &(impl serde::Serialize + ?Sized)) -> Result<Vec<u8>> {
    serde_json::to_vec(value)
        .map_err(|error| Failure::processing(format!("cannot write JSON: {error}")))
}
