//! The request and replies for redrive jobs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Selection;
use crate::storage::store::{Counts, JobState};

/// A request to start a redrive job.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = StartRedrive)]
pub struct StartRedriveRequest {
    #[serde(default)]
    pub filter: Selection,
    /// A rate such as "50/s", which is the default.
    pub rate: Option<String>,
    /// The job stops when more than this share of its latest letters fail again. 20 by default.
    pub max_failure_percent: Option<u32>,
    /// Limits the job to this many of the oldest letters.
    pub max_messages: Option<u32>,
}

/// A queue's latest redrive jobs.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Redrives)]
pub struct RedrivesReply {
    pub redrives: Vec<RedriveReply>,
}

/// A redrive job, and its progress.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Redrive)]
pub struct RedriveReply {
    pub id: String,
    pub state: JobState,
    /// Why the job stopped, or what keeps it from going on.
    pub note: Option<String>,
    /// The job's filter, in words.
    pub selection: String,
    pub partner: Option<String>,
    pub rate: String,
    pub max_failure_percent: u32,
    pub total: u64,
    #[serde(flatten)]
    pub counts: Counts,
    pub started_by: String,
    pub started_at: String,
    pub message: String,
}
