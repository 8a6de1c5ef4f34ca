//! The queries, requests and replies for task history.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::LogLine;
use crate::{
    model::{TaskState, WaitReason},
    storage::store::{CountGrouping, EventKind, GapCause},
};

/// Chooses the tasks that satisfy every field that is given.
#[derive(Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TaskSelection {
    pub id: Option<String>,
    pub state: Option<TaskState>,
    pub wait_reason: Option<WaitReason>,
    pub partner: Option<String>,
    pub task_type: Option<String>,
    pub route: Option<String>,
    /// The value of each of these labels of the queue.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// RFC 3339, a date, or how long ago, such as 2h.
    pub since: Option<String>,
    pub until: Option<String>,
}

/// Which tasks to list. A label is given as `label.NAME=VALUE`, or as `NAME=VALUE`.
#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TasksQuery {
    pub id: Option<String>,
    pub state: Option<TaskState>,
    pub wait_reason: Option<WaitReason>,
    pub partner: Option<String>,
    pub task_type: Option<String>,
    pub route: Option<String>,
    /// Words to find in the id, partner, task type, reason or labels.
    pub search: Option<String>,
    /// If true, only the tasks that are scheduled, retrying or held are listed.
    pub waiting: Option<bool>,
    /// Leaves out tasks whose latest event came earlier. It is RFC 3339, a date, or how long ago,
    /// such as 2h.
    pub since: Option<String>,
    /// Leaves out tasks whose first event came later.
    pub until: Option<String>,
    /// 50 by default, and at most 1000.
    pub limit: Option<u32>,
    pub offset: Option<u32>,
}

impl TasksQuery {
    /// The names of the fields above. A label with such a name needs its `label.` prefix.
    pub const FIELDS: [&str; 12] = [
        "search",
        "waiting",
        "id",
        "state",
        "waitReason",
        "partner",
        "taskType",
        "route",
        "since",
        "until",
        "limit",
        "offset",
    ];
}

/// A page of tasks.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Tasks)]
pub struct TasksReply {
    pub tasks: Vec<TaskReply>,
    /// How many tasks match, on all pages.
    pub total: u64,
    /// The queue's `history.record`, which says which tasks history has.
    pub record: String,
    /// The periods between `since` and `until` in which history is incomplete.
    pub gaps: Vec<GapReply>,
}

/// Where a task stands.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Task)]
pub struct TaskReply {
    pub id: String,
    pub partner: Option<String>,
    pub state: TaskState,
    /// Why it is in that state, in words.
    pub reason: Option<String>,
    pub wait_reason: Option<WaitReason>,
    pub next_run_at: Option<String>,
    /// How many attempts it has had since an operator last retried it.
    pub attempts: u32,
    pub task_type: Option<String>,
    pub route: Option<String>,
    pub plugin: Option<String>,
    /// The digest of the plugin version that ran it last.
    pub plugin_digest: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub letter_id: Option<String>,
    pub tracker_id: Option<String>,
    /// A partner is told only the file's name.
    pub archive_file: Option<String>,
    /// The times of its first and latest events.
    pub created_at: String,
    pub updated_at: String,
}

/// Names a partner.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PartnerQuery {
    pub partner: Option<String>,
}

/// A task with its whole history.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Timeline)]
pub struct TimelineReply {
    #[serde(flatten)]
    pub task: TaskReply,
    /// Its latest 1000 events, oldest first.
    pub events: Vec<EventReply>,
    /// The latest 1000 lines that its failed runs logged, oldest first.
    pub logs: Vec<LogLine>,
    pub links: TaskLinks,
    /// The periods of the task's life in which history is incomplete.
    pub gaps: Vec<GapReply>,
}

/// The paths in this API of what belongs to a task.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct TaskLinks {
    pub letter: Option<String>,
    pub tracker: Option<String>,
}

/// Something that happened to a task. A field that does not apply to its kind is null.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = TaskEvent)]
pub struct EventReply {
    pub kind: EventKind,
    pub at: String,
    /// A hold that is repeated for the same reason is one event, which has happened this often.
    pub times: u64,
    pub last_at: String,
    pub attempt: Option<u32>,
    pub duration_ms: Option<i64>,
    pub plugin_digest: Option<String>,
    pub category: Option<String>,
    pub code: Option<String>,
    pub reason: Option<String>,
    pub wait_reason: Option<WaitReason>,
    pub next_run_at: Option<String>,
    /// The name of the token that caused the event.
    pub by: Option<String>,
    pub letter_id: Option<String>,
    pub archive_file: Option<String>,
}

/// A period in which history is incomplete.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Gap)]
pub struct GapReply {
    pub since: String,
    pub until: String,
    pub cause: GapCause,
    /// How many events are missing, if that is known. A partner is not told.
    pub dropped: Option<u64>,
}

/// The tasks that have yet to run again.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Waiting)]
pub struct WaitingReply {
    /// The largest group is first.
    pub waiting: Vec<WaitingGroupReply>,
    pub total: u64,
    /// The queue's `history.record`. With `none`, no task is counted.
    pub record: String,
    /// The periods of the last day in which history is incomplete.
    pub gaps: Vec<GapReply>,
}

/// The tasks of one partner that wait for one reason.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = WaitingGroup)]
pub struct WaitingGroupReply {
    pub partner: Option<String>,
    pub state: TaskState,
    pub wait_reason: WaitReason,
    pub count: u64,
    /// How many of them should have run over a minute ago. They may be in the work queue or
    /// running, or their messages may be gone.
    pub overdue: u64,
    /// When the oldest of them had its first event.
    pub since: String,
    /// When the first of those that are not overdue runs.
    pub next_run_at: Option<String>,
}

/// Which counts to list.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CountsQuery {
    /// RFC 3339, a date, or how long ago. The default is an hour before `until`.
    pub since: Option<String>,
    pub until: Option<String>,
    pub partner: Option<String>,
    pub route: Option<String>,
    /// Gives each partner or each route its own entry for a minute.
    pub by: Option<CountGrouping>,
}

/// The counts of all replicas, by minute.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = MinuteCounts)]
pub struct CountsReply {
    /// The oldest is first. A minute in which nothing happened is left out.
    pub minutes: Vec<MinuteReply>,
    pub gaps: Vec<GapReply>,
}

/// How many deliveries had each outcome in one minute.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Minute)]
pub struct MinuteReply {
    /// When the minute began.
    pub at: String,
    pub partner: Option<String>,
    pub route: Option<String>,
    pub done: u64,
    pub skipped: u64,
    pub duplicate: u64,
    pub forwarded: u64,
    pub held: u64,
    pub retried: u64,
    pub dead_lettered: u64,
    pub archived: u64,
}

/// A request to run waiting tasks now.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Hurry)]
pub struct HurryRequest {
    /// An empty filter chooses every task that is retrying or held. A scheduled task is chosen only
    /// by its `id`, `state` or `waitReason`. `since` and `until` apply to when a task began to
    /// wait.
    pub filter: TaskSelection,
}

/// The result of hurrying.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Hurried)]
pub struct HurryReply {
    pub success: bool,
    pub hurried_count: u64,
    pub message: String,
}
