//! Finds routes that no message can reach.
//!
//! The check is cautious. It can miss an unreachable route, for example behind a complex pattern.

use std::sync::Arc;

use super::{Queue, Route, routes::Condition};
use crate::model::Selector;

/// Why a route can never match, and how to correct it.
pub(super) struct Unreachable {
    pub reason: String,
    pub hint: &'static str,
}

/// Checks that some message of `queue` can match `route` without matching an `earlier` route.
pub(super) fn check(
    route: &Route,
    queue: &Queue,
    earlier: &[Arc<Route>],
) -> Result<(), Unreachable> {
    if !queue.consume {
        return Err(Unreachable {
            reason: format!("queues.{} has consume = false", queue.key),
            hint: "remove the route, or let the host consume",
        });
    }
    if let Some(owner) = &route.handler.plugin.owner
        && queue.partner_from.is_none()
    {
        return Err(Unreachable {
            reason: format!(
                "its handler only gets messages of {owner}, and those of queues.{} have no partner",
                queue.key
            ),
            hint: "set the queue's partner_from",
        });
    }
    for (selector, _) in all_conditions(route, queue) {
        if allowed_values(route, queue, &selector).is_some_and(|values| values.is_empty()) {
            return Err(Unreachable {
                reason: format!("no value of {selector} satisfies it"),
                hint: "compare `when` with task_type and the handler's owner",
            });
        }
    }
    if let Some(first) = earlier.iter().find(|first| shadows(first, route, queue)) {
        let name = &first.name;
        return Err(Unreachable {
            reason: format!("the earlier route \"{name}\" takes all its messages"),
            hint: "the first match wins: put the narrower route first",
        });
    }
    Ok(())
}

/// Returns the route's `when`, and the conditions that its handler's owner and a literal task type
/// imply.
fn all_conditions(route: &Route, queue: &Queue) -> Vec<Condition> {
    let mut conditions = route.when.clone();
    if let Some(selector) = &queue.partner_from
        && let Some(owner) = &route.handler.plugin.owner
    {
        conditions.push((selector.clone(), vec![owner.clone()]));
    }
    if let Some(task_type) = route.task_type.literal() {
        conditions.push((queue.task_type_from.clone(), vec![task_type.to_owned()]));
    }
    conditions
}

/// Returns the values that `selector` can give in a message which matches the route. Returns `None`
/// if the route has no condition on that selector.
fn allowed_values(route: &Route, queue: &Queue, selector: &Selector) -> Option<Vec<String>> {
    let mut conditions = all_conditions(route, queue);
    conditions.retain(|(other, _)| other == selector);
    let (_, mut allowed) = conditions.pop()?;
    for (_, values) in conditions {
        allowed.retain(|value| values.contains(value));
    }
    if *selector == queue.task_type_from {
        allowed.retain(|value| route.task_type.matches(value));
    }
    Some(allowed)
}

/// Returns whether `first` matches every message that `second` matches.
pub(super) fn shadows(first: &Route, second: &Route, queue: &Queue) -> bool {
    first.queue == second.queue
        && covers_task_types(first, second, queue)
        && all_conditions(first, queue)
            .iter()
            .all(|condition| implies(second, queue, condition))
}

/// Returns whether `first` matches every task type that `second` matches.
fn covers_task_types(first: &Route, second: &Route, queue: &Queue) -> bool {
    let first_pattern = first.task_type.as_str();
    let second_pattern = second.task_type.as_str();
    if first_pattern == second_pattern {
        return true;
    }
    if let Some(prefix) = first_pattern.strip_suffix('*')
        && !prefix.contains(['*', '?', '[', '{'])
        && second_pattern.starts_with(prefix)
    {
        return true;
    }
    allowed_values(second, queue, &queue.task_type_from)
        .is_some_and(|types| types.iter().all(|name| first.task_type.matches(name)))
}

/// Returns whether every message that matches `route` also satisfies `condition`.
fn implies(route: &Route, queue: &Queue, condition: &Condition) -> bool {
    let (selector, required) = condition;
    allowed_values(route, queue, selector)
        .is_some_and(|values| values.iter().all(|value| required.contains(value)))
}
