//! What is on disk but not in effect.

use crate::{
    config::{Draft, Standing},
    model::text,
};

/// Health and the log name this many problems of each kind, and count the rest.
const MAX_NAMED: usize = 5;

/// The parts of the files that did not take effect. Each entry names a file or a key, and a cause.
#[derive(Clone, Default, PartialEq)]
pub struct LeftOut {
    /// An earlier version serves in place of each of these.
    pub(super) outdated: Vec<String>,
    /// The tasks of these included files are held.
    unusable: Vec<String>,
    /// These included files are waiting for their plugins to be compiled.
    pub(super) compiling: Vec<String>,
}

impl LeftOut {
    pub(super) fn of(draft: &Draft) -> Self {
        let mut left_out = Self::default();
        if let Some(errors) = draft.report.errors() {
            let what = if draft.standing == Standing::Current {
                "version"
            } else {
                "configuration"
            };
            left_out
                .outdated
                .push(format!("the old {what} is still serving: {errors}"));
        }
        if !draft.needs_restart.is_empty() {
            left_out.outdated.push(format!(
                "a restart is needed for {}",
                draft.needs_restart.join(", ")
            ));
        }
        for file in &draft.config.files.included {
            let name = &file.file.name;
            match (file.standing, file.report.errors()) {
                (Standing::Current, _) => {}
                (_, None) => left_out.compiling.push(name.clone()),
                (Standing::LastGood, Some(errors)) => {
                    left_out.outdated.push(format!(
                        "the last good version of {name} is still serving: {errors}"
                    ));
                }
                (Standing::Unusable, Some(errors)) => left_out
                    .unusable
                    .push(format!("the tasks of {name} are held: {errors}")),
            }
        }
        left_out
    }

    /// Returns what is left out when a reload has been refused as a whole.
    pub(super) fn with_refusal(self, cause: &str) -> Self {
        Self {
            outdated: vec![format!("the old configuration is still serving: {cause}")],
            ..self
        }
    }

    pub fn describe_unusable(&self) -> Option<String> {
        list(&self.unusable)
    }

    pub fn describe_outdated(&self) -> Option<String> {
        list(&self.outdated)
    }

    pub fn describe_compiling(&self) -> Option<String> {
        list(&self.compiling).map(|files| format!("compiling the plugins of {files}"))
    }

    /// Describes all that someone must put right.
    pub(super) fn describe(&self) -> Option<String> {
        list(&[&self.unusable[..], &self.outdated].concat())
    }

    pub(super) fn problems_not_in(&self, before: &Self) -> Vec<String> {
        let is_new = |problem: &&String| {
            !before.unusable.contains(problem) && !before.outdated.contains(problem)
        };
        self.unusable
            .iter()
            .chain(&self.outdated)
            .filter(is_new)
            .cloned()
            .collect()
    }
}

fn list(entries: &[String]) -> Option<String> {
    let (named, rest) = entries.split_at(entries.len().min(MAX_NAMED));
    let mut named = named.to_vec();
    if !rest.is_empty() {
        named.push(format!(
            "and {}",
            text::count(rest.len() as u64, "more file", "more files")
        ));
    }
    (!named.is_empty()).then(|| named.join("; "))
}
