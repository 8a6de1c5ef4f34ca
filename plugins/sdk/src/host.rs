//! The host's functions. In a native build, such as `cargo test` makes, a fake host has them.

#[cfg(target_family = "wasm")]
pub use crate::bindings::wharfage::plugin::{context, files, http, kv, outbox, sql};
#[cfg(not(target_family = "wasm"))]
pub use crate::testing::calls::{context, files, http, kv, outbox, sql};
