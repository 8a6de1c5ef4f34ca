//! `arguments`: the AMQP arguments of a work queue or of a binding.

use serde_json::Value as Json;

use super::{QueueKind, item::Item, section::Section};
use crate::model::{MAX_SHORT_STRING_BYTES, Table, Value};

pub(super) fn read_for_queue(section: &Section, kind: QueueKind) -> Table {
    read(section, |name| forbidden_on_queue(kind, name))
}

pub(super) fn read_for_binding(section: &Section) -> Table {
    read(section, |_| None)
}

/// `why_forbidden` returns a hint for each argument that must be refused.
fn read(section: &Section, why_forbidden: impl Fn(&str) -> Option<&'static str>) -> Table {
    let mut arguments = Table::new();
    for (name, item) in section.entries() {
        if let Some(hint) = why_forbidden(name) {
            item.refuse::<()>("cannot be set", hint);
        } else if name.len() > MAX_SHORT_STRING_BYTES {
            item.refuse::<()>("cannot be set", "AMQP allows names of 255 bytes");
        } else if let Some(value) = read_value(name, &item) {
            arguments.insert(name.to_owned(), value);
        }
    }
    arguments
}

fn read_value(name: &str, item: &Item) -> Option<Value> {
    match item.json()? {
        Json::Bool(flag) => Some(Value::Bool(flag)),
        Json::Number(number) => match number.as_i64() {
            Some(integer) => Some(Value::I64(integer)),
            None => number.as_f64().map(Value::F64),
        },
        // A number that comes from `${NAME}` is text, but the broker's own arguments need numbers.
        Json::String(text) => match text.parse::<i64>() {
            Ok(integer) if name.starts_with("x-") => Some(Value::I64(integer)),
            _ => Some(text.into()),
        },
        // Reading an array or a table as text reports it as an error.
        _ => Some(item.text()?.into()),
    }
}

/// Returns a hint if a work queue of this kind must not have the argument.
fn forbidden_on_queue(kind: QueueKind, name: &str) -> Option<&'static str> {
    match name {
        "x-max-priority" | "x-queue-mode" | "x-queue-version" | "x-queue-master-locator"
            if kind == QueueKind::Quorum =>
        {
            Some("the broker refuses it on a quorum queue; take it out, or set kind = \"classic\"")
        }
        "x-delivery-limit"
        | "x-quorum-initial-group-size"
        | "x-max-in-memory-length"
        | "x-max-in-memory-bytes"
            if kind == QueueKind::Classic =>
        {
            Some("the broker refuses it on a classic queue; take it out, or set kind = \"quorum\"")
        }
        "x-max-age" | "x-stream-max-segment-size-bytes" | "x-initial-cluster-size" => {
            Some("it is for streams, and a work queue cannot be a stream")
        }
        "x-queue-type" => Some("set the queue's `kind`"),
        "x-expires" => Some("it would delete the queue with its messages"),
        "x-dead-letter-exchange" | "x-dead-letter-routing-key" | "x-dead-letter-strategy" => {
            Some("set the queue's `dead_letter_queue`")
        }
        _ => None,
    }
}
