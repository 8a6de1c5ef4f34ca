//! `[alerts]`: who is told about problems, and when.

use std::{sync::Arc, time::Duration};

use lettre::message::Mailbox;

use super::{
    Categories, Channel, Config, Mail, Problem, Queue, channels,
    item::Item,
    key::{Key, Kind, Variable},
    mail::read_mailbox,
    section::Section,
};
use crate::model::category;

pub(super) const KEYS: &[Key] = &[
    Key::new("enabled", Kind::Flag)
        .default("true")
        .variable(Variable::Value("DLQ_ALERT_ENABLED"))
        .description("Whether the host sends alerts."),
    Key::new("to", Kind::List(&Kind::Text)).description("The addresses that alerts are mailed to."),
    Key::new("subject_tag", Kind::Text)
        .default("Wharfage")
        .description("Each alert's subject starts with this text, in brackets."),
    Key::new("warning", Kind::Number(1, u32::MAX))
        .default("20")
        .variable(Variable::Value("DLQ_ALERT_THRESHOLD"))
        .description("A queue with this many dead letters causes a warning."),
    Key::new("critical", Kind::Number(1, u32::MAX))
        .default("50")
        .variable(Variable::Value("DLQ_ALERT_CRITICAL"))
        .description("A queue with this many dead letters causes a critical alert."),
    Key::new("stall", Kind::DurationOrForever)
        .default("2m")
        .description(
            "A queue has stalled once messages have waited in it this long, and none has left.",
        ),
    Key::new("broker_outage", Kind::Duration)
        .default("15s")
        .description("A broker that is unreachable for this long causes a critical alert."),
    Key::new("interval", Kind::Duration)
        .default("5m")
        .variable(Variable::Count {
            name: "DLQ_ALERT_INTERVAL_MS",
            unit: Duration::from_millis(1),
            unit_name: "milliseconds",
            max: 86_400_000,
        })
        .description("How often the host counts each queue's dead letters for mail."),
    Key::new("throttle", Kind::Duration)
        .default("1h")
        .description("The shortest time between two alerts of one kind about one queue."),
    Key::new("on_categories", Kind::List(&Kind::Text))
        .default_list(&[category::INFRASTRUCTURE, category::UNKNOWN])
        .description(
            "New dead letters of these categories are reported even when their queue is under \
             the `warning` threshold.",
        ),
    Key::new("channels", Kind::List(&Kind::Table(channels::KEYS)))
        .description("The services that are sent alerts, besides mail."),
];

pub(super) const QUEUE_KEYS: &[Key] = &[
    Key::new("warning", Kind::Number(1, u32::MAX))
        .default_note("`alerts.warning`")
        .description("This many dead letters cause a warning."),
    Key::new("critical", Kind::Number(1, u32::MAX))
        .default_note("`alerts.critical`")
        .description("This many dead letters cause a critical alert."),
    Key::new("stall", Kind::DurationOrForever)
        .default_note("`alerts.stall`")
        .description(
            "How long messages may stand still. With `\"forever\"`, the queue never stalls.",
        ),
];

/// When a queue causes an alert. [`KEYS`] describes each field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thresholds {
    pub warning: u32,
    pub critical: u32,
    /// `None` stands for forever.
    pub stall: Option<Duration>,
}

/// The thresholds that one table sets. Each is `None` if the table leaves it out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GivenThresholds {
    warning: Option<u32>,
    critical: Option<u32>,
    stall: Option<Option<Duration>>,
}

/// The settings for alerts. [`KEYS`] describes each field.
#[derive(Clone, Debug, PartialEq)]
pub struct Alerts {
    pub enabled: bool,
    pub to: Vec<Mailbox>,
    pub subject_tag: String,
    pub thresholds: Thresholds,
    pub broker_outage: Duration,
    pub channels: Vec<Channel>,
    pub interval: Duration,
    pub throttle: Duration,
    pub on_categories: Vec<String>,
}

impl Alerts {
    pub(super) fn read(
        section: &Section,
        categories: &Categories,
        mail: &Mail,
        queues: &[Arc<Queue>],
    ) -> Self {
        let defaults = Thresholds {
            warning: section.read_default("warning", Item::number),
            critical: section.read_default("critical", Item::number),
            stall: section.read_default("stall", Item::duration_or_forever),
        };
        let alerts = Self {
            thresholds: GivenThresholds::read(section).or(defaults),
            enabled: section.read_or_default("enabled", Item::flag),
            to: section.read_list("to", read_mailbox),
            subject_tag: section.read_or_default("subject_tag", Item::non_empty_text),
            interval: read_interval(section),
            throttle: section.read_or_default("throttle", Item::duration),
            on_categories: section.read_or_default("on_categories", |list| {
                Some(list.list_of(|item| read_category_name(item, categories)))
            }),
            broker_outage: section.read_or_default("broker_outage", Item::duration),
            channels: channels::read(section, queues),
        };
        let has_recipients = !alerts.to.is_empty();
        let has_server = mail.server.is_some();
        let needs_mail = alerts.channels.is_empty() || has_recipients;
        if alerts.enabled && !mail.log_only && needs_mail && has_recipients != has_server {
            let message = if alerts.channels.is_empty() {
                "alerts are only logged"
            } else {
                "alerts are not mailed"
            };
            let problem = Problem::warning(section.span.clone(), message)
                .hint("mail needs both alerts.to and mail.smtp_url");
            section.reader().report(problem);
        }
        alerts
    }
}

impl Config {
    /// Returns the queue's own thresholds, and those of `[alerts]` where it sets none.
    pub fn thresholds(&self, queue: &Queue) -> Thresholds {
        queue.alerts.or(self.alerts.thresholds)
    }
}

impl GivenThresholds {
    pub(super) fn read(section: &Section) -> Self {
        let warning = section.read("warning", Item::number);
        Self {
            warning,
            critical: section.read("critical", |item| read_critical(item, warning)),
            stall: section.read("stall", Item::duration_or_forever),
        }
    }

    /// Fills in what is left out. If only one of the two counts is given, the other's default moves
    /// as far as is needed to keep the two in order.
    fn or(self, defaults: Thresholds) -> Thresholds {
        let default_warning = defaults.warning.min(self.critical.unwrap_or(u32::MAX));
        let default_critical = defaults.critical.max(self.warning.unwrap_or(0));
        Thresholds {
            warning: self.warning.unwrap_or(default_warning),
            critical: self.critical.unwrap_or(default_critical),
            stall: self.stall.unwrap_or(defaults.stall),
        }
    }
}

fn read_critical(item: &Item, warning: Option<u32>) -> Option<u32> {
    let critical: u32 = item.number()?;
    match warning {
        Some(warning) if critical < warning => item.refuse(
            format!("is under the warning threshold of {warning}"),
            "raise it, or lower that",
        ),
        _ => Some(critical),
    }
}

fn read_interval(section: &Section) -> Duration {
    let in_file = section.read_or_default("interval", Item::duration);
    section.read_count_variable("interval").unwrap_or(in_file)
}

fn read_category_name(item: &Item, categories: &Categories) -> Option<String> {
    let name = item.text()?;
    if categories.get(&name).name == name {
        return Some(name);
    }
    let problem = item.problem(format!("names \"{name}\", which is not a category"));
    item.report(problem.suggest(&name, categories.iter().map(|known| &*known.name)))
}
