//! `[[routes]]`: which plugin gets which task.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Breaker, Glob, Plugin, Queue, Rate, Retry, Settings, Span, breaker,
    item::Item,
    key::{Key, Kind},
    plugins, queues, reachability,
    retry::{self, RetryOverride},
    section::Section,
};
use crate::model::Selector;

pub(super) const KEYS: &[Key] = &[
    Key::new("queue", Kind::Text)
        .required("\"partner_tasks\"")
        .description("The queue that the route takes tasks from: the `NAME` in `[queues.NAME]`."),
    Key::new("task_type", Kind::Text)
        .required("\"PROCESS_PARTNER_LOG\", or \"*\" for all")
        .description(
            "A pattern that the task type must match. `\"*\"` also matches messages with no type, \
             and bodies that are not JSON.",
        ),
    Key::new("when", Kind::Map(&Kind::List(&Kind::Text))).description(
        "Further conditions. Each selector must give one of its listed values, as in \
         `{ \"/region\" = [\"eu\", \"uk\"] }`.",
    ),
    Key::new("handler", Kind::Text)
        .required("\"my-plugin\"")
        .description("The plugin that does the route's tasks."),
    Key::new("classifier", Kind::Text)
        .description("A plugin that chooses the category of each of the handler's failures."),
    Key::new("name", Kind::Text)
        .default_note("`QUEUE/TASK_TYPE`, after `FILE:` in an included file")
        .description("The route's name in pauses, filters and dead letters."),
    Key::new("settings", Kind::Map(&Kind::Any))
        .description("Settings that override the handler's and the classifier's on this route."),
    Key::new("retry", Kind::Table(retry::OVERRIDE_KEYS))
        .default_note("the queue's")
        .description("Each key that is set here overrides the same key of the queue's `retry`."),
    Key::new("track", Kind::Table(TRACK_KEYS))
        .description("Keeps a tracker for each task, so that duplicates are skipped."),
    Key::new("notify_on_dead_letter", Kind::Flag)
        .default("false")
        .description(
            "Whether to report the route's dead letters even when their queue is under \
             `alerts.warning`.",
        ),
    Key::new("breaker", Kind::Table(breaker::KEYS)).description(
        "Holds the tasks of a partner that keeps failing. `{}` turns the breaker on with its \
         defaults.",
    ),
    Key::new("rate_limit", Kind::Text).description(
        "How fast each partner's tasks may start on each replica, such as `\"50/s\"` or \
         `\"3/10m\"`.",
    ),
];

const TRACK_KEYS: &[Key] = &[Key::new("key", Kind::List(&Kind::Selector))
    .required("[\"/logId\"]")
    .description("The values that together tell one task from another.")];

/// A selector, and the values of which it must give one.
pub type Condition = (Selector, Vec<String>);

/// A rule that gives some of a queue's tasks to a handler. [`KEYS`] describes the fields.
#[derive(Debug)]
pub struct Route {
    pub name: String,
    /// The queue's key, even if the file gives the queue's name on the broker.
    pub queue: String,
    pub task_type: Glob,
    pub when: Vec<Condition>,
    /// The values in `when` that come from a variable or a file, and so may be secret.
    pub expanded_values: Vec<String>,
    pub handler: PluginUse,
    pub classifier: Option<PluginUse>,
    pub settings: Arc<Settings>,
    /// The queue's policy, with the route's overrides applied.
    pub retry: Retry,
    /// The selectors of a tracker's key, if the route is tracked.
    pub track: Option<Vec<Selector>>,
    pub notify_on_dead_letter: bool,
    /// Each partner has a breaker of its own.
    pub breaker: Option<Breaker>,
    /// The limit applies to each partner separately.
    pub rate_limit: Option<Rate>,
}

/// A plugin, and the position at which a route names it.
#[derive(Debug)]
pub struct PluginUse {
    pub plugin: Arc<Plugin>,
    pub span: Span,
}

impl Route {
    /// Returns the handler, and then the classifier if there is one.
    pub fn plugins(&self) -> impl Iterator<Item = &PluginUse> {
        std::iter::once(&self.handler).chain(&self.classifier)
    }

    /// Returns the only partners whose tasks the route can take, or `None` if it is for any
    /// partner.
    pub fn partners<'a>(&'a self, queue: &Queue) -> Option<&'a [String]> {
        if let Some(owner) = &self.handler.plugin.owner {
            return Some(std::slice::from_ref(owner));
        }
        let is_on_partner =
            |(selector, _): &&Condition| Some(selector) == queue.partner_from.as_ref();
        self.when
            .iter()
            .find(is_on_partner)
            .map(|(_, partners)| &partners[..])
    }
}

/// Reads a file's routes. `name_prefix` starts the name of each route that is given none.
pub(super) fn read(
    root: &Section,
    name_prefix: &str,
    queues: &[Arc<Queue>],
    plugins: &BTreeMap<String, Arc<Plugin>>,
) -> Vec<Arc<Route>> {
    let mut routes = Vec::new();
    for item in root.list("routes") {
        match read_route(&item, name_prefix, queues, plugins, &routes) {
            Some(route) => {
                item.set_name(&route.name);
                routes.push(Arc::new(route));
            }
            None => root.reader().note_doubt(),
        }
    }
    routes
}

/// Returns `None` if an error leaves it unclear which tasks the route takes, or who handles them.
fn read_route(
    route_item: &Item,
    name_prefix: &str,
    queues: &[Arc<Queue>],
    plugins: &BTreeMap<String, Arc<Plugin>>,
    earlier: &[Arc<Route>],
) -> Option<Route> {
    let section = route_item.section();
    let queue = section.read("queue", |item| queues::read_reference(item, queues));
    let task_type = section.read("task_type", Glob::read);
    let mut expanded_values = Vec::new();
    let when = read_conditions(&section, &mut expanded_values);
    let name = section.read("name", |item| read_name(item, earlier));
    let handler = section.read("handler", |item| find_plugin(item, plugins));
    let classifier = section.read("classifier", |item| find_plugin(item, plugins));
    let settings = plugins::read_settings(&section.section("settings"));
    let retry = RetryOverride::read(&section.section("retry"));
    let track = section.read("track", read_track);
    let notify_on_dead_letter = section.read_or_default("notify_on_dead_letter", Item::flag);
    let breaker = section.read("breaker", |item| Some(Breaker::read(&item.section())));
    let rate_limit = section.read("rate_limit", |item| item.parse("is not a rate", str::parse));

    for (selector, values) in when.iter().flatten() {
        if queues
            .iter()
            .any(|queue| queue.partner_from.as_ref() == Some(selector))
        {
            section.reader().note_partners(values);
        }
    }
    let queue = queue?;
    let task_type = task_type?;
    let route = Route {
        name: name.unwrap_or_else(|| default_name(name_prefix, queue, &task_type, earlier)),
        queue: queue.key.clone(),
        task_type,
        when: when?,
        expanded_values,
        handler: handler?,
        classifier,
        settings: Arc::new(settings),
        retry: retry.apply_to(&queue.retry),
        track,
        notify_on_dead_letter,
        breaker,
        rate_limit,
    };
    if let Err(error) = reachability::check(&route, queue, earlier) {
        section.reader().note_doubt();
        route_item.refuse::<()>(format!("can never match: {}", error.reason), error.hint);
    }
    Some(route)
}

fn read_name(item: &Item, earlier: &[Arc<Route>]) -> Option<String> {
    let name = item.non_empty_text()?;
    if is_taken(&name, earlier) {
        return item.refuse("is taken", "each route needs a name of its own");
    }
    Some(name)
}

/// Returns `QUEUE/TASK_TYPE`. If that name is taken, it gets `#2`, `#3` and so on at its end.
fn default_name(prefix: &str, queue: &Queue, task_type: &Glob, earlier: &[Arc<Route>]) -> String {
    let stem = format!("{prefix}{}/{}", queue.key, task_type.as_str());
    let mut name = stem.clone();
    let mut number = 1;
    while is_taken(&name, earlier) {
        number += 1;
        name = format!("{stem}#{number}");
    }
    name
}

fn is_taken(name: &str, routes: &[Arc<Route>]) -> bool {
    routes.iter().any(|route| route.name == name)
}

fn find_plugin(item: &Item, plugins: &BTreeMap<String, Arc<Plugin>>) -> Option<PluginUse> {
    let name = item.text()?;
    if let Some(plugin) = plugins.get(&name) {
        return Some(PluginUse {
            plugin: plugin.clone(),
            span: item.span.clone(),
        });
    }
    let complaint = format!("names the plugin \"{name}\", which is not configured");
    let hint = format!("add [plugins.{name}]");
    let problem = item.problem(complaint).hint(hint);
    item.report(problem.suggest(&name, plugins.keys().map(String::as_str)))
}

/// Reads `when`, and returns `None` if any part of it has an error. Without that part, the route
/// would seem to take messages that it does not.
fn read_conditions(route: &Section, expanded_values: &mut Vec<String>) -> Option<Vec<Condition>> {
    let problems_before = route.reader().problem_count();
    let mut conditions = Vec::new();
    let mut read_value = |item: &Item| {
        let value = item.non_empty_text()?;
        if item.has_reference() {
            expanded_values.push(value.clone());
        }
        Some(value)
    };
    for (selector, item) in route.section("when").entries() {
        match selector.parse::<Selector>() {
            Ok(selector) => conditions.push((selector, item.list_of(&mut read_value))),
            Err(hint) => {
                item.refuse::<()>("is not a selector", hint);
            }
        }
    }
    (route.reader().problem_count() == problems_before).then_some(conditions)
}

fn read_track(item: &Item) -> Option<Vec<Selector>> {
    let section = item.section();
    let key = section.get("key")?;
    let hint = "name the values that tell one task from another";
    key.non_empty_list_of(hint, Item::selector)
}
