//! The archive, which keeps dead letters after they have left the broker. It has one JSON file for
//! each message, in a folder or in an S3 bucket.
//!
//! A file's name is its path within the archive, such as
//! `2026/01/05/1767657599000_LOG_a_4f1c.json`.

mod bucket;
pub mod files;
mod folder;
mod new_file;
mod record;
mod restore;
pub mod search;
mod storage;
mod write;

pub use record::Record;
pub use storage::Storage;
pub use write::{WriteError, Writer};
