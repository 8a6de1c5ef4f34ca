//! `files`: reading from mounted folders. No `..`, absolute path or symbolic link leads out of one.

mod grant;

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use cap_std::{ambient_authority, fs::Dir};
pub use grant::{GRANT_KEY, Mount, read_grant};

use crate::plugins::{
    host_call::{HostCall, dispatch, invalid, quoted},
    recording::Question,
    run_context::RunContext,
    sandbox::{
        State,
        wit::{ErrorKind, HostError, files::Host},
    },
};

const MAX_READ_BYTES: u32 = 4 << 20;

/// The file that the run used last. It stays open, so that a plugin can stream one version of a
/// file even if the file is replaced meanwhile.
#[derive(Default)]
pub struct RunState {
    open_file: Option<(Location, File)>,
}

/// A file as the plugin names it.
#[derive(Clone, PartialEq)]
struct Location {
    mount: String,
    path: String,
}

impl Host for State {
    async fn size(&mut self, mount: String, path: String) -> Result<u64, HostError> {
        let call = ReadSize(Location { mount, path });
        dispatch(&self.run, &mut self.capabilities.files, call).await
    }

    async fn read(
        &mut self,
        mount: String,
        path: String,
        offset: u64,
        max: u32,
    ) -> Result<Vec<u8>, HostError> {
        let call = ReadRange {
            location: Location { mount, path },
            offset,
            max_bytes: max.min(MAX_READ_BYTES),
        };
        dispatch(&self.run, &mut self.capabilities.files, call).await
    }
}

#[derive(Clone)]
struct ReadSize(Location);

impl HostCall for ReadSize {
    type State = RunState;
    type Answer = u64;

    fn authorize(&self, run: &RunContext) -> Result<(), HostError> {
        self.0.authorize(run)
    }

    fn question(&self, _: &RunState) -> Option<Question> {
        let Location { mount, path } = self.0.clone();
        Some(Question::FileSize { mount, path })
    }

    async fn perform(self, run: &RunContext, state: &mut RunState) -> Result<u64, HostError> {
        let size = |file: &File| Ok(file.metadata()?.len());
        state.with_file(run, self.0, size).await
    }
}

#[derive(Clone)]
struct ReadRange {
    location: Location,
    offset: u64,
    max_bytes: u32,
}

impl HostCall for ReadRange {
    type State = RunState;
    type Answer = Vec<u8>;

    fn authorize(&self, run: &RunContext) -> Result<(), HostError> {
        self.location.authorize(run)
    }

    fn question(&self, _: &RunState) -> Option<Question> {
        let Location { mount, path } = self.location.clone();
        Some(Question::ReadFile {
            mount,
            path,
            offset: self.offset,
            max_bytes: self.max_bytes,
        })
    }

    async fn perform(self, run: &RunContext, state: &mut RunState) -> Result<Vec<u8>, HostError> {
        let read = move |mut file: &File| {
            let available = file.metadata()?.len().saturating_sub(self.offset);
            let length = available.min(self.max_bytes.into());
            let mut bytes = Vec::with_capacity(length as usize);
            if length > 0 {
                file.seek(SeekFrom::Start(self.offset))?;
                file.take(length).read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        };
        state.with_file(run, self.location, read).await
    }
}

impl RunState {
    /// Opens the file unless it is open already, and runs `work` on it off the async threads.
    async fn with_file<T: Send + 'static>(
        &mut self,
        run: &RunContext,
        location: Location,
        work: impl FnOnce(&File) -> io::Result<T> + Send + 'static,
    ) -> Result<T, HostError> {
        let folder = location.folder(run)?;
        let already_open = self.open_file.take().filter(|(open, _)| *open == location);
        let path = location.path.clone();
        let job = tokio::task::spawn_blocking(move || {
            let file = match already_open {
                Some((_, file)) => file,
                None => open(&folder, &path)?,
            };
            Ok((work(&file)?, file))
        });
        let result = job
            .await
            .map_err(|error| HostError::new(ErrorKind::Other, error.to_string()))?;
        let (output, file) = result.map_err(|error| location.explain(&error))?;
        self.open_file = Some((location, file));
        Ok(output)
    }
}

impl Location {
    fn authorize(&self, run: &RunContext) -> Result<(), HostError> {
        let is_granted = run.plugin.allow.files.contains_key(&self.mount);
        run.require_grant("files", is_granted, || {
            format!("read the mount {}", quoted(&self.mount))
        })
    }

    /// Returns the mount's folder for the run's partner. The call must have been authorized.
    fn folder(&self, run: &RunContext) -> Result<PathBuf, HostError> {
        let mount = &run.plugin.allow.files[&self.mount];
        if !mount.is_per_partner() {
            return Ok(mount.base.join(&mount.template));
        }
        let Some(partner) = &run.partner else {
            return Err(invalid(
                "the mount has a folder for each partner, and this task has no partner",
            ));
        };
        let is_unsafe = |c: char| c.is_control() || matches!(c, '/' | '\\' | ':');
        if partner.starts_with('.') || partner.contains(is_unsafe) {
            let partner = quoted(partner);
            return Err(invalid(format!(
                "the partner {partner} cannot name a folder"
            )));
        }
        let folder = mount.template.replace(Mount::PARTNER, partner);
        Ok(mount.base.join(folder))
    }

    fn explain(&self, error: &io::Error) -> HostError {
        use io::ErrorKind::{
            InvalidFilename, InvalidInput, IsADirectory, NotADirectory, NotFound, PermissionDenied,
        };
        let (kind, problem) = match error.kind() {
            NotFound => (ErrorKind::NotFound, "does not exist".to_owned()),
            // A refusal by cap-std, unlike one by the system, has no error number.
            PermissionDenied if error.raw_os_error().is_none() => {
                (ErrorKind::Invalid, "leads outside the mount".to_owned())
            }
            IsADirectory | NotADirectory | InvalidFilename | InvalidInput => {
                (ErrorKind::Invalid, "is not a file".to_owned())
            }
            _ => (ErrorKind::Other, format!("cannot be read: {error}")),
        };
        let path = quoted(&self.path);
        let mount = quoted(&self.mount);
        HostError::new(kind, format!("{path} in the mount {mount} {problem}"))
    }
}

fn open(folder: &Path, path: &str) -> io::Result<File> {
    let folder = Dir::open_ambient_dir(folder, ambient_authority())?;
    // Opening a named pipe would block this thread for good.
    if !folder.metadata(path)?.is_file() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    Ok(folder.open(path)?.into_std())
}
