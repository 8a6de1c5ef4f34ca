//! The queries, request and replies for the archive.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{LetterReply, RetriedTaskReply};

/// Which archive files to list. A label is given as `label.NAME=VALUE`.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ArchiveQuery {
    /// A work queue, which need not be configured any more.
    pub queue: Option<String>,
    pub partner: Option<String>,
    pub task_type: Option<String>,
    pub category: Option<String>,
    /// Words that must each be in the reason, properties, headers, body or file's name.
    pub search: Option<String>,
    /// The earliest time of archiving: RFC 3339, a date, or how long ago, such as 2h.
    pub since: Option<String>,
    pub until: Option<String>,
    /// 50 by default, and at most 1000.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

/// A page of archive files, newest first.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ArchiveFiles)]
pub struct ArchiveFilesReply {
    pub files: Vec<ArchiveFileReply>,
    /// Null on the last page. A search stops after a few seconds, so any page can be short.
    pub next: Option<String>,
    /// Which files could not be read.
    pub warning: Option<String>,
}

/// The outline of an archive file.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = ArchiveFile)]
pub struct ArchiveFileReply {
    /// Its path within the archive.
    pub file: String,
    pub archived_at: Option<String>,
    pub queue: Option<String>,
    pub task_type: Option<String>,
    pub partner: Option<String>,
    pub category: String,
    pub reason: String,
    pub task_id: Option<String>,
    pub labels: BTreeMap<String, String>,
}

/// Names an archive file.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ArchiveFileQuery {
    /// Its path as the list gives it, or as a task's `archiveFile` does.
    pub file: String,
}

/// An archive file, with its letter.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = ArchivedLetter)]
pub struct ArchivedLetterReply {
    pub file: String,
    pub archived_at: Option<String>,
    pub queue: Option<String>,
    pub letter: LetterReply,
}

/// A request to publish archived messages again.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = Restore)]
pub struct RestoreRequest {
    /// From 1 to 1000 paths.
    pub files: Vec<String>,
    /// A configured queue. By default, each message returns to the queue that it came from.
    pub queue: Option<String>,
    /// If true, the messages become dead letters again, and do not run.
    #[serde(default)]
    pub to_dlq: bool,
}

/// The result of a restore.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Restored)]
pub struct RestoreReply {
    pub success: bool,
    pub restored_count: u64,
    pub message: String,
    /// The restored tasks, which their queues' histories follow from here.
    pub tasks: Vec<RetriedTaskReply>,
}
