//! The host's decisions, as pure functions: no I/O and no clock.

pub mod alert;
pub mod breaker;
pub mod canary;
pub mod classify;
pub mod drift;
mod frameworks;
pub mod group;
pub mod http;
pub mod letter;
pub mod pace;
pub mod process;
pub mod redrive;
pub mod retry;
pub mod route;
pub mod routed;
pub mod share;
mod timing;
pub mod topology;
