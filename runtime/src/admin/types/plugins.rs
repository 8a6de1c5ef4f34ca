//! The requests and replies for a plugin's versions.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Selection;
use crate::storage::store::{ReleaseAction, Runs};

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
    /// This grows by one at each change.
    #[serde(default)]
    pub revision: i64,
    /// The version that would get every task after a rollback.
    #[serde(default)]
    pub rollback_to: Option<String>,
    /// The latest 50 changes, newest first.
    #[serde(default)]
    pub releases: Vec<ReleaseReply>,
    #[serde(default)]
    pub grants: Vec<GrantReply>,
    #[serde(default)]
    pub limits: PluginLimits,
    /// The values of settings and secrets are never sent.
    #[serde(default)]
    pub setting_names: Vec<String>,
    #[serde(default)]
    pub secret_names: Vec<String>,
    /// The routes that it handles.
    #[serde(default)]
    pub routes: Vec<PluginRoute>,
}

/// One change to which versions serve.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Release)]
pub struct ReleaseReply {
    pub at: String,
    /// The name of a token, or `wharfage` for a change that the host made by itself.
    pub by: String,
    pub action: ReleaseAction,
    /// The version that began to serve, and its name.
    pub version: String,
    pub name: String,
    /// A canary's share of the tasks.
    pub percent: Option<u32>,
    pub summary: String,
}

/// What a plugin may reach with one capability.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Grant)]
pub struct GrantReply {
    /// A key of the plugin's `allow`.
    pub capability: String,
    /// These name no folder on the host, and no URL's path.
    pub allows: Vec<String>,
}

/// What a plugin's runs may cost.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PluginLimits {
    pub timeout_ms: i64,
    pub memory_bytes: usize,
    pub concurrency: u32,
    pub reuse: u32,
}

/// A route that a plugin handles.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PluginRoute {
    pub queue: String,
    pub name: String,
    pub task_type: String,
}

/// The part of the host's configuration that decides how a plugin's tasks run.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = PluginConfiguration)]
pub struct PluginConfigurationReply {
    /// This has the form of wharfage.toml. Each setting and secret is empty, and each path and URL of
    /// the host's own is a stand-in.
    #[schema(value_type = Object)]
    pub configuration: serde_json::Value,
    /// Each sentence says how a test with this configuration differs from the host.
    pub notes: Vec<String>,
}

/// The options for an upload.
#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PushQuery {
    /// Up to 100 bytes that become part of the version's name, such as a release number.
    pub label: Option<String>,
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
    /// A name for people, such as `v3 (1.4.0)`.
    #[serde(default)]
    pub name: String,
    /// Its runs in the last 15 minutes, over all replicas.
    #[serde(default)]
    pub recent: Runs,
    /// Whether at least half of its latest runs have failed.
    #[serde(default)]
    pub failing: bool,
}

/// The result of uploading a version.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Pushed)]
pub struct PushReply {
    pub version: String,
    pub size: usize,
    #[serde(default)]
    pub name: String,
    pub message: String,
}

/// A request to run a version on dead letters.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TrialRequest {
    /// A name such as `v3`, the start of a digest, or `file`. The default is the latest upload.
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
    /// A name such as `v3`, the start of a digest, or `file`. The default is the latest upload.
    pub version: Option<String>,
    /// From 1 to 99. The version then gets only that share of the messages, until it is promoted
    /// again or rolled back.
    pub canary_percent: Option<u32>,
    /// If this is given, the call is refused unless the release still has this revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
}

/// A request to end the canary or the active version.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Rollback)]
pub struct RollbackRequest {
    /// The version to end. The call is refused if a rollback would end another version.
    pub version: Option<String>,
    /// If this is given, the call is refused unless the release still has this revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
}
