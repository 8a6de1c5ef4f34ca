//! `files`: reading from mounted folders, with no way out by `..`, absolute path or symbolic link.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::Arc,
};

use cap_std::{ambient_authority, fs::Dir};

use super::quoted;
use crate::{
    config::Mount,
    plugins::sandbox::{
        state::State,
        wit::{ErrorKind, HostError, files::Host},
    },
};

const LONGEST_READ: u32 = 4 << 20;

/// The file that a run used last. Keeping it open lets a plugin stream one version of a file, even
/// if it is replaced meanwhile.
pub struct OpenFile {
    mount: String,
    path: String,
    file: Arc<File>,
}

impl Host for State {
    async fn size(&mut self, mount: String, path: String) -> Result<u64, HostError> {
        self.with_file(mount, path, |file| Ok(file.metadata()?.len()))
            .await
    }

    async fn read(
        &mut self,
        mount: String,
        path: String,
        offset: u64,
        max: u32,
    ) -> Result<Vec<u8>, HostError> {
        let read = move |mut file: &File| {
            let length = file
                .metadata()?
                .len()
                .saturating_sub(offset)
                .min(max.min(LONGEST_READ).into());
            let mut bytes = Vec::with_capacity(length as usize);
            if length > 0 {
                file.seek(SeekFrom::Start(offset))?;
                file.take(length).read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        };
        self.with_file(mount, path, read).await
    }
}

impl State {
    async fn with_file<T: Send + 'static>(
        &mut self,
        mount: String,
        path: String,
        work: impl FnOnce(&File) -> io::Result<T> + Send + 'static,
    ) -> Result<T, HostError> {
        let granted = self.granted(
            self.plugin.allow.files.get(&mount),
            || format!("read the mount {}", quoted(&mount)),
            "files",
        )?;
        let folder = folder(granted, self.call.partner.as_deref())?;
        let kept = self
            .call
            .open_file
            .take()
            .filter(|open| open.mount == mount && open.path == path);
        let job = tokio::task::spawn_blocking(move || {
            let file =
                kept.map_or_else(|| open(&folder, &path).map(Arc::new), |kept| Ok(kept.file));
            match file.and_then(|file| Ok((work(&file)?, file))) {
                Ok((done, file)) => Ok((done, OpenFile { mount, path, file })),
                Err(error) => Err(explain(&mount, &path, &error)),
            }
        });
        let (done, open) = job
            .await
            .map_err(|error| HostError::new(ErrorKind::Other, error.to_string()))??;
        self.call.open_file = Some(open);
        Ok(done)
    }
}

fn folder(mount: &Mount, partner: Option<&str>) -> Result<PathBuf, HostError> {
    if !mount.template.contains(Mount::PARTNER) {
        return Ok(mount.base.join(&mount.template));
    }
    let is_one_segment = |name: &str| {
        !name.starts_with('.')
            && !name.contains(|c: char| c.is_control() || matches!(c, '/' | '\\' | ':'))
    };
    match partner {
        Some(partner) if is_one_segment(partner) => Ok(mount
            .base
            .join(mount.template.replace(Mount::PARTNER, partner))),
        Some(partner) => Err(HostError::new(
            ErrorKind::Invalid,
            format!("the partner {} cannot name a folder", quoted(partner)),
        )),
        None => Err(HostError::new(
            ErrorKind::Invalid,
            "the mount has a folder for each partner, and this task has no partner",
        )),
    }
}

fn open(folder: &Path, path: &str) -> io::Result<File> {
    let folder = Dir::open_ambient_dir(folder, ambient_authority())?;
    // Opening a pipe would block this thread for good.
    if !folder.metadata(path)?.is_file() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    Ok(folder.open(path)?.into_std())
}

fn explain(mount: &str, path: &str, error: &io::Error) -> HostError {
    use io::ErrorKind::{
        InvalidFilename, InvalidInput, IsADirectory, NotADirectory, NotFound, PermissionDenied,
    };
    let (kind, why) = match error.kind() {
        NotFound => (ErrorKind::NotFound, "does not exist".to_owned()),
        // cap-std's own refusals have no number from the system.
        PermissionDenied if error.raw_os_error().is_none() => {
            (ErrorKind::Invalid, "leads outside the mount".to_owned())
        }
        IsADirectory | NotADirectory | InvalidFilename | InvalidInput => {
            (ErrorKind::Invalid, "is not a file".to_owned())
        }
        _ => (ErrorKind::Other, format!("cannot be read: {error}")),
    };
    HostError::new(
        kind,
        format!("{} in the mount {} {why}", quoted(path), quoted(mount)),
    )
}
