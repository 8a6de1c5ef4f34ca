//! The archive: one JSON file for each message that is kept for good.

mod record;
mod write;

pub use write::Writer;
