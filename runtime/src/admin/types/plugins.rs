//! The requests and replies for a plugin's versions.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Selection;
use crate::storage::store::Runs;

/// The plugins that the caller may see.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Plugins)]
pub struct PluginsReply {
    pub plugins: Vec<PluginReply>,
}

/// A plugin's versions, and which of them serve.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Plugin)]
pub struct PluginReply {
    pub name: String,
    pub owner: Option<String>,
    /// Whether `sha256` in the configuration forbids uploads.
    pub pinned: bool,
    /// The version that serves.
    pub active: String,
    pub canary: Option<CanaryReply>,
    /// The configured file, and then the uploads, newest first.
    pub versions: Vec<VersionReply>,
    /// The last change, in words.
    pub message: String,
    pub changed_at: Option<String>,
}

/// A version that gets a share of the messages, and how its runs have gone.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Canary)]
pub struct CanaryReply {
    pub version: String,
    pub percent: u32,
    #[serde(flatten)]
    pub own: Runs,
    /// The active version's runs over the same time.
    pub active: Runs,
}

/// One version of a plugin.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Version)]
pub struct VersionReply {
    /// The word `file`, or an upload's digest.
    pub version: String,
    pub sha256: String,
    /// `active`, `canary` or `previous`.
    pub role: Option<String>,
    pub size: Option<i64>,
    pub uploaded_by: Option<String>,
    pub uploaded_at: Option<String>,
}

/// The result of uploading a version.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Pushed)]
pub struct PushReply {
    pub version: String,
    pub size: usize,
    pub message: String,
}

/// A request to run a version on dead letters.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TrialRequest {
    /// The start of a digest, or the word `file`. The default is the latest upload.
    pub version: Option<String>,
    /// The default is every queue that routes to the plugin.
    pub queue: Option<String>,
    #[serde(default)]
    pub filter: Selection,
    /// Limits the trial to these letters.
    pub ids: Option<Vec<String>>,
    /// How many of the oldest letters to try: 500 by default, and at most 5000.
    pub max_messages: Option<u32>,
    /// If true, recordings are ignored, and every call that only reads is made afresh.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub live: bool,
}

/// A request to make a version serve.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = Promote)]
pub struct PromoteRequest {
    /// The start of a digest, or the word `file`. The default is the latest upload.
    pub version: Option<String>,
    /// From 1 to 99. The version then gets only that share of the messages, until it is promoted
    /// again or rolled back.
    pub canary_percent: Option<u32>,
}

/// A request to end the canary or the active version.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Rollback)]
pub struct RollbackRequest {
    /// The version to end. The call is refused if a rollback would end another version.
    pub version: Option<String>,
}
