//! The query and reply for what plugins have logged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// Which log lines to list. A label is given as `label.NAME=VALUE`, and only the lines of failed runs
/// have labels.
#[derive(Serialize, Deserialize, Default, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogsQuery {
    pub queue: Option<String>,
    pub partner: Option<String>,
    pub task_type: Option<String>,
    /// RFC 3339, a date, or how long ago, such as 2h.
    pub since: Option<String>,
    pub until: Option<String>,
    /// Words to find in the line or its task's id.
    pub search: Option<String>,
    pub plugin: Option<String>,
    /// A task's id.
    pub task: Option<String>,
    pub limit: Option<u32>,
    pub offset: Option<u32>,
}

/// A page of log lines.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Logs)]
pub struct LogsReply {
    pub lines: Vec<LogLine>,
    /// How many lines match, on all pages. The store's lines are counted up to 10,000.
    pub total: usize,
    /// Why lines may be missing.
    #[serde(default)]
    pub warning: Option<String>,
}

/// One line that a plugin logged.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogLine {
    pub at: String,
    pub level: String,
    pub plugin: String,
    pub partner: Option<String>,
    pub task: String,
    pub text: String,
    /// The line of a failed run has its attempt, and the digest of the version that ran.
    #[serde(default)]
    pub attempt: Option<u32>,
    #[serde(default)]
    pub plugin_digest: Option<String>,
    #[serde(default)]
    pub queue: Option<String>,
    #[serde(default)]
    pub task_type: Option<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}
