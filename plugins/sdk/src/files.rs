//! Reading from the folders that `allow.files` mounts.

use std::io::{self, BufReader, Read};

use crate::{HostError, bindings::wharfage::plugin::files};

/// Each call into the host costs far more than the bytes that it carries.
const CHUNK: usize = 256 << 10;

/// A file that is read in pieces, so that its size does not count against the plugin's memory.
pub struct File {
    mount: String,
    path: String,
    size: u64,
    offset: u64,
}

/// Opens `path` in the mount of that name. Through `?`, a file that is not there is `transient`.
pub fn open(mount: &str, path: &str) -> Result<BufReader<File>, HostError> {
    let file = File {
        size: files::size(mount, path)?,
        mount: mount.to_owned(),
        path: path.to_owned(),
        offset: 0,
    };
    Ok(BufReader::with_capacity(
        file.size.clamp(1, CHUNK as u64) as usize,
        file,
    ))
}

/// The whole of a file.
pub fn read(mount: &str, path: &str) -> Result<Vec<u8>, HostError> {
    let mut bytes = Vec::new();
    loop {
        match files::read(mount, path, bytes.len() as u64, CHUNK as u32)? {
            end if end.is_empty() => return Ok(bytes),
            chunk => bytes.extend(chunk),
        }
    }
}

impl File {
    /// Its size in bytes when it was opened.
    pub fn size(&self) -> u64 {
        self.size
    }
}

impl Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let chunk = files::read(
            &self.mount,
            &self.path,
            self.offset,
            buffer.len().try_into().unwrap_or(u32::MAX),
        )
        .map_err(io::Error::other)?;
        self.offset += chunk.len() as u64;
        chunk.as_slice().read(buffer)
    }
}
