//! The query and reply for what plugins have logged.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// Which log lines to list.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogsQuery {
    pub partner: Option<String>,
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
    /// How many lines match, on all pages.
    pub total: usize,
}

/// One line that a plugin logged.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    pub at: String,
    pub level: String,
    pub plugin: String,
    pub partner: Option<String>,
    pub task: String,
    pub text: String,
}
