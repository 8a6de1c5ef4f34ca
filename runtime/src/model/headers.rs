//! The names of the headers that the host reads and writes. They are a stored format: messages
//! that carry them outlive the version that wrote them.

/// What the names of the host's own bookkeeping start with.
pub const PREFIX: &str = "x-wharfage-";

/// The version of this set of headers, carried in [`FORMAT`].
pub const FORMAT_VERSION: i64 = 1;
pub const FORMAT: &str = "x-wharfage-format";

pub const RETRIES: &str = "x-retries";
pub const TASK_ID: &str = "x-wharfage-task-id";
pub const HISTORY: &str = "x-wharfage-history";
pub const HOLDS: &str = "x-wharfage-holds";
pub const HELD_MS: &str = "x-wharfage-held-ms";
pub const WAIT_MS: &str = "x-wharfage-wait-ms";
pub const HOPS: &str = "x-wharfage-hops";
pub const STAMP: &str = "x-wharfage-stamp";
pub const UNDECODABLE: &str = "x-wharfage-undecodable";

pub const ORIGINAL_EXCHANGE: &str = "x-wharfage-original-exchange";
pub const ORIGINAL_ROUTING_KEY: &str = "x-wharfage-original-routing-key";
pub const ORIGINAL_EXPIRATION: &str = "x-wharfage-original-expiration";
pub const ORIGINAL_PRIORITY: &str = "x-wharfage-original-priority";
pub const ORIGINAL_USER_ID: &str = "x-wharfage-original-user-id";
pub const ORIGINAL_CC: &str = "x-wharfage-original-cc";
pub const ORIGINAL_BCC: &str = "x-wharfage-original-bcc";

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
pub const AUTO_RETRIED: &str = "x-wharfage-auto-retried";
/// The job that sent a letter back, a space, and the id that the letter had.
pub const REDRIVE: &str = "x-wharfage-redrive";
pub const DETAILS: &str = "x-wharfage-details";

/// The label that names a letter's archive file, where a queue defines it.
pub const LOG_FILENAME: &str = "x-log-filename";

/// What describes one death of a message, and is out of date at its next.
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

/// Left on a copy, these make RabbitMQ 3 see a dead-letter cycle and drop it.
pub const SET_BY_BROKER: [&str; 9] = [
    "x-death",
    "x-first-death-exchange",
    "x-first-death-queue",
    "x-first-death-reason",
    "x-last-death-exchange",
    "x-last-death-queue",
    "x-last-death-reason",
    DELIVERY_COUNTS[0],
    DELIVERY_COUNTS[1],
];

/// What the broker changes at every requeue.
pub const DELIVERY_COUNTS: [&str; 2] = ["x-delivery-count", "x-acquired-count"];

/// Whether the host or the broker gives this header a meaning, so that no label or plugin may set it.
pub fn is_reserved(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with(PREFIX)
        || [
            "cc",
            "bcc",
            RETRIES,
            CATEGORY,
            REASON,
            TASK_TYPE,
            SEVERITY,
            FIRST_DEATH_TIME,
            PARTNER,
        ]
        .contains(&&*name)
        || SET_BY_BROKER.contains(&&*name)
}
