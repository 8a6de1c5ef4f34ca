//! The folder of compiled code. What is in it runs outside the sandbox, so only the host may write
//! there, and each file is checked before it is loaded.
//!
//! A file is a SHA-256 checksum and then the code, compressed with zstd. The checksum also covers the
//! file's name, so one plugin's code cannot pass for another's.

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

/// Past this, the files that have gone unused for longest are deleted.
const LARGEST: u64 = 512 << 20;
const COMPRESSION_LEVEL: i32 = 3;

pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// Logs why, if the folder cannot be used.
    pub fn open(folder: &Path) -> Option<Self> {
        // Pruning deletes whatever it finds, so the files have a folder of their own.
        let cache = Self {
            folder: folder.join("compiled"),
        };
        cache
            .check_folder()
            .inspect_err(|error| cache.warn(error, "compiled plugins are not cached (cache.path)"))
            .ok()?;
        Some(cache)
    }

    /// The code for the plugin file with this digest, unless the cache lacks it or its copy is damaged.
    pub fn load(&self, engine: &Engine, digest: &str) -> Option<Component> {
        let name = file_name(engine, digest);
        let path = self.folder.join(&name);
        let contents = fs::read(&path).ok()?;
        let component = verify_and_load(engine, &name, &contents)
            .inspect_err(|error| {
                self.warn(error, "a cached plugin is damaged, and is compiled again")
            })
            .ok()?;
        // Pruning goes by this time. At worst the file is pruned early.
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(component)
    }

    pub fn save(&self, engine: &Engine, digest: &str, component: &Component) {
        match self.write(&file_name(engine, digest), component) {
            Ok(()) => self.prune(),
            Err(error) => self.warn(&error, "a compiled plugin is not cached (cache.path)"),
        }
    }

    fn check_folder(&self) -> wasmtime::Result<()> {
        let folder = &self.folder;
        folder.parent().map_or(Ok(()), fs::create_dir_all)?;
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let found = folder.metadata()?;
        let own_user = tempfile::tempfile_in(folder)?.metadata()?.uid();
        ensure!(
            found.uid() == own_user && found.mode() & 0o022 == 0,
            "another user can write to {}",
            folder.display()
        );
        Ok(())
    }

    fn write(&self, name: &str, component: &Component) -> wasmtime::Result<()> {
        let compressed = zstd::encode_all(&component.serialize()?[..], COMPRESSION_LEVEL)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        draft.write_all(&checksum(name, &compressed))?;
        draft.write_all(&compressed)?;
        draft.persist(self.folder.join(name))?;
        Ok(())
    }

    fn prune(&self) {
        let entries = walkdir::WalkDir::new(&self.folder).into_iter().flatten();
        let mut files: Vec<_> = entries
            .filter_map(|entry| {
                Some((
                    entry.metadata().ok().filter(fs::Metadata::is_file)?,
                    entry.into_path(),
                ))
            })
            .collect();
        files.sort_by_key(|(file, _)| std::cmp::Reverse(file.mtime()));
        let mut total = 0;
        for (file, path) in files {
            total += file.len();
            if total > LARGEST {
                // Another host may be pruning too.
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

/// Differs with the plugin, this program's version, and all of the engine that shapes the code.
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
    // SAFETY: Only this user can write to the folder, and the checksum shows that these are the bytes
    // that `Component::serialize` gave.
    unsafe { Component::deserialize(engine, code) }
}
