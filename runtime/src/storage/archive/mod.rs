//! The archive: one JSON file for each message that is kept for good.

pub mod files;
mod record;
mod restore;
mod write;

pub use record::Record;
pub use write::{WriteError, Writer};
