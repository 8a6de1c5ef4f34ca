//! `[limits]`: the ceilings on what a message or a plugin can cost the host.

use std::time::Duration;

use super::{
    item::Item,
    key::{GIB, KIB, Key, Kind, MIB},
    section::Section,
};

pub(super) const KEYS: &[Key] = &[
    Key::new("body", Kind::Size(KIB, 512 * MIB))
        .default("16MiB")
        .description("The largest body of a message. A larger message becomes a dead letter."),
    Key::new("decompressed_body", Kind::Size(KIB, GIB))
        .default("64MiB")
        .description(
            "The largest body after decompression. A larger message becomes a dead letter.",
        ),
    Key::new("json_depth", Kind::Number(1, 100_000))
        .default("128")
        .description("How deeply a JSON body may be nested."),
    Key::new("in_flight", Kind::Size(MIB, 1024 * GIB))
        .default("256MiB")
        .description(
            "The memory for message bodies. Half is for messages whose tasks have not started, \
             and half is for running tasks.",
        ),
    Key::new("plugin_memory", Kind::Size(16 * MIB, 1024 * GIB))
        .default_note(
            "half of the container's or the machine's memory, or up to three \
             quarters if one plugin's `memory` needs that",
        )
        .description(
            "The memory of all plugins' instances together. Past it, tasks wait their turn.",
        ),
    Key::new("plugin_file", Kind::Size(KIB, GIB))
        .default("128MiB")
        .description("How large a plugin's file may be."),
    Key::new("compile_time", Kind::Duration)
        .default("5m")
        .description("How long compiling an uploaded plugin may take."),
    Key::new("compile_memory", Kind::Size(MIB, 1024 * GIB))
        .default("2GiB")
        .description("How much memory compiling an uploaded plugin may take."),
    Key::new("reason", Kind::Size(256, 32 * KIB))
        .default("4KiB")
        .description("The longest reason for a failure. A longer reason is cut to fit."),
    Key::new("log", Kind::Size(KIB, 64 * MIB))
        .default("64KiB")
        .description("How much one run may log."),
    Key::new("recording", Kind::Size(KIB, 64 * MIB))
        .default("1MiB")
        .description(
            "How much of one run's calls and answers is recorded. A longer recording is cut short.",
        ),
    Key::new("outbox", Kind::Size(KIB, GIB))
        .default("16MiB")
        .description(
            "How much one run may publish and mail. Each message, recipient and attachment counts \
             about 1 KiB extra.",
        ),
    Key::new("http", Kind::Size(KIB, GIB))
        .default("32MiB")
        .description("The total size of the HTTP bodies that the host holds for one run at once."),
    Key::new("rows", Kind::Size(KIB, GIB))
        .default("16MiB")
        .description("The total size of the rows that one SQL query may return."),
    Key::new("keys", Kind::Size(KIB, 256 * MIB))
        .default("1MiB")
        .description("How much one run may write to its plugin's keys."),
    Key::new("api_request", Kind::Size(KIB, GIB))
        .default("1MiB")
        .description("The largest body of a request to the API."),
    Key::new("hops", Kind::Number(1, 1_000_000))
        .default("32")
        .description(
            "How many times in a row a message may be forwarded, or may lead a plugin to publish \
             another message.",
        ),
    Key::new("retry_after", Kind::Duration)
        .default("6h")
        .description("The longest wait that a plugin may ask for before a retry."),
    Key::new("delay", Kind::Duration)
        .default("30d")
        .description("How far in the future a message's `not_before_from` time may be, and the longest delay \
             that a plugin may give a message."),
    Key::new("slot_wait", Kind::Duration)
        .default("10m")
        .description(
            "How long a task may wait in memory in total, such as for a busy plugin or a database \
             connection. After that the task is held.",
        ),
    Key::new("drain", Kind::Duration)
        .default("30s")
        .description(
            "How long running tasks have to finish at shutdown, or when a reload changes or \
             removes their queue.",
        ),
];

/// The host's limits. [`KEYS`] describes each field. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub body: usize,
    pub decompressed_body: usize,
    pub json_depth: usize,
    pub in_flight: usize,
    /// `None` leaves the choice to the machine that the host runs on.
    pub plugin_memory: Option<usize>,
    pub plugin_file: usize,
    pub compile_time: Duration,
    pub compile_memory: usize,
    pub reason: usize,
    pub log: usize,
    pub recording: usize,
    pub outbox: usize,
    pub http: usize,
    pub rows: usize,
    pub keys: usize,
    pub api_request: usize,
    pub hops: u32,
    pub retry_after: Duration,
    pub delay: Duration,
    pub slot_wait: Duration,
    pub drain: Duration,
}

impl Limits {
    /// The default of `plugin_file`, for commands that load a plugin without a configuration.
    pub const PLUGIN_FILE: usize = 128 * MIB;

    pub(super) fn read(section: &Section) -> Self {
        Self {
            body: section.read_or_default("body", Item::size),
            decompressed_body: section.read_or_default("decompressed_body", Item::size),
            json_depth: section.read_or_default("json_depth", Item::number),
            in_flight: section.read_or_default("in_flight", Item::size),
            plugin_memory: section.read("plugin_memory", Item::size),
            plugin_file: section.read_or_default("plugin_file", Item::size),
            compile_time: section.read_or_default("compile_time", Item::duration),
            compile_memory: section.read_or_default("compile_memory", Item::size),
            reason: section.read_or_default("reason", Item::size),
            log: section.read_or_default("log", Item::size),
            recording: section.read_or_default("recording", Item::size),
            outbox: section.read_or_default("outbox", Item::size),
            http: section.read_or_default("http", Item::size),
            rows: section.read_or_default("rows", Item::size),
            keys: section.read_or_default("keys", Item::size),
            api_request: section.read_or_default("api_request", Item::size),
            hops: section.read_or_default("hops", Item::number),
            retry_after: section.read_or_default("retry_after", Item::duration),
            delay: section.read_or_default("delay", Item::duration),
            slot_wait: section.read_or_default("slot_wait", Item::duration),
            drain: section.read_or_default("drain", Item::duration),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::config;

    #[test]
    fn a_plugin_file_has_the_same_limit_without_a_configuration() {
        let limits = config("[queues.q]").limits;
        assert_eq!(limits.plugin_file, Limits::PLUGIN_FILE);
    }
}
