//! The host's decisions, as pure functions: no I/O and no clock.

pub mod alert;
pub mod classify;
pub mod group;
pub mod http;
pub mod letter;
pub mod process;
pub mod retry;
pub mod route;
pub mod routed;
pub mod topology;
