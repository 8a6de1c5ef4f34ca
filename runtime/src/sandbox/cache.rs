//! The folder of compiled code. What is in it runs outside the sandbox, so only the host may write there.

use std::{
    fs::DirBuilder,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::Path,
};

use wasmtime::{Cache, CacheConfig, ensure};

pub fn open(folder: &Path) -> Option<Cache> {
    let warn = |error: &wasmtime::Error| {
        let (folder, error) = (folder.display().to_string(), format!("{error:#}"));
        tracing::warn!(folder, error, "compiled plugins are not cached (cache.path)");
    };
    // wasmtime deletes whatever it does not know in its folder.
    open_own(&folder.join("compiled")).inspect_err(warn).ok()
}

fn open_own(folder: &Path) -> wasmtime::Result<Cache> {
    folder.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let (found, ours) = (folder.metadata()?, tempfile::tempfile_in(folder)?.metadata()?);
    ensure!(found.uid() == ours.uid() && found.mode() & 0o022 == 0, "another user can write to {}", folder.display());
    let mut config = CacheConfig::new();
    config.with_directory(std::path::absolute(folder)?);
    Cache::new(config)
}
