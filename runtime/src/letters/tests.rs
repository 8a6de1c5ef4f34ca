//! Tests of how letters are read, identified and copied.

use super::*;
use crate::{config::tests::config, model::Value};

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

fn rejected_letter() -> Message {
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
fn a_letter_with_nothing_but_x_death_reads_the_same_before_and_after_it_is_moved() {
    let config = config("queues.q.retention = '1h'");
    let queue = &config.queues[0];
    let letter = read(&rejected_letter());
    assert_eq!(letter.failed_at, 1_700_000_000_000);
    assert_eq!(letter.reason, "a consumer of q rejected it");
    assert_eq!(letter.category, "unknown");
    assert_eq!(letter.task_type.as_deref(), Some("LOG"));

    let moved = relocated(queue, &rejected_letter(), "q_failed");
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
        assert_eq!(letter.failed_at, 1_700_000_000_000);
        assert_eq!(letter.category, "transient");
        assert_eq!(letter.severity, "medium");
    }
}

#[test]
fn moving_a_letter_keeps_the_category_that_its_reason_gave_it() {
    let mut letter = rejected_letter();
    letter.set_header("x-exception-message", "ECONNREFUSED");
    let config = config("queues.q = {}");
    let moved = relocated(&config.queues[0], &letter, "q_failed");
    assert_eq!(read(&moved).category, "transient");
}

#[test]
fn a_copy_with_an_edited_body_is_another_letter() {
    let mut letter = rejected_letter();
    let id = new_id(&"a".repeat(32), &letter.body);
    letter.set_header(headers::LETTER_ID, &*id);
    assert_eq!(assigned_id(&letter), Some(id));
    let edited = Message {
        body: "{}".into(),
        ..letter
    };
    assert_eq!(assigned_id(&edited), None);
}

#[test]
fn a_fingerprint_survives_requeues_and_expiry_and_identical_letters_are_numbered() {
    let config = config("queues.q = {}");
    let base = base_id(&config.queues[0], &rejected_letter());
    let mut later = rejected_letter();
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
    assert_eq!(occurrences.next_id(base.clone()), base);
    assert_eq!(occurrences.next_id(base.clone()), format!("{base}.2"));
}
