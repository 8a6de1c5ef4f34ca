//! Finding, reading and pruning archive files.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use flate2::read::MultiGzDecoder;
use walkdir::WalkDir;

use super::Record;
use crate::model::text;

pub struct Found {
    pub path: PathBuf,
    /// From the start of its name, if that is how it is named.
    pub archived_at: Option<i64>,
}

/// Every archive file under `folder`, oldest first. A folder that does not exist has none.
pub fn all(folder: &Path) -> impl Iterator<Item = io::Result<Found>> {
    let entries = folder
        .exists()
        .then(|| WalkDir::new(folder).sort_by_file_name())
        .into_iter()
        .flatten();
    entries.filter_map(|entry| match entry {
        Ok(entry) => {
            let name = entry.file_name().to_string_lossy();
            let is_record = entry.file_type().is_file()
                && !name.starts_with('.')
                && (name.ends_with(".json") || name.ends_with(".json.gz"));
            let archived_at = name
                .split_once('_')
                .filter(|(time, _)| time.len() == 13)
                .and_then(|(time, _)| time.parse().ok());
            is_record.then(|| {
                Ok(Found {
                    path: entry.into_path(),
                    archived_at,
                })
            })
        }
        Err(error) => Some(Err(io::Error::other(error.to_string()))),
    })
}

/// The JSON of a file, gzipped or not.
pub fn read_text(path: &Path) -> Result<String, String> {
    text_of(&fs::read(path).map_err(|error| error.to_string())?)
}

pub fn text_of(bytes: &[u8]) -> Result<String, String> {
    let mut unpacked = Vec::new();
    let is_packed = bytes.starts_with(&[0x1f, 0x8b]);
    if is_packed {
        MultiGzDecoder::new(bytes)
            .read_to_end(&mut unpacked)
            .map_err(|error| format!("it does not decompress: {error}"))?;
    }
    Ok(text::decode_file(if is_packed { &unpacked } else { bytes })?.into_owned())
}

pub fn read(path: &Path) -> Result<Record, String> {
    read_text(path)
        .and_then(|text| Record::parse(&text))
        .map_err(|why| format!("{}: {why}", path.display()))
}

/// Deletes the files archived before `cutoff`, and the folders that this empties. Returns how many.
pub fn prune(folder: &Path, cutoff: i64, dry_run: bool) -> io::Result<u64> {
    let mut count = 0;
    for found in all(folder) {
        let Found { path, archived_at } = found?;
        if archived_at.is_none_or(|time| time >= cutoff) {
            continue;
        }
        count += 1;
        if !dry_run {
            // Another replica may have been quicker.
            fs::remove_file(&path).or_else(|error| {
                if error.kind() == io::ErrorKind::NotFound {
                    Ok(())
                } else {
                    Err(error)
                }
            })?;
            let _ = path
                .ancestors()
                .skip(1)
                .take_while(|parent| *parent != folder)
                .try_for_each(fs::remove_dir);
        }
    }
    Ok(count)
}
