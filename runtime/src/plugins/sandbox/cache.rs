//! The cache of compiled plugins, which is a folder on disk.
//!
//! The files hold native code that the host trusts. So only the host's user may write to the
//! folder, and each file is checked before it is loaded.
//!
//! A file holds a SHA-256 checksum and then the code, compressed with zstd. The checksum also
//! covers the file's name, so one plugin's code cannot be taken for another's.

use std::{
    fs::{self, DirBuilder, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::Write,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use sha2::{Digest, Sha256};
use wasmtime::{Engine, component::Component, ensure, format_err};

/// When the cache grows past this size, the least recently used files are deleted.
const MAX_TOTAL_BYTES: u64 = 512 << 20;
const COMPRESSION_LEVEL: i32 = 3;

/// A folder of compiled plugins that only this user can write to.
pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// Opens the cache under `folder`. If the folder cannot be used, logs why and returns `None`.
    pub fn open(folder: &Path) -> Option<Self> {
        // Pruning deletes whatever it finds, so the files have a folder of their own.
        let cache = Self {
            folder: folder.join("compiled"),
        };
        if let Err(error) = cache.check_folder() {
            cache.warn(&error, "compiled plugins are not cached (cache.path)");
            return None;
        }
        Some(cache)
    }

    /// Returns the compiled code for the plugin file with this digest. Returns `None` if the cache
    /// has no copy, or if its copy is damaged.
    pub fn load(&self, engine: &Engine, digest: &str) -> Option<Component> {
        let name = file_name(engine, digest);
        let path = self.folder.join(&name);
        let contents = fs::read(&path).ok()?;
        let component = verify_and_load(engine, &name, &contents)
            .inspect_err(|error| {
                self.warn(error, "a cached plugin is damaged, and is compiled again")
            })
            .ok()?;
        // Pruning goes by the modification time. If this fails, the file is only pruned early.
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(component)
    }

    /// Adds compiled code to the cache. A failure is only logged.
    pub fn save(&self, engine: &Engine, digest: &str, component: &Component) {
        match self.write(&file_name(engine, digest), component) {
            Ok(()) => self.prune(),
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
        let compressed = zstd::encode_all(&component.serialize()?[..], COMPRESSION_LEVEL)?;
        let mut temporary = tempfile::NamedTempFile::new_in(&self.folder)?;
        temporary.write_all(&checksum(name, &compressed))?;
        temporary.write_all(&compressed)?;
        temporary.persist(self.folder.join(name))?;
        Ok(())
    }

    /// Deletes the least recently used files, until the rest fit in [`MAX_TOTAL_BYTES`].
    fn prune(&self) {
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
            total_bytes += metadata.len();
            if total_bytes > MAX_TOTAL_BYTES {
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
        engine.precompile_compatibility_hash(),
    )
        .hash(&mut hasher);
    format!("{digest}-{:016x}", hasher.finish())
}

fn checksum(name: &str, compressed: &[u8]) -> [u8; 32] {
    Sha256::new()
        .chain_update(name)
        .chain_update(compressed)
        .finalize()
        .into()
}

#[expect(
    unsafe_code,
    reason = "wasmtime cannot tell whether native code is its own"
)]
fn verify_and_load(engine: &Engine, name: &str, contents: &[u8]) -> wasmtime::Result<Component> {
    let (recorded, compressed) = contents
        .split_first_chunk()
        .ok_or_else(|| format_err!("{name} is cut short"))?;
    ensure!(
        *recorded == checksum(name, compressed),
        "the checksum of {name} does not match"
    );
    let code = zstd::decode_all(compressed)?;
    // SAFETY: Only this user can write to the folder, and the checksum shows that these are the
    // bytes that `Component::serialize` gave.
    unsafe { Component::deserialize(engine, code) }
}
