//! Everything that the host keeps on disk or in a database.

pub mod archive;
pub mod databases;
pub mod driver;
pub mod store;
