//! Read files from the host's folders.
//!
//! The plugin's `allow.files` setting gives each folder a name. Such a folder is a *mount*, and a
//! path cannot lead out of it. Use [`open`] to stream a large file, and [`read`] for a small one.

use std::io::{self, BufReader, Read};

use crate::{HostError, host::files};

/// The number of bytes to ask the host for at a time. It is large because a call into the host
/// costs far more than the bytes that it carries.
const CHUNK_SIZE: usize = 256 << 10;

/// An open file. It is read in chunks, so it can be larger than the plugin's memory limit.
pub struct File {
    mount: String,
    path: String,
    size: u64,
    offset: u64,
}

/// Opens the file at `path` in the mount named `mount`.
///
/// If the file does not exist, `?` turns the error into a `transient` failure, which is retried.
pub fn open(mount: &str, path: &str) -> Result<BufReader<File>, HostError> {
    let file = File {
        size: files::size(mount, path)?,
        mount: mount.to_owned(),
        path: path.to_owned(),
        offset: 0,
    };
    let capacity = file.size.clamp(1, CHUNK_SIZE as u64) as usize;
    Ok(BufReader::with_capacity(capacity, file))
}

/// Reads the whole file at `path` in the mount named `mount` into memory.
pub fn read(mount: &str, path: &str) -> Result<Vec<u8>, HostError> {
    let mut bytes = Vec::new();
    loop {
        let chunk = files::read(mount, path, bytes.len() as u64, CHUNK_SIZE as u32)?;
        if chunk.is_empty() {
            return Ok(bytes);
        }
        bytes.extend(chunk);
    }
}

impl File {
    /// Returns the size, in bytes, that the file had when it was opened.
    pub fn size(&self) -> u64 {
        self.size
    }
}

impl Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let max_bytes = u32::try_from(buffer.len()).unwrap_or(u32::MAX);
        let chunk = files::read(&self.mount, &self.path, self.offset, max_bytes)
            .map_err(io::Error::other)?;
        self.offset += chunk.len() as u64;
        chunk.as_slice().read(buffer)
    }
}
