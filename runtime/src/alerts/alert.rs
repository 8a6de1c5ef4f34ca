//! An alert about a problem that begins and ends, in the form that every channel starts from.

use serde::{Deserialize, Serialize};

use crate::{
    config::{AlertSeverity, Config},
    model::{fingerprint, now_ms, text},
};

/// What an alert is about. The names are stored, and are part of a webhook's payload.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum AlertKind {
    Broker,
    Stalled,
    Breaker,
    /// A queue has more dead letters than a threshold.
    DeadLetters,
    /// A queue has letters of a category or a route that must always be reported.
    Letters,
    Test,
}

/// Whether the problem is there, or is over.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AlertState {
    Firing,
    Resolved,
}

/// A problem that someone must hear of. An open alert is stored as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// Identifies the problem, on every replica and over restarts.
    pub key: String,
    pub kind: AlertKind,
    pub severity: AlertSeverity,
    pub title: String,
    /// The cause, what it means for messages, and what to do.
    pub details: Vec<String>,
    pub queue: Option<String>,
    pub route: Option<String>,
    pub partner: Option<String>,
    pub count: Option<u64>,
    pub since: Option<i64>,
    /// The address of the dashboard's screen for the problem.
    pub link: String,
    /// When there was last anything new to say. An alert is repeated only if there is.
    pub changed_at: i64,
    /// Whether a more severe alert says the same. This one is then kept open, but is not sent.
    pub is_superseded: bool,
}

/// What an alert is about, which gives it its key and its link.
#[derive(Clone, Copy, Default)]
pub struct Topic<'a> {
    pub queue: Option<&'a str>,
    pub route: Option<&'a str>,
    pub partner: Option<&'a str>,
    pub category: Option<&'a str>,
}

impl Alert {
    pub fn new(config: &Config, kind: AlertKind, severity: AlertSeverity, topic: Topic) -> Self {
        // The tag keeps two deployments apart if they share a channel.
        let tag = &config.alerts.subject_tag;
        let names = [topic.queue, topic.route, topic.partner, topic.category];
        let identity = serde_json::json!([tag, severity, names]).to_string();
        Self {
            key: format!("{kind}-{}", fingerprint(&[identity.as_bytes()])),
            kind,
            severity,
            title: String::new(),
            details: Vec::new(),
            queue: topic.queue.map(str::to_owned),
            route: topic.route.map(str::to_owned),
            partner: topic.partner.map(str::to_owned),
            count: None,
            since: None,
            link: link(config, kind, topic),
            changed_at: now_ms(),
            is_superseded: false,
        }
    }

    /// Returns the alert that `wharfage alerts test` sends.
    pub fn test(config: &Config) -> Self {
        Self {
            title: "Alerts can reach you".to_owned(),
            details: vec!["`wharfage alerts test` sent this. Nothing is wrong.".to_owned()],
            ..Self::new(
                config,
                AlertKind::Test,
                AlertSeverity::Notice,
                Topic::default(),
            )
        }
    }

    /// Returns one line, such as `[Wharfage][CRITICAL] The broker is unreachable`.
    pub fn subject(&self, config: &Config, state: AlertState) -> String {
        let level = match state {
            AlertState::Firing => self.severity.to_string().to_uppercase(),
            AlertState::Resolved => "RESOLVED".to_owned(),
        };
        text::printable(&format!(
            "[{}][{level}] {}",
            config.alerts.subject_tag, self.title
        ))
    }

    /// Returns the text under the subject. Text from a message stays on its own line.
    pub fn text(&self, state: AlertState) -> String {
        let mut lines = match state {
            AlertState::Firing => self
                .details
                .iter()
                .map(|line| text::printable(line))
                .collect(),
            AlertState::Resolved => vec!["This is over.".to_owned()],
        };
        lines.extend(
            self.since
                .map(|since| format!("It began at {}.", text::time(since))),
        );
        lines.join("\n")
    }
}

fn link(config: &Config, kind: AlertKind, topic: Topic) -> String {
    let tab = match kind {
        AlertKind::Broker | AlertKind::Test => "health",
        AlertKind::Stalled => "summary",
        AlertKind::Breaker => "holds",
        AlertKind::DeadLetters | AlertKind::Letters => "groups",
    };
    let fields = [
        ("queue", topic.queue),
        ("tab", Some(tab)),
        ("partner", topic.partner),
    ];
    let given = fields
        .iter()
        .filter_map(|(name, value)| Some((name, (*value)?)));
    let fragment = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs(given)
        .finish();
    format!("{}/#{fragment}", config.admin.url())
}
