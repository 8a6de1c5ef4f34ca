//! Warns about routing that is legal, but will not do what the user probably expects.

use std::time::Duration;

use super::{Config, Problem, Queue, Route, Unmatched, section::Reader};
use crate::model::{Selector, text};

/// RabbitMQ's default `consumer_timeout`.
const CONSUMER_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub(super) fn check(config: &Config, reader: &Reader) {
    // A route that has an error is left out, so its queue would wrongly seem to have no route.
    let is_sound_so_far = reader.problem_count() == 0;
    for queue in &config.queues {
        if is_sound_so_far {
            check_has_route(config, queue, reader);
        }
        check_celery_times(queue, reader);
        for route in config.routes_of(queue) {
            check_consumer_timeout(config, route, reader);
            check_partner_mounts(queue, route, reader);
        }
    }
}

fn check_has_route(config: &Config, queue: &Queue, reader: &Reader) {
    let has_route = config.routes_of(queue).next().is_some();
    if queue.consume && queue.unmatched == Unmatched::DeadLetter && !has_route {
        let message = format!(
            "queues.{} has no route, so every message becomes a dead letter",
            queue.key
        );
        let hint = "add a [[routes]] table, or set consume = false";
        reader.report(Problem::warning(queue.span.clone(), message).hint(hint));
    }
}

fn check_celery_times(queue: &Queue, reader: &Reader) {
    let is_for_celery = queue.task_type_from == Selector::Header("task".to_owned());
    let reads_both_times = queue.not_before_from.is_some() && queue.expires_from.is_some();
    if queue.consume && is_for_celery && !reads_both_times {
        let message = format!(
            "queues.{} seems to take Celery tasks, and would run delayed ones early or expired \
             ones late",
            queue.key
        );
        let hint = "set not_before_from = \"header:eta\" and expires_from = \"header:expires\"";
        reader.report(Problem::warning(queue.span.clone(), message).hint(hint));
    }
}

fn check_consumer_timeout(config: &Config, route: &Route, reader: &Reader) {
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
        reader.report(Problem::warning(route.handler.span.clone(), message).hint(hint));
    }
}

fn check_partner_mounts(queue: &Queue, route: &Route, reader: &Reader) {
    let mut mounts = route.handler.plugin.allow.files.values();
    if queue.partner_from.is_none() && mounts.any(|mount| mount.is_per_partner()) {
        let message = format!(
            "route \"{}\" has a {{partner}} mount, but its messages have no partner",
            route.name
        );
        let hint = "set the queue's partner_from";
        reader.report(Problem::warning(route.handler.span.clone(), message).hint(hint));
    }
}
