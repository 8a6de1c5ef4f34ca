//! A queue's `bindings`: the exchanges that it gets messages from.

use super::{
    arguments,
    item::Item,
    key::{Key, Kind},
    section::Section,
};
use crate::model::Table;

/// The broker's plugins add more types, whose names start with `x-`.
const EXCHANGE_TYPES: [&str; 4] = ["direct", "topic", "fanout", "headers"];

pub(super) const KEYS: &[Key] = &[
    Key::new("exchange", Kind::Text)
        .required("\"partners\"")
        .description("The exchange's name."),
    Key::new("kind", Kind::Text)
        .default("topic")
        .description("The exchange's type. The host uses it if it has to declare the exchange."),
    Key::new("routing_key", Kind::Text)
        .default_note("`\"#\"` for a topic, or else empty")
        .description("The binding's routing key."),
    Key::new("arguments", Kind::Map(&Kind::Any)).description("The binding's AMQP arguments."),
];

/// A binding from an exchange to a work queue. [`KEYS`] describes each field.
#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub exchange: String,
    pub kind: String,
    pub routing_key: String,
    pub arguments: Table,
}

impl Binding {
    pub(super) fn read(section: &Section) -> Option<Self> {
        let exchange = section.read("exchange", read_exchange_name);
        let kind = section.read_or_default("kind", read_exchange_type);
        let routing_key = section.read("routing_key", Item::short_string);
        let arguments = arguments::read_for_binding(&section.section("arguments"));
        let default_routing_key = if kind == "topic" { "#" } else { "" };
        Some(Self {
            exchange: exchange?,
            kind,
            routing_key: routing_key.unwrap_or_else(|| default_routing_key.to_owned()),
            arguments,
        })
    }
}

fn read_exchange_name(item: &Item) -> Option<String> {
    item.non_empty_text()?;
    item.short_string()
}

fn read_exchange_type(item: &Item) -> Option<String> {
    let name = item.short_string()?;
    if EXCHANGE_TYPES.contains(&name.as_str()) || name.starts_with("x-") {
        Some(name)
    } else {
        item.refuse_choice(&name, &EXCHANGE_TYPES)
    }
}
