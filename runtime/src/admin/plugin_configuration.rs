//! The route behind `plugin pull`, which gives a plugin's author a configuration to test with.
//!
//! The reply is built from named fields, and never copied from the file, so a new key is not sent
//! until it is added here.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use axum::{Json, extract::State};
use serde_json::{Map, Value, json};

use super::{ApiResult, plugins::PathPlugin, types::PluginConfigurationReply};
use crate::{
    config::{Category, Config, Limits, Plugin, Queue, Retry, Route, escape_references},
    host::Host,
    model::{Selector, text},
};

/// Returns a plugin's grants, limits, routes and the names of its settings, in the form of a
/// configuration. It has no value of a setting or a secret, no credential, and no path of a URL.
#[utoipa::path(
    get,
    path = "/api/plugins/{plugin}/configuration",
    operation_id = "plugin_configuration",
    params(("plugin" = String, Path)),
    responses((status = OK, body = PluginConfigurationReply))
)]
pub async fn show(
    State(host): State<Arc<Host>>,
    PathPlugin(plugin): PathPlugin,
) -> ApiResult<PluginConfigurationReply> {
    let config = host.config.get();
    let routes = config
        .queues
        .iter()
        .flat_map(|queue| config.routes_of(queue));
    let routes: Vec<_> = routes
        .filter(|route| route.plugins().any(|used| used.plugin.name == plugin.name))
        .map(Arc::as_ref)
        .collect();
    let withheld = withheld_values(&config, &plugin, &routes);
    Ok(Json(PluginConfigurationReply {
        configuration: as_written(configuration(&config, &plugin, &routes, &withheld)),
        notes: notes(&plugin, &routes, &withheld),
    }))
}

/// Returns the values in the routes' `when` that the plugin's author may not see. They are those
/// that may be secret, and for a partner's own plugin the names of other partners.
fn withheld_values<'a>(config: &Config, plugin: &Plugin, routes: &[&'a Route]) -> Vec<&'a String> {
    let mut withheld = Vec::new();
    for route in routes {
        withheld.extend(&route.expanded_values);
        let queue = config.queue(&route.queue);
        let partner_from = queue.and_then(|queue| queue.partner_from.as_ref());
        for (selector, values) in &route.when {
            if Some(selector) == partner_from {
                withheld.extend(values.iter().filter(|name| !plugin.serves(Some(name))));
            }
        }
    }
    // The owner's name is sent anyway, and its routes could never match without it.
    withheld.retain(|value| plugin.owner.as_ref() != Some(value));
    withheld
}

fn configuration(
    config: &Config,
    plugin: &Plugin,
    routes: &[&Route],
    withheld: &[&String],
) -> Value {
    let is_used = |queue: &&Arc<Queue>| {
        let mut grants = plugin.allow.publish.iter();
        routes.iter().any(|route| route.queue == queue.key)
            || grants.any(|grant| grant.allows("", &queue.name))
    };
    let queues = config.queues.iter().filter(is_used);
    let queues = queues.map(|queue| (&queue.key, queue_table(queue)));
    let databases = plugin.allow.sql.iter();
    let databases = databases.map(|name| (name, json!({"url": format!("sqlite:state/{name}.db")})));
    let categories = config.categories.iter();
    let categories = categories.map(|category| (&category.name, category_table(category)));

    let mut plugins = json!({&plugin.name: plugin_table(plugin)});
    if routes
        .iter()
        .any(|route| route.handler.plugin.name != plugin.name)
    {
        plugins[OTHER_HANDLER] = json!({"path": "handler.wasm"});
    }
    json!({
        "plugins": plugins,
        "routes": Value::from_iter(routes.iter().map(|route| route_table(route, plugin, withheld))),
        "queues": Value::from_iter(queues),
        "databases": Value::from_iter(databases),
        "mail": {"log_only": true},
        "limits": limits_table(&config.limits),
        "categories": Value::from_iter(categories),
    })
}

/// This name stands for every handler whose failures the plugin classifies.
const OTHER_HANDLER: &str = "its-handler";

fn notes(plugin: &Plugin, routes: &[&Route], withheld: &[&String]) -> Vec<String> {
    let mut notes = Vec::new();
    for grant in plugin
        .allow
        .http
        .iter()
        .filter(|grant| !grant.path.is_empty())
    {
        notes.push(format!(
            "The host grants only some paths of {}. They can be secret, so this file grants all.",
            grant.origin()
        ));
    }
    if plugin.http.has_secrets() {
        notes.push(
            "The host adds credentials to the plugin's requests, and this file does not."
                .to_owned(),
        );
    }
    let mut classifiers = routes.iter().filter_map(|route| route.classifier.as_ref());
    if classifiers.any(|classifier| classifier.plugin.name != plugin.name) {
        notes.push("On the host, another plugin classifies this plugin's failures.".to_owned());
    }
    if let Some(owner) = &plugin.owner {
        notes.push(format!(
            "The plugin gets only messages that name the partner {owner}."
        ));
    }
    if !withheld.is_empty() {
        notes.push(
            "In a route's `when`, a value such as withheld-1 stands for one that the host does not \
             send. Use it in a case's message to take that route."
                .to_owned(),
        );
    }
    if routes.is_empty() {
        notes.push("The host has no route to this plugin.".to_owned());
    }
    notes.dedup();
    notes
}

fn plugin_table(plugin: &Plugin) -> Value {
    let allow = &plugin.allow;
    let publish = allow.publish.iter().map(|grant| {
        json!({
            "exchange": Some(&grant.exchange).filter(|name| !name.is_empty()),
            "routing_key": grant.routing_key.as_str(),
        })
    });
    let origins: BTreeSet<_> = allow.http.iter().map(|grant| grant.origin()).collect();
    json!({
        "path": format!("{}.wasm", plugin.name),
        "owner": plugin.owner,
        "timeout": text::duration(plugin.timeout),
        "memory": size(plugin.memory),
        "concurrency": plugin.concurrency,
        "reuse": plugin.reuse,
        "settings": names_only(&plugin.settings),
        "secrets": names_only(&plugin.secrets),
        "allow": {
            "http": origins,
            "files": Value::from_iter(allow.files.keys().map(|name| (name, name.as_str()))),
            "kv": allow.kv,
            "sql": allow.sql,
            "publish": Value::from_iter(publish),
            "reply": allow.reply,
            "mail": Value::from_iter(allow.mail.iter().map(|pattern| pattern.as_str())),
        },
    })
}

fn route_table(route: &Route, plugin: &Plugin, withheld: &[&String]) -> Value {
    let is_handler = route.handler.plugin.name == plugin.name;
    let classifier = route.classifier.as_ref().map(|used| &used.plugin.name);
    // Equal values get the same stand-in, so the routes overlap just as they do on the host.
    let shown = |value: &String| match withheld.iter().position(|other| *other == value) {
        Some(index) => format!("withheld-{}", index + 1),
        None => value.clone(),
    };
    let mut conditions = Map::new();
    for (selector, values) in &route.when {
        conditions.insert(selector.to_string(), values.iter().map(shown).collect());
    }
    let key =
        |selectors: &Vec<Selector>| Value::from_iter(selectors.iter().map(Selector::to_string));
    json!({
        "queue": route.queue,
        "task_type": route.task_type.as_str(),
        "when": conditions,
        "handler": if is_handler { &plugin.name } else { OTHER_HANDLER },
        "classifier": classifier.filter(|name| **name == plugin.name),
        "settings": names_only(&route.settings),
        "retry": retry_table(&route.retry),
        "track": {"key": route.track.as_ref().map(key)},
    })
}

fn queue_table(queue: &Queue) -> Value {
    let selector = |selector: &Option<Selector>| selector.as_ref().map(Selector::to_string);
    json!({
        "name": queue.name,
        "consume": queue.consume,
        "task_type_from": queue.task_type_from.to_string(),
        "partner_from": selector(&queue.partner_from),
        "id_from": selector(&queue.id_from),
        "not_before_from": selector(&queue.not_before_from),
        "expires_from": selector(&queue.expires_from),
        "max_hold": text::duration(queue.max_hold),
        "retry": retry_table(&queue.retry),
    })
}

fn category_table(category: &Category) -> Value {
    json!({
        "patterns": Value::from_iter(category.patterns.iter().map(ToString::to_string)),
        "action": category.action.to_string(),
        "severity": category.severity.to_string(),
        "skip_tiers": category.skip_tiers,
        "retry": {
            "delays": category.retry.delays.as_deref().map(durations),
            "max_attempts": category.retry.max_attempts,
        },
    })
}

fn limits_table(limits: &Limits) -> Value {
    json!({
        "body": size(limits.body),
        "decompressed_body": size(limits.decompressed_body),
        "json_depth": limits.json_depth,
        "reason": size(limits.reason),
        "log": size(limits.log),
        "outbox": size(limits.outbox),
        "http": size(limits.http),
        "rows": size(limits.rows),
        "keys": size(limits.keys),
        "hops": limits.hops,
        "retry_after": text::duration(limits.retry_after),
        "delay": text::duration(limits.delay),
    })
}

fn retry_table(retry: &Retry) -> Value {
    json!({"delays": durations(&retry.delays), "max_attempts": retry.max_attempts})
}

fn durations(durations: &[Duration]) -> Value {
    durations.iter().copied().map(text::duration).collect()
}

/// Writes a size exactly, which [`text::size`] does not.
fn size(bytes: usize) -> String {
    let units = [("MiB", 1 << 20), ("KiB", 1 << 10)];
    let exact = units
        .into_iter()
        .find(|(_, size)| bytes.is_multiple_of(*size));
    let (unit, size) = exact.unwrap_or(("B", 1));
    format!("{}{unit}", bytes / size)
}

fn names_only<T>(values: &BTreeMap<String, T>) -> Value {
    values.keys().map(|name| (name, "")).collect()
}

/// Leaves out nulls, which TOML cannot write, and the tables that are then empty. It also escapes
/// each `${`, which would be read as a variable.
fn as_written(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(as_written).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| (name, as_written(value)))
            .filter(|(_, value)| !value.is_null() && *value != json!({}))
            .collect(),
        Value::String(text) => escape_references(&text).into(),
        other => other,
    }
}
