//! A plugin's source folder: writing a new one, and building it.

mod build;
mod scaffold;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
pub use scaffold::init;

use crate::{model::text, plugins::sandbox::Export};

const MANIFEST: &str = "plugin.toml";
/// Made by the tools, so no change in them calls for a build.
const NOT_SOURCE: [&str; 4] = ["target", "node_modules", "__pycache__", "types"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
}

/// What its plugin.toml says.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Project {
    pub name: String,
    pub language: Language,
    pub exports: Vec<Export>,
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Project {
    /// The plugin in `folder`, or else those in its `plugins` folder.
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        holders(folder, MANIFEST)
            .iter()
            .map(|folder| Self::read(folder))
            .collect()
    }

    fn read(folder: &Path) -> Result<Self> {
        let file = folder.join(MANIFEST);
        let read = || {
            let bytes = std::fs::read(&file)?;
            let source =
                text::with_line_feeds(&text::decode_file(&bytes).map_err(|why| anyhow!(why))?);
            let project: Self =
                toml::from_str(&source).map_err(|error| anyhow!("{}", error.message()))?;
            ensure!(
                !project.exports.is_empty(),
                "`exports` needs \"handler\", \"classifier\" or both"
            );
            check_name(&project.name).map(|()| Self {
                folder: folder.to_owned(),
                ..project
            })
        };
        read().with_context(|| file.display().to_string())
    }

    pub fn output(&self) -> PathBuf {
        self.folder.join(format!("{}.wasm", self.name))
    }

    /// A source file that has changed since the last build.
    pub fn changed_source(&self) -> Option<PathBuf> {
        let built = self
            .output()
            .metadata()
            .and_then(|file| file.modified())
            .ok()?;
        let is_source = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            entry.depth() == 0 || !name.starts_with('.') && !NOT_SOURCE.contains(&&*name)
        };
        let files = walkdir::WalkDir::new(&self.folder)
            .into_iter()
            .filter_entry(is_source)
            .flatten();
        files.map(walkdir::DirEntry::into_path).find(|path| {
            path.extension().is_some_and(|ending| {
                ["rs", "py", "js", "ts"]
                    .iter()
                    .any(|source| ending == *source)
            }) && path
                .metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|changed| changed > built)
        })
    }
}

/// `folder` if it has `file`, and otherwise each folder in its `plugins` that has. Failing that, the present folder stands for
/// the nearest above it that has.
pub fn holders(folder: &Path, file: &str) -> Vec<PathBuf> {
    let folder = folder.strip_prefix(".").unwrap_or(folder);
    if folder.join(file).is_file() {
        return vec![folder.to_owned()];
    }
    let inside = folder
        .join("plugins")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let mut found: Vec<_> = inside
        .filter(|folder| folder.join(file).is_file())
        .collect();
    found.sort();
    if found.is_empty() && folder.as_os_str().is_empty() {
        let here = std::env::current_dir().unwrap_or_default();
        found.extend(
            here.ancestors()
                .find(|above| above.join(file).is_file())
                .map(Path::to_owned),
        );
    }
    found
}

/// It names a crate, a package, a file, a queue and a TOML table.
fn check_name(name: &str) -> Result<()> {
    let is_plain = name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '_'));
    ensure!(
        is_plain,
        "\"{name}\" cannot name a plugin: start with a letter, and use up to 64 of a-z, 0-9, - and _"
    );
    Ok(())
}
