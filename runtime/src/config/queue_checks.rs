//! Checks the queues together: each queue on the broker needs a legal name and a single purpose.

use std::collections::HashMap;

use super::{
    Config, Problem, Queue, QueueKind, Span, Unmatched, item::MAX_QUOTED_BYTES, reader::Reader,
};
use crate::model::{MAX_SHORT_STRING_BYTES, text};

/// This is under AMQP's limit, to leave room for the names that the host makes from a queue's name.
const MAX_NAME_BYTES: usize = 240;

/// The purpose of each queue on the broker, by its name. A purpose is a phrase for messages, such
/// as "the work queue of queues.tasks".
type Purposes = HashMap<String, String>;

pub(super) fn check(config: &Config, reader: &Reader) {
    if config.queues.is_empty() {
        let problem = Problem::error(Span::File, "no queue is configured")
            .hint("add a table such as [queues.partner_tasks]");
        reader.report(problem);
    }
    let mut purposes = Purposes::new();
    for queue in &config.queues {
        claim_names(queue, &mut purposes, reader);
        check_overflow(queue, reader);
        check_order(queue, reader);
        check_publishers(queue, reader);
    }
    for queue in &config.queues {
        check_forward(queue, config, &purposes, reader);
    }
}

/// Returns the rule that `name` breaks, if the broker would not take it as a queue's name.
pub fn illegal_queue_name(name: &str) -> Option<&'static str> {
    if name.is_empty() || name.len() > MAX_SHORT_STRING_BYTES {
        Some("a queue's name has 1 to 255 bytes")
    } else if name.starts_with("amq.") {
        Some("names that start with amq. are the broker's")
    } else if name.contains(char::is_control) {
        Some("a queue's name has no control characters")
    } else {
        None
    }
}

/// Adds the names of a work queue and of the queues around it to `purposes`. This stops at the
/// first name that is illegal or taken, because the later names are made from the same stem.
fn claim_names(queue: &Queue, purposes: &mut Purposes, reader: &Reader) {
    let mut names = vec![
        (queue.name.clone(), "work"),
        (queue.dead_letter_queue.clone(), "dead-letter"),
        (queue.archive_queue.clone(), "archive"),
    ];
    for delay in &queue.wait_delays {
        names.push((queue.wait_queue(*delay), "wait"));
    }
    for (name, role) in names {
        let purpose = format!("the {role} queue of queues.{}", queue.key);
        let broken_rule = if name.len() > MAX_NAME_BYTES {
            Some("it may have 240 bytes, which leaves room for the names made from it")
        } else {
            illegal_queue_name(&name)
        };
        if let Some(hint) = broken_rule {
            let quoted = text::shorten(&name, MAX_QUOTED_BYTES);
            let message = format!("{purpose} cannot be named \"{quoted}\"");
            reader.report(Problem::error(queue.span.clone(), message).hint(hint));
            return;
        }
        if let Some(other) = purposes.insert(name.clone(), purpose.clone()) {
            let message = format!("\"{name}\" is both {other} and {purpose}");
            let hint = "give each a name of its own";
            reader.report(Problem::error(queue.span.clone(), message).hint(hint));
            return;
        }
    }
}

fn check_overflow(queue: &Queue, reader: &Reader) {
    if queue.kind == QueueKind::Quorum
        && let Some(overflow) = queue.arguments.get("x-overflow")
        && overflow.to_text() != "reject-publish"
    {
        let message = format!(
            "with this x-overflow, the broker may lose what it drops from {}",
            queue.name
        );
        let hint = "only \"reject-publish\" makes it confirm dead letters";
        reader.report(Problem::warning(queue.span.clone(), message).hint(hint));
    }
}

fn check_order(queue: &Queue, reader: &Reader) {
    if queue.order_by.is_some() && !queue.consume {
        let message = format!(
            "queues.{} has order_by, but is not consumed here",
            queue.key
        );
        let hint = "the host cannot order what another program consumes; take one of the keys out";
        reader.report(Problem::warning(queue.span.clone(), message).hint(hint));
    }
}

fn check_publishers(queue: &Queue, reader: &Reader) {
    if !queue.publishers.is_empty() && queue.partner_from.is_none() {
        let message = format!("queues.{} has publishers, but no partner_from", queue.key);
        let hint = "add partner_from, so that a partner can publish only as itself";
        reader.report(Problem::error(queue.span.clone(), message).hint(hint));
    }
}

/// A queue may forward to another work queue, or to a queue that the host does not otherwise use.
fn check_forward(queue: &Queue, config: &Config, purposes: &Purposes, reader: &Reader) {
    let Unmatched::Forward(target) = &queue.unmatched else {
        return;
    };
    let is_other_work_queue = *target != queue.name && config.queue_named(target).is_some();
    let hint = match purposes.get(target) {
        Some(purpose) if !is_other_work_queue => Some(format!("that is {purpose}")),
        _ => illegal_queue_name(target).map(str::to_owned),
    };
    if let Some(hint) = hint {
        let message = format!("queues.{} cannot forward to \"{target}\"", queue.key);
        reader.report(Problem::error(queue.span.clone(), message).hint(hint));
    }
}
