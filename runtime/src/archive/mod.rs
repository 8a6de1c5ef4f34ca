//! The archive: one JSON file for each message that is kept for good.

mod drain;
pub mod files;
mod record;
mod restore;
mod write;

pub use drain::{Archiver, note_archived};
pub use record::Record;
pub use write::{WriteError, Writer};
