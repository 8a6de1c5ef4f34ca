//! `include`: the patterns that name further files of plugins, routes and tokens.

use std::{
    collections::HashSet,
    path::{Component, Path, PathBuf},
};

use glob::MatchOptions;

use super::item::Item;

/// One entry of `include`.
#[derive(Clone, Debug)]
pub struct Include {
    /// The folders before the first wildcard, as they are written.
    written_folder: PathBuf,
    /// The same folder, as an absolute path.
    folder: PathBuf,
    /// The rest of the pattern.
    rest: String,
}

/// A file that `include` names.
#[derive(Clone, PartialEq)]
pub struct IncludedPath {
    pub path: PathBuf,
    /// The path as it is shown, from the main file's folder, such as `partners/acme.toml`.
    pub name: String,
    /// The part of the path that tells the file from the pattern's others, such as `acme`.
    pub label: String,
}

/// A name that starts with a dot is an editor's copy, or one of the folders that Kubernetes keeps
/// behind a mount.
const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

impl Include {
    pub(super) fn read(item: &Item) -> Option<Self> {
        item.parse("is not a pattern of files", |written| {
            if written.contains('\\') {
                return Err("write a path with /".to_owned());
            }
            let parts: Vec<_> = Path::new(written).components().collect();
            let last = parts
                .len()
                .checked_sub(1)
                .ok_or("write it as \"partners/*.toml\"")?;
            let is_wild = |part: &Component| has_wildcard(&part.as_os_str().to_string_lossy());
            let (folder, rest) = parts.split_at(parts.iter().position(is_wild).unwrap_or(last));
            let written_folder: PathBuf = folder.iter().collect();
            let rest = rest.iter().collect::<PathBuf>().display().to_string();
            glob::Pattern::new(&rest).map_err(|error| error.msg.to_owned())?;
            Ok(Self {
                folder: item.resolve_path(&written_folder.to_string_lossy()),
                written_folder,
                rest,
            })
        })
    }

    /// Returns the file that this pattern would find for `stem`, if it has exactly one `*`.
    pub fn path_for(&self, stem: &str) -> Option<IncludedPath> {
        let within = self.rest.replacen('*', stem, 1);
        (within != self.rest && !has_wildcard(&within)).then(|| self.included(Path::new(&within)))
    }

    /// Returns the folder that the pattern's wildcard looks in, as it is written, if that does not
    /// exist.
    pub fn missing_folder(&self) -> Option<&Path> {
        (has_wildcard(&self.rest) && !self.folder.exists()).then_some(&self.written_folder)
    }

    pub(super) fn is_above(&self, file: &IncludedPath) -> bool {
        file.path.starts_with(&self.folder)
    }

    /// Returns the matching files in the order of their paths. A path with no wildcard is returned
    /// even if it is missing, and so is a folder that cannot be listed. Reading it gives the
    /// reason.
    fn find(&self) -> Vec<IncludedPath> {
        if !has_wildcard(&self.rest) {
            return vec![self.included(Path::new(&self.rest))];
        }
        let folder = glob::Pattern::escape(&self.folder.to_string_lossy());
        let pattern = Path::new(&folder).join(&self.rest);
        let mut found = Vec::new();
        for entry in glob::glob_with(&pattern.to_string_lossy(), OPTIONS)
            .into_iter()
            .flatten()
        {
            let path = match entry {
                Ok(path) if path.is_dir() => continue,
                Ok(path) => path,
                Err(error) => error.path().to_owned(),
            };
            found.push(self.included(path.strip_prefix(&self.folder).unwrap_or(&path)));
        }
        found
    }

    fn included(&self, within: &Path) -> IncludedPath {
        IncludedPath {
            path: self.folder.join(within),
            name: self.written_folder.join(within).display().to_string(),
            label: within.with_extension("").display().to_string(),
        }
    }
}

fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// Returns each file that the patterns match, once. The main file is never among them.
pub fn find_included(patterns: &[Include], main_file: &Path) -> Vec<IncludedPath> {
    let mut seen: HashSet<_> = std::path::absolute(main_file).into_iter().collect();
    let found = patterns.iter().flat_map(Include::find);
    found
        .filter(|file| seen.insert(file.path.clone()))
        .collect()
}
