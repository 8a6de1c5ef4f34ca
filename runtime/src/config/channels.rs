//! `[[alerts.channels]]`: the services that are sent alerts, besides mail.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::VariantNames;

use super::{
    Queue, Secret,
    item::Item,
    key::{Key, Kind},
    queues,
    section::Section,
};
use crate::model::fingerprint;

const PAGERDUTY_URL: &str = "https://events.pagerduty.com/v2/enqueue";
const URL_SCHEMES: [&str; 2] = ["https", "http"];

pub(super) const KEYS: &[Key] = &[
    Key::new("kind", Kind::Choice(ServiceKind::VARIANTS))
        .required("\"slack\"")
        .description("The service that gets the alerts."),
    Key::new("name", Kind::Text)
        .default_note("its `kind` and its place in the list")
        .description("What health and the log call the channel."),
    Key::new("url", Kind::Text)
        .default_note("required, except for PagerDuty")
        .description(
            "Where alerts are posted. For PagerDuty's EU region, write \
             `\"https://events.eu.pagerduty.com/v2/enqueue\"`.",
        ),
    Key::new("routing_key", Kind::Text)
        .default_note("required for PagerDuty")
        .description("The integration key of a PagerDuty service, for the Events API v2."),
    Key::new("token", Kind::Text)
        .description("A webhook is sent this as `Authorization: Bearer TOKEN`."),
    Key::new("severity", Kind::Choice(AlertSeverity::VARIANTS))
        .default("notice")
        .description("The channel gets only alerts that are at least this severe."),
    Key::new("queues", Kind::List(&Kind::Text))
        .default_note("every queue")
        .description("The channel gets only the alerts about these queues, and about the broker."),
    Key::new("partners", Kind::List(&Kind::Text))
        .default_note("every partner")
        .description("The channel gets only the alerts about these partners' own tasks."),
];

/// How urgent an alert or a problem is, from least to most.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AlertSeverity {
    #[default]
    Notice,
    Warning,
    Critical,
}

/// A place that is sent alerts. [`KEYS`] describes the fields.
#[derive(Clone, Debug, PartialEq)]
pub struct Channel {
    pub name: String,
    pub service: Service,
    pub url: Secret,
    pub severity: AlertSeverity,
    /// The queues' names on the broker. An empty list means every queue.
    pub queues: Vec<String>,
    pub partners: Vec<String>,
}

/// The service behind a channel, with its credential.
#[derive(Clone, Debug, PartialEq)]
pub enum Service {
    Webhook { token: Option<Secret> },
    Slack,
    PagerDuty { routing_key: Secret },
}

#[derive(Clone, Copy, PartialEq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
enum ServiceKind {
    Webhook,
    Slack,
    PagerDuty,
}

impl Channel {
    /// Identifies where the channel's alerts go. It does not change with the channel's name, limits
    /// or place in the list, so its open alerts are still resolved after such a change.
    pub fn destination(&self) -> String {
        let key = match &self.service {
            Service::PagerDuty { routing_key } => routing_key.expose(),
            Service::Webhook { token } => token.as_ref().map_or("", Secret::expose),
            Service::Slack => "",
        };
        fingerprint(&[self.url.expose().as_bytes(), key.as_bytes()])
    }

    pub fn covers_queue(&self, queue: &str) -> bool {
        self.queues.is_empty() || self.queues.iter().any(|name| name == queue)
    }

    fn read(section: &Section, place: usize, queues: &[Arc<Queue>]) -> Option<Self> {
        let kind: Option<ServiceKind> = section.read("kind", Item::choice);
        let name = section.read("name", Item::non_empty_text);
        let url = read_url(section, kind);
        let service = read_service(section, kind);
        let severity = section.read_or_default("severity", Item::choice);
        let queue_name = |item: &Item| Some(queues::read_reference(item, queues)?.name.clone());
        let queues = read_limit(section, "queues", queue_name);
        let partners = read_limit(section, "partners", |item| item.non_empty_text());
        Some(Self {
            name: name.unwrap_or(format!("{} {place}", kind?)),
            service: service?,
            url: url?,
            severity,
            queues,
            partners,
        })
    }
}

pub(super) fn read(alerts: &Section, queues: &[Arc<Queue>]) -> Vec<Channel> {
    let mut channels = Vec::new();
    for (index, item) in alerts.list("channels").iter().enumerate() {
        channels.extend(Channel::read(&item.section(), index + 1, queues));
    }
    channels
}

/// An empty list is refused, because it could mean everything or nothing.
fn read_limit(section: &Section, key: &str, read: impl Fn(&Item) -> Option<String>) -> Vec<String> {
    let Some(list) = section.get(key) else {
        return Vec::new();
    };
    let items = list.list();
    if items.is_empty() {
        list.refuse::<()>("is empty", "leave it out to mean all of them");
    }
    items.iter().filter_map(read).collect()
}

fn read_url(section: &Section, kind: Option<ServiceKind>) -> Option<Secret> {
    let item = match kind {
        Some(ServiceKind::Slack) => section.require("url", "\"${SLACK_WEBHOOK_URL}\""),
        Some(ServiceKind::Webhook) => section.require("url", "\"https://example.com/alerts\""),
        Some(ServiceKind::PagerDuty) | None => section.get("url"),
    };
    match item {
        Some(item) => item.url(&URL_SCHEMES),
        None => (kind? == ServiceKind::PagerDuty).then(|| Secret::new(PAGERDUTY_URL.to_owned())),
    }
}

fn read_service(section: &Section, kind: Option<ServiceKind>) -> Option<Service> {
    let routing_key = if kind == Some(ServiceKind::PagerDuty) {
        section.require("routing_key", "\"${PAGERDUTY_ROUTING_KEY}\"")
    } else {
        section.get("routing_key")
    };
    let routing_key =
        routing_key.and_then(|item| read_credential(&item, kind, ServiceKind::PagerDuty));
    let token = section.read("token", |item| {
        read_credential(item, kind, ServiceKind::Webhook)
    });
    Some(match kind? {
        ServiceKind::Webhook => Service::Webhook { token },
        ServiceKind::Slack => Service::Slack,
        ServiceKind::PagerDuty => Service::PagerDuty {
            routing_key: routing_key?,
        },
    })
}

/// No error repeats the value, which is a secret.
fn read_credential(item: &Item, kind: Option<ServiceKind>, owner: ServiceKind) -> Option<Secret> {
    if kind? != owner {
        return item.refuse(format!("is only for the kind \"{owner}\""), "remove it");
    }
    let text = item.non_empty_text()?;
    let text = text.trim();
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return item.refuse(
            "has a space or a character that is not ASCII",
            "copy it again",
        );
    }
    Some(Secret::new(text.to_owned()))
}
