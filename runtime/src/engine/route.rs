//! Finding a message's task id, and the route that takes it.

use std::sync::Arc;

use crate::{
    config::{Config, Queue, Route, Rule, Unmatched},
    model::{Failure, Identity, Selector, View, category, code, fingerprint, headers, text},
};

/// A longer id is hashed, so that it and the ids made from it fit in an AMQP property.
const MAX_ID_BYTES: usize = 200;
const MAX_QUOTED_BYTES: usize = 200;

/// The id that a task keeps through all of its retries.
pub struct TaskId {
    pub text: String,
    /// Whether the producer chose the id, by `id_from`. Two partners can then have the same id.
    pub is_from_producer: bool,
}

/// Where a message goes.
#[derive(Debug)]
pub enum Routing {
    Route(Arc<Route>),
    /// No route takes it, and its queue passes such messages on to the queue with this name.
    Forward(String),
    /// Its route is in an included file that cannot be used, or may be.
    Hold,
    /// No route takes it, or its body cannot be given to a plugin.
    Refuse(Failure),
}

/// Returns the id that the message gives its task, if it gives one.
pub fn task_id(queue: &Queue, view: &View) -> Option<TaskId> {
    let message = view.message;
    let from_producer = queue.id_from.as_ref().and_then(|id| view.select(id));
    let is_from_producer = from_producer.is_some();
    // The host writes the id into a header when it sends a task to a wait queue.
    let text = match from_producer.or_else(|| message.header_text(headers::TASK_ID)) {
        Some(id) => bounded_id(id),
        None => {
            // Some producers put the same message id on different messages, so the body counts too.
            let message_id = message.properties.message_id.as_ref();
            let message_id = message_id.filter(|id| !id.is_empty())?;
            fingerprint(&[queue.name.as_bytes(), message_id.as_bytes(), &message.body])
        }
    };
    Some(TaskId {
        text,
        is_from_producer,
    })
}

/// Returns the id of the task to which its producer gave the id `given`.
pub fn bounded_id(given: String) -> String {
    if given.len() > MAX_ID_BYTES {
        return fingerprint(&[given.as_bytes()]);
    }
    given
}

/// Chooses the first of the queue's routes that takes the message.
pub fn route(config: &Config, queue: &Queue, view: &View, identity: &Identity) -> Routing {
    let partner = identity.partner.as_deref();
    let mut rules = config.route_table.rules_for(queue, partner);
    let rule = rules.find(|rule| match rule {
        Rule::Serve(route) | Rule::Hold(route) => takes(route, view, identity),
        Rule::HoldPartners(held) => {
            partner.is_some_and(|partner| held.contains(&partner.to_lowercase()))
        }
    });
    let route = match rule {
        Some(Rule::Serve(route)) => Some(route),
        // A queue that forwards makes no dead letter of it, and must go on serving its other
        // consumer.
        None if !config.route_table.holds_unrouted
            || matches!(queue.unmatched, Unmatched::Forward(_)) =>
        {
            None
        }
        _ => return Routing::Hold,
    };

    // Forwarding needs no readable body, so it comes before the check of the body.
    if let (None, Unmatched::Forward(target)) = (route, &queue.unmatched) {
        let max_hops = config.limits.hops;
        if view.message.hops() < max_hops {
            return Routing::Forward(target.clone());
        }
        let reason =
            format!("no route took the message in {max_hops} hops between queues (limits.hops)");
        return refuse(code::OVER_LIMIT, reason);
    }
    if let Err(error) = &view.body {
        return refuse(error.code(), error.to_string());
    }
    match route {
        Some(route) => Routing::Route(route.clone()),
        None => refuse_unrouted(config, queue, view, identity),
    }
}

fn takes(route: &Route, view: &View, identity: &Identity) -> bool {
    let type_matches = match &identity.task_type {
        Some(task_type) => route.task_type.matches(task_type),
        None => route.task_type.as_str() == "*",
    };
    type_matches
        && route.handler.plugin.serves(identity.partner.as_deref())
        && route.when.iter().all(|(selector, allowed)| {
            let value = view.select(selector);
            value.is_some_and(|value| allowed.contains(&value))
        })
}

/// Says as exactly as possible why no route takes a message.
fn refuse_unrouted(config: &Config, queue: &Queue, view: &View, identity: &Identity) -> Routing {
    let Some(task_type) = &identity.task_type else {
        let selector = &queue.task_type_from;
        if let (Selector::Pointer(_), Err(error)) = (selector, &view.json) {
            return refuse(error.code(), error.to_string());
        }
        let reason = format!("the message has no task type at {selector}, and no route takes it");
        return refuse(code::NO_ROUTE, reason);
    };

    let quoted_type = text::shorten(task_type, MAX_QUOTED_BYTES);
    let mut reason = format!(
        "no route for task type \"{quoted_type}\" on queue {}",
        queue.name
    );
    let mut routes = config.routes_of(queue);
    if routes.any(|route| route.task_type.matches(task_type)) {
        reason += " takes this message";
        if let Some(partner) = &identity.partner {
            let partner = text::shorten(partner, MAX_QUOTED_BYTES);
            reason += &format!(" of partner \"{partner}\"");
        } else if let Some(selector) = &queue.partner_from {
            reason += &format!(", which names no partner at {selector}");
        }
        reason += ": it fails each one's `when` or owner";
    }
    refuse(code::NO_ROUTE, reason)
}

fn refuse(code: &str, reason: String) -> Routing {
    Routing::Refuse(Failure::host(category::VALIDATION, code, reason))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::tests::config, model::Message};

    const ROUTES: &str = r#"
        queues.q.partner_from = "/partner"
        queues.f.unmatched = { forward = "legacy" }
        queues.any = {}
        plugins = { p.path = "p.wasm", acme = { path = "a.wasm", owner = "ACME" } }
        routes = [
          { name = "owned", queue = "q", task_type = "LOG", handler = "acme" },
          { name = "v2", queue = "q", task_type = "LOG", when = { "/v" = [2, 3] }, handler = "p" },
          { name = "glob", queue = "q", task_type = "UPLOAD_*", handler = "p" },
          { name = "all", queue = "any", task_type = "*", handler = "p" },
        ]
    "#;

    fn routed(queue: &str, body: &[u8], hops: i64) -> String {
        let config = config(ROUTES);
        let queue = config.queue(queue).unwrap();
        let mut message = Message::default();
        message.set_header(headers::HOPS, hops);
        let decoded = Ok(body.to_vec().into());
        let view = View::new(&message, &decoded, 128);
        match route(&config, queue, &view, &queue.identify(&view)) {
            Routing::Route(route) => route.name.clone(),
            Routing::Forward(target) => format!("to {target}"),
            Routing::Refuse(failure) => failure.reason,
            Routing::Hold => "held".to_owned(),
        }
    }

    #[test]
    fn the_first_route_whose_type_owner_and_conditions_fit_wins() {
        assert_eq!(
            routed("q", br#"{"type": "LOG", "partner": "ACME", "v": 2}"#, 0),
            "owned"
        );
        assert_eq!(
            routed("q", br#"{"type": "LOG", "partner": "OTHER", "v": "3"}"#, 0),
            "v2"
        );
        assert_eq!(routed("q", br#"{"type": "UPLOAD_A/B"}"#, 0), "glob");
        assert_eq!(routed("any", b"\xff", 0), "all");
    }

    #[test]
    fn a_refusal_says_what_was_seen() {
        for (body, reason) in [
            (
                &br#"{"type": "NEW"}"#[..],
                r#"no route for task type "NEW" on queue q"#,
            ),
            (
                br#"{"type": "LOG", "partner": "B"}"#,
                r#"no route for task type "LOG" on queue q takes this message of partner "B": it fails each one's `when` or owner"#,
            ),
            (
                br#"{"type": "LOG"}"#,
                r#"no route for task type "LOG" on queue q takes this message, which names no partner at /partner: it fails each one's `when` or owner"#,
            ),
            (
                b"[]",
                "the message has no task type at /type, and no route takes it",
            ),
            (b"", "the body is empty"),
            (b"\xff\x00", "the body is binary, not JSON (2 B)"),
            (
                b"{",
                "the body is not valid JSON: EOF while parsing an object at line 1 column 1",
            ),
        ] {
            assert_eq!(routed("q", body, 0), reason);
        }
    }

    #[test]
    fn forwarding_ends_at_the_hop_limit() {
        assert_eq!(routed("f", b"not JSON", 31), "to legacy");
        assert!(routed("f", b"not JSON", 32).contains("limits.hops"));
    }

    #[test]
    fn one_message_id_on_two_bodies_gives_two_task_ids() {
        let config = config(r#"queues.q.id_from = "/id""#);
        let id = |message_id: Option<&str>, body: &'static str| {
            let mut message = Message {
                body: body.into(),
                ..Message::default()
            };
            message.properties.message_id = message_id.map(Into::into);
            let decoded = Ok(body.into());
            task_id(&config.queues[0], &View::new(&message, &decoded, 128)).map(|id| id.text)
        };
        assert_eq!(id(Some("m"), r#"{"id": 7}"#).as_deref(), Some("7"));
        assert_eq!(id(Some("m"), "1").unwrap(), id(Some("m"), "1").unwrap());
        assert_ne!(id(Some("m"), "1"), id(Some("m"), "2"));
        assert_eq!(id(None, "1"), None);
    }
}
