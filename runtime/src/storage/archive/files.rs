//! Finds, reads and prunes archive files.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use flate2::read::MultiGzDecoder;
use walkdir::{DirEntry, WalkDir};

use super::Record;
use crate::model::text;

/// The name of an archive file starts with its time in epoch milliseconds, of this many digits.
const TIMESTAMP_DIGITS: usize = 13;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A file in the archive.
pub struct ArchiveFile {
    pub path: PathBuf,
    /// The time that the file's name starts with, in epoch milliseconds. This is `None` if the file
    /// is named in another way.
    pub archived_at: Option<i64>,
}

impl ArchiveFile {
    /// Returns `None` if `entry` is not an archive file.
    fn from_entry(entry: DirEntry) -> Option<Self> {
        if !entry.file_type().is_file() || !has_archive_name(entry.path()) {
            return None;
        }
        Some(Self {
            archived_at: time_in_name(entry.path()),
            path: entry.into_path(),
        })
    }
}

pub fn has_archive_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    !name.starts_with('.') && (name.ends_with(".json") || name.ends_with(".json.gz"))
}

/// Returns the time that a file's name starts with, in epoch milliseconds.
pub fn time_in_name(path: &Path) -> Option<i64> {
    let (time, _) = path.file_name()?.to_str()?.split_once('_')?;
    time.parse().ok().filter(|_| time.len() == TIMESTAMP_DIGITS)
}

/// Lists every archive file under `folder`, oldest first. A folder that does not exist has none.
pub fn all(folder: &Path) -> impl Iterator<Item = io::Result<ArchiveFile>> {
    let walk = folder
        .exists()
        .then(|| WalkDir::new(folder).sort_by_file_name());
    archive_files(walk.into_iter().flatten())
}

/// Lists the archive files under `folder`, newest first. With `after`, the list starts at the next
/// older file.
pub fn newest_first(
    folder: &Path,
    after: Option<PathBuf>,
) -> impl Iterator<Item = io::Result<ArchiveFile>> {
    // A folder sorts before the paths in it, so the folders that lead to `after` are entered.
    let is_older = move |entry: &DirEntry| after.as_ref().is_none_or(|after| entry.path() < after);
    let walk = folder.exists().then(|| {
        let walk = WalkDir::new(folder).sort_by(|a, b| b.file_name().cmp(a.file_name()));
        walk.into_iter().filter_entry(is_older)
    });
    archive_files(walk.into_iter().flatten())
}

fn archive_files(
    walk: impl Iterator<Item = walkdir::Result<DirEntry>>,
) -> impl Iterator<Item = io::Result<ArchiveFile>> {
    walk.filter_map(|entry| match entry {
        Ok(entry) => ArchiveFile::from_entry(entry).map(Ok),
        Err(error) => Some(Err(io::Error::other(error.to_string()))),
    })
}

/// Reads the JSON text of a file, which may be gzipped.
pub fn read_text(path: &Path) -> Result<String, String> {
    text_of(&fs::read(path).map_err(|error| error.to_string())?)
}

/// Decodes the contents of a file, which may be gzipped, as text.
pub fn text_of(bytes: &[u8]) -> Result<String, String> {
    if !bytes.starts_with(&GZIP_MAGIC) {
        return Ok(text::decode_file(bytes)?.into_owned());
    }
    let mut decompressed = Vec::new();
    MultiGzDecoder::new(bytes)
        .read_to_end(&mut decompressed)
        .map_err(|error| format!("it does not decompress: {error}"))?;
    Ok(text::decode_file(&decompressed)?.into_owned())
}

/// Reads and parses an archive file. An error starts with the file's path.
pub fn read(path: &Path) -> Result<Record, String> {
    read_text(path)
        .and_then(|text| Record::parse(&text))
        .map_err(|why| format!("{}: {why}", path.display()))
}

/// Deletes the files that were archived before `cutoff`, and the folders that this empties. It
/// returns the number of those files, and with `dry_run` it only counts them.
pub fn prune(folder: &Path, cutoff: i64, dry_run: bool) -> io::Result<u64> {
    let mut count = 0;
    for file in all(folder) {
        let ArchiveFile { path, archived_at } = file?;
        if archived_at.is_none_or(|time| time >= cutoff) {
            continue;
        }
        count += 1;
        if dry_run {
            continue;
        }
        // Another replica may have deleted the file first.
        if let Err(error) = fs::remove_file(&path)
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error);
        }
        remove_empty_parents(&path, folder);
    }
    Ok(count)
}

/// Removes the folders between `file` and `root`, from the innermost, until one is not empty.
fn remove_empty_parents(file: &Path, root: &Path) {
    for parent in file.ancestors().skip(1) {
        if parent == root || fs::remove_dir(parent).is_err() {
            break;
        }
    }
}
