//! The archive, which keeps dead letters after they have left the broker. It has one JSON file for
//! each message.

pub mod files;
mod record;
mod restore;
pub mod search;
mod write;

pub use record::Record;
pub use write::{WriteError, Writer};
