//! A plugin's source folder. This module finds and reads such folders, and its submodules write,
//! build and upgrade them.

mod build;
mod scaffold;
mod upgrade;

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, anyhow, ensure};
pub use build::RustTarget;
pub use scaffold::init;
pub use upgrade::Upgrade;
use walkdir::{DirEntry, WalkDir};

use crate::{model::text, plugins::sandbox::Export};

const MANIFEST: &str = "plugin.toml";
/// The build tools make these folders, so a change in them does not call for a build.
const GENERATED_FOLDERS: [&str; 2] = ["node_modules", "__pycache__"];
/// They make these too, but only beside the manifest. Elsewhere such a folder is the author's.
const GENERATED_TOP_FOLDERS: [&str; 2] = ["target", "types"];
const SOURCE_EXTENSIONS: [&str; 4] = ["rs", "py", "js", "ts"];
const MAX_NAME_LENGTH: usize = 64;

/// A language that a plugin can be written in.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
    #[value(alias = "typescript")]
    Ts,
}

impl Language {
    /// Returns the file at which a plugin's own code starts.
    fn source_file(self) -> &'static str {
        match self {
            Self::Rust => "src/lib.rs",
            Self::Python => "app.py",
            Self::Js => "index.js",
            Self::Ts => "index.ts",
        }
    }

    /// Returns the command that runs a new plugin's unit tests, once its packages are installed.
    pub fn unit_test_command(self) -> &'static str {
        match self {
            Self::Rust => "cargo test",
            Self::Python => ".venv/bin/pytest",
            Self::Js | Self::Ts => "npm test",
        }
    }
}

/// A plugin's source folder, with the settings in its plugin.toml.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Project {
    pub name: String,
    pub language: Language,
    pub exports: Vec<Export>,
    /// Only a Rust plugin has a choice of target.
    pub target: Option<RustTarget>,
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Project {
    /// Reads the plugin in `folder`, or else the plugins in its `plugins` folder.
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        folders_containing(folder, MANIFEST)
            .iter()
            .map(|folder| Self::read(folder))
            .collect()
    }

    fn read(folder: &Path) -> Result<Self> {
        let file = folder.join(MANIFEST);
        let mut project = Self::read_manifest(&file).with_context(|| file.display().to_string())?;
        project.folder = folder.to_owned();
        Ok(project)
    }

    fn read_manifest(file: &Path) -> Result<Self> {
        let bytes = std::fs::read(file)?;
        let decoded = text::decode_file(&bytes).map_err(|why| anyhow!(why))?;
        let source = text::with_line_feeds(&decoded);
        let project: Self =
            toml::from_str(&source).map_err(|error| anyhow!("{}", error.message()))?;
        ensure!(
            !project.exports.is_empty(),
            "`exports` needs \"handler\", \"classifier\" or both"
        );
        ensure!(
            project.target.is_none() || project.language == Language::Rust,
            "only a Rust plugin has a `target`"
        );
        check_name(&project.name)?;
        Ok(project)
    }

    /// Returns the path of the built plugin.
    pub fn output(&self) -> PathBuf {
        self.folder.join(format!("{}.wasm", self.name))
    }

    /// Returns a source file that has changed since the last build. It returns `None` if there is
    /// no such file, or if the plugin has not been built.
    pub fn changed_source(&self) -> Option<PathBuf> {
        let built_at = modified_at(&self.output())?;
        files_under(&self.folder).find(|path| {
            is_source_file(path) && modified_at(path).is_some_and(|time| time > built_at)
        })
    }

    pub fn absolute_folder(&self) -> Result<PathBuf> {
        Ok(Path::new(".").join(&self.folder).canonicalize()?)
    }
}

/// Returns the files in a folder that an author writes, and none that are hidden or generated.
pub fn files_under(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let is_here = folder.as_os_str().is_empty();
    let entries = WalkDir::new(if is_here { Path::new(".") } else { folder })
        .into_iter()
        .filter_entry(|entry| !is_hidden_or_generated(entry));
    let paths = entries.flatten().map(DirEntry::into_path);
    paths.map(|path| path.strip_prefix(".").unwrap_or(&path).to_owned())
}

fn modified_at(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

/// The plugin's own folder never counts, whatever its name is.
fn is_hidden_or_generated(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_beside = |file| entry.path().with_file_name(file).exists();
    let is_generated = GENERATED_FOLDERS.contains(&&*name)
        || (GENERATED_TOP_FOLDERS.contains(&&*name)
            && (is_beside(MANIFEST) || is_beside("Cargo.toml")));
    entry.depth() > 0 && (name.starts_with('.') || is_generated)
}

/// A unit test in a file of its own is no part of the built plugin.
fn is_source_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_unit_test = name.starts_with("test_") || name.contains(".test.");
    let extension = path.extension().and_then(OsStr::to_str);
    !is_unit_test && extension.is_some_and(|extension| SOURCE_EXTENSIONS.contains(&extension))
}

/// Finds the folders that contain `file`. The result is the first of these that exists:
///
/// 1. `folder` itself.
/// 2. The folders in `folder/plugins`, sorted by name.
/// 3. If `folder` is the current directory, the nearest folder above it.
pub fn folders_containing(folder: &Path, file: &str) -> Vec<PathBuf> {
    let folder = folder.strip_prefix(".").unwrap_or(folder);
    if folder.join(file).is_file() {
        return vec![folder.to_owned()];
    }
    let mut found = Vec::new();
    if let Ok(entries) = folder.join("plugins").read_dir() {
        for entry in entries.flatten() {
            let plugin = entry.path();
            if plugin.join(file).is_file() {
                found.push(plugin);
            }
        }
    }
    found.sort();
    if found.is_empty() && folder.as_os_str().is_empty() {
        let current = std::env::current_dir().unwrap_or_default();
        if let Some(above) = current.ancestors().find(|above| above.join(file).is_file()) {
            found.push(above.to_owned());
        }
    }
    found
}

/// Checks a plugin's name, which must also be valid as the name of a crate, a package, a file, a
/// queue and a TOML table.
fn check_name(name: &str) -> Result<()> {
    let is_valid = name.len() <= MAX_NAME_LENGTH
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '_'));
    ensure!(
        is_valid,
        "\"{name}\" cannot name a plugin: start with a letter, and use up to {MAX_NAME_LENGTH} of \
         a-z, 0-9, - and _"
    );
    Ok(())
}
