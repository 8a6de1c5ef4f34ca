//! Warns about routes and plugins that are legal, but will not do what the user probably expects.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use super::{Config, Plugin, Problem, Queue, Route, Rule, Unmatched, reachability};
use crate::model::{Selector, text};

/// RabbitMQ's default `consumer_timeout`.
const CONSUMER_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// The warnings for a whole configuration, which is asked about one file after another.
pub(super) struct Warnings<'a> {
    config: &'a Config,
    /// The spellings of each partner's name, by the name in lower case.
    spellings: HashMap<String, BTreeSet<&'a str>>,
}

impl<'a> Warnings<'a> {
    pub fn new(config: &'a Config) -> Self {
        let mut spellings = HashMap::<_, BTreeSet<_>>::new();
        for partner in config.partners() {
            spellings
                .entry(partner.to_lowercase())
                .or_default()
                .insert(partner);
        }
        Self { config, spellings }
    }

    /// A route that has an error is left out, so unless `is_sound`, its queue could wrongly seem to
    /// have no route.
    pub fn of_queues(&self, is_sound: bool) -> Vec<Problem> {
        let mut warnings = Vec::new();
        for queue in &self.config.queues {
            warnings.extend(check_has_route(self.config, queue).filter(|_| is_sound));
            warnings.extend(check_celery_times(queue));
        }
        warnings
    }

    /// Returns the warnings about the plugins and routes of one file.
    pub fn of_file<'b>(
        &self,
        plugins: impl Iterator<Item = &'b Arc<Plugin>>,
        routes: &[Arc<Route>],
    ) -> Vec<Problem> {
        let config = self.config;
        let mut warnings = Vec::new();
        for plugin in plugins {
            warnings.extend(self.check_owner(plugin));
            warnings.extend(check_memory(config, plugin));
        }
        for route in routes {
            let Some(queue) = config.queue(&route.queue) else {
                continue;
            };
            warnings.extend(check_consumer_timeout(config, route));
            warnings.extend(check_partner_mounts(queue, route));
            warnings.extend(check_other_files(config, queue, route, routes));
        }
        warnings
    }

    /// Warns about an owner whose name differs from another partner's name only in letter case.
    fn check_owner(&self, plugin: &Plugin) -> Option<Problem> {
        let owner = plugin.owner.as_deref()?;
        let spellings = self.spellings.get(&owner.to_lowercase())?;
        let other = spellings.iter().find(|other| **other != owner)?;
        let message = format!(
            "the owner of plugins.{} is {owner}, which is another partner than {other}",
            plugin.name
        );
        let hint = "letter case matters in a partner's name";
        Some(Problem::warning(plugin.span.clone(), message).hint(hint))
    }
}

fn check_memory(config: &Config, plugin: &Plugin) -> Option<Problem> {
    let total = config
        .limits
        .plugin_memory
        .filter(|total| *total < plugin.memory)?;
    let message = format!(
        "plugins.{}.memory is more than all plugins may use together, which is {}",
        plugin.name,
        text::size(total)
    );
    let hint = "lower it, or raise limits.plugin_memory";
    Some(Problem::warning(plugin.span.clone(), message).hint(hint))
}

/// Warns if a route of an earlier file takes all of this route's messages. That is no error,
/// because one file must not be able to break another.
fn check_other_files(
    config: &Config,
    queue: &Queue,
    route: &Arc<Route>,
    same_file: &[Arc<Route>],
) -> Option<Problem> {
    let partner = route.partners(queue).and_then(<[String]>::first);
    let rules = config
        .route_table
        .rules_for(queue, partner.map(String::as_str));
    let mut earlier = rules
        .filter_map(Rule::served)
        .take_while(|other| !same_file.iter().any(|own| Arc::ptr_eq(own, other)));
    // Comparing every `when` of every file with every other would take too long.
    let first = earlier.find(|first| {
        (first.when.is_empty() || first.partners(queue).is_some())
            && reachability::shadows(first, route, queue)
    })?;
    let message = format!(
        "route \"{}\" gets no task, because route \"{}\" of an included file takes them all",
        route.name, first.name
    );
    let hint = "give that route's handler an owner, or give the route a `when`";
    Some(Problem::warning(route.handler.span.clone(), message).hint(hint))
}

fn check_has_route(config: &Config, queue: &Queue) -> Option<Problem> {
    let has_route = config.routes_of(queue).next().is_some();
    if queue.consume && queue.unmatched == Unmatched::DeadLetter && !has_route {
        let message = format!(
            "queues.{} has no route, so every message becomes a dead letter",
            queue.key
        );
        let hint = "add a [[routes]] table, or set consume = false";
        return Some(Problem::warning(queue.span.clone(), message).hint(hint));
    }
    None
}

fn check_celery_times(queue: &Queue) -> Option<Problem> {
    let is_for_celery = queue.task_type_from == Selector::Header("task".to_owned());
    let reads_both_times = queue.not_before_from.is_some() && queue.expires_from.is_some();
    if queue.consume && is_for_celery && !reads_both_times {
        let message = format!(
            "queues.{} seems to take Celery tasks, and would run delayed ones early or expired \
             ones late",
            queue.key
        );
        let hint = "set not_before_from = \"header:eta\" and expires_from = \"header:expires\"";
        return Some(Problem::warning(queue.span.clone(), message).hint(hint));
    }
    None
}

fn check_consumer_timeout(config: &Config, route: &Route) -> Option<Problem> {
    let max_unacknowledged: Duration = route
        .plugins()
        .map(|used| used.plugin.timeout + config.limits.slot_wait)
        .sum();
    if max_unacknowledged >= CONSUMER_TIMEOUT {
        let message = format!(
            "route \"{}\" can keep a message for {}, and RabbitMQ closes the channel after 30m",
            route.name,
            text::duration(max_unacknowledged)
        );
        let hint = "lower the plugin's timeout or limits.slot_wait, or raise the broker's \
                    consumer_timeout";
        return Some(Problem::warning(route.handler.span.clone(), message).hint(hint));
    }
    None
}

fn check_partner_mounts(queue: &Queue, route: &Route) -> Option<Problem> {
    let mut mounts = route.handler.plugin.allow.files.values();
    if queue.partner_from.is_none() && mounts.any(|mount| mount.is_per_partner()) {
        let message = format!(
            "route \"{}\" has a {{partner}} mount, but its messages have no partner",
            route.name
        );
        let hint = "set the queue's partner_from";
        return Some(Problem::warning(route.handler.span.clone(), message).hint(hint));
    }
    None
}
