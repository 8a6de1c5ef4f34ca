//! End to end: the real binary, a real broker and compiled plugins. Run these with scripts/test.

#![allow(clippy::unwrap_used)]

mod alerts;
mod api;
mod archive;
mod authoring;
mod bad_messages;
mod broker_limits;
mod capabilities;
mod commands;
mod compatibility;
mod connections;
mod dashboard;
mod dead_letters;
mod deploy;
mod document_sync;
mod durability;
mod effects;
mod flight_logs;
mod http;
mod isolation;
mod languages;
mod limits;
mod manual;
mod migration;
mod partner_tokens;
mod partners;
mod producers;
mod properties;
mod redrive;
mod releases;
mod reload;
mod replicas;
mod retries;
mod sandbox;
mod slips;
mod sql;
mod story;
mod support;
mod topology;
mod traces;
mod trackers;
