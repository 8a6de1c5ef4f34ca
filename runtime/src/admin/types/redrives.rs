//! The request and replies for redrive jobs.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Selection;
use crate::storage::store::{Counts, JobState, Subject};

/// A request to start a redrive job.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = StartRedrive)]
pub struct StartRedriveRequest {
    #[serde(default)]
    pub filter: Selection,
    /// From the route `preview`, with the same filter. The request then touches exactly the letters
    /// that were counted there, or the answer is 409.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// A rate such as "50/s", which is the default.
    pub rate: Option<String>,
    /// The job stops when more than this share of its latest letters fail again. 20 by default.
    pub max_failure_percent: Option<u32>,
    /// Limits the job to this many of the oldest letters.
    pub max_messages: Option<u32>,
}

/// Which redrive jobs to list. The period applies to when they started.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RedrivesQuery {
    pub partner: Option<String>,
    pub task_type: Option<String>,
    /// RFC 3339, a date, or how long ago, such as 2h.
    pub since: Option<String>,
    pub until: Option<String>,
}

/// How a job has gone, as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RedriveOutcome {
    Running,
    /// It finished, and no letter failed again.
    Succeeded,
    PartlyFailed,
    /// It finished, and every letter that it sent failed again.
    Failed,
    /// It finished, and had to skip every letter.
    NothingSent,
    Stopped,
    Cancelled,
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
    #[serde(default)]
    #[schema(value_type = RedriveOutcome, required = false)]
    pub outcome: Option<RedriveOutcome>,
    /// The kinds of task among its letters.
    #[serde(default)]
    pub about: Vec<Subject>,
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
