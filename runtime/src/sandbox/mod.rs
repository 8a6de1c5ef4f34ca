//! Running plugins. This is the only module that names wasmtime.
//!
//! A run returns its outcome and its [`Effects`], none of which has happened yet. The caller
//! commits them or drops them.

mod capabilities;
mod engine;
mod fault;
mod instance;
mod memory;
mod plugin;
mod state;
mod turns;
mod wit;

pub use engine::Sandbox;
pub use plugin::{Plugin, Slot};

use crate::message::{Message, Outcome};

/// What a handler asked for, to take effect only if its task succeeds.
#[derive(Debug, Default)]
pub struct Effects {
    pub messages: Vec<Message>,
}

#[derive(Debug)]
pub struct Run {
    pub outcome: Outcome,
    pub effects: Effects,
}
