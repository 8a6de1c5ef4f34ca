//! The cache of compiled plugins, which is a folder on disk.
//!
//! The files hold native code that the host trusts. So only the host's user may write to the
//! folder, and each file is checked before it is loaded.
//!
//! A file holds the code and then a SHA-256 checksum. The checksum also covers the file's name, so
//! one plugin's code cannot be taken for another's. The code is mapped into memory from its file,
//! so only the pages that a plugin uses are resident, and the system can take even those back.

use std::{
    fs::{self, DirBuilder, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::{Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::SystemTime,
};

use sha2::{Digest, Sha256};
use wasmtime::{Engine, component::Component, ensure};

use super::wasm_file::hash_in_parts;

/// When the files that no process is using take more than this, the oldest of them are deleted.
const MAX_UNUSED_BYTES: u64 = 1 << 30;
/// This is part of each file's name, so that a host never reads a file of another layout.
const LAYOUT: u32 = 3;
const CHECKSUM_BYTES: u64 = 32;

/// Code that has been loaded from the cache.
pub struct Cached {
    pub component: Component,
    /// The file has a shared lock for as long as it is open, which keeps it from being pruned.
    pub file: File,
}

/// A folder of compiled plugins that only this user can write to.
pub struct Cache {
    folder: PathBuf,
    has_grown: AtomicBool,
}

impl Cache {
    /// Opens the cache under `folder`. If the folder cannot be used, logs why and returns `None`.
    pub fn open(folder: &Path) -> Option<Self> {
        // Pruning deletes whatever it finds, so the files have a folder of their own.
        let cache = Self {
            folder: folder.join("compiled"),
            has_grown: AtomicBool::new(false),
        };
        if let Err(error) = cache.check_folder() {
            cache.warn(&error, "compiled plugins are not cached (cache.path)");
            return None;
        }
        Some(cache)
    }

    /// Returns the compiled code for the plugin file with this digest. Returns `None` if the cache
    /// has no copy, or if its copy is damaged.
    pub fn load(&self, engine: &Engine, digest: &str) -> Option<Cached> {
        let name = file_name(engine, digest);
        let path = self.folder.join(&name);
        let file = File::open(&path).ok()?;
        // If this fails, the file can be pruned early, which does no harm to its mapping.
        let _ = file.lock_shared();
        let component = verify_and_load(engine, &name, &path, &file)
            .inspect_err(|error| {
                self.warn(error, "a cached plugin is damaged, and is compiled again")
            })
            .ok()?;
        // Pruning goes by the modification time. If this fails, the file is only pruned early.
        let _ = file.set_modified(SystemTime::now());
        Some(Cached { component, file })
    }

    /// Adds compiled code to the cache. A failure is only logged.
    pub fn save(&self, engine: &Engine, digest: &str, component: &Component) {
        match self.write(&file_name(engine, digest), component) {
            Ok(()) => self.has_grown.store(true, Relaxed),
            Err(error) => self.warn(&error, "a compiled plugin is not cached (cache.path)"),
        }
    }

    /// Creates the folder if it is missing, and checks that no other user can write to it.
    fn check_folder(&self) -> wasmtime::Result<()> {
        let folder = &self.folder;
        folder.parent().map_or(Ok(()), fs::create_dir_all)?;
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let metadata = folder.metadata()?;
        // A new file belongs to the user that this process runs as.
        let own_uid = tempfile::tempfile_in(folder)?.metadata()?.uid();
        ensure!(
            metadata.uid() == own_uid && metadata.mode() & 0o022 == 0,
            "another user can write to {}",
            folder.display()
        );
        Ok(())
    }

    /// Writes a temporary file and renames it, so that no reader sees a partial file.
    fn write(&self, name: &str, component: &Component) -> wasmtime::Result<()> {
        let code = component.serialize()?;
        let mut temporary = tempfile::NamedTempFile::new_in(&self.folder)?;
        temporary.write_all(&code)?;
        temporary.write_all(&checksum(name, &code[..])?)?;
        temporary.persist(self.folder.join(name))?;
        Ok(())
    }

    /// Deletes the least recently used of the unused files, until the rest fit in
    /// [`MAX_UNUSED_BYTES`]. Call it once all plugins are loaded, or it could delete code that is
    /// about to be needed.
    pub fn prune(&self) {
        if !self.has_grown.swap(false, Relaxed) {
            return;
        }
        let mut files = Vec::new();
        for entry in walkdir::WalkDir::new(&self.folder).into_iter().flatten() {
            if let Ok(metadata) = entry.metadata()
                && metadata.is_file()
            {
                files.push((metadata, entry.into_path()));
            }
        }
        files.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.mtime()));
        let mut total_bytes = 0;
        for (metadata, path) in files {
            let file = File::options().write(true).open(&path);
            if file.is_ok_and(|file| matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock))) {
                continue;
            }
            total_bytes += metadata.len();
            if total_bytes > MAX_UNUSED_BYTES {
                // This may fail, because another host may be pruning too.
                let _ = fs::remove_file(path);
            }
        }
    }

    fn warn(&self, error: &wasmtime::Error, message: &str) {
        tracing::warn!(
            folder = self.folder.display().to_string(),
            error = format!("{error:#}"),
            "{message}"
        );
    }
}

/// Returns the name of a plugin's file in the cache. The name depends on the plugin's digest, on
/// this program's version, and on every setting of the engine that affects the compiled code.
fn file_name(engine: &Engine, digest: &str) -> String {
    let mut hasher = DefaultHasher::new();
    (
        env!("CARGO_PKG_VERSION"),
        LAYOUT,
        engine.precompile_compatibility_hash(),
    )
        .hash(&mut hasher);
    format!("{digest}-{:016x}", hasher.finish())
}

fn checksum(name: &str, code: impl Read) -> std::io::Result<[u8; 32]> {
    hash_in_parts(Sha256::new().chain_update(name), code)
}

#[expect(
    unsafe_code,
    reason = "wasmtime cannot tell whether native code is its own"
)]
fn verify_and_load(
    engine: &Engine,
    name: &str,
    path: &Path,
    mut file: &File,
) -> wasmtime::Result<Component> {
    let code_bytes = file.metadata()?.len().saturating_sub(CHECKSUM_BYTES);
    let actual = checksum(name, file.take(code_bytes))?;
    let mut recorded = Vec::new();
    file.read_to_end(&mut recorded)?;
    ensure!(recorded == actual, "the checksum of {name} does not match");
    // SAFETY: Only this user can write to the folder, and the checksum shows that these are the
    // bytes that `Component::serialize` gave. A file is replaced as a whole, and never changed.
    unsafe {
        // Code cannot be mapped from a file system that is mounted with `noexec`.
        Component::deserialize_file(engine, path)
            .or_else(|_| Component::deserialize(engine, fs::read(path)?))
    }
}
