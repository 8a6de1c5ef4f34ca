//! `outbox.publish`: checking a plugin's message, and publishing it once the task has succeeded.

use futures_util::future::join_all;
use serde_json::json;

use super::{RunState, Sender};
use crate::{
    model::{
        Failure, Fields, MAX_SHORT_STRING_BYTES, Message, Properties, Table, Value, category, code,
        fingerprint, headers, text,
    },
    plugins::{
        Record,
        host_call::{HostCall, invalid, over_limit, quoted},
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

impl HostCall for wit::outbox::Message {
    type State = RunState;
    type Answer = ();

    fn authorize(&self, run: &RunContext) -> Result<(), HostError> {
        let is_granted = run.plugin.allow.publish.iter().any(|grant| {
            grant.exchange == self.exchange && grant.routing_key.matches(&self.routing_key)
        });
        run.require_grant("publish", is_granted, || {
            let exchange = quoted(&self.exchange);
            let routing_key = quoted(&self.routing_key);
            format!("publish to exchange {exchange} with routing key {routing_key}")
        })
    }

    fn question(&self, _: &RunState) -> Option<Question> {
        Some(Question::Publish {
            exchange: excerpt(self.exchange.as_bytes()),
            routing_key: excerpt(self.routing_key.as_bytes()),
            body: excerpt(&self.body),
        })
    }

    async fn perform(self, run: &RunContext, outbox: &mut RunState) -> Result<(), HostError> {
        if run.hops >= run.limits.hops {
            return Err(over_limit(format!(
                "this task is {} messages down a chain of plugins that publish (limits.hops)",
                run.hops
            )));
        }
        let mut message = Message {
            exchange: self.exchange,
            routing_key: short_string("the routing key", self.routing_key)?,
            properties: checked_properties(self.properties)?,
            headers: checked_headers(self.headers)?,
            body: self.body.into(),
        };
        let headers_bytes =
            Value::table_size(&message.headers) + message.headers.len() * HEADER_OVERHEAD_BYTES;
        outbox.charge(run, message.body.len() + headers_bytes)?;

        let partner = run.partner.as_deref().filter(|_| run.id_is_partner_scoped);
        let number = outbox.messages.len() + 1;
        message.properties.message_id = Some(message_id(partner, &run.task_id, number));
        message.set_header(headers::HOPS, i64::from(run.hops + 1));
        if !message.headers.contains_key("traceparent") {
            for (name, value) in &run.trace {
                message.set_header(name, value.as_str());
            }
        }
        outbox.messages.push(message);
        Ok(())
    }
}

/// Publishes all of a run's messages together, and waits for every confirm.
pub async fn publish_all(messages: &[Message], sender: &dyn Sender) -> Result<(), Failure> {
    let results = join_all(messages.iter().map(|message| sender.publish(message))).await;
    for (message, result) in messages.iter().zip(results) {
        if let Err(error) = result {
            let reason = format!(
                "its message to exchange \"{}\" with routing key \"{}\" was not confirmed: {error}",
                message.exchange, message.routing_key
            );
            return Err(Failure::host(
                category::INFRASTRUCTURE,
                code::OUTBOX,
                reason,
            ));
        }
    }
    Ok(())
}

pub fn message_record(message: &Message) -> Record {
    let mut properties = json!(message.properties);
    if let Some(properties) = properties.as_object_mut() {
        properties.retain(|_, value| !value.is_null());
    }
    Record::Item {
        field: "publish",
        value: json!({
            "exchange": message.exchange,
            "routingKey": message.routing_key,
            "properties": properties,
            "headers": Value::table_to_json(&message.headers),
            "body": as_json(&message.body),
            "text": as_text(&message.body),
        }),
    }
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
        let value = short_string(&format!("the property {}", quoted(&name)), value)?;
        let not_a_number = |_| invalid(format!("the property {name} cannot be {}", quoted(&value)));
        match &*name {
            "content-type" => properties.content_type = Some(value),
            "content-encoding" => properties.content_encoding = Some(value),
            "correlation-id" => properties.correlation_id = Some(value),
            "reply-to" => properties.reply_to = Some(value),
            "type" => properties.kind = Some(value),
            "app-id" => properties.app_id = Some(value),
            "priority" => properties.priority = Some(value.parse().map_err(not_a_number)?),
            "timestamp" => properties.timestamp = Some(value.parse().map_err(not_a_number)?),
            "expiration" => {
                let ms: u32 = value.parse().map_err(not_a_number)?;
                properties.expiration = Some(ms.to_string());
            }
            _ => {
                return Err(invalid(format!(
                    "a plugin cannot set the property {}, only content-type, content-encoding, \
                     correlation-id, reply-to, type, app-id, priority, timestamp and expiration",
                    quoted(&name)
                )));
            }
        }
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
