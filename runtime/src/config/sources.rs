//! `[sources.NAME]`: Kafka topics or event hubs whose records are copied into a work queue.

use std::{collections::BTreeMap, sync::Arc};

use strum::VariantNames;

use super::{
    Problem, Queue, Secret, TlsFiles, event_hubs,
    item::Item,
    kafka_options,
    key::{Key, Kind},
    queues,
    section::Section,
    tls,
};
use crate::model::{DAY_MS, now_ms};

const MAX_TOPIC_BYTES: usize = 249;

pub(super) const KEYS: &[Key] = &[
    Key::new("kind", Kind::Choice(SourceKind::VARIANTS))
        .required("\"kafka\"")
        .description("`\"event-hubs\"` is Kafka with the settings that Azure Event Hubs needs."),
    Key::new("brokers", Kind::List(&Kind::Text))
        .default_note("required for Kafka")
        .description("The brokers to connect to first, each as `host:port`."),
    Key::new("connection_string", Kind::Text)
        .default_note("required for Event Hubs")
        .description("The namespace's connection string, which starts with `Endpoint=sb://`."),
    Key::new("topics", Kind::List(&Kind::Text))
        .required("[\"orders\"]")
        .description("The topics, or the event hubs, to read."),
    Key::new("group", Kind::Text)
        .required("\"wharfage\"")
        .description("The consumer group, in which replicas share the partitions."),
    Key::new("queue", Kind::Text)
        .required("\"tasks\"")
        .description("The work queue that the records are copied into."),
    Key::new("start", Kind::Text)
        .default("earliest")
        .description(
            "Where to begin in a partition that the group has never read: `\"earliest\"`, \
         `\"latest\"`, or a time such as `\"2026-01-05T10:30:00Z\"`.",
        ),
    Key::new("tls", Kind::Flag)
        .default_note("`true` with `sasl` or a TLS file")
        .description("Whether to connect with TLS. Event Hubs always does."),
    tls::CA_FILE,
    tls::CERT_FILE,
    tls::KEY_FILE,
    Key::new("sasl", Kind::Table(SASL_KEYS)).description("How to log in to Kafka."),
    Key::new("decode_properties", Kind::Flag)
        .default_note("`true` for Event Hubs")
        .description(
            "Whether records' headers are AMQP-encoded, as the properties are that producers send \
             to Event Hubs over AMQP or HTTPS.",
        ),
    Key::new("max_lag", Kind::Number(1, u32::MAX))
        .default("100000")
        .description("The source's health is degraded while more records than this are waiting."),
    Key::new("options", Kind::Map(&Kind::Any)).description(
        "Settings of the Kafka client, librdkafka, such as `{ \"session.timeout.ms\" = 10000 }`.",
    ),
];

const SASL_KEYS: &[Key] = &[
    Key::new("mechanism", Kind::Choice(Mechanism::VARIANTS))
        .default("PLAIN")
        .description("The way in which the password is proved."),
    Key::new("username", Kind::Text)
        .required("\"wharfage\"")
        .description("The user to log in as."),
    Key::new("password", Kind::Text)
        .required("\"${KAFKA_PASSWORD}\"")
        .description("That user's password."),
];

/// A source of records. [`KEYS`] describes the fields that have no comment.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub name: String,
    pub kind: SourceKind,
    pub topics: Vec<String>,
    pub group: String,
    /// The work queue's name on the broker.
    pub queue: String,
    pub start: Start,
    pub decode_properties: bool,
    pub max_lag: u64,
    /// All of librdkafka's settings, by their own names.
    pub client_settings: ClientSettings,
}

pub type ClientSettings = BTreeMap<String, Secret>;

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum SourceKind {
    Kafka,
    EventHubs,
}

/// Where to begin in a partition for which the group has committed no offset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Earliest,
    Latest,
    /// The first record at or after this time, which is in epoch milliseconds.
    At(i64),
}

#[derive(Clone, Copy, strum::EnumString, strum::IntoStaticStr, VariantNames)]
#[strum(ascii_case_insensitive)]
enum Mechanism {
    #[strum(serialize = "PLAIN")]
    Plain,
    #[strum(serialize = "SCRAM-SHA-256")]
    ScramSha256,
    #[strum(serialize = "SCRAM-SHA-512")]
    ScramSha512,
}

/// How to reach a cluster, and how to log in to it.
#[derive(Default)]
pub(super) struct Cluster {
    pub brokers: Vec<String>,
    pub uses_tls: bool,
    pub login: Option<Login>,
    /// Settings that the user's `options` may override.
    pub recommended: &'static [(&'static str, &'static str)],
}

/// The credentials for SASL.
pub(super) struct Login {
    pub mechanism: &'static str,
    pub username: String,
    pub password: String,
}

pub(super) fn read(section: &Section, queues: &[Arc<Queue>]) -> Vec<Arc<Source>> {
    let mut sources: Vec<Arc<Source>> = Vec::new();
    for (name, item) in section.entries() {
        if let Some(source) = Source::read(name, &item.section(), queues) {
            check_group_is_own(&source, &sources, &item);
            sources.push(Arc::new(source));
        }
    }
    sources
}

impl Source {
    fn read(name: &str, section: &Section, queues: &[Arc<Queue>]) -> Option<Self> {
        let kind = section.read("kind", Item::choice);
        let topics = section.read("topics", read_topics).unwrap_or_default();
        let group = section.read("group", Item::non_empty_text);
        let queue = section.read("queue", |item| queues::read_reference(item, queues));
        let start = section.read_or_default("start", read_start);
        let decode_properties = section.read("decode_properties", Item::flag);
        let max_lag = section.read_or_default("max_lag", Item::number);
        let files = TlsFiles::read(section);
        let cluster = match kind {
            Some(SourceKind::Kafka) => read_kafka(section, &files),
            Some(SourceKind::EventHubs) => event_hubs::read(section, &topics),
            None => {
                // These keys are known, but which of them apply depends on the kind.
                for key in ["brokers", "connection_string", "tls", "sasl"] {
                    section.get(key);
                }
                Cluster::default()
            }
        };
        let options = section.section("options");
        let client_settings = kafka_options::client_settings(&cluster, &files, &options);
        Some(Self {
            name: name.to_owned(),
            kind: kind?,
            topics,
            group: group?,
            queue: queue?.name.clone(),
            start,
            decode_properties: decode_properties.unwrap_or(kind? == SourceKind::EventHubs),
            max_lag,
            client_settings,
        })
    }
}

fn read_kafka(section: &Section, files: &TlsFiles) -> Cluster {
    if let Some(item) = section.get("connection_string") {
        item.refuse::<()>("is only for Event Hubs", "set kind = \"event-hubs\"");
    }
    let brokers = section.require("brokers", "[\"kafka.example.com:9092\"]");
    let login = section.read("sasl", |item| read_login(&item.section()));
    let has_files = *files != TlsFiles::default();
    let uses_tls = section.read("tls", Item::flag);
    if uses_tls == Some(false) && has_files {
        let message = "this source has TLS files, but tls = false";
        let problem = Problem::warning(section.span.clone(), message);
        section
            .reader()
            .report(problem.hint("take one or the other out"));
    }
    Cluster {
        brokers: brokers.as_ref().and_then(read_brokers).unwrap_or_default(),
        uses_tls: uses_tls.unwrap_or(has_files || login.is_some()),
        login,
        recommended: &[],
    }
}

fn read_login(section: &Section) -> Option<Login> {
    let mechanism: Mechanism = section.read_or_default("mechanism", Item::choice);
    let username = section.read("username", Item::non_empty_text);
    let password = section.read("password", Item::non_empty_text);
    Some(Login {
        mechanism: mechanism.into(),
        username: username?,
        password: password?,
    })
}

/// Reads a list whose elements may each have several values with commas between them, as Kafka's
/// own tools and environment variables do.
fn read_with_commas(item: &Item, parse: fn(&str) -> Result<(), String>) -> Option<Vec<String>> {
    let lists = item.non_empty_list_of("give at least one", |element| {
        element.parse("cannot be used", |text| {
            let values = text.split(',').map(str::trim);
            values
                .map(|value| parse(value).map(|()| value.to_owned()))
                .collect::<Result<Vec<_>, _>>()
        })
    })?;
    let mut values = lists.concat();
    values.sort();
    values.dedup();
    Some(values)
}

pub(super) fn read_brokers(item: &Item) -> Option<Vec<String>> {
    read_with_commas(item, |broker| match broker.rsplit_once(':') {
        Some((host, port))
            if !host.is_empty()
                && !host.contains(['/', '@', ' '])
                && port.parse::<u16>().is_ok() =>
        {
            Ok(())
        }
        _ => Err("write a broker as host:port, with no scheme".to_owned()),
    })
}

fn read_topics(item: &Item) -> Option<Vec<String>> {
    read_with_commas(item, |topic| {
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if (1..=MAX_TOPIC_BYTES).contains(&topic.len()) && topic.chars().all(is_legal) {
            return Ok(());
        }
        Err("a topic's name has 1 to 249 letters, digits, dots, dashes and underscores".to_owned())
    })
}

fn read_start(item: &Item) -> Option<Start> {
    item.parse("is not a place to start", |text| {
        match &*text.to_lowercase() {
            "earliest" => Ok(Start::Earliest),
            "latest" => Ok(Start::Latest),
            _ => parse_start_time(text).map(Start::At),
        }
    })
}

/// A source starts only once, and never reads what it has skipped. So a time must have an offset,
/// and cannot be far in the future.
fn parse_start_time(text: &str) -> Result<i64, String> {
    let time = text
        .parse::<jiff::Timestamp>()
        .map(|time| time.as_millisecond());
    match time {
        Ok(time) if time > now_ms() + DAY_MS => Err("that is in the future".to_owned()),
        Ok(time @ 0..) => Ok(time),
        _ => Err(
            r#"write "earliest", "latest", or a time with Z or an offset: "2026-01-05T10:30:00Z""#
                .to_owned(),
        ),
    }
}

/// Two sources in one group would share a topic's partitions, so each queue would get only some of
/// the records.
fn check_group_is_own(source: &Source, earlier: &[Arc<Source>], item: &Item) {
    let brokers = |source: &Source| source.client_settings.get("bootstrap.servers").cloned();
    for other in earlier {
        let shared = source
            .topics
            .iter()
            .find(|topic| other.topics.contains(topic));
        if let Some(topic) = shared
            && other.group == source.group
            && brokers(other) == brokers(source)
        {
            item.refuse::<()>(
                format!("reads {topic} in the same group as sources.{}", other.name),
                "each would get only some of its records; give one of them another group",
            );
        }
    }
}
