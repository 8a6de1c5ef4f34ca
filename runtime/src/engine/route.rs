//! What a message is, and which route takes it.

use std::sync::Arc;

use crate::{
    config::{Config, Queue, Route, Unmatched},
    model::{Failure, Selector, View, category, code, fingerprint, headers, text},
};

/// Longer ids are hashed, so that they and the ids made from them fit an AMQP property.
const LONGEST_ID: usize = 200;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    pub task_type: Option<String>,
    pub partner: Option<String>,
}

impl Identity {
    pub fn of(queue: &Queue, view: &View) -> Self {
        Self {
            task_type: view.select(&queue.task_type_from),
            partner: queue
                .partner_from
                .as_ref()
                .and_then(|selector| view.select(selector)),
        }
    }
}

/// The id that the message gives its task. Without one, the caller makes up a random id.
pub fn task_id(queue: &Queue, view: &View) -> Option<String> {
    let message = view.message;
    let given = queue
        .id_from
        .as_ref()
        .and_then(|selector| view.select(selector))
        .or_else(|| message.header_text(headers::TASK_ID));
    match given {
        Some(id) if id.len() > LONGEST_ID => Some(fingerprint(&[id.as_bytes()])),
        Some(id) => Some(id),
        None => {
            let message_id = message
                .properties
                .message_id
                .as_ref()
                .filter(|id| !id.is_empty())?;
            Some(fingerprint(&[
                queue.name.as_bytes(),
                message_id.as_bytes(),
                &message.body,
            ]))
        }
    }
}

#[derive(Debug)]
pub enum Routing<'a> {
    Route(&'a Arc<Route>),
    Forward(&'a str),
    Refuse(Failure),
}

pub fn route<'a>(
    config: &'a Config,
    queue: &'a Queue,
    view: &View,
    identity: &Identity,
) -> Routing<'a> {
    let takes = |route: &&Arc<Route>| {
        let satisfied = |(selector, allowed): &(Selector, Vec<String>)| {
            view.select(selector)
                .is_some_and(|value| allowed.contains(&value))
        };
        identity
            .task_type
            .as_ref()
            .map_or(route.task_type.as_str() == "*", |name| {
                route.task_type.matches(name)
            })
            && route.handler.plugin.serves(identity.partner.as_deref())
            && route.when.iter().all(satisfied)
    };
    let refuse =
        |code, reason: String| Routing::Refuse(Failure::host(category::VALIDATION, code, reason));
    match (
        config.routes_of(queue).find(takes),
        &queue.unmatched,
        &view.body,
    ) {
        (Some(route), _, Ok(_)) => Routing::Route(route),
        (None, Unmatched::Forward(target), _) if view.message.hops() < config.limits.hops => {
            Routing::Forward(target)
        }
        (None, Unmatched::Forward(_), _) => refuse(
            code::OVER_LIMIT,
            format!(
                "no route took the message in {} hops between queues (limits.hops)",
                config.limits.hops
            ),
        ),
        (_, _, Err(error)) => refuse(error.code(), error.to_string()),
        (None, Unmatched::DeadLetter, Ok(_)) => {
            match (&identity.task_type, &queue.task_type_from, &view.json) {
                (None, Selector::Pointer(_), Err(error)) => refuse(error.code(), error.to_string()),
                (None, selector, _) => refuse(
                    code::NO_ROUTE,
                    format!("the message has no task type at {selector}, and no route takes it"),
                ),
                (Some(name), _, _) => {
                    refuse(code::NO_ROUTE, no_route(config, queue, name, identity))
                }
            }
        }
    }
}

fn no_route(config: &Config, queue: &Queue, task_type: &str, identity: &Identity) -> String {
    let reason = format!(
        "no route for task type \"{}\" on queue {}",
        text::shorten(task_type, 200),
        queue.name
    );
    if !config
        .routes_of(queue)
        .any(|route| route.task_type.matches(task_type))
    {
        return reason;
    }
    let partner = identity
        .partner
        .as_ref()
        .map(|partner| format!(" of partner \"{}\"", text::shorten(partner, 200)));
    format!(
        "{reason} takes this message{}: it fails each one's `when` or owner",
        partner.unwrap_or_default()
    )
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
        match route(&config, queue, &view, &Identity::of(queue, &view)) {
            Routing::Route(route) => route.name.clone(),
            Routing::Forward(target) => format!("to {target}"),
            Routing::Refuse(failure) => failure.reason,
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
            task_id(
                &config.queues[0],
                &View::new(&message, &Ok(body.into()), 128),
            )
        };
        assert_eq!(id(Some("m"), r#"{"id": 7}"#).as_deref(), Some("7"));
        assert_eq!(id(Some("m"), "1").unwrap(), id(Some("m"), "1").unwrap());
        assert_ne!(id(Some("m"), "1"), id(Some("m"), "2"));
        assert_eq!(id(None, "1"), None);
    }
}
