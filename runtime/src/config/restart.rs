//! The settings that a running host cannot take up.

use std::sync::Arc;

use super::{Config, Draft, Place, Problem, Queue};

impl Draft {
    /// Puts back each such setting as `running` has it, and returns the names of those that differed.
    /// The queues then stand in the same order, or else the draft has an error.
    pub fn keep_until_restart(&mut self, running: &Config) -> Vec<String> {
        let (mut differing, Some(config)) = (Vec::new(), Arc::get_mut(&mut self.config)) else {
            return Vec::new();
        };
        macro_rules! keep {
            ($new:ident, $old:ident, $prefix:expr, $($($field:ident).+),+) => {$(
                if $new.$($field).+ != $old.$($field).+ {
                    $new.$($field).+.clone_from(&$old.$($field).+);
                    differing.push(format!("{}{}", $prefix, stringify!($($field).+).replace(' ', "")));
                }
            )+};
        }
        keep!(
            config,
            running,
            "",
            broker,
            admin,
            store,
            cache,
            archive,
            mail,
            dlq,
            limits,
            alerts.enabled,
            alerts.interval
        );

        let lacks = |config: &Config, queue: &Queue| {
            config.queues.iter().all(|other| other.key != queue.key)
        };
        let added = config.queues.iter().filter(|queue| lacks(running, queue));
        let added =
            added.map(|queue| (queue.place.clone(), format!("adding queues.{}", queue.key)));
        let removed = running.queues.iter().filter(|queue| lacks(config, queue));
        let removed = removed.map(|queue| (Place::File, format!("removing queues.{}", queue.key)));
        self.report.extend(
            added
                .chain(removed)
                .map(|(place, what)| Problem::error(place, what + " needs a restart")),
        );

        let kept = |old: &Arc<Queue>| {
            let mut new = Queue::clone(config.queues.iter().find(|new| new.key == old.key)?);
            let prefix = format!("queues.{}.", old.key);
            keep!(
                new,
                old,
                prefix,
                name,
                kind,
                consume,
                prefetch,
                retention,
                dead_letter_queue,
                archive_queue,
                arguments
            );
            Some(Arc::new(new))
        };
        let queues: Vec<_> = running.queues.iter().filter_map(kept).collect();
        config.queues = queues;
        differing
    }
}
