//! `[limits]`: the ceilings on what a message or a plugin can cost the host.

use std::time::Duration;

use super::{item::Item, section::Section};

pub(super) const KIB: usize = 1024;
pub(super) const MIB: usize = 1024 * KIB;
pub(super) const GIB: usize = 1024 * MIB;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub body: usize,
    pub decompressed_body: usize,
    pub json_depth: usize,
    /// Half for bodies as delivered, half for their decompression.
    pub in_flight: usize,
    pub plugin_file: usize,
    /// For an uploaded plugin.
    pub compile_time: Duration,
    pub compile_memory: usize,
    pub reason: usize,
    /// Per run.
    pub log: usize,
    /// Per run.
    pub outbox: usize,
    /// Per run: the bodies that the host holds at once.
    pub http: usize,
    /// Per query.
    pub rows: usize,
    /// Per run.
    pub keys: usize,
    pub api_request: usize,
    pub hops: u32,
    pub retry_after: Duration,
    /// How far ahead a message may ask to be run.
    pub delay: Duration,
    pub slot_wait: Duration,
    pub drain: Duration,
}

impl Limits {
    pub const PLUGIN_FILE: usize = 128 * MIB;

    pub(super) fn read(section: &Section) -> Self {
        let size = |key, range, default| {
            section
                .read(key, |item| item.size(range))
                .unwrap_or(default)
        };
        let time = |key, seconds| {
            section
                .read(key, Item::duration)
                .unwrap_or(Duration::from_secs(seconds))
        };
        Self {
            body: size("body", KIB..=512 * MIB, 16 * MIB),
            decompressed_body: size("decompressed_body", KIB..=GIB, 64 * MIB),
            json_depth: section
                .read("json_depth", |item| item.number(1..=100_000))
                .unwrap_or(128),
            in_flight: size("in_flight", MIB..=1024 * GIB, 256 * MIB),
            plugin_file: size("plugin_file", KIB..=GIB, Self::PLUGIN_FILE),
            compile_time: time("compile_time", 300),
            compile_memory: size("compile_memory", MIB..=1024 * GIB, 2 * GIB),
            reason: size("reason", 256..=32 * KIB, 4 * KIB),
            log: size("log", KIB..=64 * MIB, 64 * KIB),
            outbox: size("outbox", KIB..=GIB, 16 * MIB),
            http: size("http", KIB..=GIB, 32 * MIB),
            rows: size("rows", KIB..=GIB, 16 * MIB),
            keys: size("keys", KIB..=256 * MIB, MIB),
            api_request: size("api_request", KIB..=GIB, MIB),
            hops: section
                .read("hops", |item| item.number(1..=1_000_000))
                .unwrap_or(32),
            retry_after: time("retry_after", 6 * 3600),
            delay: time("delay", 30 * 86_400),
            slot_wait: time("slot_wait", 600),
            drain: time("drain", 30),
        }
    }
}
