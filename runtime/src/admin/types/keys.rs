//! The requests and replies for the blocked keys of an ordered queue.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// Which blocked keys to list.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct KeysQuery {
    pub partner: Option<String>,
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
