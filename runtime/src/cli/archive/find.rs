//! Finds the archive files that a command's arguments refer to.

use std::{
    collections::HashSet,
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Error, Result, ensure};
use futures_util::TryStreamExt;

use super::cannot_read;
use crate::{
    config::ArchivePath,
    storage::archive::{Record, Storage, files},
};

/// A file that an argument refers to.
pub enum Found {
    /// The file is on this machine, and need not be in the archive.
    Local(PathBuf),
    Archived(Storage, String),
}

impl Found {
    /// Returns the file's record, and its text.
    pub async fn read(&self) -> Result<(Record, String)> {
        let read = match self {
            Self::Local(path) => std::fs::read(path).map(Some),
            Self::Archived(storage, name) => storage.read(name).await,
        };
        files::parse(read).map_err(|cause| Error::msg(format!("{self}: {cause}")))
    }
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Archived(storage, name) => f.write_str(&storage.path.join(name)),
        }
    }
}

/// Returns the files that any of `names` refers to, without duplicates.
pub async fn find_all(storage: &Storage, names: &[String]) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    for name in names {
        found.extend(find(storage, name).await?);
    }
    let mut seen = HashSet::new();
    found.retain(|file| {
        let path = PathBuf::from(file.to_string());
        seen.insert(path.canonicalize().unwrap_or(path))
    });
    Ok(found)
}

/// Returns the files that `name` refers to, oldest first.
///
/// `name` is the path of a file or a folder, relative to the current folder or to the archive.
/// If there is no such path, it is a file's name or a letter's id.
pub async fn find(storage: &Storage, name: &str) -> Result<Vec<Found>> {
    let mut local_paths = vec![PathBuf::from(name)];
    if let ArchivePath::Folder(folder) = &*storage.path {
        local_paths.push(folder.join(name));
    }
    let found = match local_paths
        .iter()
        .find(|path| !name.is_empty() && path.exists())
    {
        Some(path) => find_locally(path).await?,
        None => {
            let names = find_in_archive(storage, name)
                .await
                .with_context(|| cannot_read(&storage.path))?;
            names
                .into_iter()
                .map(|name| Found::Archived(storage.clone(), name))
                .collect()
        }
    };
    ensure!(
        !found.is_empty(),
        "no archive file matches \"{name}\" here or in {}",
        storage.path
    );
    Ok(found)
}

async fn find_locally(path: &Path) -> Result<Vec<Found>> {
    if path.is_file() {
        return Ok(vec![Found::Local(path.to_owned())]);
    }
    let names = oldest_first(&Storage::open(&ArchivePath::Folder(path.to_owned()))?, "").await?;
    Ok(names
        .iter()
        .map(|name| Found::Local(path.join(name)))
        .collect())
}

async fn find_in_archive(storage: &Storage, given: &str) -> Result<Vec<String>> {
    if format!("{}/", given.trim_end_matches('/')) == storage.path.join("") {
        return oldest_first(storage, "").await;
    }
    let Some(name) = storage.name_within(given) else {
        return Ok(Vec::new());
    };
    if storage.read(&name).await?.is_some() {
        return Ok(vec![name]);
    }
    let in_folder = oldest_first(storage, &name).await?;
    if !in_folder.is_empty() {
        return Ok(in_folder);
    }
    // A letter that was restored and archived again has several files. The latest is used.
    let mut names = files::newest_first(storage, "", None);
    while let Some(candidate) = names.try_next().await? {
        if has_name_or_id(&candidate, given) {
            return Ok(vec![candidate]);
        }
    }
    Ok(Vec::new())
}

async fn oldest_first(storage: &Storage, folder: &str) -> Result<Vec<String>> {
    let mut names: Vec<_> = files::newest_first(storage, folder, None)
        .try_collect()
        .await?;
    names.reverse();
    Ok(names)
}

/// Returns whether `given` is the file's own name, or the letter's id that the name ends with.
fn has_name_or_id(name: &str, given: &str) -> bool {
    let own_name = files::own_name(name);
    let stem = own_name.trim_end_matches(".gz").trim_end_matches(".json");
    own_name == given || stem.ends_with(&format!("_{given}"))
}
