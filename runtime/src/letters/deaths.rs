//! Reads the `x-death` header, in which the broker records each time that it dead-lettered a
//! message. One such record is called a death.

use crate::{
    config::Queue,
    model::{Message, Table, Value, epoch_ms},
};

/// Returns the message's deaths, latest first.
fn all_deaths(message: &Message) -> impl Iterator<Item = &Table> {
    let entries = match message.headers.get("x-death") {
        Some(Value::Array(entries)) => &entries[..],
        _ => &[],
    };
    entries.iter().filter_map(|entry| match entry {
        Value::Table(death) => Some(death),
        _ => None,
    })
}

/// Returns the message's deaths, latest first, without its departure from the dead-letter queue.
pub fn deaths<'a>(queue: &'a Queue, message: &'a Message) -> impl Iterator<Item = &'a Table> {
    all_deaths(message).filter(|death| !has_field(death, "queue", &queue.dead_letter_queue))
}

/// Returns a field of a death as text, which is empty if the field is missing.
pub fn field_text(death: &Table, name: &str) -> String {
    death.get(name).map(Value::to_text).unwrap_or_default()
}

fn has_field(death: &Table, name: &str, value: &str) -> bool {
    death
        .get(name)
        .is_some_and(|field| field.to_text() == value)
}

/// Returns the time of a death in epoch milliseconds.
pub fn time_of(death: &Table) -> Option<i64> {
    death.get("time")?.to_i64().map(epoch_ms)
}

/// Returns when a delivery limit took the letter out of the dead-letter queue, if one did.
pub fn hit_delivery_limit_at(queue: &Queue, letter: &Message) -> Option<i64> {
    let death = all_deaths(letter).find(|death| {
        has_field(death, "queue", &queue.dead_letter_queue)
            && has_field(death, "reason", "delivery_limit")
    })?;
    time_of(death)
}

/// Explains a letter by its latest death. This is for a letter that gives no reason of its own.
pub fn reason_from_broker(queue: &Queue, message: &Message) -> String {
    let Some(death) = deaths(queue, message).next() else {
        return "another program put this here and gave no reason".to_owned();
    };
    let from = field_text(death, "queue");
    let why = field_text(death, "reason");
    match why.as_str() {
        "rejected" => format!("a consumer of {from} rejected it"),
        "expired" => format!("it expired in {from}"),
        "maxlen" => format!("{from} was full, and the broker dropped it"),
        "delivery_limit" => format!("{from} delivered it too often without an acknowledgement"),
        _ => format!("the broker moved it out of {from}: {why}"),
    }
}
