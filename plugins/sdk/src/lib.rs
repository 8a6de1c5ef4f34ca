//! Write Wharfage plugins in Rust. A handler is a function from a task and its typed body to a
//! result; build it as a `cdylib` for `wasm32-unknown-unknown`.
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
//! A body that does not fit the type, or a number that does not parse, becomes a `validation`
//! failure. See [`Failure`] for what `?` makes of other errors.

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
pub mod http;
mod id;
pub mod kv;
pub mod mail;
pub mod outbox;
pub mod sql;
mod task;
mod verdict;

pub use bindings::wharfage::plugin::types::{ErrorKind, HostError, Task};
pub use failure::{Context, Failure, Result, category};
pub use id::Id;
pub use task::{Input, Outcome, Raw};
pub use verdict::{Action, Severity, Verdict};

fn to_json(value: &(impl serde::Serialize + ?Sized)) -> Result<Vec<u8>> {
    serde_json::to_vec(value)
        .map_err(|error| Failure::processing(format!("cannot write JSON: {error}")))
}
