//! Reading a dead letter, whoever wrote it, and making the copies that send it on.

mod frameworks;
pub mod group;

use std::collections::HashMap;

use crate::{
    config::{Config, Queue, QueueKind},
    model::{Message, RetryState, Table, Value, View, category, fingerprint, headers, text},
};

const LONGEST_NAME: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Letter {
    pub id: String,
    /// 0 if the message does not say.
    pub failed_at: i64,
    pub auto_retried: bool,
    pub retries: u32,
    pub category: String,
    pub severity: String,
    pub task_type: Option<String>,
    pub partner: Option<String>,
    pub route: Option<String>,
    pub plugin: Option<String>,
    pub digest: Option<String>,
    pub code: Option<String>,
    pub reason: String,
}

impl Letter {
    /// What the headers do not say is worked out as the worker would have.
    pub fn read(config: &Config, queue: &Queue, view: &View, id: String) -> Self {
        let message = view.message;
        let name = |header| message.header_text(header).filter(|name| !name.is_empty());
        let short = |name: Option<String>| name.map(|name| text::shorten(&name, LONGEST_NAME));
        let given_reason = given_reason(message, Some(view));
        let category = short(name(headers::CATEGORY))
            .or_else(|| {
                Some(
                    config
                        .categories
                        .matching(given_reason.as_ref()?)?
                        .name
                        .clone(),
                )
            })
            .unwrap_or_else(|| category::UNKNOWN.to_owned());
        let identity = std::cell::LazyCell::new(|| queue.identify(view));
        Self {
            id,
            failed_at: failed_at(queue, message, Some(view)),
            auto_retried: message.headers.contains_key(headers::AUTO_RETRIED),
            retries: message.header_count(headers::RETRIES),
            severity: short(name(headers::SEVERITY))
                .unwrap_or_else(|| config.categories.get(&category).severity.to_string()),
            category,
            task_type: short(name(headers::TASK_TYPE).or_else(|| identity.task_type.clone())),
            partner: short(name(headers::PARTNER).or_else(|| identity.partner.clone())),
            route: short(name(headers::ROUTE)),
            plugin: short(name(headers::PLUGIN)),
            digest: short(name(headers::PLUGIN_DIGEST)),
            code: short(name(headers::CODE)),
            reason: text::shorten(
                &given_reason.unwrap_or_else(|| brokers_reason(queue, message)),
                config.limits.reason,
            ),
        }
    }
}

fn given_reason(message: &Message, view: Option<&View>) -> Option<String> {
    let names = [headers::REASON, "x-error-message", "x-exception-message"];
    let given = names.iter().find_map(|name| {
        message
            .header_text(name)
            .filter(|reason| !reason.is_empty())
    });
    given.or_else(|| frameworks::reason(message, view))
}

/// A new letter's id: random, with an ending that depends on its body.
pub fn new_id(random: &str, body: &[u8]) -> String {
    random
        .chars()
        .take(24)
        .chain(fingerprint(&[body]).chars().take(8))
        .collect()
}

/// The id that the host gave a letter, if it did. A copy whose body was edited is another letter.
pub fn own_id(message: &Message) -> Option<String> {
    let id = message
        .header_text(headers::LETTER_ID)
        .filter(|id| id.len() == 32 && id.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
    (id == new_id(&id, &message.body)).then_some(id)
}

/// What identifies a letter, up to identical copies. It stays the same as the broker requeues the
/// letter, or moves it to the archive queue.
pub fn base_id(queue: &Queue, message: &Message) -> String {
    own_id(message).unwrap_or_else(|| {
        let mut lasting = Value::table_to_json(&message.headers);
        lasting.retain(|name, _| !headers::SET_BY_BROKER.contains(&name.as_str()));
        let properties = crate::model::Properties {
            expiration: None,
            ..message.properties.clone()
        };
        let description = serde_json::json!([
            lasting,
            properties,
            recorded_time(queue, message)
                .or_else(|| message.published_at())
                .map_or(0, valid_time)
        ])
        .to_string();
        fingerprint(&[description.as_bytes(), &message.body])
    })
}

pub fn base_of(id: &str) -> &str {
    id.split_once('.').map_or(id, |(base, _)| base)
}

/// Tells identical letters apart by numbering them as they are met: `ID`, `ID.2`, `ID.3`.
#[derive(Default)]
pub struct Occurrences(HashMap<String, u32>);

impl Occurrences {
    pub fn id(&mut self, base: String) -> String {
        match *self
            .0
            .entry(base.clone())
            .and_modify(|seen| *seen += 1)
            .or_insert(1)
        {
            1 => base,
            occurrence => format!("{base}.{occurrence}"),
        }
    }
}

/// The broker's records of the message's deaths, the latest first.
fn all_deaths(message: &Message) -> impl Iterator<Item = &Table> {
    let entries = match message.headers.get("x-death") {
        Some(Value::Array(entries)) => &entries[..],
        _ => &[],
    };
    entries.iter().filter_map(|entry| {
        if let Value::Table(death) = entry {
            Some(death)
        } else {
            None
        }
    })
}

/// The same, leaving out the message's departure from the dead-letter queue.
fn deaths<'a>(queue: &'a Queue, message: &'a Message) -> impl Iterator<Item = &'a Table> {
    all_deaths(message).filter(|death| {
        death
            .get("queue")
            .is_none_or(|name| name.to_text() != queue.dead_letter_queue)
    })
}

/// When a letter failed, or 0 if it does not say. `view` is for a framework that says so in the body.
pub fn failed_at(queue: &Queue, message: &Message, view: Option<&View>) -> i64 {
    // A framework's time may be left over from an earlier failure, and so may the broker's.
    let of_framework = frameworks::failed_at(message, view)
        .filter(|_| !message.headers.contains_key(headers::FAILED_AT));
    recorded_time(queue, message)
        .max(of_framework)
        .or_else(|| message.published_at())
        .map_or(0, valid_time)
}

fn valid_time(time: i64) -> i64 {
    if jiff::Timestamp::from_millisecond(time).is_ok() {
        time.max(0)
    } else {
        0
    }
}

/// When a letter failed by the host's and the broker's headers. It is part of a foreign letter's id, so it must not change.
fn recorded_time(queue: &Queue, message: &Message) -> Option<i64> {
    let of_header = |name| {
        let value = message.headers.get(name)?;
        value.to_i64().map(crate::model::epoch_ms).or_else(|| {
            Some(
                value
                    .to_text()
                    .parse::<jiff::Timestamp>()
                    .ok()?
                    .as_millisecond(),
            )
        })
    };
    let of_broker = || deaths(queue, message).next().and_then(time_of);
    // Beside a category, the first death is this one. Alone, it is left over from before a retry.
    let first_death = || of_header(headers::FIRST_DEATH_TIME);
    let of_its_writer =
        || first_death().filter(|_| message.headers.contains_key(headers::CATEGORY));
    of_header(headers::FAILED_AT)
        .or_else(of_its_writer)
        .or_else(of_broker)
        .or_else(first_death)
}

/// When the broker moved a letter out of the dead-letter queue for having been put back too often, if it did.
pub fn hit_delivery_limit_at(queue: &Queue, letter: &Message) -> Option<i64> {
    let is = |death: &Table, name: &str, value: &str| {
        death
            .get(name)
            .is_some_and(|found| found.to_text() == value)
    };
    all_deaths(letter)
        .find(|death| {
            is(death, "queue", &queue.dead_letter_queue) && is(death, "reason", "delivery_limit")
        })
        .and_then(time_of)
}

fn time_of(death: &Table) -> Option<i64> {
    death.get("time")?.to_i64().map(crate::model::epoch_ms)
}

fn brokers_reason(queue: &Queue, message: &Message) -> String {
    let Some(death) = deaths(queue, message).next() else {
        return "another program put this here and gave no reason".to_owned();
    };
    let [from, why] =
        ["queue", "reason"].map(|name| death.get(name).map(Value::to_text).unwrap_or_default());
    match &*why {
        "rejected" => format!("a consumer of {from} rejected it"),
        "expired" => format!("it expired in {from}"),
        "maxlen" => format!("{from} was full, and the broker dropped it"),
        "delivery_limit" => format!("{from} delivered it too often without an acknowledgement"),
        _ => format!("the broker moved it out of {from}: {why}"),
    }
}

/// A copy for `target` that remembers where the producer sent the message, even if only the broker's record has that.
fn readdressed(queue: &Queue, letter: &Message, target: &str) -> Message {
    let mut copy = letter.clone();
    (copy.exchange, copy.routing_key) = (String::new(), queue.name.clone());
    if let Some(first) = deaths(queue, letter).last() {
        copy.exchange = first
            .get("exchange")
            .map(Value::to_text)
            .unwrap_or_default();
        if let Some(Value::Array(keys)) = first.get("routing-keys") {
            copy.routing_key = keys.first().map(Value::to_text).unwrap_or_default();
        }
    }
    copy.readdressed(target)
}

/// A copy for `target` with its attempts and holds reset.
pub fn redriven(queue: &Queue, letter: &Message, target: &str) -> Message {
    let mut copy = readdressed(queue, letter, target);
    // Only a quorum wait queue minds a priority, and another program's consumer would not know the header.
    if target == queue.name || queue.kind == QueueKind::Classic || !queue.consume {
        copy.restore_priority();
    }
    RetryState::default().write(&mut copy);
    for name in headers::DIAGNOSIS.into_iter().chain([headers::REDRIVE]) {
        copy.headers.remove(name);
    }
    copy
}

/// A copy for `target` that is still the same dead letter. What only the broker's headers said moves into ours.
pub fn relocated(queue: &Queue, letter: &Message, target: &str) -> Message {
    let mut copy = readdressed(queue, letter, target);
    if deaths(queue, letter).next().is_some() {
        copy.set_header(headers::FAILED_AT, failed_at(queue, letter, None));
        let body = Ok(letter.body.clone());
        // No JSON is nested deeper than it is long.
        let body_depth = letter.body.len();
        if given_reason(letter, Some(&View::new(letter, &body, body_depth))).is_none() {
            // With a reason and no category, it would be classified by the reason's words.
            copy.set_header(headers::REASON, brokers_reason(queue, letter));
            copy.headers
                .entry(headers::CATEGORY.to_owned())
                .or_insert_with(|| category::UNKNOWN.into());
        }
    }
    copy
}

/// How much of its retention a letter has left, if it has an age.
pub fn time_left(queue: &Queue, letter: &Message, now: i64) -> Option<i64> {
    let retention = crate::model::millis(queue.retention?);
    Some(failed_at(queue, letter, None))
        .filter(|time| *time > 0)
        .map(|time| (time + retention - now).clamp(0, retention))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    fn death(queue: &str, reason: &str, seconds: u64) -> Value {
        let keys = Value::Array(vec!["task.log".into()]);
        let fields = [
            ("queue", queue.into()),
            ("reason", reason.into()),
            ("time", Value::Timestamp(seconds)),
            ("exchange", "partners".into()),
            ("routing-keys", keys),
        ];
        Value::Table(fields.map(|(name, value)| (name.to_owned(), value)).into())
    }

    fn rejected() -> Message {
        let mut message = Message {
            routing_key: "q_failed".into(),
            body: r#"{"type": "LOG"}"#.into(),
            ..Message::default()
        };
        message.set_header(
            "x-death",
            Value::Array(vec![death("q", "rejected", 1_700_000_000)]),
        );
        message
    }

    fn read(message: &Message) -> Letter {
        let config = config("queues.q = {}");
        Letter::read(
            &config,
            &config.queues[0],
            &View::new(message, &Ok(message.body.clone()), 128),
            String::new(),
        )
    }

    #[test]
    fn a_letter_with_nothing_but_x_death_is_understood_and_stays_so_when_it_is_moved() {
        let config = config("queues.q.retention = '1h'");
        let (queue, letter) = (&config.queues[0], read(&rejected()));
        assert_eq!(
            (letter.failed_at, &*letter.reason, &*letter.category),
            (1_700_000_000_000, "a consumer of q rejected it", "unknown")
        );
        assert_eq!(letter.task_type.as_deref(), Some("LOG"));

        let moved = relocated(queue, &rejected(), "q_failed");
        assert_eq!(read(&moved), letter);
        assert_eq!(time_left(queue, &moved, 1_700_000_600_000), Some(3_000_000));
        assert_eq!(
            redriven(queue, &moved, "q")
                .property("routing-key")
                .as_deref(),
            Some("task.log")
        );
    }

    #[test]
    fn another_programs_letter_is_read_in_its_own_time_formats_and_matched_against_the_patterns() {
        for time in [
            Value::I64(1_700_000_000_000),
            Value::F64(1_700_000_000_000.0),
            Value::U32(1_700_000_000),
            "2023-11-14T22:13:20Z".into(),
        ] {
            let mut message = Message::default();
            message.set_header(headers::FIRST_DEATH_TIME, time);
            message.set_header(headers::REASON, "ECONNREFUSED");
            let letter = read(&message);
            assert_eq!(
                (letter.failed_at, &*letter.category, &*letter.severity),
                (1_700_000_000_000, "transient", "medium")
            );
        }
    }

    #[test]
    fn moving_a_letter_keeps_the_category_that_its_reason_gave_it() {
        let mut letter = rejected();
        letter.set_header("x-exception-message", "ECONNREFUSED");
        assert_eq!(
            read(&relocated(
                &config("queues.q = {}").queues[0],
                &letter,
                "q_failed"
            ))
            .category,
            "transient"
        );
    }

    #[test]
    fn a_copy_with_an_edited_body_is_another_letter() {
        let mut letter = rejected();
        let id = new_id(&"a".repeat(32), &letter.body);
        letter.set_header(headers::LETTER_ID, &*id);
        assert_eq!(own_id(&letter), Some(id));
        assert_eq!(
            own_id(&Message {
                body: "{}".into(),
                ..letter
            }),
            None
        );
    }

    #[test]
    fn a_fingerprint_survives_requeues_and_expiry_and_identical_letters_are_numbered() {
        let config = config("queues.q = {}");
        let (base, mut later) = (base_id(&config.queues[0], &rejected()), rejected());
        later.set_header("x-delivery-count", 3);
        later.set_header(
            "x-death",
            Value::Array(vec![
                death("q_failed", "expired", 1_800_000_000),
                death("q", "rejected", 1_700_000_000),
            ]),
        );
        assert_eq!(base_id(&config.queues[0], &later), base);

        let mut occurrences = Occurrences::default();
        assert_eq!(
            [occurrences.id(base.clone()), occurrences.id(base.clone())],
            [base.clone(), format!("{base}.2")]
        );
    }
}
