//! The requests and replies for the blocked keys of an ordered queue.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// Which blocked keys to list. A label of a key's first task is given as `label.NAME=VALUE`.
#[derive(Serialize, Deserialize, Default, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct KeysQuery {
    pub partner: Option<String>,
    pub task_type: Option<String>,
    /// RFC 3339, a date, or how long ago, such as 2h.
    pub since: Option<String>,
    pub until: Option<String>,
    /// Only this very key.
    pub key: Option<String>,
    pub limit: Option<u32>,
    pub offset: Option<u32>,
}

/// One page of a queue's blocked keys, oldest first.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = BlockedKeys)]
pub struct BlockedKeysReply {
    /// The queue's `order_by`, or null if the queue is not ordered.
    pub order_by: Option<String>,
    /// Whether this replica leaves the queue to another consumer.
    pub standing_by: bool,
    pub total: u64,
    pub keys: Vec<BlockedKeyReply>,
}

/// A key whose first task is in a wait queue.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = BlockedKey)]
pub struct BlockedKeyReply {
    pub key: String,
    pub partner: Option<String>,
    pub since: String,
    /// How many of the key's tasks are in wait queues, including the first.
    pub tasks: u64,
    /// The id of the first task.
    pub task_id: String,
    /// Why the first task has not finished.
    pub reason: String,
    /// When the first task was to come back, as of its last turn.
    pub due_at: String,
    /// These two are the first task's, as far as history has them.
    #[serde(default)]
    pub task_type: Option<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

/// The key to release.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schema(as = KeyRelease)]
pub struct ReleaseKeyRequest {
    pub key: String,
    pub partner: Option<String>,
    /// If this is given, the key is released only if this task is still its first.
    pub task_id: Option<String>,
}
