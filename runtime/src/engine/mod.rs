//! The engine decides what becomes of one message.
//!
//! The worker, the plugin test harness and `plugin trial` all use it in the same two steps:
//!
//! 1. [`accept`] decodes the message, routes it, and puts it in line for a slot. The caller does
//!    this for one message after another.
//! 2. [`execute`] waits for the slot, runs the handler, commits what the handler asked for, and
//!    classifies a failure. Many of these calls go on at once. Each returns a [`Disposition`].
//!
//! The caller then carries the disposition out, which is called settling. The worker, for example,
//! publishes a retry and acknowledges the delivery. The engine itself knows no broker: it reaches
//! the outside world only through the caller's [`Ports`].
//!
//! A task notices a reload only when it gets its slot. `execute` then returns
//! [`Disposition::Reroute`], and the caller routes the message again and repeats step 2.
//!
//! # Terms
//!
//! - A **partner** is the customer or supplier that a message belongs to, as a field of the message
//!   says. A handler often calls that partner's own API, so one partner can fail while others work.
//! - A **lane** is one partner's tasks on one route. A **slot** is room for one run of a plugin.
//! - A **retry** follows a failure and spends an attempt. A **hold** means "not now", and spends
//!   none. Both send the message to a wait queue on the broker, which returns it later.
//! - A **dead letter** has failed for good, and waits in a queue for an operator. The **archive**
//!   is a folder of files for letters that nobody is expected to retry.
//! - A **release** is an uploaded version of a plugin, and a **canary** is one that gets only some
//!   of the tasks. A **trial** runs a version on dead letters with its effects dropped.
//! - A **replica** is one of several host processes that consume the same queues.
//!
//! # Order
//!
//! The tasks of a lane get their slots in the order of the `accept` calls. With one slot, their
//! handlers therefore run in queue order. Nothing else is ordered: tasks that have slots overlap, a
//! task commits while the next one runs, and a retried or held task joins the back of the queue.
//! Order by key is the worker's job, in `queues/ordering/`.
//!
//! # Files
//!
//! | Called by | File | Does |
//! | --- | --- | --- |
//! | `accept.rs` | `decode.rs` | Decompresses the body |
//! | | `route.rs`, `timing.rs` | Find the route, and when the task may run |
//! | | `routed.rs` | Keeps what those found, for all later steps |
//! | | `scheduler/` | Gives the task a place in its lane, and later a slot |
//! | `execute.rs` | `admit.rs`, `track.rs` | Wait for the slot, and check for a duplicate |
//! | | `run.rs` | Runs the handler, and commits its effects |
//! | | `classify.rs` | Gives a failure its category |
//! | | `decide.rs`, `retry.rs` | Choose a retry, a hold or a dead letter, and how long to wait |

mod accept;
mod admit;
mod classify;
mod decide;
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

pub use accept::{Accepted, Origin, accept, accept_without_lane};
pub use classify::ClassifiedBy;
pub use disposition::{Diagnosis, Disposition};
pub use execute::execute;
pub use ports::{CommitTarget, DeliveryState, Event, FailedRun, Ports};
pub use routed::RoutedMessage;
pub use scheduler::{LaneLoad, Scheduler};
