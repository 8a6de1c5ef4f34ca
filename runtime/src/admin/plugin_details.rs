//! Builds the reply that describes a plugin: its versions, its releases, and what it may do.

use std::collections::{BTreeSet, HashMap};

use super::{
    ApiError,
    letters::time_if_known,
    types::{
        CanaryReply, GrantReply, PluginLimits, PluginReply, PluginRoute, ReleaseReply, VersionReply,
    },
};
use crate::{
    config::{Config, Plugin},
    host::Host,
    model::{millis, now_ms, text},
    releases::version_name,
    storage::store::{FILE, RecentRuns, Release, ReleaseChange},
};

/// The recent runs of every version, by plugin and digest.
pub type RunsByVersion = HashMap<(String, String), RecentRuns>;

pub async fn recent_runs(host: &Host) -> Result<RunsByVersion, ApiError> {
    host.history.write_version_runs().await;
    Ok(host.store.recent_runs(now_ms()).await?)
}

pub async fn plugin_reply(
    host: &Host,
    plugin: &Plugin,
    release: Release,
    runs: &RunsByVersion,
) -> Result<PluginReply, ApiError> {
    let uploads = host.store.versions(plugin).await?;
    let version_reply = |version: &str| {
        let sha256 = release.digest_of(version).to_owned();
        let recent = runs.get(&(plugin.name.clone(), sha256.clone()));
        VersionReply {
            version: version.to_owned(),
            name: version_name(version, &uploads),
            role: role_of(version, &release),
            recent: recent.map(|recent| recent.all).unwrap_or_default(),
            failing: recent.is_some_and(RecentRuns::is_failing),
            sha256,
            size: None,
            uploaded_by: None,
            uploaded_at: None,
        }
    };
    let mut versions = vec![version_reply(FILE)];
    versions.extend(uploads.iter().map(|upload| VersionReply {
        size: Some(upload.size),
        uploaded_by: Some(upload.actor.clone()),
        uploaded_at: Some(text::time(upload.uploaded_at)),
        ..version_reply(&upload.digest)
    }));
    let rollback_to = match release.canary {
        Some(_) => Some(release.active.clone()),
        None => release.previous.clone(),
    };
    let canary = release.canary.map(|version| CanaryReply {
        version,
        percent: release.percent,
        own: release.runs.canary,
        active: release.runs.active,
    });
    let grant_reply = |(capability, allows): (&str, _)| GrantReply {
        capability: capability.to_owned(),
        allows,
    };
    let log = host.store.release_log(plugin).await?;
    let config = host.config.get();
    Ok(PluginReply {
        name: plugin.name.clone(),
        owner: plugin.owner.clone(),
        pinned: plugin.sha256.is_some(),
        active: release.active,
        canary,
        versions,
        message: release.note,
        changed_at: time_if_known(release.changed_at),
        revision: release.revision,
        rollback_to,
        releases: log.into_iter().map(release_reply).collect(),
        grants: plugin
            .allow
            .describe()
            .into_iter()
            .map(grant_reply)
            .collect(),
        limits: PluginLimits {
            timeout_ms: millis(plugin.timeout),
            memory_bytes: plugin.memory,
            concurrency: plugin.concurrency,
            reuse: plugin.reuse,
        },
        setting_names: setting_names(&config, plugin),
        secret_names: plugin.secrets.keys().cloned().collect(),
        routes: routes(&config, plugin),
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

fn release_reply(change: ReleaseChange) -> ReleaseReply {
    ReleaseReply {
        at: text::time(change.at),
        by: change.actor,
        action: change.action,
        version: change.version,
        name: change.name,
        percent: change.percent,
        summary: change.summary,
    }
}

/// Returns the names of the plugin's own settings, and of those that its routes add.
fn setting_names(config: &Config, plugin: &Plugin) -> Vec<String> {
    let mut names: BTreeSet<_> = plugin.settings.keys().cloned().collect();
    for route in &config.routes {
        if route.handler.plugin.name == plugin.name {
            names.extend(route.settings.keys().cloned());
        }
    }
    names.into_iter().collect()
}

fn routes(config: &Config, plugin: &Plugin) -> Vec<PluginRoute> {
    let mut routes = Vec::new();
    for queue in &config.queues {
        let own = config.routes_of(queue);
        let own = own.filter(|route| route.handler.plugin.name == plugin.name);
        routes.extend(own.map(|route| PluginRoute {
            queue: queue.name.clone(),
            name: route.name.clone(),
            task_type: route.task_type.as_str().to_owned(),
        }));
    }
    routes
}
