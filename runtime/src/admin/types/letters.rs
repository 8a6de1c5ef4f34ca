//! The query and replies for listing dead letters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::selection::with_selection_fields;
use crate::storage::store::Order;

with_selection_fields! {
    /// Which dead letters to list. A label is given as `label.NAME=VALUE`.
    #[derive(Default, Serialize, Deserialize, IntoParams)]
    #[into_params(parameter_in = Query)]
    pub struct LettersQuery {
        /// 50 by default, and at most 1000.
        pub limit: Option<u32>,
        pub offset: Option<u32>,
        pub order: Option<Order>,
        /// Scan the queue first.
        pub refresh: Option<bool>,
        /// `exact` by default. `estimate` is quicker for a search that matches much of a deep queue.
        pub total: Option<TotalMode>,
    }
}

/// Whether a list's total must be exact, or may be an estimate.
#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum TotalMode {
    #[default]
    Exact,
    Estimate,
}

/// A page of dead letters.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Letters)]
pub struct LettersReply {
    pub messages: Vec<LetterReply>,
    /// How many letters match, on all pages.
    pub total: i64,
    /// Whether `total` is an estimate. If so, more letters follow this page.
    #[serde(default)]
    pub total_is_estimate: bool,
    /// Whether no letter has the whole text of the search, so that each word was looked for.
    #[serde(default)]
    pub by_words: bool,
    /// When the list was last known to match the queue.
    pub as_of: Option<String>,
    /// Why the list may not match the queue now.
    pub warning: Option<String>,
}

/// One dead letter.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Letter)]
pub struct LetterReply {
    pub id: String,
    /// Its place among all of the queue's letters, whatever the filter. The oldest is 0. A partner
    /// is not told.
    pub position: Option<i64>,
    /// The id of its failure group.
    pub group: String,
    /// The body exactly as it is written, if it is JSON of up to 64 KiB.
    #[schema(value_type = Option<Value>)]
    pub task_info: Option<Box<RawValue>>,
    /// Up to 64 KiB of any other body that is text.
    pub body_text: Option<String>,
    /// Up to 64 KiB of a body that is not text.
    pub body_base64: Option<String>,
    pub body_size: i64,
    pub body_truncated: bool,
    pub error_message: String,
    pub retry_count: u32,
    /// When the letter failed, if that is known.
    pub enqueued_at: Option<String>,
    pub category: String,
    pub severity: String,
    pub code: Option<String>,
    pub task_type: Option<String>,
    pub partner: Option<String>,
    pub route: Option<String>,
    pub plugin: Option<String>,
    /// The digest of the plugin version that failed the letter.
    pub plugin_digest: Option<String>,
    /// The id of its task in history, if a host has run the task.
    #[serde(default)]
    pub task_id: Option<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[schema(value_type = Object)]
    pub headers: Option<Box<RawValue>>,
    #[schema(value_type = Object)]
    pub properties: Option<Box<RawValue>>,
}

with_selection_fields! {
    /// Which dead letters to count for an action. A label is given as `label.NAME=VALUE`.
    #[derive(Serialize, Deserialize, IntoParams)]
    #[into_params(parameter_in = Query)]
    pub struct PreviewQuery {}
}

/// The letters that an action would touch.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Preview)]
pub struct PreviewReply {
    pub count: usize,
    /// The filter in words.
    pub description: String,
    /// Send this with the action.
    pub preview: String,
}
