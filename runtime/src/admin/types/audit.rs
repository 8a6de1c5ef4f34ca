//! The audit log's query and reply.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::storage::store::Subject;

/// Which page of the audit log to list.
#[derive(Serialize, Deserialize, Default, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    pub queue: Option<String>,
    pub partner: Option<String>,
    pub task_type: Option<String>,
    /// RFC 3339, a date, or how long ago, such as 2h.
    pub since: Option<String>,
    pub until: Option<String>,
    /// Words to find in the actor, action, summary or detail.
    pub search: Option<String>,
    pub limit: Option<u32>,
    pub offset: Option<u32>,
}

/// A page of the audit log.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Audit)]
pub struct AuditReply {
    pub entries: Vec<AuditEntry>,
}

/// One change, and who made it.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub at: String,
    pub actor: String,
    pub action: String,
    pub queue: Option<String>,
    pub count: u64,
    pub detail: String,
    /// The change in words, with names in place of ids.
    #[serde(default)]
    pub summary: String,
    /// The kinds of task that it concerned.
    #[serde(default)]
    pub about: Vec<Subject>,
}
