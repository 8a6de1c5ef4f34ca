//! Checking a message or a reply that a plugin wants to send, and adding the host's own parts.

use serde_json::{Value as Json, json};

use super::RunState;
use crate::{
    config::Queue,
    model::{
        Fields, MAX_SHORT_STRING_BYTES, Message, Properties, Selector, Table, Value, fingerprint,
        headers, text,
    },
    plugins::{
        host_call::{invalid, over_limit, quoted},
        observer::{as_json, as_text},
        recording::{Question, excerpt},
        run_context::RunContext,
        sandbox::wit::{self, HostError},
    },
};

/// A longer partner name would not fit into a message id beside the longest task id.
const MAX_PARTNER_BYTES_IN_ID: usize = 40;
const HEADER_OVERHEAD_BYTES: usize = 64;
const MAX_HEADERS_BYTES: usize = 64 << 10;
const SETTABLE_PROPERTIES: [&str; 9] = [
    "content-type",
    "content-encoding",
    "correlation-id",
    "reply-to",
    "type",
    "app-id",
    "priority",
    "timestamp",
    "expiration",
];

/// Fails unless `allow.publish` covers this destination. `action` completes "plugin NAME may not".
pub fn require_publish_grant(
    run: &RunContext,
    exchange: &str,
    routing_key: &str,
    action: impl FnOnce() -> String,
) -> Result<(), HostError> {
    let mut grants = run.plugin.allow.publish.iter();
    let is_granted = grants.any(|grant| grant.allows(exchange, routing_key));
    run.require_grant("publish", is_granted, action)
}

/// A plugin that may reply needs a grant for any `reply-to` that it sets. Otherwise it could reach
/// any queue, by sending itself a message and replying to it.
pub fn authorize_reply_to(
    message: &wit::outbox::Message,
    run: &RunContext,
) -> Result<(), HostError> {
    for (name, target) in &message.properties {
        if run.plugin.allow.reply && name == "reply-to" {
            require_publish_grant(run, "", target, || {
                format!("ask for a reply to {}", quoted(target))
            })?;
        }
    }
    Ok(())
}

/// Checks a plugin's message, counts it against `limits.outbox`, and gives it its id, trace and
/// partner.
pub fn prepare(
    given: wit::outbox::Message,
    run: &RunContext,
    outbox: &mut RunState,
) -> Result<Message, HostError> {
    if run.hops >= run.limits.hops {
        return Err(over_limit(format!(
            "this task is {} messages down a chain of plugins that publish (limits.hops)",
            run.hops
        )));
    }
    let mut message = Message {
        exchange: given.exchange,
        routing_key: short_string("the routing key", given.routing_key)?,
        properties: checked_properties(given.properties)?,
        headers: checked_headers(given.headers)?,
        body: given.body.into(),
    };
    let headers_bytes =
        Value::table_size(&message.headers) + message.headers.len() * HEADER_OVERHEAD_BYTES;
    outbox.charge(run, message.body.len() + headers_bytes)?;

    let partner = run.partner.as_deref().filter(|_| run.id_is_partner_scoped);
    let number = outbox.messages.len() + outbox.replies.len() + 1;
    message.properties.message_id = Some(message_id(partner, &run.task_id, number));
    message.set_header(headers::HOPS, i64::from(run.hops.saturating_add(1)));
    if !message.headers.contains_key("traceparent") {
        for (name, value) in &run.trace {
            message.set_header(name, value.as_str());
        }
    }
    add_partner(&mut message, run);
    Ok(message)
}

/// Passes the task's partner on to each of the host's queues that the message may reach, if that
/// queue reads its partner from a header. A header that the plugin has set stays as it is.
fn add_partner(message: &mut Message, run: &RunContext) {
    let Some(partner) = &run.partner else {
        return;
    };
    for queue in &run.config.queues {
        if let Some(Selector::Header(name)) = &queue.partner_from
            && may_reach(message, queue)
        {
            let header = message.headers.entry(name.clone());
            header.or_insert_with(|| partner.as_str().into());
        }
    }
}

fn may_reach(message: &Message, queue: &Queue) -> bool {
    if message.exchange.is_empty() {
        return message.routing_key == queue.name;
    }
    let mut bindings = queue.bindings.iter();
    bindings.any(|binding| binding.exchange == message.exchange)
}

/// Describes a message for a recording.
pub fn question(message: &wit::outbox::Message) -> Question {
    Question::Publish {
        exchange: excerpt(message.exchange.as_bytes()),
        routing_key: excerpt(message.routing_key.as_bytes()),
        body: excerpt(&message.body),
    }
}

/// Describes a message for the report of an observed run.
pub fn to_json(message: &Message) -> Json {
    let mut properties = json!(message.properties);
    if let Some(properties) = properties.as_object_mut() {
        properties.retain(|_, value| !value.is_null());
    }
    json!({
        "exchange": message.exchange,
        "routingKey": message.routing_key,
        "properties": properties,
        "headers": Value::table_to_json(&message.headers),
        "body": as_json(&message.body),
        "text": as_text(&message.body),
    })
}

/// Returns the id by which consumers can drop duplicates. It is the same in every run of a task,
/// and differs between tasks.
fn message_id(partner: Option<&str>, task_id: &str, number: usize) -> String {
    let Some(partner) = partner else {
        return format!("{task_id}:{number}");
    };
    // The partner's name comes from the message. A colon in it would hide where the name ends.
    if partner.len() > MAX_PARTNER_BYTES_IN_ID || partner.contains([':', '\0']) {
        let partner = fingerprint(&[partner.as_bytes()]);
        return format!("{partner}:{task_id}:{number}");
    }
    format!("{partner}:{task_id}:{number}")
}

fn checked_headers(given: Fields) -> Result<Table, HostError> {
    let mut table = Table::new();
    for (name, value) in given {
        if headers::is_reserved(&name) {
            let name = quoted(&name);
            return Err(invalid(format!(
                "the header {name} belongs to the host or the broker"
            )));
        }
        table.insert(short_string("a header's name", name)?, value.into());
    }
    let size = Value::table_size(&table);
    if size > MAX_HEADERS_BYTES {
        return Err(over_limit(format!(
            "the headers take {}, and may take {}",
            text::size(size),
            text::size(MAX_HEADERS_BYTES)
        )));
    }
    Ok(table)
}

fn checked_properties(given: Fields) -> Result<Properties, HostError> {
    let mut properties = Properties::default();
    for (name, value) in given {
        if !SETTABLE_PROPERTIES.contains(&name.as_str()) {
            return Err(invalid(format!(
                "a plugin cannot set the property {}, only {}",
                quoted(&name),
                SETTABLE_PROPERTIES.join(", ")
            )));
        }
        let value = short_string(&format!("the property {}", quoted(&name)), value)?;
        properties.set(&name, value).map_err(invalid)?;
    }
    Ok(properties)
}

/// Checks that `text` can be sent as one of AMQP's short strings. `what` names it in the error.
fn short_string(what: &str, text: String) -> Result<String, HostError> {
    if text.len() > MAX_SHORT_STRING_BYTES {
        let length = text.len();
        return Err(invalid(format!(
            "{what} is {length} bytes long, and AMQP allows 255"
        )));
    }
    if text.contains('\0') {
        return Err(invalid(format!("{what} has a NUL character")));
    }
    Ok(text)
}
