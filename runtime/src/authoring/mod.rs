//! The tools of a plugin's author. None of them needs a broker.

pub mod harness;
pub mod project;
