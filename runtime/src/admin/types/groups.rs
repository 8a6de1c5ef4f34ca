//! The query and reply for failure groups.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{LetterReply, selection::with_selection_fields};

with_selection_fields! {
    /// Which dead letters to group, and which page of the groups to list.
    #[derive(Default, Serialize, Deserialize, IntoParams)]
    #[into_params(parameter_in = Query)]
    pub struct GroupsQuery {
        pub limit: Option<u32>,
        pub offset: Option<u32>,
        /// Scan the queue first.
        pub refresh: Option<bool>,
    }
}

/// A page of failure groups.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Groups)]
pub struct GroupsReply {
    pub groups: Vec<GroupReply>,
    /// How many groups have matching letters, on all pages.
    #[serde(default)]
    pub total: i64,
    /// Whether no letter has the whole text of the search, so that each word was looked for.
    #[serde(default)]
    pub by_words: bool,
    /// When the list was last known to match the queue.
    pub as_of: Option<String>,
    /// Why the list may not match the queue now.
    pub warning: Option<String>,
}

/// The dead letters that failed in the same way.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Group)]
pub struct GroupReply {
    pub id: String,
    /// What its letters have in common, in words.
    #[serde(default)]
    pub name: String,
    pub count: i64,
    pub task_type: Option<String>,
    pub partner: Option<String>,
    pub plugin: Option<String>,
    pub category: String,
    pub code: Option<String>,
    /// The example's reason, with `#` for its ids and numbers.
    pub pattern: String,
    /// The five most common patterns among the `sampled` latest letters. A group with a `code` can
    /// have many, and `reasonCount` says how many those letters have.
    #[serde(default)]
    pub reasons: Vec<ReasonReply>,
    #[serde(default)]
    pub reason_count: usize,
    #[serde(default)]
    pub sampled: u64,
    pub first_seen: Option<String>,
    pub last_seen: Option<String>,
    /// `rising`, `steady`, `falling` or `quiet`. It compares the last hour with the hour before.
    pub trend: String,
    /// How many of the letters failed in each of the last 24 hours. The latest hour is last.
    pub hourly: Vec<i64>,
    /// The group's latest letter.
    pub example: LetterReply,
}

/// How many of a group's sampled letters have a reason of this pattern.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Reason)]
pub struct ReasonReply {
    pub pattern: String,
    pub count: u64,
}
