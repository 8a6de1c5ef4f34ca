//! The few operations on files that a folder and a bucket both offer.

use std::{
    io,
    path::{Component, Path},
    sync::Arc,
};

use super::{bucket::Bucket, files::has_archive_name, folder::Folder, new_file::Batch};
use crate::{config::ArchivePath, model::Message, supervisor::off_thread};

/// A file stays in this folder until it is complete. The check that the archive is writable uses it
/// too.
pub(super) const DRAFTS_FOLDER: &str = ".drafts";

/// The place that holds an archive's files.
#[derive(Clone)]
pub struct Storage {
    pub path: Arc<ArchivePath>,
    backend: Backend,
}

#[derive(Clone)]
enum Backend {
    Folder(Folder),
    Bucket(Arc<Bucket>),
}

/// A file or a folder, by its name within the archive.
pub(super) struct Child {
    pub name: String,
    pub is_folder: bool,
}

impl Storage {
    /// This connects to nothing. It fails only on settings that can never work.
    pub fn open(path: &ArchivePath) -> io::Result<Self> {
        let backend = match path {
            ArchivePath::Folder(root) => Backend::Folder(Folder::new(root)),
            ArchivePath::Bucket(bucket) => Backend::Bucket(Arc::new(Bucket::new(bucket)?)),
        };
        Ok(Self {
            path: Arc::new(path.clone()),
            backend,
        })
    }

    /// Returns the name within the archive for `given`, which is such a name or a whole path or
    /// URL. Returns `None` if it would lead out of the archive.
    pub fn name_within(&self, given: &str) -> Option<String> {
        let within = given
            .strip_prefix(&self.path.join(""))
            .unwrap_or(given)
            .trim_end_matches('/');
        let is_plain = |part| matches!(part, Component::Normal(_));
        (!within.is_empty() && Path::new(within).components().all(is_plain))
            .then(|| within.to_owned())
    }

    /// Returns whether a file that cannot be read means that the whole archive is out of reach. In
    /// a folder it is only that file's problem.
    pub fn fails_as_a_whole(&self) -> bool {
        matches!(self.backend, Backend::Bucket(_))
    }

    /// Returns the contents of an archive file, or `None` if there is no such file.
    pub async fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        if !has_archive_name(name) {
            return Ok(None);
        }
        let name = name.to_owned();
        match self.backend.clone() {
            Backend::Folder(folder) => off_thread(move || folder.read(&name)).await,
            Backend::Bucket(bucket) => bucket.read(&name).await,
        }
    }

    /// Lists what is directly in a folder, in no order. The archive itself is `""`, and a folder
    /// that does not exist has nothing.
    pub(super) async fn children(&self, name: String) -> io::Result<Vec<Child>> {
        match self.backend.clone() {
            Backend::Folder(folder) => off_thread(move || folder.children(&name)).await,
            Backend::Bucket(bucket) => bucket.children(&name).await,
        }
    }

    /// Deletes a file. It is no error if another replica has done that first.
    pub(super) async fn delete(&self, name: String) -> io::Result<()> {
        match self.backend.clone() {
            Backend::Folder(folder) => off_thread(move || folder.delete(&name)).await,
            Backend::Bucket(bucket) => bucket.delete(&name).await,
        }
    }

    /// Writes a file for each message, and returns their names once all are complete and durable.
    pub(super) async fn write(
        &self,
        batch: Batch,
        messages: Vec<Message>,
    ) -> io::Result<Vec<String>> {
        match self.backend.clone() {
            Backend::Folder(folder) => off_thread(move || folder.write(&batch, &messages)).await,
            Backend::Bucket(bucket) => bucket.write(batch, messages).await,
        }
    }

    /// Finds out whether a file could be written now.
    pub(super) async fn probe(&self) -> io::Result<()> {
        match self.backend.clone() {
            Backend::Folder(folder) => off_thread(move || folder.probe()).await,
            Backend::Bucket(bucket) => bucket.probe().await,
        }
    }
}

impl Child {
    pub fn new(folder: &str, own_name: &str, is_folder: bool) -> Self {
        let name = if folder.is_empty() {
            own_name.to_owned()
        } else {
            format!("{folder}/{own_name}")
        };
        Self { name, is_folder }
    }
}
