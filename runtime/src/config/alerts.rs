//! `[alerts]`.

use std::time::Duration;

use lettre::message::Mailbox;

use super::{Categories, Mail, Problem, item::Item, mail::mailbox, section::Section};
use crate::model::category;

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
        let threshold = |key, variable| {
            section
                .overridden(key, variable)
                .and_then(|item| Some((item.number(1..=u32::MAX)?, item)))
        };
        let (warning, critical) = match (
            threshold("warning", "DLQ_ALERT_THRESHOLD"),
            threshold("critical", "DLQ_ALERT_CRITICAL"),
        ) {
            (Some((warning, _)), Some((critical, item))) if critical < warning => item
                .refuse(
                    format!("is under the warning threshold of {warning}"),
                    "raise it, or lower that",
                )
                .unwrap_or((warning, warning)),
            (Some((warning, _)), critical) => (
                warning,
                critical.map_or(warning.max(50), |(critical, _)| critical),
            ),
            (None, critical) => {
                critical.map_or((20, 50), |(critical, _)| (critical.min(20), critical))
            }
        };
        let interval_ms = section
            .variable("DLQ_ALERT_INTERVAL_MS")
            .and_then(|item| item.number(1..=86_400_000))
            .map(Duration::from_millis);
        let category = |item: &Item| match item.text()? {
            name if categories.get(&name).name == name => Some(name),
            name => item.report(
                item.problem(format!("names \"{name}\", which is not a category"))
                    .suggest(&name, categories.iter().map(|known| &*known.name)),
            ),
        };
        let alerts = Self {
            enabled: section
                .overridden("enabled", "DLQ_ALERT_ENABLED")
                .and_then(|item| item.flag())
                .unwrap_or(true),
            to: section.list("to", mailbox).unwrap_or_default(),
            subject_tag: section
                .read("subject_tag", Item::word)
                .unwrap_or_else(|| "Wharfage".to_owned()),
            warning,
            critical,
            interval: interval_ms
                .or(section.read("interval", Item::duration))
                .unwrap_or(Duration::from_secs(300)),
            throttle: section
                .read("throttle", Item::duration)
                .unwrap_or(Duration::from_secs(3600)),
            on_categories: section
                .list("on_categories", category)
                .unwrap_or_else(|| vec![category::INFRASTRUCTURE.into(), category::UNKNOWN.into()]),
        };
        if alerts.enabled && !mail.log_only && alerts.to.is_empty() == mail.server.is_some() {
            let problem = Problem::warning(section.place.clone(), "alerts are only logged");
            section
                .reader()
                .report(problem.hint("mail needs both alerts.to and mail.smtp_url"));
        }
        alerts
    }
}
