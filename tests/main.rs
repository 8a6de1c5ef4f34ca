//! End to end: the real binary, a real broker and compiled plugins. Run these with scripts/test.

#![allow(clippy::unwrap_used)]

mod bad_messages;
mod capabilities;
mod commands;
mod connections;
mod durability;
mod flight_logs;
mod retries;
mod sandbox;
mod support;
mod topology;
