//! The difference between a running configuration and a reloaded one.

use super::{Config, Queue};

/// The queues whose services a reload must stop and start, by their names on the broker. A queue
/// that must be restarted is in both lists. Every other change to a queue needs neither.
#[derive(Debug, Default, PartialEq)]
pub struct QueueChanges {
    pub to_stop: Vec<String>,
    pub to_start: Vec<String>,
}

impl QueueChanges {
    pub fn between(old: &Config, new: &Config) -> Self {
        Self {
            to_stop: queues_not_matched_in(old, new),
            to_start: queues_not_matched_in(new, old),
        }
    }
}

/// Returns the names of the queues of `config` that `other` lacks, or runs in another way.
fn queues_not_matched_in(config: &Config, other: &Config) -> Vec<String> {
    let mut names = Vec::new();
    for queue in &config.queues {
        let counterpart = other.queue_named(&queue.name);
        if !counterpart.is_some_and(|counterpart| runs_the_same_way(queue, counterpart)) {
            names.push(queue.name.clone());
        }
    }
    names
}

/// Compares the settings that a queue's services read only when they start.
fn runs_the_same_way(a: &Queue, b: &Queue) -> bool {
    a.kind == b.kind
        && a.consume == b.consume
        && a.prefetch == b.prefetch
        && a.order_by == b.order_by
        && (a.order_by.is_none() || a.partner_from == b.partner_from)
        && a.retention == b.retention
        && a.dead_letter_queue == b.dead_letter_queue
        && a.archive_queue == b.archive_queue
        && a.arguments == b.arguments
}

/// Puts back each setting that needs a restart as `old` has it, so that the rest of `new` can take
/// effect. Returns the names of the settings that differed.
pub(super) fn keep_until_restart(new: &mut Config, old: &Config) -> Vec<&'static str> {
    let mut differences = vec![
        keep("admin.listen", &mut new.admin.listen, &old.admin.listen),
        keep(
            "broker.declare",
            &mut new.broker.declare,
            &old.broker.declare,
        ),
        keep("store", &mut new.store, &old.store),
        keep("cache", &mut new.cache, &old.cache),
        keep("mail", &mut new.mail, &old.mail),
        keep("dlq", &mut new.dlq, &old.dlq),
        keep("limits", &mut new.limits, &old.limits),
        keep(
            "alerts.enabled",
            &mut new.alerts.enabled,
            &old.alerts.enabled,
        ),
        keep(
            "alerts.interval",
            &mut new.alerts.interval,
            &old.alerts.interval,
        ),
    ];
    // New credentials are for the next connection. With another address, some connections would go
    // to the old server and some to the new one.
    if new.broker.addresses() != old.broker.addresses() {
        differences.push(keep("broker", &mut new.broker, &old.broker));
    }
    if !new.archive.path.is_same_place(&old.archive.path) {
        differences.push(keep(
            "archive.path",
            &mut new.archive.path,
            &old.archive.path,
        ));
    }
    differences.into_iter().flatten().collect()
}

/// Sets `new` to `old`, and returns `name` if they differed.
fn keep<T: Clone + PartialEq>(name: &'static str, new: &mut T, old: &T) -> Option<&'static str> {
    if new == old {
        return None;
    }
    new.clone_from(old);
    Some(name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[test]
    fn only_queues_that_come_go_or_change_how_they_run_are_stopped_or_started() {
        let old = config(
            "queues = { same = {}, gone = {}, narrower = {}, slower = {}, old_key.name = 'kept' }",
        );
        let new = config(
            "[queues]\nsame = {}\nadded = {}\nnarrower.prefetch = 2\n\
             slower.retry.delays = ['1h']\nnew_key.name = 'kept'\ngone.name = 'renamed'",
        );
        let changes = QueueChanges::between(&old, &new);
        assert_eq!(changes.to_stop, ["gone", "narrower"]);
        assert_eq!(changes.to_start, ["added", "narrower", "renamed"]);
    }
}
