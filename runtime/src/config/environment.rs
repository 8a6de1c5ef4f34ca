//! The environment variables and the files that a configuration's values can come from.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use super::{Problem, Span, dotenv, key::MIB};
use crate::model::text;

/// The largest file of configuration, secrets or certificates that a configuration may name.
const MAX_FILE_BYTES: usize = 4 * MIB;

/// Where a configuration is on disk.
#[derive(Clone)]
pub struct Location {
    pub file: PathBuf,
    /// The files of `--env-file`. A later file overrides an earlier one.
    pub env_files: Vec<PathBuf>,
}

/// The values of variables, and of files that have been read already.
#[derive(Default)]
pub struct Environment {
    pub(super) variables: BTreeMap<String, String>,
    /// A file that is not here is read from disk.
    pub(super) files: BTreeMap<PathBuf, String>,
}

impl From<PathBuf> for Location {
    fn from(file: PathBuf) -> Self {
        Self {
            file,
            env_files: Vec::new(),
        }
    }
}

impl Location {
    /// Returns the files of `--env-file`, or else the `.env` beside the configuration.
    pub fn variable_files(&self) -> Vec<PathBuf> {
        if self.env_files.is_empty() {
            return vec![self.file.with_file_name(".env")];
        }
        self.env_files.clone()
    }
}

impl Environment {
    /// Reads the files of variables. The process's own variables override theirs.
    pub fn load(location: &Location) -> (Self, Vec<Problem>) {
        let mut environment = Self::default();
        let mut problems = Vec::new();
        // A `.env` need not exist, but a file that the user has named must.
        for file in &location.env_files {
            if !file.exists() || file.is_dir() {
                let span = Span::Elsewhere(file.display().to_string());
                problems.push(Problem::error(span, "there is no such file (--env-file)"));
            }
        }
        for file in location.variable_files() {
            let (variables, found) = dotenv::load(&file);
            environment.variables.extend(variables);
            problems.extend(found);
        }
        for (name, value) in std::env::vars_os() {
            if let Ok(name) = name.into_string()
                && let Ok(value) = value.into_string()
            {
                environment.variables.insert(name, value);
            }
        }
        (environment, problems)
    }

    pub(super) fn read_file(&self, path: &Path) -> Result<String, String> {
        match self.files.get(path) {
            Some(contents) => Ok(contents.clone()),
            None => read_text(path),
        }
    }
}

/// Reads a text file that a configuration names.
pub(super) fn read_text(path: &Path) -> Result<String, String> {
    // Opening a named pipe would wait for ever.
    let metadata = path.metadata().map_err(|error| error.to_string())?;
    if !metadata.is_file() {
        return Err("it is not a plain file".to_owned());
    }
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!("it is over {}", text::size(MAX_FILE_BYTES)));
    }
    Ok(text::decode_file(&bytes)?.into_owned())
}

#[cfg(test)]
impl<const N: usize> From<[(&str, &str); N]> for Environment {
    fn from(variables: [(&str, &str); N]) -> Self {
        let owned = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        Self {
            variables: BTreeMap::from(owned),
            files: BTreeMap::new(),
        }
    }
}
