//! Replaces a plugin's copy of the SDK with the one that this program has.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    Language, Project, files_under,
    scaffold::{Files, exists, write_file},
};

/// The folder to which the old copy is moved, in case the author has changed it.
const BACKUP_FOLDER: &str = ".sdk-before-upgrade";
const CARGO_CONFIG: &str = ".cargo/config.toml";
/// These files hold no choice of the author's, so each is added if the plugin lacks it.
const ADDED_FILES: [&str; 2] = [CARGO_CONFIG, "vitest.config.js"];

/// What an upgrade did.
#[derive(serde::Serialize)]
pub struct Upgrade {
    /// Where the old copy is now. It is `None` if the copy was up to date, or was missing.
    pub backup: Option<PathBuf>,
    /// Whether any file was written.
    pub changed: bool,
    /// What the author can add to their own files, which an upgrade never edits.
    pub advice: Vec<&'static str>,
}

impl Project {
    pub fn upgrade(&self) -> Result<Upgrade> {
        let sdk = self.folder.join("sdk");
        ensure!(
            !sdk.is_symlink(),
            "{} is a link, so it is not this plugin's own copy",
            sdk.display()
        );
        let export = *self.exports.first().context("it exports nothing")?;
        let mut files = self.template_files(export);
        let mut upgrade = Upgrade {
            backup: None,
            changed: false,
            advice: Vec::new(),
        };
        for path in ADDED_FILES.map(|name| self.folder.join(name)) {
            if let Some(text) = files.get(&path).filter(|_| !exists(&path)) {
                write_file(&path, text)?;
                upgrade.changed = true;
            }
        }
        files.retain(|path, _| path.starts_with(&sdk));
        if !has_exactly(&sdk, &files) {
            upgrade.backup = self.replace_sdk(&sdk, &files)?;
            upgrade.changed = true;
        }
        upgrade.advice = self.advice();
        Ok(upgrade)
    }

    /// Writes the whole new copy before it moves the old one, so that a failure leaves that in
    /// place.
    fn replace_sdk(&self, sdk: &Path, files: &Files) -> Result<Option<PathBuf>> {
        let temporary = tempfile::Builder::new()
            .prefix(".upgrading-")
            .tempdir_in(self.absolute_folder()?)?;
        for (path, text) in files {
            write_file(
                &temporary.path().join(path.strip_prefix(&self.folder)?),
                text,
            )?;
        }
        let backup = exists(sdk).then(|| self.unused_backup_folder());
        if let Some(backup) = &backup {
            fs::rename(sdk, backup)?;
        }
        fs::rename(temporary.path().join("sdk"), sdk)?;
        Ok(backup)
    }

    fn unused_backup_folder(&self) -> PathBuf {
        let mut folder = self.folder.join(BACKUP_FOLDER);
        let mut number = 1;
        while exists(&folder) {
            number += 1;
            folder = self.folder.join(format!("{BACKUP_FOLDER}-{number}"));
        }
        folder
    }

    /// Returns the advice for each file that lacks what a new plugin's file has.
    fn advice(&self) -> Vec<&'static str> {
        let checks: &[(&str, &str, &str)] = match self.language {
            Language::Rust => &[
                (
                    "Cargo.toml",
                    "\"getrandom\"",
                    "For uuid, rand, chrono, jiff, log and tracing, give wharfage-sdk in Cargo.toml \
                     features = [\"getrandom\", \"chrono\", \"jiff\", \"log\", \"tracing\"]",
                ),
                (
                    CARGO_CONFIG,
                    "getrandom_backend",
                    "The feature getrandom needs, in .cargo/config.toml under \
                     [target.wasm32-unknown-unknown], \
                     rustflags = [\"--cfg\", 'getrandom_backend=\"custom\"']",
                ),
            ],
            Language::Python => &[(
                "pyproject.toml",
                "pythonpath",
                "For unit tests, add pytest to requirements.txt, and pythonpath = [\".\", \"sdk\"] to \
                 pyproject.toml under [tool.pytest.ini_options]",
            )],
            Language::Js | Language::Ts => &[(
                "package.json",
                "vitest",
                "For unit tests, run: npm install --save-dev vitest && npm pkg set scripts.test='vitest run'",
            )],
        };
        let has = |file: &str, word: &str| {
            fs::read_to_string(self.folder.join(file)).is_ok_and(|text| text.contains(word))
        };
        let lacking = checks.iter().filter(|(file, word, _)| !has(file, word));
        lacking.map(|(_, _, advice)| *advice).collect()
    }
}

/// Returns whether a folder has these files and no others. Git may have changed their line ends.
fn has_exactly(folder: &Path, files: &Files) -> bool {
    let is_same = |(path, text): (&PathBuf, &String)| {
        fs::read_to_string(path).is_ok_and(|found| found.lines().eq(text.lines()))
    };
    files.iter().all(is_same)
        && files_under(folder).filter(|path| path.is_file()).count() == files.len()
}
