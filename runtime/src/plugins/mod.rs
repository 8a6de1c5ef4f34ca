//! Plugins: which version of each one serves, the sandbox that runs it, and what it can call.
//!
//! - [`registry`] holds the loaded plugins that belong to the current configuration.
//! - [`sandbox`] compiles and runs WebAssembly, within a deadline and a memory limit.
//! - [`capabilities`] has one folder for each thing that a plugin can ask of the host.
//! - [`host_call`] is the one path that those requests take.
//! - [`recording`] keeps a failed run's requests with their answers, and replays them.
//!
//! A handler's run returns its outcome and a list of [`Effect`]s, none of which has happened yet.
//! The engine commits them or drops them.

pub mod capabilities;
mod host_call;
mod observer;
mod plugin;
pub mod recording;
mod redact;
pub mod registry;
mod run_context;
pub mod sandbox;

pub use capabilities::Effect;
pub use observer::{Observer, Record, Simulation, Transcript};
pub use plugin::{Backends, ClassifierError, Invocation, Plugin, Run, Runnable};
pub use redact::redact;
pub use run_context::{ConnectionBudget, ConnectionPermit};
