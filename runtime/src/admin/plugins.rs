//! The routes that upload, try, promote and roll back versions of a plugin.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    body::Bytes,
    extract::{FromRequestParts, State},
    http::{StatusCode, request::Parts},
};

use super::{
    ApiError, ApiResult,
    extract::{ActingCaller, JsonBody, find_queue, path_parameter},
    letters::time_if_known,
    plugin_lock::{LockKind, PluginLock},
    types::{
        Caller, CanaryReply, PluginReply, PluginsReply, PromoteRequest, PushReply, RollbackRequest,
        TrialRequest, VersionReply,
    },
};
use crate::{
    config::{Plugin, Queue},
    dlq::ScanCondition,
    host::Host,
    model::text,
    releases::{Releases, Trial, TrialPlan, short_version},
    storage::store::{FILE, Filter, Release},
};

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_TRIAL_LETTERS: u32 = 500;
const MAX_TRIAL_LETTERS: u32 = 5000;

/// The plugin that the path's `{plugin}` names. A plugin that the caller may not see is unknown.
pub struct PathPlugin(Arc<Plugin>);

impl FromRequestParts<Arc<Host>> for PathPlugin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, host: &Arc<Host>) -> Result<Self, ApiError> {
        let name = path_parameter(parts, "plugin").await?;
        let visible = match parts.extensions.get::<Caller>() {
            Some(caller) => visible_plugins(host, caller),
            None => Vec::new(),
        };
        if let Some(plugin) = visible.iter().find(|plugin| plugin.name == name) {
            return Ok(Self(plugin.clone()));
        }
        let mut names: Vec<&str> = visible.iter().map(|plugin| &*plugin.name).collect();
        if names.is_empty() {
            names.push("none");
        }
        let names = names.join(", ");
        let message = format!("there is no plugin \"{name}\" for this token, which has {names}");
        Err(ApiError::not_found("unknown_plugin", message))
    }
}

fn visible_plugins(host: &Host, caller: &Caller) -> Vec<Arc<Plugin>> {
    let config = host.config.get();
    config
        .plugins
        .values()
        .filter(|plugin| caller.partner.is_none() || plugin.owner == caller.partner)
        .cloned()
        .collect()
}

fn releases(host: &Host) -> Result<&Releases, ApiError> {
    match host.releases.get() {
        Some(releases) => Ok(releases),
        None => Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "no_worker",
            "this process has no worker, or has not loaded its plugins yet",
        )),
    }
}

/// Lists each plugin with its versions. A partner sees only the plugins that it owns.
#[utoipa::path(
    get,
    path = "/api/plugins",
    operation_id = "plugins",
    responses((status = OK, body = PluginsReply))
)]
pub async fn list(
    State(host): State<Arc<Host>>,
    Extension(caller): Extension<Caller>,
) -> ApiResult<PluginsReply> {
    let mut plugins = Vec::new();
    for plugin in visible_plugins(&host, &caller) {
        let release = releases(&host)?.release(&plugin.name).await?;
        plugins.push(plugin_reply(&host, &plugin, release).await?);
    }
    Ok(Json(PluginsReply { plugins }))
}

/// Shows one plugin's versions, and which of them serve.
#[utoipa::path(
    get,
    path = "/api/plugins/{plugin}",
    operation_id = "plugin",
    params(("plugin" = String, Path)),
    responses((status = OK, body = PluginReply))
)]
pub async fn show(
    State(host): State<Arc<Host>>,
    PathPlugin(plugin): PathPlugin,
) -> ApiResult<PluginReply> {
    let release = releases(&host)?.release(&plugin.name).await?;
    Ok(Json(plugin_reply(&host, &plugin, release).await?))
}

async fn plugin_reply(
    host: &Host,
    plugin: &Plugin,
    release: Release,
) -> Result<PluginReply, ApiError> {
    let mut versions = vec![VersionReply {
        version: FILE.to_owned(),
        sha256: release.basis.file.clone(),
        role: role_of(FILE, &release),
        size: None,
        uploaded_by: None,
        uploaded_at: None,
    }];
    for upload in host.store.versions(plugin).await? {
        versions.push(VersionReply {
            role: role_of(&upload.digest, &release),
            version: upload.digest.clone(),
            sha256: upload.digest,
            size: Some(upload.size),
            uploaded_by: Some(upload.actor),
            uploaded_at: Some(text::time(upload.uploaded_at)),
        });
    }
    let canary = release.canary.map(|version| CanaryReply {
        version,
        percent: release.percent,
        own: release.runs.canary,
        active: release.runs.active,
    });
    Ok(PluginReply {
        name: plugin.name.clone(),
        owner: plugin.owner.clone(),
        pinned: plugin.sha256.is_some(),
        active: release.active,
        canary,
        versions,
        message: release.note,
        changed_at: time_if_known(release.changed_at),
    })
}

fn role_of(version: &str, release: &Release) -> Option<String> {
    let role = if release.active == version {
        "active"
    } else if release.canary.as_deref() == Some(version) {
        "canary"
    } else if release.previous.as_deref() == Some(version) {
        "previous"
    } else {
        return None;
    };
    Some(role.to_owned())
}

/// Stores a version, if it loads. The version has the grants of the configuration, and serves only
/// once it is promoted.
#[utoipa::path(
    post,
    path = "/api/plugins/{plugin}/versions",
    params(("plugin" = String, Path)),
    request_body(content = Vec<u8>, content_type = "application/wasm"),
    responses((status = OK, body = PushReply))
)]
pub async fn push(
    State(host): State<Arc<Host>>,
    PathPlugin(plugin): PathPlugin,
    ActingCaller(caller): ActingCaller,
    body: axum::body::Body,
) -> ApiResult<PushReply> {
    let _lock = PluginLock::try_acquire(&plugin.name, LockKind::Release)?;
    let max_bytes = host.config.get().limits.plugin_file;
    let bytes = read_upload(body, max_bytes).await?;
    let code = releases(&host)?
        .push(&caller.name, &plugin, bytes.into())
        .await?;

    let mut message = format!(
        "pushed version {} of {}; it serves once it is promoted",
        short_version(&code.digest),
        plugin.name
    );
    let ungranted: Vec<_> = code
        .capabilities()
        .into_iter()
        .filter(|key| !plugin.allow.has(key))
        .collect();
    if !ungranted.is_empty() {
        message += ". Not granted, so refused if it calls them: ";
        message += &ungranted.join(", ");
    }
    Ok(Json(PushReply {
        version: code.digest.clone(),
        size: code.size,
        message,
    }))
}

async fn read_upload(body: axum::body::Body, max_bytes: usize) -> Result<Bytes, ApiError> {
    match tokio::time::timeout(UPLOAD_TIMEOUT, axum::body::to_bytes(body, max_bytes)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(_)) => {
            let limit = text::size(max_bytes);
            let message = format!("the file is over {limit} (limits.plugin_file)");
            Err(ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "too_large",
                message,
            ))
        }
        Err(_) => {
            let limit = text::duration(UPLOAD_TIMEOUT);
            Err(ApiError::invalid(format!(
                "the upload took more than {limit}"
            )))
        }
    }
}

/// Runs a version on dead letters, and says how many would succeed. Only the plugin's GET and HEAD
/// requests have any effect.
///
/// A call is answered from the letter's recording if that has the same call.
#[utoipa::path(
    post,
    path = "/api/plugins/{plugin}/trial",
    params(("plugin" = String, Path)),
    request_body = Option<TrialRequest>,
    responses((status = OK, body = Trial))
)]
pub async fn trial(
    State(host): State<Arc<Host>>,
    PathPlugin(plugin): PathPlugin,
    ActingCaller(caller): ActingCaller,
    JsonBody(body): JsonBody<TrialRequest>,
) -> ApiResult<Trial> {
    let _lock = PluginLock::try_acquire(&plugin.name, LockKind::Release)?;
    let queues = trial_queues(&host, &plugin, body.queue.as_deref())?;
    let mut filters = Vec::new();
    for queue in queues {
        host.dlq
            .refresh_catalogue(&queue, ScanCondition::IfSmall)
            .await?;
        for filter in trial_filters(&body, &plugin, &queue, &caller)? {
            filters.push((queue.clone(), filter));
        }
    }
    let plan = TrialPlan {
        version: body.version.as_deref(),
        filters,
        limit: body
            .max_messages
            .unwrap_or(DEFAULT_TRIAL_LETTERS)
            .min(MAX_TRIAL_LETTERS),
        uses_recordings: !body.live,
    };
    host.history.flush().await;
    let report = releases(&host)?.trial(&caller.name, &plugin, plan).await?;
    Ok(Json(report))
}

/// Returns the queues that route to the plugin. If a queue is requested, no other is considered.
fn trial_queues(
    host: &Host,
    plugin: &Plugin,
    requested: Option<&str>,
) -> Result<Vec<Arc<Queue>>, ApiError> {
    let config = host.config.get();
    let mut queues = match requested {
        Some(name) => vec![find_queue(host, name)?],
        None => config.queues.clone(),
    };
    queues.retain(|queue| {
        config
            .routes_of(queue)
            .any(|route| route.handler.plugin.name == plugin.name)
    });
    Ok(queues)
}

/// Returns the filters that choose a trial's letters in one queue. A filter can name only one
/// letter, so each requested id gets its own.
fn trial_filters(
    request: &TrialRequest,
    plugin: &Plugin,
    queue: &Queue,
    caller: &Caller,
) -> Result<Vec<Filter>, ApiError> {
    let mut filter = request.filter.to_filter(queue, caller)?;
    if let Some(owner) = &plugin.owner {
        if filter
            .partner
            .as_ref()
            .is_some_and(|partner| partner != owner)
        {
            return Err(ApiError::invalid(format!(
                "plugin {} is tried only on the letters of its owner, {owner}",
                plugin.name
            )));
        }
        filter.partner = Some(owner.clone());
    }
    let Some(ids) = &request.ids else {
        return Ok(vec![filter]);
    };
    let distinct_ids: BTreeSet<String> = ids.iter().cloned().collect();
    let mut filters = Vec::new();
    for id in distinct_ids {
        filters.push(Filter {
            id: Some(id),
            ..filter.clone()
        });
    }
    Ok(filters)
}

/// Makes a version serve, on every replica.
#[utoipa::path(
    post,
    path = "/api/plugins/{plugin}/promote",
    params(("plugin" = String, Path)),
    request_body = Option<PromoteRequest>,
    responses((status = OK, body = PluginReply))
)]
pub async fn promote(
    State(host): State<Arc<Host>>,
    PathPlugin(plugin): PathPlugin,
    ActingCaller(caller): ActingCaller,
    JsonBody(body): JsonBody<PromoteRequest>,
) -> ApiResult<PluginReply> {
    if let Some(percent) = body.canary_percent
        && !(1..=99).contains(&percent)
    {
        return Err(ApiError::invalid(
            "a canary gets from 1% to 99%; leave it out to promote in full",
        ));
    }
    let _lock = PluginLock::try_acquire(&plugin.name, LockKind::Release)?;
    let version = body.version.as_deref();
    let release = releases(&host)?
        .promote(&caller.name, &plugin, version, body.canary_percent)
        .await?;
    Ok(Json(plugin_reply(&host, &plugin, release).await?))
}

/// Ends the canary, or else goes back to the version that served before.
#[utoipa::path(
    post,
    path = "/api/plugins/{plugin}/rollback",
    params(("plugin" = String, Path)),
    request_body = Option<RollbackRequest>,
    responses((status = OK, body = PluginReply))
)]
pub async fn rollback(
    State(host): State<Arc<Host>>,
    PathPlugin(plugin): PathPlugin,
    ActingCaller(caller): ActingCaller,
    JsonBody(body): JsonBody<RollbackRequest>,
) -> ApiResult<PluginReply> {
    let _lock = PluginLock::try_acquire(&plugin.name, LockKind::Rollback)?;
    let release = releases(&host)?
        .roll_back(&caller.name, &plugin, body.version.as_deref())
        .await?;
    Ok(Json(plugin_reply(&host, &plugin, release).await?))
}
