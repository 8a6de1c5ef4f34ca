//! `[queues.NAME]`: a work queue, and the names of the queues around it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::{
    Config, Place, Problem, Retry,
    item::Item,
    retry::RetryOverride,
    section::{Reader, Section},
};
use crate::model::{Identity, SHORT_STRING, Selector, Table, Value, View, headers, text};

const LONGEST_NAME: usize = 240;
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    /// The table's key, by which routes refer to it.
    pub key: String,
    /// Its name on the broker.
    pub name: String,
    pub place: Place,
    pub kind: QueueKind,
    pub consume: bool,
    pub task_type_from: Selector,
    pub partner_from: Option<Selector>,
    pub id_from: Option<Selector>,
    /// Where a message says the earliest time at which it may run.
    pub not_before_from: Option<Selector>,
    /// Where a message says the time from which it must not run.
    pub expires_from: Option<Selector>,
    pub labels: Vec<(String, Selector)>,
    pub unmatched: Unmatched,
    pub prefetch: u16,
    pub retry: Retry,
    pub max_hold: Duration,
    /// The delay of each of its wait queues, shortest first. Routes and categories add to these.
    pub wait_delays: Vec<Duration>,
    /// `None` is forever.
    pub retention: Option<Duration>,
    pub dead_letter_queue: String,
    pub archive_queue: String,
    pub arguments: Table,
    pub bindings: Vec<Binding>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum QueueKind {
    Quorum,
    Classic,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unmatched {
    DeadLetter,
    Forward(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub exchange: String,
    pub kind: String,
    pub routing_key: String,
    pub arguments: Table,
}

impl Queue {
    pub fn wait_queue(&self, delay: Duration) -> String {
        format!("{}.retry.{}", self.name, text::duration(delay))
    }

    /// Reads a message's task type and partner with this queue's selectors.
    pub fn identify(&self, view: &View) -> Identity {
        let partner_from = self.partner_from.as_ref();
        Identity {
            task_type: view.select(&self.task_type_from),
            partner: partner_from.and_then(|selector| view.select(selector)),
        }
    }

    fn read(key: &str, section: &Section) -> Self {
        let name = section
            .read("name", Item::word)
            .unwrap_or_else(|| key.to_owned());
        let kind = section
            .read("kind", Item::choice)
            .unwrap_or(QueueKind::Quorum);
        let retention = section.read("retention", Item::duration_or_forever);
        let retention_days = section
            .variable("DLQ_RETENTION_DAYS")
            .and_then(|item| item.number(1..=3650));
        Self {
            key: key.to_owned(),
            wait_delays: Vec::new(),
            place: section.place.clone(),
            kind,
            consume: section.read("consume", Item::flag).unwrap_or(true),
            task_type_from: section
                .read("task_type_from", Item::selector)
                .unwrap_or(Selector::Pointer(vec!["type".to_owned()])),
            partner_from: section.read("partner_from", Item::selector),
            id_from: section.read("id_from", Item::selector),
            not_before_from: section.read("not_before_from", time_selector),
            expires_from: section.read("expires_from", time_selector),
            labels: section
                .section("labels")
                .entries()
                .iter()
                .filter_map(|(name, item)| label(name, item))
                .collect(),
            unmatched: section
                .read("unmatched", unmatched)
                .unwrap_or(Unmatched::DeadLetter),
            prefetch: section
                .read("prefetch", |item| item.number(1..=u16::MAX))
                .unwrap_or(512),
            retry: RetryOverride::read(&section.section("retry")).over(&Retry::default()),
            max_hold: section.read("max_hold", Item::duration).unwrap_or(DAY),
            retention: retention_days
                .map(|days| Some(DAY * days))
                .or(retention)
                .unwrap_or(Some(DAY * 365)),
            dead_letter_queue: section
                .read("dead_letter_queue", Item::word)
                .unwrap_or_else(|| format!("{name}_failed")),
            archive_queue: section
                .read("archive_queue", Item::word)
                .unwrap_or_else(|| format!("{name}_archive")),
            arguments: arguments(&section.section("arguments"), |name| {
                forbidden_queue_argument(kind, name)
            }),
            bindings: section
                .list("bindings", |item| binding(&item.section()))
                .unwrap_or_default(),
            name,
        }
    }
}

pub(super) fn read(section: &Section) -> Vec<Arc<Queue>> {
    let entries = section.entries();
    let read = |(key, item): &(&str, Item)| {
        let queue = Queue::read(key, &item.section());
        if queue.name != *key && entries.iter().any(|(other, _)| *other == queue.name) {
            let complaint = format!(
                "has the name \"{}\", which is another queue's key",
                queue.name
            );
            item.refuse::<()>(
                complaint,
                "routes and commands take either, so give that queue another key",
            );
        }
        Arc::new(queue)
    };
    entries.iter().map(read).collect()
}

fn label(name: &str, item: &Item) -> Option<(String, Selector)> {
    if headers::is_reserved(name) || name.len() > SHORT_STRING {
        return item.refuse(
            "cannot be a label",
            "a label is a header: at most 255 bytes, and not one that the host sets",
        );
    }
    Some((name.to_owned(), item.selector()?))
}

fn time_selector(item: &Item) -> Option<Selector> {
    match item.selector()? {
        Selector::Property("expiration") => item.refuse(
            "needs a time, and that property is a duration",
            "the broker itself expires such messages",
        ),
        selector => Some(selector),
    }
}

fn unmatched(item: &Item) -> Option<Unmatched> {
    if item.is_table() {
        return Some(Unmatched::Forward(
            item.section()
                .require("forward", "\"another_queue\"")?
                .word()?,
        ));
    }
    item.parse("is not a choice", |text| match text {
        "dead-letter" => Ok(Unmatched::DeadLetter),
        _ => Err("write \"dead-letter\", or { forward = \"another_queue\" }".to_owned()),
    })
}

fn forbidden_queue_argument(kind: QueueKind, name: &str) -> Option<&'static str> {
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

fn arguments(section: &Section, forbidden: impl Fn(&str) -> Option<&'static str>) -> Table {
    let argument = |(name, item): (&str, Item)| {
        if let Some(hint) = forbidden(name)
            .or((name.len() > SHORT_STRING).then_some("AMQP allows names of 255 bytes"))
        {
            return item.refuse("cannot be set", hint);
        }
        let value = match item.json()? {
            serde_json::Value::Bool(flag) => Value::Bool(flag),
            serde_json::Value::Number(number) => number
                .as_i64()
                .map(Value::I64)
                .or(number.as_f64().map(Value::F64))?,
            // Numbers that come from `${NAME}` are text, and the broker's own arguments need them typed.
            serde_json::Value::String(text) => text
                .parse()
                .ok()
                .filter(|_| name.starts_with("x-"))
                .map_or(text.into(), Value::I64),
            _ => item.text()?.into(),
        };
        Some((name.to_owned(), value))
    };
    section.entries().into_iter().filter_map(argument).collect()
}

fn binding(section: &Section) -> Option<Binding> {
    let exchange = section
        .require("exchange", "\"partners\"")
        .and_then(|item| item.word().and_then(|_| item.short()));
    let kind = section.read("kind", |item| match item.short()? {
        kind if ["direct", "topic", "fanout", "headers"].contains(&&*kind)
            || kind.starts_with("x-") =>
        {
            Some(kind)
        }
        kind => item.report(
            item.problem(format!("cannot be \"{kind}\""))
                .suggest(&kind, ["direct", "topic", "fanout", "headers"]),
        ),
    });
    let routing_key = section.read("routing_key", Item::short);
    let arguments = arguments(&section.section("arguments"), |_| None);
    let kind = kind.unwrap_or_else(|| "topic".to_owned());
    let every_key = if kind == "topic" { "#" } else { "" };
    Some(Binding {
        exchange: exchange?,
        routing_key: routing_key.unwrap_or_else(|| every_key.to_owned()),
        kind,
        arguments,
    })
}

/// Each queue on the broker must have a legal name and one job.
pub(super) fn check_names(config: &Config, reader: &Reader) {
    if config.queues.is_empty() {
        reader.report(
            Problem::error(Place::File, "no queue is configured")
                .hint("add a table such as [queues.partner_tasks]"),
        );
    }
    let mut jobs: HashMap<String, String> = HashMap::new();
    for queue in &config.queues {
        let error = |message: String| Problem::error(queue.place.clone(), message);
        let around = [
            (queue.name.clone(), "work"),
            (queue.dead_letter_queue.clone(), "dead-letter"),
            (queue.archive_queue.clone(), "archive"),
        ];
        let waits = queue
            .wait_delays
            .clone()
            .into_iter()
            .map(|delay| (queue.wait_queue(delay), "wait"));
        for (name, job) in around.into_iter().chain(waits) {
            let job = format!("the {job} queue of queues.{}", queue.key);
            let no_room = (name.len() > LONGEST_NAME)
                .then_some("it may have 240 bytes, which leaves room for the names made from it");
            if let Some(hint) = no_room.or(illegal_name(&name)) {
                reader.report(
                    error(format!(
                        "{job} cannot be named \"{}\"",
                        text::shorten(&name, 80)
                    ))
                    .hint(hint),
                );
                break;
            }
            if let Some(other) = jobs.insert(name.clone(), job.clone()) {
                reader.report(
                    error(format!("\"{name}\" is both {other} and {job}"))
                        .hint("give each a name of its own"),
                );
                break;
            }
        }
        if queue.kind == QueueKind::Quorum
            && queue
                .arguments
                .get("x-overflow")
                .is_some_and(|value| value.to_text() != "reject-publish")
        {
            let problem = Problem::warning(
                queue.place.clone(),
                format!(
                    "with this x-overflow, the broker may lose what it drops from {}",
                    queue.name
                ),
            );
            reader.report(problem.hint("only \"reject-publish\" makes it confirm dead letters"));
        }
    }
    for queue in &config.queues {
        let Unmatched::Forward(target) = &queue.unmatched else {
            continue;
        };
        let is_other_work_queue =
            *target != queue.name && config.queues.iter().any(|other| other.name == *target);
        let objection = jobs
            .get(target)
            .filter(|_| !is_other_work_queue)
            .map(|job| format!("that is {job}"));
        if let Some(hint) = objection.or(illegal_name(target).map(str::to_owned)) {
            reader.report(
                Problem::error(
                    queue.place.clone(),
                    format!("queues.{} cannot forward to \"{target}\"", queue.key),
                )
                .hint(hint),
            );
        }
    }
}

pub fn illegal_name(name: &str) -> Option<&'static str> {
    if name.is_empty() || name.len() > SHORT_STRING {
        Some("a queue's name has 1 to 255 bytes")
    } else if name.starts_with("amq.") {
        Some("names that start with amq. are the broker's")
    } else {
        name.contains(char::is_control)
            .then_some("a queue's name has no control characters")
    }
}

/// By its name on the broker, or else by its key in the file.
pub(super) fn find<'a>(queues: &'a [Arc<Queue>], name: &str) -> Option<&'a Arc<Queue>> {
    queues
        .iter()
        .find(|queue| queue.name == name)
        .or_else(|| queues.iter().find(|queue| queue.key == name))
}
