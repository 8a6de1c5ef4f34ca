//! An archive in a folder. Everything here blocks.
//!
//! A file is first written as a draft in a folder of its own. It is then synced, and moved to the
//! folder for its day.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tempfile::NamedTempFile;

use super::{
    new_file::{Batch, NewName},
    storage::{Child, DRAFTS_FOLDER},
};
use crate::model::Message;

/// An older draft was left by a host that was killed. It is safe to delete, because its message was
/// never acknowledged.
const MAX_DRAFT_AGE: Duration = Duration::from_secs(3600);

/// The folder that `archive.path` names.
#[derive(Clone)]
pub struct Folder {
    root: Arc<Path>,
}

impl Folder {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into() }
    }

    /// A symbolic link that leads out of the archive counts as no file.
    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(path) = unless_missing(self.root.join(name).canonicalize())? else {
            return Ok(None);
        };
        if !path.is_file() || !path.starts_with(self.root.canonicalize()?) {
            return Ok(None);
        }
        unless_missing(fs::read(path))
    }

    pub fn children(&self, name: &str) -> io::Result<Vec<Child>> {
        let mut children = Vec::new();
        for entry in unless_missing(fs::read_dir(self.root.join(name)))?
            .into_iter()
            .flatten()
        {
            let entry = entry?;
            let kind = entry.file_type()?;
            if kind.is_file() || kind.is_dir() {
                children.push(Child::new(
                    name,
                    &entry.file_name().to_string_lossy(),
                    kind.is_dir(),
                ));
            }
        }
        Ok(children)
    }

    /// Deletes a file, and the folders that this empties.
    pub fn delete(&self, name: &str) -> io::Result<()> {
        let path = self.root.join(name);
        unless_missing(fs::remove_file(&path))?;
        for parent in path.ancestors().skip(1) {
            if *parent == *self.root || fs::remove_dir(parent).is_err() {
                break;
            }
        }
        Ok(())
    }

    /// Writes every file before it syncs any, which lets the file system commit them together.
    pub fn write(&self, batch: &Batch, messages: &[Message]) -> io::Result<Vec<String>> {
        let folder = self.root.join(batch.folder());
        create_durably(&folder)?;
        let drafts_folder = self.ensure_drafts_folder()?;
        let mut drafts = Vec::new();
        for message in messages {
            let (name, contents) = batch.encode(message)?;
            drafts.push((write_draft(&drafts_folder, &contents)?, name));
        }
        for (draft, _) in &drafts {
            draft.as_file().sync_all()?;
        }
        let mut names = Vec::with_capacity(drafts.len());
        for (draft, name) in drafts {
            names.push(self.persist(draft, &name)?);
        }
        fs::File::open(&folder)?.sync_all()?;
        Ok(names)
    }

    /// Writes a draft, and clears away abandoned drafts.
    pub fn probe(&self) -> io::Result<()> {
        let folder = self.ensure_drafts_folder()?;
        remove_abandoned_drafts(&folder)?;
        write_draft(&folder, b"{}")?.as_file().sync_all()
    }

    fn ensure_drafts_folder(&self) -> io::Result<PathBuf> {
        let folder = self.root.join(DRAFTS_FOLDER);
        create_durably(&folder)?;
        Ok(folder)
    }

    /// Moves `draft` to the first of its names that is free.
    fn persist(&self, mut draft: NamedTempFile, name: &NewName) -> io::Result<String> {
        let mut copy = 1;
        loop {
            let name = name.of_copy(copy);
            match draft.persist_noclobber(self.root.join(&name)) {
                Ok(_) => return Ok(name),
                Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => draft = taken.file,
                Err(failed) => return Err(failed.error),
            }
            copy += 1;
        }
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound
                    | ErrorKind::NotADirectory
                    | ErrorKind::InvalidFilename
                    | ErrorKind::InvalidInput
            ) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

fn write_draft(folder: &Path, contents: &[u8]) -> io::Result<NamedTempFile> {
    let draft = tempfile::Builder::new()
        .prefix(".writing-")
        .make_in(folder, |path| fs::File::create_new(path))?;
    draft.as_file().write_all(contents)?;
    Ok(draft)
}

fn remove_abandoned_drafts(folder: &Path) -> io::Result<()> {
    for draft in fs::read_dir(folder)?.flatten() {
        if let Ok(modified) = draft.metadata().and_then(|file| file.modified())
            && modified.elapsed().is_ok_and(|age| age > MAX_DRAFT_AGE)
        {
            let _ = fs::remove_file(draft.path());
        }
    }
    Ok(())
}

/// Creates `folder` and any missing parents. A new folder survives a power cut only once its parent
/// is synced.
fn create_durably(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let Some(parent) = folder.parent() else {
        return Ok(());
    };
    create_durably(parent)?;
    fs::create_dir_all(folder)?;
    fs::File::open(parent)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::tests::config, model::headers};

    #[test]
    fn a_probe_deletes_an_abandoned_draft_and_keeps_a_fresh_draft() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::new(root.path());
        let drafts = folder.ensure_drafts_folder().unwrap();
        let old = drafts.join("old");
        let fresh = drafts.join("fresh");
        fs::File::create(&old)
            .unwrap()
            .set_modified(std::time::SystemTime::now() - 2 * MAX_DRAFT_AGE)
            .unwrap();
        fs::File::create(&fresh).unwrap();

        folder.probe().unwrap();

        assert_eq!((old.exists(), fresh.exists()), (false, true));
    }

    #[test]
    fn hostile_names_stay_inside_the_folder_and_nothing_is_overwritten() {
        let config = config("queues.q = {}");
        let root = tempfile::tempdir().unwrap();
        let batch = Batch {
            queue: config.queues[0].clone(),
            limits: config.limits,
            gzip: false,
            time: "2026-01-05T23:59:59Z".parse().unwrap(),
        };
        let mut message = Message::default();
        message.set_header(headers::TASK_TYPE, "../../etc/passwd\0");
        message.set_header(headers::LOG_FILENAME, "ż".repeat(1000));
        let id = crate::letters::new_id(&"1d".repeat(16), &message.body);
        message.set_header(headers::LETTER_ID, &*id);

        let names = Folder::new(root.path())
            .write(&batch, &[message.clone(), message])
            .unwrap();

        let stem = format!(
            "2026/01/05/1767657599000_------etc-passwd-_{}_{id}",
            "-".repeat(60)
        );
        assert_eq!(names, [format!("{stem}.json"), format!("{stem}-2.json")]);
        assert_eq!(
            fs::read_dir(root.path().join("2026/01/05"))
                .unwrap()
                .count(),
            2
        );
    }
}
