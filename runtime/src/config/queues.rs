//! `[queues.NAME]`: a work queue, and the names of the queues around it.

use std::{sync::Arc, time::Duration};

use strum::VariantNames;

use super::{
    History, Retry, Span,
    alerts::{self, GivenThresholds},
    arguments,
    bindings::{self, Binding},
    history,
    item::Item,
    key::{Key, Kind, Variable},
    retry,
    section::Section,
};
use crate::model::{
    Fields, Identity, MAX_SHORT_STRING_BYTES, Selector, Table, View, headers, text,
};

pub(super) const KEYS: &[Key] = &[
    Key::new("name", Kind::Text)
        .default_note("the table's `NAME`")
        .description("The queue's name on the broker."),
    Key::new("kind", Kind::Choice(QueueKind::VARIANTS))
        .default("quorum")
        .description("The queue's type on the broker. A classic queue gives up some safety."),
    Key::new("consume", Kind::Flag).default("true").description(
        "Set this to `false` if another program consumes the queue. The host still looks after \
         its dead letters, archive and alerts.",
    ),
    Key::new("task_type_from", Kind::Selector)
        .default("/type")
        .description("Where a message has its task type."),
    Key::new("partner_from", Kind::Selector)
        .description("Where a message has the name of its partner."),
    Key::new("id_from", Kind::Selector).description("Where a message has its task's id."),
    Key::new("order_by", Kind::Selector).description(
        "Where a message has its key. Tasks that share a partner and a key run one at a time, in \
         queue order.",
    ),
    Key::new("not_before_from", Kind::Selector)
        .description("Where a message has the earliest time at which its task may run."),
    Key::new("expires_from", Kind::Selector)
        .description("Where a message has the time from which its task must not run."),
    Key::new("event_time_from", Kind::Selector).description(
        "Where a message has the time of the event that it reports. The time from then until its \
         task has succeeded is the queue's sync lag.",
    ),
    Key::new("labels", Kind::Map(&Kind::Selector)).description(
        "Values by which tasks and trackers can be found, each with its selector, as in \
         `{ \"x-customer-id\" = \"/customerId\" }`. Dead letters have them as headers.",
    ),
    Key::new("unmatched", Kind::TextOrTable(UNMATCHED_KEYS))
        .default("dead-letter")
        .description(
            "What happens to a message that no route matches: `\"dead-letter\"`, or \
             `{ forward = \"legacy_tasks\" }`.",
        ),
    Key::new("prefetch", Kind::Number(1, u16::MAX as u32))
        .default("512")
        .description("How many unacknowledged messages the host may have from the queue."),
    Key::new("retry", Kind::Table(retry::KEYS)).description("How failed tasks are retried."),
    Key::new("max_hold", Kind::Duration)
        .default("24h")
        .description(
            "How long a message may be held in total. A wait for its `not_before_from` time does \
             not count.",
        ),
    Key::new("retention", Kind::DurationOrForever)
        .default("365d")
        .variable(Variable::Count {
            name: "DLQ_RETENTION_DAYS",
            unit: Duration::from_secs(86_400),
            unit_name: "days",
            max: 3650,
        })
        .description("How long a dead letter stays in its queue before it is archived."),
    Key::new("history", Kind::Table(history::KEYS))
        .description("Which tasks have a history, and for how long."),
    Key::new("alerts", Kind::Table(alerts::QUEUE_KEYS))
        .description("This queue's own thresholds for alerts and health."),
    Key::new("dead_letter_queue", Kind::Text)
        .default_note("`name` + `_failed`")
        .description("The name of the queue for dead letters."),
    Key::new("archive_queue", Kind::Text)
        .default_note("`name` + `_archive`")
        .description("The name of the queue in which expired dead letters wait to be archived."),
    Key::new("publishers", Kind::List(&Kind::Text)).description(
        "The partners whose tokens may publish to the queue over HTTP. `\"*\"` allows every partner.",
    ),
    Key::new("arguments", Kind::Map(&Kind::Any))
        .description("AMQP arguments to add to the work queue, such as `x-max-length`."),
    Key::new("bindings", Kind::List(&Kind::Table(bindings::KEYS)))
        .description("The exchanges to bind the work queue to."),
];

const UNMATCHED_KEYS: &[Key] = &[Key::new("forward", Kind::Text)
    .required("\"another_queue\"")
    .description("The queue to forward such a message to.")];

/// A work queue. [`KEYS`] describes the fields that have no comment.
#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    /// The `NAME` in `[queues.NAME]`, by which routes refer to the queue.
    pub key: String,
    /// The queue's name on the broker.
    pub name: String,
    /// Where the queue's table is in the file.
    pub span: Span,
    pub kind: QueueKind,
    pub consume: bool,
    pub task_type_from: Selector,
    pub partner_from: Option<Selector>,
    pub id_from: Option<Selector>,
    pub order_by: Option<Selector>,
    pub not_before_from: Option<Selector>,
    pub expires_from: Option<Selector>,
    pub event_time_from: Option<Selector>,
    pub labels: Vec<(String, Selector)>,
    pub unmatched: Unmatched,
    pub prefetch: u16,
    pub retry: Retry,
    pub max_hold: Duration,
    /// The delay of each wait queue, shortest first. Routes and categories add to these.
    pub wait_delays: Vec<Duration>,
    /// `None` keeps dead letters in their queue forever.
    pub retention: Option<Duration>,
    pub history: History,
    pub alerts: GivenThresholds,
    pub dead_letter_queue: String,
    pub archive_queue: String,
    pub publishers: Vec<String>,
    pub arguments: Table,
    pub bindings: Vec<Binding>,
}

/// A queue's type on the broker.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum QueueKind {
    Quorum,
    Classic,
}

/// What happens to a message that no route matches.
#[derive(Clone, Debug, PartialEq)]
pub enum Unmatched {
    DeadLetter,
    /// The message goes to the queue of this name.
    Forward(String),
}

impl Queue {
    /// Returns the name of the wait queue that has this delay.
    pub fn wait_queue(&self, delay: Duration) -> String {
        format!("{}.retry.{}", self.name, text::duration(delay))
    }

    /// Returns whether `name` is this queue, or one of its dead-letter, archive and wait queues.
    pub fn owns(&self, name: &str) -> bool {
        let after_own_name = name.strip_prefix(&self.name);
        after_own_name.is_some_and(|rest| rest.is_empty() || rest.starts_with(".retry."))
            || name == self.dead_letter_queue
            || name == self.archive_queue
    }

    /// Reads a message's task type and partner with this queue's selectors.
    pub fn identify(&self, view: &View) -> Identity {
        let partner_from = self.partner_from.as_ref();
        Identity {
            task_type: view.select(&self.task_type_from),
            partner: partner_from.and_then(|selector| view.select(selector)),
        }
    }

    /// Returns the names and values of those of the queue's labels that a message has.
    pub fn read_labels(&self, view: &View) -> Fields {
        let labels = self.labels.iter();
        labels
            .filter_map(|(name, selector)| Some((name.clone(), view.select(selector)?)))
            .collect()
    }

    /// Returns whether a partner's token may publish to the queue.
    pub fn accepts_publisher(&self, partner: &str) -> bool {
        let mut names = self.publishers.iter();
        names.any(|name| name == "*" || name == partner)
    }

    /// Returns whether a source must keep a producer from setting this header. A producer may set
    /// the host's header for the task type or the partner, if the queue reads that from it.
    pub fn reserves_header(&self, name: &str) -> bool {
        let is_selected =
            |selector: &Selector| matches!(selector, Selector::Header(h) if h == name);
        match name {
            headers::TASK_TYPE => !is_selected(&self.task_type_from),
            headers::PARTNER => !self.partner_from.as_ref().is_some_and(is_selected),
            _ => headers::is_reserved(name) || headers::is_set_by_source(name),
        }
    }

    fn read(key: &str, section: &Section) -> Self {
        let name = section
            .read("name", Item::non_empty_text)
            .unwrap_or_else(|| key.to_owned());
        let kind = section.read_or_default("kind", Item::choice);
        Self {
            key: key.to_owned(),
            span: section.span.clone(),
            kind,
            retention: read_retention(section),
            consume: section.read_or_default("consume", Item::flag),
            task_type_from: section.read_or_default("task_type_from", Item::selector),
            partner_from: section.read("partner_from", Item::selector),
            id_from: section.read("id_from", Item::selector),
            order_by: section.read("order_by", Item::selector),
            not_before_from: section.read("not_before_from", read_time_selector),
            expires_from: section.read("expires_from", read_time_selector),
            event_time_from: section.read("event_time_from", read_time_selector),
            labels: read_labels(&section.section("labels")),
            unmatched: section.read_or_default("unmatched", read_unmatched),
            prefetch: section.read_or_default("prefetch", Item::number),
            retry: Retry::read(&section.section("retry")),
            history: History::read(&section.section("history")),
            alerts: GivenThresholds::read(&section.section("alerts")),
            max_hold: section.read_or_default("max_hold", Item::duration),
            dead_letter_queue: section
                .read("dead_letter_queue", Item::non_empty_text)
                .unwrap_or_else(|| format!("{name}_failed")),
            archive_queue: section
                .read("archive_queue", Item::non_empty_text)
                .unwrap_or_else(|| format!("{name}_archive")),
            publishers: section.read_list("publishers", Item::non_empty_text),
            arguments: arguments::read_for_queue(&section.section("arguments"), kind),
            bindings: section.read_list("bindings", |item| Binding::read(&item.section())),
            // `Config::read` fills these in once it has read the routes.
            wait_delays: Vec::new(),
            name,
        }
    }
}

pub(super) fn read(section: &Section) -> Vec<Arc<Queue>> {
    let entries = section.entries();
    let mut queues = Vec::new();
    for (key, item) in &entries {
        let queue = Queue::read(key, &item.section());
        let name = &queue.name;
        if queue.name != *key && entries.iter().any(|(other, _)| *other == queue.name) {
            item.refuse::<()>(
                format!("has the name \"{name}\", which is another queue's key"),
                "routes and commands take either, so give that queue another key",
            );
        }
        queues.push(Arc::new(queue));
    }
    queues
}

/// Finds a queue by its name on the broker, or else by its key in the file.
pub(super) fn find<'a>(queues: &'a [Arc<Queue>], name: &str) -> Option<&'a Arc<Queue>> {
    let by_name = queues.iter().find(|queue| queue.name == name);
    by_name.or_else(|| queues.iter().find(|queue| queue.key == name))
}

/// Reads the key or the name of a queue, and refuses it unless it is one of `queues`.
pub(super) fn read_reference<'a>(item: &Item, queues: &'a [Arc<Queue>]) -> Option<&'a Arc<Queue>> {
    let name = item.text()?;
    if let Some(queue) = find(queues, &name) {
        return Some(queue);
    }
    let problem = item.problem(format!(
        "names the queue \"{name}\", which is not configured"
    ));
    let problem = problem.hint(format!("add [queues.{name}]"));
    item.report(problem.suggest(&name, queues.iter().map(|queue| queue.key.as_str())))
}

fn read_retention(section: &Section) -> Option<Duration> {
    let in_file = section.read_or_default("retention", Item::duration_or_forever);
    section.read_count_variable("retention").or(in_file)
}

fn read_labels(section: &Section) -> Vec<(String, Selector)> {
    let mut labels = Vec::new();
    for (name, item) in section.entries() {
        if headers::is_reserved(name) || name.len() > MAX_SHORT_STRING_BYTES {
            item.refuse::<()>(
                "cannot be a label",
                "a label is a header: at most 255 bytes, and not one that the host sets",
            );
        } else if let Some(selector) = item.selector() {
            labels.push((name.to_owned(), selector));
        }
    }
    labels
}

fn read_time_selector(item: &Item) -> Option<Selector> {
    match item.selector()? {
        Selector::Property("expiration") => item.refuse(
            "needs a time, and that property is a duration",
            "the broker itself expires such messages",
        ),
        selector => Some(selector),
    }
}

fn read_unmatched(item: &Item) -> Option<Unmatched> {
    if item.is_table() {
        let target = item.section().read("forward", Item::non_empty_text)?;
        return Some(Unmatched::Forward(target));
    }
    item.parse("is not a choice", |text| match text {
        "dead-letter" => Ok(Unmatched::DeadLetter),
        _ => Err("write \"dead-letter\", or { forward = \"another_queue\" }".to_owned()),
    })
}
