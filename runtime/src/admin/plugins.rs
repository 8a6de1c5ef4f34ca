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
    extract::{ActingCaller, JsonBody, Query, find_queue, path_parameter},
    plugin_details::{plugin_reply, recent_runs},
    plugin_lock::{LockKind, PluginLock},
    types::{
        Caller, PluginReply, PluginsReply, PromoteRequest, PushQuery, PushReply, RollbackRequest,
        TrialRequest,
    },
};
use crate::{
    config::{Plugin, Queue},
    dlq::ScanCondition,
    host::Host,
    model::text,
    releases::{Promotion, Releases, Trial, TrialPlan, short_version},
    storage::store::{Filter, Release},
};

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_TRIAL_LETTERS: u32 = 500;
const MAX_TRIAL_LETTERS: u32 = 5000;
const MAX_LABEL_BYTES: usize = 100;

/// The plugin that the path's `{plugin}` names. A plugin that the caller may not see is unknown.
pub struct PathPlugin(pub Arc<Plugin>);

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

pub fn visible_plugins(host: &Host, caller: &Caller) -> Vec<Arc<Plugin>> {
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
    let runs = recent_runs(&host).await?;
    let stored = host.store.releases().await?.into_iter();
    let mut stored: std::collections::HashMap<_, _> = stored
        .map(|release| (release.plugin.clone(), release))
        .collect();
    let mut plugins = Vec::new();
    for plugin in visible_plugins(&host, &caller) {
        let release = releases(&host)?.as_it_applies(&plugin.name, stored.remove(&plugin.name));
        plugins.push(plugin_reply(&host, &plugin, release, &runs).await?);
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
    describe(&host, &plugin, release).await
}

async fn describe(host: &Host, plugin: &Plugin, release: Release) -> ApiResult<PluginReply> {
    let runs = recent_runs(host).await?;
    Ok(Json(plugin_reply(host, plugin, release, &runs).await?))
}

/// Stores a version, if it loads. The version has the grants of the configuration, and serves only
/// once it is promoted.
#[utoipa::path(
    post,
    path = "/api/plugins/{plugin}/versions",
    params(("plugin" = String, Path), PushQuery),
    request_body(content = Vec<u8>, content_type = "application/wasm"),
    responses((status = OK, body = PushReply))
)]
pub async fn push(
    State(host): State<Arc<Host>>,
    PathPlugin(plugin): PathPlugin,
    Extension(caller): Extension<Caller>,
    Query(query): Query<PushQuery>,
    body: axum::body::Body,
) -> ApiResult<PushReply> {
    let label = query.label.as_deref().unwrap_or_default().trim();
    let label = text::shorten(&text::printable(label), MAX_LABEL_BYTES);
    let _lock = PluginLock::try_acquire(&plugin.name, LockKind::Release)?;
    let max_bytes = host.config.get().limits.plugin_file;
    let bytes = read_upload(body, max_bytes).await?;
    let code = releases(&host)?
        .push(&caller.name, &plugin, &label, bytes.into())
        .await?;

    let name = releases(&host)?.name_of(&plugin, &code.digest).await;
    let mut message = format!(
        "pushed version {} of {} as {name}; it serves once it is promoted",
        short_version(&code.digest),
        plugin.name
    );
    let ungranted: Vec<_> = code
        .compiled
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
        size: code.compiled.size,
        name,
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
        for filter in trial_filters(&host, &body, &plugin, &queue, &caller).await? {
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
async fn trial_filters(
    host: &Host,
    request: &TrialRequest,
    plugin: &Plugin,
    queue: &Arc<Queue>,
    caller: &Caller,
) -> Result<Vec<Filter>, ApiError> {
    let mut filter = request.filter.to_shown_filter(host, queue, caller).await?;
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
    let promotion = Promotion {
        version: body.version.as_deref(),
        percent: body.canary_percent,
        revision: body.revision,
    };
    let release = releases(&host)?
        .promote(&caller.name, &plugin, promotion)
        .await?;
    describe(&host, &plugin, release).await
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
        .roll_back(
            &caller.name,
            &plugin,
            body.version.as_deref(),
            body.revision,
        )
        .await?;
    describe(&host, &plugin, release).await
}
