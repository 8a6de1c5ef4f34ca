//! End to end: the real binary, a real broker and compiled plugins. Run these with scripts/test.

#![allow(clippy::unwrap_used)]

mod alerts;
mod api;
mod archive;
mod bad_messages;
mod capabilities;
mod commands;
mod connections;
mod dashboard;
mod dead_letters;
mod durability;
mod flight_logs;
mod migration;
mod retries;
mod sandbox;
mod support;
mod topology;
mod trackers;
