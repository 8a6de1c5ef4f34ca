//! The requests that act on a dead-letter queue, and their replies.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::Selection;
use crate::dlq::ActionCounts;

/// The body for a route that takes no arguments.
#[derive(Serialize, Deserialize)]
pub struct EmptyRequest {}

/// The ids of the letters or trackers to act on.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Ids)]
pub struct IdsRequest {
    pub ids: Vec<String>,
}

/// A request to retry every letter.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = RetryAll)]
pub struct RetryAllRequest {
    /// Limits the retry to this many of the oldest letters.
    pub max_messages: Option<u32>,
    /// Limits the retry to the letters that match.
    #[serde(default, skip_serializing_if = "Selection::is_everything")]
    pub filter: Selection,
    /// From the route `preview`, with the same filter. The request then touches exactly the letters
    /// that were counted there, or the answer is 409.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
}

/// A request to archive the letters that match a filter.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = ArchiveAll)]
pub struct ArchiveAllRequest {
    /// An empty filter chooses every letter.
    pub filter: Selection,
    /// From the route `preview`, with the same filter. The request then touches exactly the letters
    /// that were counted there, or the answer is 409.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// Limits the request to this many of the oldest letters.
    pub max_messages: Option<u32>,
}

/// A request to retry the letters in a range of positions.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = RetryByPosition)]
pub struct RetryByPositionRequest {
    pub start_position: u32,
    pub end_position: u32,
    /// If given, these must be the letters at those positions, or the answer is 409.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ids: Option<Vec<String>>,
}

/// A request to retry the letters that have a header.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = RetryByHeader)]
pub struct RetryByHeaderRequest {
    pub header_name: String,
    /// The value is compared as text, so "3" matches 3.
    pub header_value: serde_json::Value,
    /// Limits the retry to this many of the oldest letters.
    pub max_messages: Option<u32>,
}

/// A letter's new body. Exactly one of the fields must be given.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = Edit)]
pub struct EditRequest {
    /// The new body as JSON, which is sent as it is written.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub task_info: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
}

/// The result of a retry or an edit.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Retried)]
pub struct RetryReply {
    pub success: bool,
    pub retried_count: u64,
    pub message: String,
    /// The ids that were no longer in the queue.
    pub missing: Vec<String>,
    /// The first 1000 of the retried tasks, which the queue's history follows from here.
    #[serde(default)]
    pub tasks: Vec<RetriedTaskReply>,
}

/// A task whose letter has been retried.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = RetriedTask)]
pub struct RetriedTaskReply {
    pub id: String,
    pub partner: Option<String>,
    pub letter_id: String,
    /// The retry has had a result once the task's `updatedAt` is later than this.
    pub retried_at: String,
}

/// The result of archiving letters.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Archived)]
pub struct ArchiveReply {
    pub success: bool,
    pub archived_count: u64,
    pub message: String,
    /// The ids that were no longer in the queue.
    pub missing: Vec<String>,
}

/// A request to treat each letter as its category says.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = Process)]
pub struct ProcessRequest {
    /// If true, the reply says what would be done, and nothing changes.
    pub dry_run: Option<bool>,
    /// From a dry run. The request then does exactly what that run planned, or the answer is 409.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// Limits the request to this many of the oldest letters.
    pub max_messages: Option<u32>,
}

/// The result of treating each letter as its category says.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Processed)]
pub struct ProcessReply {
    pub success: bool,
    pub dry_run: bool,
    pub retried_count: u64,
    pub archived_count: u64,
    pub kept_count: u64,
    /// How many letters of each category were looked at.
    pub categories: BTreeMap<String, u64>,
    /// What was chosen for the letters of each category.
    pub actions: BTreeMap<String, ActionCounts>,
    /// A dry run has this. Send it with the real request.
    #[serde(default)]
    pub preview: Option<String>,
    pub message: String,
}

/// A request to delete every letter.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Purge)]
pub struct PurgeRequest {
    /// This must be true.
    pub confirm: Option<bool>,
    /// From the route `preview`, with no filter. The request then touches exactly the letters
    /// that were counted there, or the answer is 409.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
}

/// The result of a purge.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Purged)]
pub struct PurgeReply {
    pub success: bool,
    pub purged_count: u64,
    pub message: String,
}

/// The result of resuming a queue's scans.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Rescanned)]
pub struct RescanReply {
    pub success: bool,
    pub message: String,
}
