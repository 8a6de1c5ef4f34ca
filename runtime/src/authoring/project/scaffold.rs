//! Writes a new plugin from the templates, with its own copy of the SDK and of the WIT contract.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use include_dir::{Dir, DirEntry, include_dir};

use super::{Language, MAX_NAME_LENGTH, Project, check_name};
use crate::plugins::sandbox::Export;

/// Each folder of templates is a layer, and a plugin is made of several layers. `NAME.tmpl` is
/// written as `NAME`, and `dot-NAME` as `.NAME`, because `cargo package` leaves out some names.
static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/runtime/assets/templates");
/// The name of the plugin that [`init`] writes.
const STARTER_NAME: &str = "starter";
/// This goes in front of a folder's name that is not a valid name for a plugin.
const NAME_PREFIX: &str = "plugin-";

/// The text of each file to write, by its path.
pub(super) type Files = BTreeMap<PathBuf, String>;

impl Project {
    /// Writes a new plugin into `folder`. Without a `name`, the plugin is named after the folder.
    pub fn create(
        folder: &Path,
        name: Option<String>,
        language: Language,
        export: Export,
    ) -> Result<Self> {
        let name = name.unwrap_or_else(|| name_from_folder(folder));
        check_name(&name)?;
        let project = Self {
            name,
            language,
            exports: vec![export],
            target: None,
            folder: folder.to_owned(),
        };
        write_files(project.template_files(export))?;
        Ok(project)
    }

    /// Returns the plugin's files, with their placeholders filled in. A later layer overrides an
    /// earlier layer.
    pub(super) fn template_files(&self, export: Export) -> Files {
        let language = self.language;
        let mut files = Files::new();
        for layer in [
            "plugin".to_owned(),
            export.to_string(),
            language.to_string(),
            format!("{language}-{export}"),
        ] {
            files.extend(layer_files(&layer, &self.folder));
        }
        let sdk = self.folder.join("sdk");
        for (path, text) in &mut files {
            if !path.starts_with(&sdk) {
                *text = text
                    .replace("{{name}}", &self.name)
                    .replace("{{source}}", language.source_file())
                    .replace("{{unit_tests}}", language.unit_test_command())
                    .replace("{{language}}", &language.to_string())
                    .replace("{{export}}", &export.to_string());
            }
        }
        files
    }
}

/// Writes a configuration, and a handler plugin that the configuration routes to.
pub fn init(folder: &Path, language: Language) -> Result<Project> {
    let project = Project {
        name: STARTER_NAME.to_owned(),
        language,
        exports: vec![Export::Handler],
        target: None,
        folder: folder.join("plugins").join(STARTER_NAME),
    };
    let mut files = project.template_files(Export::Handler);
    // Without a configuration of its own, the plugin's tests find the configuration above it.
    files.remove(&project.folder.join("wharfage.toml"));
    files.extend(layer_files("init", folder));
    files.insert(
        folder.join("wharfage.schema.json"),
        crate::config::json_schema(),
    );
    write_files(files)?;
    Ok(project)
}

/// Returns the files of one layer of the templates, with the paths that they will have in `folder`.
fn layer_files(layer: &str, folder: &Path) -> Files {
    let mut files = Files::new();
    let mut entries = Vec::from_iter(TEMPLATES.get_entry(layer));
    while let Some(entry) = entries.pop() {
        match entry {
            DirEntry::Dir(inner) if inner.path().ends_with("__pycache__") => {}
            DirEntry::Dir(inner) => entries.extend(inner.entries()),
            DirEntry::File(file) => {
                if let Ok(path) = file.path().strip_prefix(layer)
                    && let Some(text) = file.contents_utf8()
                {
                    let path = path
                        .to_string_lossy()
                        .trim_end_matches(".tmpl")
                        .replace("dot-", ".");
                    files.insert(folder.join(path), text.to_owned());
                }
            }
        }
    }
    files
}

/// Writes `files`, and overwrites nothing. An existing README or .gitignore is kept. If any other
/// file exists already, nothing is written.
fn write_files(mut files: Files) -> Result<()> {
    files.retain(|path, _| !(is_optional(path) && exists(path)));
    // The error names wharfage.toml in preference to any other file.
    let existing = files.keys().filter(|path| exists(path));
    if let Some(path) = existing.min_by_key(|path| !path.ends_with("wharfage.toml")) {
        bail!(
            "{} exists already, so nothing was written; choose another folder",
            path.display()
        );
    }
    for (path, text) in &files {
        write_file(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn is_optional(path: &Path) -> bool {
    path.ends_with("README.md") || path.ends_with(".gitignore")
}

/// Unlike [`Path::exists`], this is also true of a symbolic link that leads nowhere.
pub(super) fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub(super) fn write_file(path: &Path, text: &str) -> io::Result<()> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    fs::write(path, text)
}

/// Makes a valid name for a plugin from the name of its folder.
fn name_from_folder(folder: &Path) -> String {
    let full_path = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let folder_name = full_path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let words: Vec<_> = folder_name
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
        .collect();
    let max_length = MAX_NAME_LENGTH - NAME_PREFIX.len();
    let name: String = words.join("-").chars().take(max_length).collect();
    if check_name(&name).is_ok() {
        return name;
    }
    let prefixed = format!("{NAME_PREFIX}{name}");
    prefixed.trim_end_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_gives_a_usable_name() {
        let names = ["a/Order Picker", "2fa", "żółw.v2", "ужин", "my_plugin/"]
            .map(|folder| name_from_folder(Path::new(folder)));
        assert_eq!(
            names,
            ["order-picker", "plugin-2fa", "w-v2", "plugin", "my_plugin"]
        );
    }
}
