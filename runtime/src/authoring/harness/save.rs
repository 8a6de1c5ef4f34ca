//! Saving an incident as a test case.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Error, Result, ensure};

use super::{Incident, Suite};
use crate::model::text;

const RECORDINGS_FOLDER: &str = "recordings";

/// What saving a case has done.
pub struct SavedCase {
    pub name: String,
    pub recording_file: PathBuf,
    /// This is false if the file of cases had a case for the letter already. Nothing is then
    /// changed.
    pub is_new: bool,
}

impl Incident {
    /// Writes the incident to a file of its own, and adds a case for it to `cases_file`. The case
    /// expects the given outcome.
    pub fn save_as_case(
        &self,
        cases_file: &Path,
        letter_id: &str,
        outcome: &str,
    ) -> Result<SavedCase> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '.';
        ensure!(
            letter_id.chars().all(is_plain),
            "\"{letter_id}\" is not a letter's id"
        );
        let relative = format!("{RECORDINGS_FOLDER}/{letter_id}.json");
        let folder = cases_file.parent().unwrap_or(Path::new(""));
        let task = &self.recording.task;
        let day = &text::time(self.recording.ended_at)[..10];
        let mut saved = SavedCase {
            name: text::printable(&format!(
                "{} {}, which failed on {day}",
                task.task_type, task.id
            ))
            .trim()
            .to_owned(),
            recording_file: folder.join(&relative),
            is_new: false,
        };

        let mut source = read_if_present(cases_file)?;
        let before = Suite::parse(cases_file, &source)?;
        let same = before
            .cases
            .iter()
            .find(|case| case.recording.as_deref() == Some(Path::new(&relative)));
        if let Some(case) = same {
            saved.name.clone_from(&case.name);
            return Ok(saved);
        }
        let name = toml::Value::from(saved.name.as_str());
        let separator = if source.trim().is_empty() { "" } else { "\n\n" };
        let case = format!(
            "{separator}[[cases]]\nname = {name}\nrecording = \"{relative}\"\n\
             expect = {{ outcome = \"{outcome}\" }}\n"
        );
        let line_ending = if source.contains("\r\n") {
            "\r\n"
        } else {
            "\n"
        };
        source.truncate(source.trim_end().len());
        source += &case.replace('\n', line_ending);
        Suite::parse(cases_file, &source).context("a [[cases]] table cannot be added to it")?;

        let json = serde_json::to_string_pretty(self)? + "\n";
        fs::create_dir_all(folder.join(RECORDINGS_FOLDER))
            .and_then(|()| fs::write(&saved.recording_file, json))
            .with_context(|| format!("cannot write {}", saved.recording_file.display()))?;
        fs::write(cases_file, source)
            .with_context(|| format!("cannot write {}", cases_file.display()))?;
        saved.is_new = true;
        Ok(saved)
    }
}

fn read_if_present(file: &Path) -> Result<String> {
    let read = || match fs::read(file) {
        Ok(bytes) => Ok(text::decode_file(&bytes).map_err(Error::msg)?.into_owned()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(Error::from(error)),
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}
