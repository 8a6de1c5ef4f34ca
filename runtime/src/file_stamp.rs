//! Tells whether a file has changed, without reading it.

use std::{os::unix::fs::MetadataExt, path::Path};

/// What changes whenever a file is written or replaced, or a link to it is swapped.
#[derive(Clone, Copy, PartialEq)]
pub struct FileStamp {
    inode: u64,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl FileStamp {
    /// Returns `None` if there is no plain file at `path`.
    pub fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        Some(Self {
            inode: file.ino(),
            size: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}
