//! Writing a new plugin from the templates, with its own copy of the SDK and the contract.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use include_dir::{Dir, DirEntry, include_dir};

use super::{Language, Project, check_name};
use crate::plugins::sandbox::Export;

/// Each folder is a layer. `NAME.tmpl` is written as `NAME`, since `cargo package` leaves out some names.
static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/assets/templates");
const STARTER: &str = "starter";

type Files = BTreeMap<PathBuf, String>;

impl Project {
    /// Without a `name` it is called after its folder.
    pub fn create(
        folder: &Path,
        name: Option<String>,
        language: Language,
        export: Export,
    ) -> Result<Self> {
        let name = name.unwrap_or_else(|| name_after(folder));
        check_name(&name)?;
        let project = Self {
            name,
            language,
            exports: vec![export],
            folder: folder.to_owned(),
        };
        write(project.files(export)).map(|()| project)
    }

    fn files(&self, export: Export) -> Files {
        let language = self.language;
        let mut files = Files::new();
        for layer in [
            "plugin".to_owned(),
            export.to_string(),
            language.to_string(),
            format!("{language}-{export}"),
        ] {
            files.extend(layer_at(&layer, &self.folder));
        }
        let source = match language {
            Language::Rust => "src/lib.rs",
            Language::Python => "app.py",
            Language::Js => "index.js",
        };
        let sdk = self.folder.join("sdk");
        for (_, text) in files.iter_mut().filter(|(path, _)| !path.starts_with(&sdk)) {
            *text = (text
                .replace("{{name}}", &self.name)
                .replace("{{source}}", source))
            .replace("{{language}}", &language.to_string())
            .replace("{{export}}", &export.to_string());
        }
        files
    }
}

/// Writes a configuration, and a handler that it routes to.
pub fn init(folder: &Path, language: Language) -> Result<Project> {
    let (name, exports) = (STARTER.to_owned(), vec![Export::Handler]);
    let project = Project {
        name,
        language,
        exports,
        folder: folder.join("plugins").join(STARTER),
    };
    let mut files = project.files(Export::Handler);
    // Its tests then find the configuration above it.
    files.remove(&project.folder.join("wharfage.toml"));
    files.extend(layer_at("init", folder));
    write(files).map(|()| project)
}

fn layer_at(layer: &str, folder: &Path) -> Files {
    let (mut files, mut entries) = (Files::new(), Vec::from_iter(TEMPLATES.get_entry(layer)));
    while let Some(entry) = entries.pop() {
        match entry {
            DirEntry::Dir(inner) if !inner.path().ends_with("__pycache__") => {
                entries.extend(inner.entries())
            }
            DirEntry::File(file)
                if let (Ok(path), Some(text)) =
                    (file.path().strip_prefix(layer), file.contents_utf8()) =>
            {
                let path = path
                    .to_string_lossy()
                    .trim_end_matches(".tmpl")
                    .replace("dot-", ".");
                files.insert(folder.join(path), text.to_owned());
            }
            _ => {}
        }
    }
    files
}

/// A README or .gitignore that is there already is kept. Any other file in the way stops it all.
fn write(mut files: Files) -> Result<()> {
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    files.retain(|path, _| {
        !(exists(path) && (path.ends_with("README.md") || path.ends_with(".gitignore")))
    });
    if let Some(taken) = files
        .keys()
        .filter(|path| exists(path))
        .min_by_key(|path| !path.ends_with("wharfage.toml"))
    {
        bail!(
            "{} exists already, so nothing was written; choose another folder",
            taken.display()
        );
    }
    files.iter().try_for_each(|(path, text)| {
        let written = path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(path, text));
        written.with_context(|| format!("cannot write {}", path.display()))
    })
}

fn name_after(folder: &Path) -> String {
    let whole = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let last = whole
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let words = last
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty());
    let name: String = words
        .collect::<Vec<_>>()
        .join("-")
        .chars()
        .take(57)
        .collect();
    if check_name(&name).is_ok() {
        name
    } else {
        format!("plugin-{name}").trim_end_matches('-').to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_gives_a_usable_name() {
        let names = ["a/Order Picker", "2fa", "żółw.v2", "ужин", "my_plugin/"]
            .map(|folder| name_after(Path::new(folder)));
        assert_eq!(
            names,
            ["order-picker", "plugin-2fa", "w-v2", "plugin", "my_plugin"]
        );
    }
}
