//! Reading a plugin's file, and telling one file from another.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Take},
    path::Path,
};

use sha2::{Digest, Sha256};

use crate::model::text;

const READ_BUFFER_BYTES: usize = 64 << 10;

/// What identifies a plugin's file. It is enough to find code that has been compiled before.
pub struct Fingerprint {
    /// The SHA-256 of the file, in hexadecimal.
    pub digest: String,
    pub size: usize,
}

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        Self {
            digest: hex::encode(Sha256::digest(bytes)),
            size: bytes.len(),
        }
    }

    /// Takes a file's fingerprint without holding the file in memory. The allocator would keep that
    /// memory, which for a Python plugin is over 20 MB.
    pub fn of_file(path: &Path, limit: usize) -> Result<Self, String> {
        let (digest, size) = read_within(path, limit, |file| hash_in_parts(Sha256::new(), file))?;
        Ok(Self {
            digest: hex::encode(digest),
            size,
        })
    }

    /// Fails if the file is pinned to another digest.
    pub fn check_pin(&self, pinned: Option<&str>) -> Result<(), String> {
        let digest = &self.digest;
        match pinned.filter(|pinned| pinned != digest) {
            Some(pinned) => Err(format!("its sha256 is {digest}, not the pinned {pinned}")),
            None => Ok(()),
        }
    }
}

/// Reads a plugin's file, and refuses it if it has more than `limit` bytes.
pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    read_within(path, limit, |file| file.read_to_end(&mut bytes))?;
    Ok(bytes)
}

/// Lets `read_all` read a file, unless it has more than `limit` bytes. Also returns the size.
fn read_within<T>(
    path: &Path,
    limit: usize,
    read_all: impl FnOnce(&mut Take<File>) -> io::Result<T>,
) -> Result<(T, usize), String> {
    let file = File::open(path).map_err(|error| error.to_string())?;
    let mut file = file.take(limit as u64 + 1);
    let result = read_all(&mut file).map_err(|error| error.to_string())?;
    if file.limit() == 0 {
        let limit = text::size(limit);
        return Err(format!("the file is over {limit} (limits.plugin_file)"));
    }
    Ok((result, limit + 1 - file.limit() as usize))
}

/// Adds all of `input` to `hash` in small parts, so that a file does not take its size in memory.
pub fn hash_in_parts(mut hash: Sha256, input: impl Read) -> io::Result<[u8; 32]> {
    let mut input = BufReader::with_capacity(READ_BUFFER_BYTES, input);
    loop {
        let part = input.fill_buf()?;
        if part.is_empty() {
            return Ok(hash.finalize().into());
        }
        hash.update(part);
        let length = part.len();
        input.consume(length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_has_the_fingerprint_of_its_bytes_and_is_refused_from_one_byte_over_the_limit() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let bytes: Vec<u8> = (0..2 * READ_BUFFER_BYTES + 1).map(|n| n as u8).collect();
        std::fs::write(&file, &bytes).unwrap();

        for limit in [bytes.len(), 2 * bytes.len()] {
            let fingerprint = Fingerprint::of_file(file.path(), limit).unwrap();
            assert_eq!(fingerprint.digest, Fingerprint::of(&bytes).digest);
            assert_eq!(fingerprint.size, bytes.len());
            assert_eq!(read(file.path(), limit).unwrap(), bytes);
        }
        let refusal = read(file.path(), bytes.len() - 1).unwrap_err();
        assert!(refusal.contains("limits.plugin_file"));
        let same = Fingerprint::of_file(file.path(), bytes.len() - 1).err();
        assert_eq!(same, Some(refusal));
    }
}
