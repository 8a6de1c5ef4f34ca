//! The audit log's query and reply.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// Which page of the audit log to list.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    pub queue: Option<String>,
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
}
