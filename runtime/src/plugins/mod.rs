//! Plugins: the sandbox that runs them, and the capabilities that they can call.

pub mod capabilities;
pub mod sandbox;
