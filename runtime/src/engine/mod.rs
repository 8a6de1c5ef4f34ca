//! The engine decides what becomes of one message.

pub mod breaker;
pub mod classify;
pub mod pace;
pub mod retry;
pub mod route;
pub mod routed;
pub mod share;
pub mod timing;
