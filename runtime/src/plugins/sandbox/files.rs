//! Loads plugins' files, and remembers the result for as long as a file is unchanged. A reload of a
//! thousand plugins therefore reads only those that have changed.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use parking_lot::{Condvar, Mutex};

use super::{Code, Compiled, Sandbox, wasm_file::Fingerprint};
use crate::file_stamp::FileStamp;

/// With two, a small plugin need not wait for one large plugin.
const MAX_BACKGROUND_COMPILES: usize = 2;

/// A plugin's file, and what the configuration demands of it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PluginFile {
    pub path: PathBuf,
    /// The SHA-256 digest that the file must have.
    pub pinned: Option<String>,
    pub max_bytes: usize,
}

/// Why a file gave no code.
#[derive(Clone)]
pub enum FileError {
    Unreadable(String),
    Invalid(String),
    /// The file is being compiled in the background.
    Compiling,
}

type Loaded = Result<Arc<Compiled>, FileError>;

/// The files that have been loaded, and those that are being compiled in the background.
#[derive(Default)]
pub(super) struct Files {
    state: Mutex<State>,
    one_finished: Condvar,
}

#[derive(Default)]
struct State {
    /// The result of loading each file, with the stamp that the file had before it was read.
    results: HashMap<PluginFile, (Option<FileStamp>, Loaded)>,
    queue: VecDeque<PluginFile>,
    threads: usize,
    has_news: bool,
}

impl Sandbox {
    /// Returns a file's code. This blocks while the file compiles. With `give_up_at` it blocks only
    /// until then, and the compile goes on in the background.
    pub fn load_file(self: &Arc<Self>, file: &PluginFile, give_up_at: Option<Instant>) -> Loaded {
        let stamp = FileStamp::of(&file.path);
        match self.files.state.lock().results.get(file) {
            Some((_, Err(FileError::Compiling))) if give_up_at.is_some() => {
                return Err(FileError::Compiling);
            }
            // Reading may have failed for a reason that passes, so it is tried again.
            Some((_, Err(FileError::Compiling | FileError::Unreadable(_)))) | None => {}
            Some((known, result)) if *known == stamp => return result.clone(),
            Some(_) => {}
        }
        let result = self.read_and_load(file, give_up_at.is_none());
        let mut state = self.files.state.lock();
        state.results.insert(file.clone(), (stamp, result.clone()));
        let (Err(FileError::Compiling), Some(deadline)) = (&result, give_up_at) else {
            return result;
        };

        state.queue.push_back(file.clone());
        if state.threads < MAX_BACKGROUND_COMPILES {
            state.threads += 1;
            let sandbox = self.clone();
            tokio::task::spawn_blocking(move || sandbox.compile_queued_files());
        }
        loop {
            let is_late = self
                .files
                .one_finished
                .wait_until(&mut state, deadline)
                .timed_out();
            match state.results.get(file) {
                Some((_, Err(FileError::Compiling))) if !is_late => {}
                Some((_, result)) => return result.clone(),
                None => return Err(FileError::Compiling),
            }
        }
    }

    fn read_and_load(&self, file: &PluginFile, may_compile: bool) -> Loaded {
        let loaded = catch_unwind(AssertUnwindSafe(|| self.find_or_compile(file, may_compile)));
        let crashed = "the compiler crashed on it, or its cached code could not be loaded";
        loaded.unwrap_or_else(|_| Err(FileError::Invalid(crashed.to_owned())))
    }

    fn find_or_compile(&self, file: &PluginFile, may_compile: bool) -> Loaded {
        let pinned = file.pinned.as_deref();
        let fingerprint =
            Fingerprint::of_file(&file.path, file.max_bytes).map_err(FileError::Unreadable)?;
        fingerprint.check_pin(pinned).map_err(FileError::Invalid)?;
        if let Some(found) = self.find(&fingerprint).map_err(FileError::Invalid)? {
            return Ok(found);
        }
        if !may_compile {
            return Err(FileError::Compiling);
        }
        // The file may have changed meanwhile, so the compile takes its own fingerprint.
        let bytes = Code::read(&file.path, file.max_bytes).map_err(FileError::Unreadable)?;
        self.compile(&bytes, pinned).map_err(FileError::Invalid)
    }

    fn compile_queued_files(&self) {
        let mut state = self.files.state.lock();
        while let Some(file) = state.queue.pop_front() {
            drop(state);
            let stamp = FileStamp::of(&file.path);
            let result = self.read_and_load(&file, true);
            state = self.files.state.lock();
            state.results.insert(file, (stamp, result));
            state.has_news = true;
            self.files.one_finished.notify_all();
        }
        state.threads -= 1;
    }

    /// Returns whether a background compile has ended since the last call.
    pub fn take_compile_news(&self) -> bool {
        std::mem::take(&mut self.files.state.lock().has_news)
    }

    /// Makes the next load try each file again that could not be compiled.
    pub fn forget_invalid_files(&self) {
        let mut state = self.files.state.lock();
        state
            .results
            .retain(|_, (_, result)| !matches!(result, Err(FileError::Invalid(_))));
    }

    /// Forgets every file that is not at one of these paths, so that its code can be freed.
    pub fn keep_only_files(&self, paths: &HashSet<&Path>) {
        let mut state = self.files.state.lock();
        let is_needed = |file: &PluginFile| paths.contains(file.path.as_path());
        state.queue.retain(is_needed);
        // A file that is pinned anew leaves a result under its old digest.
        state.results.retain(|file, (stamp, result)| {
            let is_outdated =
                file.pinned.is_some() && result.is_ok() && *stamp != FileStamp::of(&file.path);
            is_needed(file) && !is_outdated
        });
    }
}
