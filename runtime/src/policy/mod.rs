//! The host's decisions, as pure functions: no I/O and no clock.

pub mod classify;
pub mod retry;
pub mod route;
pub mod topology;
