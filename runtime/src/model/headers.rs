//! The names of the headers that the host reads and writes. docs/messages.md describes them.
//!
//! The names are a stored format, because messages outlive the version that wrote them.
//! tests/compatibility.rs reads this file as text, and checks every string literal that starts with
//! `x-`. So write each name here as one whole literal, and keep double quotes out of the comments.

/// The prefix of the headers that the host keeps for its own bookkeeping.
pub const PREFIX: &str = "x-wharfage-";

/// The version of this set of headers, carried in [`FORMAT`].
pub const FORMAT_VERSION: i64 = 1;
pub const FORMAT: &str = "x-wharfage-format";

// These headers carry a task's state from one delivery to the next.
pub const RETRIES: &str = "x-retries";
pub const TASK_ID: &str = "x-wharfage-task-id";
pub const HISTORY: &str = "x-wharfage-history";
pub const HOLDS: &str = "x-wharfage-holds";
pub const HELD_MS: &str = "x-wharfage-held-ms";
/// What is left of a wait that takes more than one wait queue.
pub const WAIT_MS: &str = "x-wharfage-wait-ms";
pub const HOPS: &str = "x-wharfage-hops";
/// The place of a task among those of its key, while it is in the wait queues of an ordered queue.
pub const SEQUENCE: &str = "x-wharfage-sequence";
/// When the latest event in the task's history happened, in epoch milliseconds.
pub const EVENT_AT: &str = "x-wharfage-event-at";
/// Why the message is in a wait queue, then a space, then when its whole wait ends.
pub const WAITING: &str = "x-wharfage-waiting";
/// When the task's dead letter was last retried.
pub const RETRIED_AT: &str = "x-wharfage-retried-at";
/// When a plugin's delayed message may start, in epoch milliseconds.
pub const NOT_BEFORE: &str = "x-wharfage-not-before";
/// When an operator made a scheduled task run before its time.
pub const HURRIED: &str = "x-wharfage-hurried";
/// A number that identifies one publish, so that a returned message can be matched to it.
pub const STAMP: &str = "x-wharfage-stamp";
/// The raw bytes of any properties and headers that the host could not decode.
pub const UNDECODABLE: &str = "x-wharfage-undecodable";

// These headers keep what the producer set, once `Message::readdressed` has moved it.
pub const ORIGINAL_EXCHANGE: &str = "x-wharfage-original-exchange";
pub const ORIGINAL_ROUTING_KEY: &str = "x-wharfage-original-routing-key";
pub const ORIGINAL_EXPIRATION: &str = "x-wharfage-original-expiration";
pub const ORIGINAL_PRIORITY: &str = "x-wharfage-original-priority";
pub const ORIGINAL_USER_ID: &str = "x-wharfage-original-user-id";
pub const ORIGINAL_CC: &str = "x-wharfage-original-cc";
pub const ORIGINAL_BCC: &str = "x-wharfage-original-bcc";

// These headers describe a dead letter.
pub const CATEGORY: &str = "x-error-category";
pub const REASON: &str = "x-error-reason";
pub const TASK_TYPE: &str = "x-task-type";
pub const SEVERITY: &str = "x-severity";
pub const FIRST_DEATH_TIME: &str = "x-first-death-time";
pub const PARTNER: &str = "x-partner-code";
pub const LETTER_ID: &str = "x-wharfage-id";
pub const FAILED_AT: &str = "x-wharfage-failed-at";
pub const ROUTE: &str = "x-wharfage-route";
pub const PLUGIN: &str = "x-wharfage-plugin";
pub const PLUGIN_DIGEST: &str = "x-wharfage-plugin-digest";
pub const CODE: &str = "x-wharfage-code";
pub const CLASSIFIED_BY: &str = "x-wharfage-classified-by";
pub const TRACKER: &str = "x-wharfage-tracker";
/// When `dlq.consumer` retried the letter, in epoch milliseconds.
pub const AUTO_RETRIED: &str = "x-wharfage-auto-retried";
/// The id of the job that sent a letter back, then a space, then the id that the letter had.
pub const REDRIVE: &str = "x-wharfage-redrive";
pub const DETAILS: &str = "x-wharfage-details";

// The sources set these headers. Plugins see them, as they see a producer's.
pub const KAFKA_PREFIX: &str = "x-kafka-";
pub const KAFKA_TOPIC: &str = "x-kafka-topic";
pub const KAFKA_PARTITION: &str = "x-kafka-partition";
pub const KAFKA_OFFSET: &str = "x-kafka-offset";
pub const KAFKA_KEY: &str = "x-kafka-key";
/// The record's time, in epoch milliseconds.
pub const KAFKA_TIMESTAMP: &str = "x-kafka-timestamp";
/// This goes before the name of a record's own header, if the host has a use for that name.
pub const KAFKA_RENAMED_PREFIX: &str = "x-kafka-header-";
/// The index of a record's header whose name is not UTF-8, and which was therefore left out.
pub const KAFKA_UNREADABLE_HEADER: &str = "x-kafka-unreadable-header";
pub const SCHEDULE: &str = "x-schedule";
pub const SCHEDULED_FOR: &str = "x-scheduled-for";

/// The label that names a letter's archive file, where a queue defines it.
pub const LOG_FILENAME: &str = "x-log-filename";

/// The headers that describe one failure of a message. They are out of date once it runs again.
pub const DIAGNOSIS: [&str; 12] = [
    CATEGORY,
    REASON,
    SEVERITY,
    LETTER_ID,
    FAILED_AT,
    ROUTE,
    PLUGIN,
    PLUGIN_DIGEST,
    CODE,
    CLASSIFIED_BY,
    DETAILS,
    TRACKER,
];

/// The headers that the broker adds. If they stay on a copy, RabbitMQ 3 sees a dead-letter cycle
/// and drops the copy.
pub const SET_BY_BROKER: [&str; 9] = [
    "x-death",
    "x-first-death-exchange",
    "x-first-death-queue",
    FIRST_DEATH_REASON,
    "x-last-death-exchange",
    "x-last-death-queue",
    "x-last-death-reason",
    DELIVERY_COUNT,
    ACQUIRED_COUNT,
];

pub const FIRST_DEATH_REASON: &str = "x-first-death-reason";
pub const DELIVERY_COUNT: &str = "x-delivery-count";
const ACQUIRED_COUNT: &str = "x-acquired-count";

/// The headers that the broker changes at every requeue.
pub const DELIVERY_COUNTS: [&str; 2] = [DELIVERY_COUNT, ACQUIRED_COUNT];

/// The reserved names that neither [`PREFIX`] nor [`SET_BY_BROKER`] covers.
const OTHER_RESERVED: [&str; 9] = [
    "cc",
    "bcc",
    RETRIES,
    CATEGORY,
    REASON,
    TASK_TYPE,
    SEVERITY,
    FIRST_DEATH_TIME,
    PARTNER,
];

/// Returns whether the host or the broker gives this header a meaning. No label or plugin may set
/// such a header.
pub fn is_reserved(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with(PREFIX)
        || OTHER_RESERVED.contains(&name.as_str())
        || SET_BY_BROKER.contains(&name.as_str())
}

/// Returns whether one of the sources sets this header. No other source may then set it.
pub fn is_set_by_source(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with(KAFKA_PREFIX) || name == SCHEDULE || name == SCHEDULED_FOR
}
