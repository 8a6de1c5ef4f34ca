//! `outbox`: messages that are held until the task succeeds.

use super::{invalid, over_limit, quoted};
use crate::{
    model,
    model::{Fields, Properties, SHORT_STRING, Value, headers, text},
    plugins::sandbox::{
        state::State,
        wit::{
            HostError,
            outbox::{Email, Host, Message},
        },
    },
};

/// What a message costs beside its contents, so that empty ones are not free.
const MESSAGE_COST: usize = 1024;
/// What fits into a message id beside the longest task id.
const LONGEST_PARTNER: usize = 40;
const HEADER_COST: usize = 64;
const LARGEST_HEADERS: usize = 64 << 10;

impl Host for State {
    fn publish(&mut self, message: Message) -> Result<(), HostError> {
        let Message {
            exchange,
            routing_key,
            properties: given,
            headers: given_headers,
            body,
        } = message;
        let grant =
            self.plugin.allow.publish.iter().find(|grant| {
                grant.exchange == exchange && grant.routing_key.matches(&routing_key)
            });
        self.granted(
            grant,
            || {
                format!(
                    "publish to exchange {} with routing key {}",
                    quoted(&exchange),
                    quoted(&routing_key)
                )
            },
            "publish",
        )?;
        if self.call.hops >= self.limits.hops {
            return Err(over_limit(format!(
                "this task is {} messages down a chain of plugins that publish (limits.hops)",
                self.call.hops
            )));
        }
        let mut message = model::Message {
            exchange,
            routing_key: short("the routing key", routing_key)?,
            properties: properties(given)?,
            body: body.into(),
            ..Default::default()
        };
        for (name, value) in given_headers {
            if headers::is_reserved(&name) {
                return Err(invalid(format!(
                    "the header {} belongs to the host or the broker",
                    quoted(&name)
                )));
            }
            message
                .headers
                .insert(short("a header's name", name)?, value.into());
        }
        let headers_size = Value::table_size(&message.headers);
        if headers_size > LARGEST_HEADERS {
            return Err(over_limit(format!(
                "the headers take {}, and may take {}",
                text::size(headers_size),
                text::size(LARGEST_HEADERS)
            )));
        }
        self.reserve_outbox(
            message.body.len() + headers_size + message.headers.len() * HEADER_COST,
        )?;
        let partner = self
            .call
            .partner
            .as_deref()
            .filter(|_| self.call.id_is_partners_own);
        let place = self.call.effects.messages.len() + 1;
        message.properties.message_id = Some(message_id(partner, &self.call.task_id, place));
        message.set_header(headers::HOPS, i64::from(self.call.hops + 1));
        if !message.headers.contains_key("traceparent") {
            self.call
                .trace
                .iter()
                .for_each(|(name, value)| message.set_header(name, value.as_str()));
        }
        self.call.effects.messages.push(message);
        Ok(())
    }

    fn mail(&mut self, email: Email) -> Result<(), HostError> {
        self.hold_mail(email)
    }
}

impl State {
    pub(super) fn reserve_outbox(&mut self, bytes: usize) -> Result<(), HostError> {
        let total = self.call.outbox_bytes + bytes + MESSAGE_COST;
        if total > self.limits.outbox {
            return Err(over_limit(format!(
                "the outbox would hold more than {} (limits.outbox)",
                text::size(self.limits.outbox)
            )));
        }
        self.call.outbox_bytes = total;
        Ok(())
    }
}

/// The id by which consumers drop duplicates. It is the same for every run of a task, and differs between tasks.
fn message_id(partner: Option<&str>, task_id: &str, place: usize) -> String {
    match partner {
        None => format!("{task_id}:{place}"),
        // A partner's name comes from the message. A long one would not fit, and a colon would blur where it ends.
        Some(partner) if partner.len() > LONGEST_PARTNER || partner.contains([':', '\0']) => {
            format!(
                "{}:{task_id}:{place}",
                model::fingerprint(&[partner.as_bytes()])
            )
        }
        Some(partner) => format!("{partner}:{task_id}:{place}"),
    }
}

fn properties(given: Fields) -> Result<Properties, HostError> {
    let mut properties = Properties::default();
    for (name, value) in given {
        let value = short(&format!("the property {}", quoted(&name)), value)?;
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
                properties.expiration =
                    Some(value.parse::<u32>().map_err(not_a_number)?.to_string())
            }
            _ => {
                let allowed = "content-type, content-encoding, correlation-id, reply-to, type, app-id, priority, timestamp and expiration";
                return Err(invalid(format!(
                    "a plugin cannot set the property {}, only {allowed}",
                    quoted(&name)
                )));
            }
        }
    }
    Ok(properties)
}

fn short(what: &str, text: String) -> Result<String, HostError> {
    if text.len() > SHORT_STRING {
        Err(invalid(format!(
            "{what} is {} bytes long, and AMQP allows 255",
            text.len()
        )))
    } else if text.contains('\0') {
        Err(invalid(format!("{what} has a NUL character")))
    } else {
        Ok(text)
    }
}
