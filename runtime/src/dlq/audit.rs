//! Describes a request and its outcome for the audit log.

use sha2::{Digest, Sha256};

use super::{MatchingLetters, Outcome, Request};
use crate::{config::Queue, model::text, storage::store::Change};

/// What the audit log calls a request. The names are stored, and are part of the API.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "camelCase")]
pub enum AuditAction {
    RetryAll,
    ArchiveAll,
    RetryByPosition,
    RetryByHeader,
    Retry,
    Edit,
    Archive,
    Process,
    Purge,
    Rescan,
}

impl Request {
    /// Returns the request's filter in words, if it has one.
    pub(super) fn selection(&self) -> Option<String> {
        match self {
            Self::RetryMatching(matching) | Self::ArchiveMatching(matching) => {
                matching.description.clone()
            }
            Self::RetryByHeader { name, value, .. } => Some(format!("header {name} {value}")),
            _ => None,
        }
    }

    /// Returns the action and the detail for the audit log.
    pub(super) fn describe(&self) -> (AuditAction, String) {
        match self {
            Self::RetryAll { max_letters } => (AuditAction::RetryAll, describe_limit(*max_letters)),
            Self::RetryMatching(matching) => (AuditAction::RetryAll, matching.describe()),
            Self::ArchiveMatching(matching) => (AuditAction::ArchiveAll, matching.describe()),
            Self::RetryPositions { start, end, .. } => {
                (AuditAction::RetryByPosition, format!("{start} to {end}"))
            }
            Self::RetryByHeader {
                name,
                value,
                max_letters,
            } => {
                let limit = describe_limit(*max_letters);
                (
                    AuditAction::RetryByHeader,
                    format!("{name} = {value} {limit}"),
                )
            }
            Self::Retry { ids } => (AuditAction::Retry, ids.join(" ")),
            Self::Edit { id, body } => {
                let hash = hex::encode(Sha256::digest(body));
                (
                    AuditAction::Edit,
                    format!("{id}, to a body with sha256 {hash}"),
                )
            }
            Self::Archive { ids } => (AuditAction::Archive, ids.join(" ")),
            Self::Process { max_letters, .. } => {
                (AuditAction::Process, describe_limit(*max_letters))
            }
            Self::Purge(_) => (AuditAction::Purge, String::new()),
            Self::ResumeScans => (AuditAction::Rescan, String::new()),
        }
    }
}

impl MatchingLetters {
    fn describe(&self) -> String {
        let description = self.description.as_deref().unwrap_or("every letter");
        format!("{description} {}", describe_limit(self.max_letters))
    }
}

fn describe_limit(limit: Option<u32>) -> String {
    match limit {
        Some(limit) => format!("at most {limit}"),
        None => String::new(),
    }
}

impl Outcome {
    /// Returns the number of letters that have left the queue.
    pub(super) fn removed(&self) -> u64 {
        self.results.retried + self.results.archived + self.purged
    }

    /// Returns the audit log's entry for a request that had this outcome.
    pub(super) fn to_change(
        &self,
        actor: &str,
        action: AuditAction,
        queue: &Queue,
        detail: &str,
    ) -> Change {
        let mut parts = Vec::new();
        if action == AuditAction::Process {
            parts.push(format!(
                "{} retried, {} archived",
                self.results.retried, self.results.archived
            ));
        }
        if let Some(error) = &self.error {
            parts.push(format!("stopped part way: {error}"));
        }
        let detail = detail.trim();
        if !detail.is_empty() {
            parts.push(detail.to_owned());
        }
        Change {
            actor: actor.to_owned(),
            action: action.to_string(),
            queue: Some(queue.name.clone()),
            count: self.removed(),
            detail: parts.join("; "),
            summary: self.summarize(action),
            about: self.results.about.iter().cloned().collect(),
        }
    }

    fn summarize(&self, action: AuditAction) -> String {
        let mut letters = text::count(self.removed(), "letter", "letters");
        if let ([task], 1) = (&self.results.tasks[..], self.removed()) {
            letters += &format!(" (task {})", task.id);
        }
        let done = match action {
            AuditAction::Rescan => "resumed the scans of the dead letters".to_owned(),
            AuditAction::Purge => format!("purged {letters}"),
            AuditAction::Edit => format!("edited and retried {letters}"),
            AuditAction::Archive | AuditAction::ArchiveAll => format!("archived {letters}"),
            AuditAction::Process => format!(
                "processed {letters}: retried {} and archived {}",
                self.results.retried, self.results.archived
            ),
            AuditAction::Retry
            | AuditAction::RetryAll
            | AuditAction::RetryByPosition
            | AuditAction::RetryByHeader => format!("retried {letters}"),
        };
        match &self.error {
            Some(error) => format!("{done}, and stopped part way ({error})"),
            None => done,
        }
    }
}
