//! Uploading, trying, promoting and rolling back versions of a plugin.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    extract::{FromRequestParts, State},
    http::{StatusCode, request::Parts},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    ApiError, Reply,
    auth::Caller,
    extract::{Acting, Body, in_path, served},
    selection::Selection,
};
use crate::{
    config,
    dlq::Rescan,
    host::Host,
    model::text,
    releases::{Releases, Trial, brief},
    storage::store::{CanaryRuns, FILE, Filter, Release, Runs},
};

const UPLOAD_TIME: Duration = Duration::from_secs(300);
const TRIED: u32 = 500;
const MOST_TRIED: u32 = 5000;

/// The plugins that have an upload or a trial under way. One at a time bounds what a partner can make the host hold.
static BUSY: Mutex<BTreeSet<(String, &str)>> = Mutex::new(BTreeSet::new());

struct Busy((String, &'static str));

impl Busy {
    fn with(plugin: &config::Plugin) -> Result<Self, ApiError> {
        Self::doing(plugin, "an upload, a trial or a promotion")
    }

    fn doing(plugin: &config::Plugin, what: &'static str) -> Result<Self, ApiError> {
        let message = format!(
            "{what} of {} is under way; try again when it has ended",
            plugin.name
        );
        let key = (plugin.name.clone(), what);
        let is_free = BUSY.lock().insert(key.clone());
        is_free
            .then(|| Self(key))
            .ok_or_else(|| ApiError::new(StatusCode::CONFLICT, "busy", message))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY.lock().remove(&self.0);
    }
}

/// The plugin that the path names, if the caller may see it.
pub struct Named(Arc<config::Plugin>);

fn visible(host: &Host, caller: &Caller) -> Vec<Arc<config::Plugin>> {
    let config = host.config.get();
    config
        .plugins
        .values()
        .filter(|plugin| caller.partner.is_none() || plugin.owner == caller.partner)
        .cloned()
        .collect()
}

impl FromRequestParts<Arc<Host>> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, host: &Arc<Host>) -> Result<Self, ApiError> {
        let name = in_path(parts, "plugin").await?;
        let known = parts
            .extensions
            .get()
            .map(|caller| visible(host, caller))
            .unwrap_or_default();
        known
            .iter()
            .find(|plugin| plugin.name == name)
            .cloned()
            .map(Self)
            .ok_or_else(|| {
                let names: Vec<_> = known.iter().map(|plugin| &*plugin.name).collect();
                let names = if names.is_empty() {
                    "none".to_owned()
                } else {
                    names.join(", ")
                };
                ApiError::new(
                    StatusCode::NOT_FOUND,
                    "unknown_plugin",
                    format!("there is no plugin \"{name}\" for this token, which has {names}"),
                )
            })
    }
}

fn releases(host: &Host) -> Result<&Releases, ApiError> {
    let why = "this process has no worker, or has not loaded its plugins yet";
    host.releases
        .get()
        .map(|releases| &**releases)
        .ok_or_else(|| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "no_worker", why))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Plugin)]
pub struct PluginReply {
    name: String,
    owner: Option<String>,
    /// Whether `sha256` in the configuration forbids uploads.
    pinned: bool,
    /// The version that serves.
    active: String,
    canary: Option<CanaryReply>,
    /// The file, and then the uploads, newest first.
    versions: Vec<VersionReply>,
    /// The last change.
    message: String,
    changed_at: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Canary)]
struct CanaryReply {
    version: String,
    percent: u32,
    #[serde(flatten)]
    own: Runs,
    /// The active version's over the same time.
    active: Runs,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Version)]
struct VersionReply {
    /// The word file, or an upload's digest.
    version: String,
    sha256: String,
    /// `active`, `canary` or `previous`.
    role: Option<&'static str>,
    size: Option<i64>,
    uploaded_by: Option<String>,
    uploaded_at: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Plugins {
    plugins: Vec<PluginReply>,
}

async fn described(
    host: &Host,
    plugin: &config::Plugin,
    release: Release,
) -> Result<PluginReply, ApiError> {
    let roles = [
        ("active", Some(&release.active)),
        ("canary", release.canary.as_ref()),
        ("previous", release.previous.as_ref()),
    ];
    let plain = |version: &str, sha256: &str| VersionReply {
        role: roles
            .iter()
            .find(|(_, holder)| holder.is_some_and(|holder| holder == version))
            .map(|(role, _)| *role),
        version: version.to_owned(),
        sha256: sha256.to_owned(),
        size: None,
        uploaded_by: None,
        uploaded_at: None,
    };
    let uploads = host
        .store
        .versions(plugin)
        .await?
        .into_iter()
        .map(|upload| VersionReply {
            size: Some(upload.size),
            uploaded_by: Some(upload.actor),
            uploaded_at: Some(text::time(upload.uploaded_at)),
            ..plain(&upload.digest, &upload.digest)
        });
    let (
        versions,
        CanaryRuns {
            canary: own,
            active,
        },
    ) = (
        [plain(FILE, &release.basis.file)]
            .into_iter()
            .chain(uploads)
            .collect(),
        release.runs,
    );
    Ok(PluginReply {
        name: plugin.name.clone(),
        owner: plugin.owner.clone(),
        pinned: plugin.sha256.is_some(),
        canary: release.canary.map(|version| CanaryReply {
            version,
            percent: release.percent,
            own,
            active,
        }),
        active: release.active,
        versions,
        message: release.note,
        changed_at: (release.changed_at > 0).then(|| text::time(release.changed_at)),
    })
}

/// Each plugin with its versions. A partner sees those that it owns.
#[utoipa::path(get, path = "/api/plugins", operation_id = "plugins", responses((status = OK, body = Plugins)))]
pub async fn list(
    State(host): State<Arc<Host>>,
    Extension(caller): Extension<Caller>,
) -> Reply<Plugins> {
    let mut plugins = Vec::new();
    for plugin in visible(&host, &caller) {
        plugins.push(
            described(
                &host,
                &plugin,
                releases(&host)?.release(&plugin.name).await?,
            )
            .await?,
        );
    }
    Ok(Json(Plugins { plugins }))
}

/// One plugin's versions, and which of them serve.
#[utoipa::path(get, path = "/api/plugins/{plugin}", operation_id = "plugin", params(("plugin" = String, Path)), responses((status = OK, body = PluginReply)))]
pub async fn show(State(host): State<Arc<Host>>, Named(plugin): Named) -> Reply<PluginReply> {
    Ok(Json(
        described(
            &host,
            &plugin,
            releases(&host)?.release(&plugin.name).await?,
        )
        .await?,
    ))
}

#[derive(Serialize, ToSchema)]
pub struct Pushed {
    version: String,
    size: usize,
    message: String,
}

/// Keeps a version, if it loads. It has the grants of the configuration, and serves only once it is promoted.
#[utoipa::path(post, path = "/api/plugins/{plugin}/versions", params(("plugin" = String, Path)), request_body(content = Vec<u8>, content_type = "application/wasm"), responses((status = OK, body = Pushed)))]
pub async fn push(
    State(host): State<Arc<Host>>,
    Named(plugin): Named,
    Acting(caller): Acting,
    body: axum::body::Body,
) -> Reply<Pushed> {
    let (_busy, limit) = (Busy::with(&plugin)?, host.config.get().limits.plugin_file);
    let bytes = tokio::time::timeout(UPLOAD_TIME, axum::body::to_bytes(body, limit)).await;
    let bytes = bytes.map_err(|_| {
        ApiError::invalid(format!(
            "the upload took more than {}",
            text::duration(UPLOAD_TIME)
        ))
    })?;
    let too_large = format!(
        "the file is over {} (limits.plugin_file)",
        text::size(limit)
    );
    let bytes =
        bytes.map_err(|_| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", too_large))?;
    let code = releases(&host)?
        .push(&caller.name, &plugin, bytes.into())
        .await?;
    let mut message = format!(
        "pushed version {} of {}; it serves once it is promoted",
        brief(&code.digest),
        plugin.name
    );
    let ungranted: Vec<_> = code
        .capabilities()
        .into_iter()
        .filter(|key| !plugin.allow.has(key))
        .collect();
    if !ungranted.is_empty() {
        message += &format!(
            ". Not granted, so refused if it calls them: {}",
            ungranted.join(", ")
        );
    }
    Ok(Json(Pushed {
        version: code.digest.clone(),
        size: code.size,
        message,
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TrialRequest {
    /// The start of a digest, or the word file. The latest upload by default.
    version: Option<String>,
    /// Every queue that routes to the plugin by default.
    queue: Option<String>,
    #[serde(default)]
    filter: Selection,
    /// Only these letters.
    ids: Option<Vec<String>>,
    /// The oldest 500 by default, and at most 5000.
    max_messages: Option<u32>,
}

/// Runs a version on dead letters, and says how many would succeed. Only GET and HEAD requests have any effect.
#[utoipa::path(post, path = "/api/plugins/{plugin}/trial", params(("plugin" = String, Path)), request_body = Option<TrialRequest>, responses((status = OK, body = Trial)))]
pub async fn trial(
    State(host): State<Arc<Host>>,
    Named(plugin): Named,
    Acting(caller): Acting,
    Body(body): Body<TrialRequest>,
) -> Reply<Trial> {
    let (_busy, config, mut filters) = (Busy::with(&plugin)?, host.config.get(), Vec::new());
    let is_routed = |queue: &Arc<config::Queue>| {
        config
            .routes_of(queue)
            .any(|route| route.handler.plugin.name == plugin.name)
    };
    let queues = body
        .queue
        .as_ref()
        .map_or(Ok(config.queues.clone()), |name| {
            served(&host, name).map(|queue| vec![queue])
        })?;
    for queue in queues.into_iter().filter(is_routed) {
        host.dlq.standing(&queue, Rescan::IfSmall).await?;
        let mut filter = body.filter.filter(&queue, &caller)?;
        match &plugin.owner {
            Some(owner) if filter.partner.get_or_insert_with(|| owner.clone()) != owner => {
                return Err(ApiError::invalid(format!(
                    "plugin {} is tried only on the letters of its owner, {owner}",
                    plugin.name
                )));
            }
            _ => {}
        }
        let ids: BTreeSet<_> = body
            .ids
            .as_ref()
            .map_or([None].into(), |ids| ids.iter().cloned().map(Some).collect());
        filters.extend(ids.into_iter().map(|id| {
            (
                queue.clone(),
                Filter {
                    id,
                    ..filter.clone()
                },
            )
        }));
    }
    let most = body.max_messages.unwrap_or(TRIED).min(MOST_TRIED);
    Ok(Json(
        releases(&host)?
            .trial(
                &caller.name,
                &plugin,
                body.version.as_deref(),
                filters,
                most,
            )
            .await?,
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Promote {
    /// The start of a digest, or the word file. The latest upload by default.
    version: Option<String>,
    /// From 1 to 99. It then gets only that share of the messages, until it is promoted again or rolled back.
    canary_percent: Option<u32>,
}

/// Makes a version serve, on every replica.
#[utoipa::path(post, path = "/api/plugins/{plugin}/promote", params(("plugin" = String, Path)), request_body = Option<Promote>, responses((status = OK, body = PluginReply)))]
pub async fn promote(
    State(host): State<Arc<Host>>,
    Named(plugin): Named,
    Acting(caller): Acting,
    Body(body): Body<Promote>,
) -> Reply<PluginReply> {
    if body
        .canary_percent
        .is_some_and(|percent| !(1..100).contains(&percent))
    {
        return Err(ApiError::invalid(
            "a canary gets from 1% to 99%; leave it out to promote in full",
        ));
    }
    let _busy = Busy::with(&plugin)?;
    let release = releases(&host)?
        .promote(
            &caller.name,
            &plugin,
            body.version.as_deref(),
            body.canary_percent,
        )
        .await?;
    Ok(Json(described(&host, &plugin, release).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    /// The version to end. The call is refused if a rollback would end another.
    version: Option<String>,
}

/// Ends the canary, or else goes back to the version that served before.
#[utoipa::path(post, path = "/api/plugins/{plugin}/rollback", params(("plugin" = String, Path)), request_body = Option<Rollback>, responses((status = OK, body = PluginReply)))]
pub async fn rollback(
    State(host): State<Arc<Host>>,
    Named(plugin): Named,
    Acting(caller): Acting,
    Body(body): Body<Rollback>,
) -> Reply<PluginReply> {
    // It must not wait for a trial.
    let _busy = Busy::doing(&plugin, "a rollback")?;
    let release = releases(&host)?
        .roll_back(&caller.name, &plugin, body.version.as_deref())
        .await?;
    Ok(Json(described(&host, &plugin, release).await?))
}
