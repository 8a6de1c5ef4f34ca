//! The queries, requests and replies for trackers.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

/// Which trackers to list. A label is given as `label.NAME=VALUE`.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TrackersQuery {
    pub queue: Option<String>,
    pub task_type: Option<String>,
    pub partner: Option<String>,
    /// A state, a stage, or `stuck`.
    pub status: Option<String>,
    /// One of the key's values.
    pub key: Option<String>,
    pub id: Option<String>,
    /// Leaves out trackers that last changed earlier. It is RFC 3339, a date, or how long ago, such
    /// as 2h.
    pub since: Option<String>,
    /// Leaves out trackers that were created later.
    pub until: Option<String>,
    pub limit: Option<u32>,
    pub offset: Option<u32>,
}

/// A page of trackers.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Trackers)]
pub struct TrackersReply {
    pub trackers: Vec<TrackerReply>,
    /// How many trackers match, on all pages.
    pub total: i64,
}

/// The record of one key of a tracked route.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Tracker)]
pub struct TrackerReply {
    pub id: String,
    pub queue: String,
    pub task_type: String,
    pub partner: Option<String>,
    pub key: Vec<String>,
    /// `processing`, `processed`, `failed`, `archived`, or the stage of a task that is under way.
    pub status: String,
    pub stage: Option<String>,
    /// Whether a run passed its deadline without reporting back. A stuck tracker blocks nothing.
    pub stuck: bool,
    pub task_id: Option<String>,
    pub attempts: i64,
    pub duration_ms: Option<i64>,
    pub last_error: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub created_at: String,
    pub updated_at: String,
}

/// Which page of an export to send.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExportQuery {
    pub queue: Option<String>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

/// A page of an export.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Export)]
pub struct ExportReply {
    // The rows stay JSON, so that the command line also exports the fields of a newer host.
    #[schema(value_type = Vec<TrackerReply>)]
    pub trackers: Vec<Box<RawValue>>,
    /// Null on the last page.
    pub next: Option<String>,
}

/// A request to add trackers.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = Import)]
pub struct ImportRequest {
    // The rows are parsed one at a time, so that an error can name its row.
    #[schema(value_type = Vec<TrackerImport>)]
    pub trackers: Vec<Box<RawValue>>,
    /// If true, the rows are only checked.
    pub dry_run: Option<bool>,
    /// The number that errors give to the first row. 1 by default.
    pub first_row: Option<u32>,
}

/// A row from an export, or from an earlier system. Other fields are ignored.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TrackerImport {
    pub queue: String,
    pub task_type: String,
    /// This is required if the queue has `partner_from`. It is null for a task with no partner.
    #[serde(
        default,
        alias = "partnerCode",
        deserialize_with = "some_even_if_null",
        skip_serializing_if = "Option::is_none"
    )]
    #[schema(value_type = Option<Value>)]
    pub partner: Option<Box<RawValue>>,
    /// The values of the route's `track.key`, in order. A single value needs no array.
    #[schema(value_type = Value)]
    pub key: Box<RawValue>,
    /// Only `processed` makes later copies duplicates.
    pub status: String,
    pub stage: Option<String>,
    pub task_id: Option<String>,
    pub attempts: Option<u32>,
    pub duration_ms: Option<u32>,
    pub last_error: Option<String>,
    pub labels: Option<BTreeMap<String, String>>,
    pub annotations: Option<BTreeMap<String, String>>,
    /// A time in RFC 3339, or as a number since the epoch.
    pub created_at: Option<serde_json::Value>,
    pub updated_at: Option<serde_json::Value>,
}

/// Reads a null as `Some`, so that `None` means that the field was left out.
fn some_even_if_null<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

/// The result of an import.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Imported)]
pub struct ImportReply {
    pub success: bool,
    pub imported_count: u64,
    /// How many rows were already processed, or running.
    pub skipped_count: u64,
}

/// The result of resetting trackers.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Reset)]
pub struct ResetReply {
    pub success: bool,
    pub reset_count: u64,
}
