//! `[alerts]`: who is told about dead letters, and when.

use std::time::Duration;

use lettre::message::Mailbox;

use super::{
    Categories, Mail, Problem,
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
    Key::new("interval", Kind::Duration)
        .default("5m")
        .variable(Variable::Count {
            name: "DLQ_ALERT_INTERVAL_MS",
            unit: Duration::from_millis(1),
            unit_name: "milliseconds",
            max: 86_400_000,
        })
        .description("How often the host counts each queue's dead letters."),
    Key::new("throttle", Kind::Duration)
        .default("1h")
        .description("The shortest time between two mails of one kind about one queue."),
    Key::new("on_categories", Kind::List(&Kind::Text))
        .default_list(&[category::INFRASTRUCTURE, category::UNKNOWN])
        .description(
            "New dead letters of these categories are reported even when their queue is under \
             the `warning` threshold.",
        ),
];

/// The settings for alerts. [`KEYS`] describes each field.
#[derive(Clone, Debug, PartialEq)]
pub struct Alerts {
    pub enabled: bool,
    pub to: Vec<Mailbox>,
    pub subject_tag: String,
    pub warning: u32,
    pub critical: u32,
    pub interval: Duration,
    pub throttle: Duration,
    pub on_categories: Vec<String>,
}

impl Alerts {
    pub(super) fn read(section: &Section, categories: &Categories, mail: &Mail) -> Self {
        let (warning, critical) = read_thresholds(section);
        let alerts = Self {
            warning,
            critical,
            enabled: section.read_or_default("enabled", Item::flag),
            to: section.read_list("to", read_mailbox),
            subject_tag: section.read_or_default("subject_tag", Item::non_empty_text),
            interval: read_interval(section),
            throttle: section.read_or_default("throttle", Item::duration),
            on_categories: section.read_or_default("on_categories", |list| {
                Some(list.list_of(|item| read_category_name(item, categories)))
            }),
        };
        let has_recipients = !alerts.to.is_empty();
        let has_server = mail.server.is_some();
        if alerts.enabled && !mail.log_only && has_recipients != has_server {
            let problem = Problem::warning(section.span.clone(), "alerts are only logged")
                .hint("mail needs both alerts.to and mail.smtp_url");
            section.reader().report(problem);
        }
        alerts
    }
}

/// Returns the warning and the critical threshold. If the user sets only one of them, the other's
/// default moves as far as is needed to keep the two in order.
fn read_thresholds(section: &Section) -> (u32, u32) {
    let warning: Option<u32> = section.read("warning", Item::number);
    let critical = section.read("critical", |item| read_critical(item, warning));
    let default_warning: u32 = section.read_default("warning", Item::number);
    let default_critical: u32 = section.read_default("critical", Item::number);
    match (warning, critical) {
        (Some(warning), Some(critical)) => (warning, critical),
        (Some(warning), None) => (warning, default_critical.max(warning)),
        (None, Some(critical)) => (default_warning.min(critical), critical),
        (None, None) => (default_warning, default_critical),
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
