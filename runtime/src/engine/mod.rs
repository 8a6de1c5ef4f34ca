//! The engine decides what becomes of one message.
//!
//! The worker, the plugin test harness and `trial` all use it in the same two steps:
//!
//! 1. [`accept`] decodes the message, routes it, and puts it in line for a slot. The caller does
//!    this for one message after another, which is what keeps tasks in queue order.
//! 2. [`execute`] waits for the slot, runs the handler, commits what the handler asked for, and
//!    classifies a failure. Many of these calls go on at once. Each returns a [`Disposition`].
//!
//! The caller then carries the disposition out. The worker, for example, publishes a retry and
//! acknowledges the delivery. The engine itself knows no broker: it reaches the outside world only
//! through the caller's [`Ports`].
//!
//! | Step | File |
//! | --- | --- |
//! | Decode the body | `decode.rs` |
//! | Find the route, the task's id and its times | `routed.rs`, `route.rs`, `timing.rs` |
//! | Join a lane | `accept.rs`, `scheduler/` |
//! | Wait for a slot, and claim the tracker | `admit.rs`, `track.rs` |
//! | Run the handler, and commit its effects | `run.rs` |
//! | Classify a failure, and choose a retry or a dead letter | `execute.rs`, `classify.rs`, `retry.rs` |
//!
//! docs/concepts.md explains the terms, such as lane, slot, hold and tracker.

mod accept;
mod admit;
mod classify;
mod decode;
mod disposition;
mod execute;
mod ports;
pub mod retry;
pub mod route;
mod routed;
mod run;
mod scheduler;
#[cfg(test)]
mod tests;
mod timing;
mod track;

pub use accept::{Accepted, Origin, accept};
pub use classify::ClassifiedBy;
pub use disposition::{Diagnosis, Disposition};
pub use execute::execute;
pub use ports::{CommitTarget, DeliveryState, Event, Ports};
pub use routed::RoutedMessage;
pub use scheduler::{LaneLoad, Scheduler};
