//! `[[routes]]`: which plugin gets which task, and whether each route can ever be reached.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Breaker, Config, Glob, Place, Plugin, Problem, Queue, Rate, Retry, Settings, Unmatched,
    item::Item,
    plugins,
    retry::RetryOverride,
    section::{Reader, Section},
};
use crate::model::{Selector, text};

/// RabbitMQ's default `consumer_timeout`.
const CONSUMER_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Debug)]
pub struct Route {
    pub name: String,
    /// The queue's key.
    pub queue: String,
    pub task_type: Glob,
    /// Each selector must give one of its values.
    pub when: Vec<(Selector, Vec<String>)>,
    pub handler: PluginUse,
    pub classifier: Option<PluginUse>,
    pub settings: Arc<Settings>,
    pub retry: Retry,
    /// The selectors of a tracker's key, if the route is tracked.
    pub track: Option<Vec<Selector>>,
    pub notify_on_dead_letter: bool,
    /// Both apply to each partner by itself.
    pub breaker: Option<Breaker>,
    pub rate_limit: Option<Rate>,
}

/// A plugin, and where a route names it.
#[derive(Debug)]
pub struct PluginUse {
    pub plugin: Arc<Plugin>,
    pub place: Place,
}

pub(super) fn read(
    root: &Section,
    queues: &[Arc<Queue>],
    plugins: &BTreeMap<String, Arc<Plugin>>,
) -> Vec<Arc<Route>> {
    let mut routes: Vec<Arc<Route>> = Vec::new();
    for item in root
        .get("routes")
        .map(|item| item.list())
        .unwrap_or_default()
    {
        let section = item.section();
        let queue = section
            .require("queue", "\"partner_tasks\"")
            .and_then(|item| find_queue(&item, queues));
        let task_type = section
            .require("task_type", "\"PROCESS_PARTNER_LOG\", or \"*\" for all")
            .and_then(|item| Glob::read(&item));
        let problems_before = root.reader().problem_count();
        let when: Vec<_> = section
            .section("when")
            .entries()
            .iter()
            .filter_map(|(key, item)| condition(key, item))
            .collect();
        let when_is_whole = root.reader().problem_count() == problems_before;
        let name = section.read("name", |item| match item.word()? {
            name if routes.iter().any(|route| route.name == name) => {
                item.refuse("is taken", "each route needs a name of its own")
            }
            name => Some(name),
        });
        let handler = section
            .require("handler", "\"my-plugin\"")
            .and_then(|item| find_plugin(&item, plugins));
        let classifier = section.read("classifier", |item| find_plugin(item, plugins));
        let settings = Arc::new(plugins::settings(&section.section("settings")));
        let retry = RetryOverride::read(&section.section("retry"));
        let track = section.read("track", track);
        let notify_on_dead_letter = section
            .read("notify_on_dead_letter", Item::flag)
            .unwrap_or(false);
        let breaker = section.read("breaker", Breaker::read);
        let rate_limit = section.read("rate_limit", |item| item.parse("is not a rate", str::parse));
        let (Some(queue), Some(task_type), Some(handler), true) =
            (queue, task_type, handler, when_is_whole)
        else {
            continue;
        };
        let name = name.unwrap_or_else(|| {
            unused_name(&format!("{}/{}", queue.key, task_type.as_str()), &routes)
        });
        let route = Route {
            name,
            queue: queue.key.clone(),
            task_type,
            when,
            handler,
            classifier,
            settings,
            retry: retry.over(&queue.retry),
            track,
            notify_on_dead_letter,
            breaker,
            rate_limit,
        };
        if let Some((why, hint)) = route.why_unreachable(queue, &routes) {
            root.reader()
                .report(item.problem(format!("can never match: {why}")).hint(hint));
        }
        routes.push(Arc::new(route));
    }
    routes
}

fn unused_name(stem: &str, routes: &[Arc<Route>]) -> String {
    let mut names = std::iter::once(stem.to_owned()).chain((2..).map(|n| format!("{stem}#{n}")));
    names
        .find(|name| routes.iter().all(|route| route.name != *name))
        .unwrap_or_default()
}

fn find_queue<'a>(item: &Item, queues: &'a [Arc<Queue>]) -> Option<&'a Arc<Queue>> {
    let key = item.text()?;
    super::queues::find(queues, &key).or_else(|| {
        let problem = item
            .problem(format!(
                "names the queue \"{key}\", which is not configured"
            ))
            .hint(format!("add [queues.{key}]"));
        item.report(problem.suggest(&key, queues.iter().map(|queue| &*queue.key)))
    })
}

fn find_plugin(item: &Item, plugins: &BTreeMap<String, Arc<Plugin>>) -> Option<PluginUse> {
    let name = item.text()?;
    let found = plugins.get(&name).map(|plugin| PluginUse {
        plugin: plugin.clone(),
        place: item.place.clone(),
    });
    found.or_else(|| {
        let problem = item
            .problem(format!(
                "names the plugin \"{name}\", which is not configured"
            ))
            .hint(format!("add [plugins.{name}]"));
        item.report(problem.suggest(&name, plugins.keys().map(String::as_str)))
    })
}

fn track(item: &Item) -> Option<Vec<Selector>> {
    let section = item.section();
    let key = section.require("key", "[\"/logId\"]")?;
    match key.list() {
        none if none.is_empty() => key.refuse(
            "is empty",
            "name the values that tell one task from another",
        ),
        selectors => Some(selectors.iter().filter_map(Item::selector).collect()),
    }
}

fn condition(key: &str, item: &Item) -> Option<(Selector, Vec<String>)> {
    let selector = key
        .parse()
        .map_or_else(|hint: String| item.refuse("is not a selector", hint), Some)?;
    Some((
        selector,
        item.list().iter().filter_map(Item::word).collect(),
    ))
}

impl Route {
    pub fn plugins(&self) -> impl Iterator<Item = &PluginUse> {
        std::iter::once(&self.handler).chain(&self.classifier)
    }

    /// Everything that a message must satisfy, with the owner and a literal task type as conditions too.
    fn conditions(&self, queue: &Queue) -> Vec<(Selector, Vec<String>)> {
        let owner = queue
            .partner_from
            .clone()
            .zip(self.handler.plugin.owner.clone());
        let task_type = self
            .task_type
            .literal()
            .map(|literal| (queue.task_type_from.clone(), literal.to_owned()));
        let implied = owner
            .into_iter()
            .chain(task_type)
            .map(|(selector, value)| (selector, vec![value]));
        self.when.iter().cloned().chain(implied).collect()
    }

    fn why_unreachable(&self, queue: &Queue, earlier: &[Arc<Route>]) -> Option<(String, String)> {
        if !queue.consume {
            return Some((
                format!("queues.{} has consume = false", queue.key),
                "remove the route, or let the host consume".into(),
            ));
        }
        if let (Some(owner), None) = (&self.handler.plugin.owner, &queue.partner_from) {
            let why = format!(
                "its handler only gets messages of {owner}, and those of queues.{} have no partner",
                queue.key
            );
            return Some((why, "set the queue's partner_from".into()));
        }
        let conditions = self.conditions(queue);
        let possible = |selector: &Selector| {
            let mut lists = conditions
                .iter()
                .filter(|(other, _)| other == selector)
                .map(|(_, values)| values);
            let mut values: Vec<&String> = lists.next()?.iter().collect();
            lists.for_each(|list| values.retain(|value| list.contains(value)));
            values
                .retain(|value| *selector != queue.task_type_from || self.task_type.matches(value));
            Some(values)
        };
        if let Some((selector, _)) = conditions
            .iter()
            .find(|(selector, _)| possible(selector).is_some_and(|values| values.is_empty()))
        {
            return Some((
                format!("no value of {selector} satisfies it"),
                "compare `when` with task_type and the handler's owner".into(),
            ));
        }
        let covers = |first: &&Arc<Route>| {
            let (wide, narrow) = (first.task_type.as_str(), self.task_type.as_str());
            let prefix = wide
                .strip_suffix('*')
                .filter(|prefix| !prefix.contains(['*', '?', '[', '{']));
            let type_covered = wide == narrow
                || prefix.is_some_and(|prefix| narrow.starts_with(prefix))
                || possible(&queue.task_type_from)
                    .is_some_and(|types| types.iter().all(|name| first.task_type.matches(name)));
            let is_implied = |(selector, allowed): &(Selector, Vec<String>)| {
                possible(selector)
                    .is_some_and(|values| values.iter().all(|value| allowed.contains(value)))
            };
            first.queue == self.queue
                && type_covered
                && first.conditions(queue).iter().all(is_implied)
        };
        let first = earlier.iter().find(covers)?;
        Some((
            format!(
                "the earlier route \"{}\" takes all its messages",
                first.name
            ),
            "the first match wins: put the narrower route first".into(),
        ))
    }
}

/// Warns of settings that are legal, but will not do what they seem to.
pub(super) fn check_use(config: &Config, reader: &Reader) {
    let is_sound_so_far = reader.problem_count() == 0;
    for queue in &config.queues {
        if is_sound_so_far
            && queue.consume
            && queue.unmatched == Unmatched::DeadLetter
            && config.routes_of(queue).next().is_none()
        {
            let problem = Problem::warning(
                queue.place.clone(),
                format!(
                    "queues.{} has no route, so every message becomes a dead letter",
                    queue.key
                ),
            );
            reader.report(problem.hint("add a [[routes]] table, or set consume = false"));
        }
        let is_for_celery =
            queue.consume && queue.task_type_from == Selector::Header("task".to_owned());
        if is_for_celery && (queue.not_before_from.is_none() || queue.expires_from.is_none()) {
            let message = format!(
                "queues.{} seems to take Celery tasks, and would run delayed ones early or expired ones late",
                queue.key
            );
            let hint = "set not_before_from = \"header:eta\" and expires_from = \"header:expires\"";
            reader.report(Problem::warning(queue.place.clone(), message).hint(hint));
        }
        for route in config.routes_of(queue) {
            let warn = |message: String, hint: &str| {
                reader.report(Problem::warning(route.handler.place.clone(), message).hint(hint))
            };
            let longest: Duration = route
                .plugins()
                .map(|used| used.plugin.timeout + config.limits.slot_wait)
                .sum();
            if longest >= CONSUMER_TIMEOUT {
                warn(
                    format!(
                        "route \"{}\" can keep a message for {}, and RabbitMQ closes the channel after 30m",
                        route.name,
                        text::duration(longest)
                    ),
                    "lower the plugin's timeout or limits.slot_wait, or raise the broker's consumer_timeout",
                );
            }
            let mut mounts = route.handler.plugin.allow.files.values();
            if queue.partner_from.is_none() && mounts.any(|mount| mount.is_per_partner()) {
                warn(
                    format!(
                        "route \"{}\" has a {{partner}} mount, but its messages have no partner",
                        route.name
                    ),
                    "set the queue's partner_from",
                );
            }
        }
    }
}
