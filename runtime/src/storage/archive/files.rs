//! Finds, reads and prunes archive files.

use std::{
    io::{self, Read},
    path::Path,
};

use flate2::read::MultiGzDecoder;
use futures_util::{
    StreamExt, TryStreamExt,
    future::ready,
    stream::{self, BoxStream},
};

use super::{
    Record, Storage,
    storage::{Child, DRAFTS_FOLDER},
};
use crate::model::text;

/// The name of an archive file starts with its time in epoch milliseconds, of this many digits.
const TIMESTAMP_DIGITS: usize = 13;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// This many files are read or deleted at once, because each request to a bucket takes a while.
pub const CONCURRENCY: usize = 8;

/// Returns the part of a file's name that follows its folder.
pub fn own_name(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

pub fn has_archive_name(name: &str) -> bool {
    !own_name(name).starts_with('.') && (name.ends_with(".json") || name.ends_with(".json.gz"))
}

/// Returns the time that a file's own name starts with, in epoch milliseconds.
pub fn time_in_name(name: &str) -> Option<i64> {
    let (time, _) = own_name(name).split_once('_')?;
    time.parse().ok().filter(|_| time.len() == TIMESTAMP_DIGITS)
}

/// Lists the names of the archive files under `folder`, newest first. With `after`, the list starts
/// at the next older file. A folder is read only when the list reaches it.
pub fn newest_first(
    storage: &Storage,
    folder: &str,
    after: Option<&str>,
) -> BoxStream<'static, io::Result<String>> {
    let walk = Walk {
        storage: storage.clone(),
        after: after.map(str::to_owned),
        pending: vec![Child {
            name: folder.to_owned(),
            is_folder: true,
        }],
    };
    stream::try_unfold(walk, Walk::next).boxed()
}

struct Walk {
    storage: Storage,
    after: Option<String>,
    /// The files and folders that are still to come. The newest is last.
    pending: Vec<Child>,
}

impl Walk {
    async fn next(mut self) -> io::Result<Option<(String, Self)>> {
        while let Some(child) = self.pending.pop() {
            if !child.is_folder {
                return Ok(Some((child.name, self)));
            }
            let mut children = self.storage.children(child.name).await?;
            children.retain(|child| self.includes(child));
            children.sort_by(|a, b| a.name.cmp(&b.name));
            self.pending.extend(children);
        }
        Ok(None)
    }

    fn includes(&self, child: &Child) -> bool {
        let is_of_archive = if child.is_folder {
            own_name(&child.name) != DRAFTS_FOLDER
        } else {
            has_archive_name(&child.name)
        };
        // A folder sorts before the paths in it, so the folders that lead to `after` are entered.
        let after = self.after.as_ref();
        is_of_archive && after.is_none_or(|after| Path::new(&child.name) < Path::new(after))
    }
}

/// Turns the result of reading a file that should exist into its record and its JSON text.
pub fn parse(read: io::Result<Option<Vec<u8>>>) -> Result<(Record, String), String> {
    let bytes = read.map_err(|error| error.to_string())?;
    let text = text_of(&bytes.ok_or("there is no such file any more")?)?;
    Ok((Record::parse(&text)?, text))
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

/// Deletes the files that were archived before `cutoff`. It returns the number of those files, and
/// with `dry_run` it only counts them.
pub async fn prune(storage: &Storage, cutoff: i64, dry_run: bool) -> io::Result<u64> {
    let is_old = move |name: &String| ready(time_in_name(name).is_some_and(|time| time < cutoff));
    let old_files = newest_first(storage, "", None).try_filter(is_old).boxed();
    let storage = storage.clone();
    let deletes = old_files.map_ok(move |name| {
        let storage = storage.clone();
        async move {
            if dry_run {
                Ok(())
            } else {
                storage.delete(name).await
            }
        }
    });
    let mut deletes = deletes.try_buffer_unordered(CONCURRENCY).boxed();
    let mut count = 0;
    while deletes.try_next().await?.is_some() {
        count += 1;
    }
    Ok(count)
}
