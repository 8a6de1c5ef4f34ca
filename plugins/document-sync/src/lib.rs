//! Mirrors document events and report events into the database that the setting `database` names.
//!
//! The tables come out the same whatever order the events arrive in, and however often an event is
//! repeated. The `state` module explains how.

mod cosmos;
mod database;
mod documents;
mod lookup;
mod mirror;
mod record;
mod reports;
mod rows;
mod state;
mod tables;

use database::Database;
use serde::{Deserialize, de::IgnoredAny};
use wharfage_sdk::{Failure, Outcome, Result, Task};

/// The fields that tell a report event from a document event. Only their presence matters.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Shape {
    collection: Option<IgnoredAny>,
    report_id: Option<IgnoredAny>,
    status: Option<IgnoredAny>,
}

wharfage_sdk::handler!(handle);

fn handle(task: &Task, shape: Shape) -> Result<Outcome> {
    let database = Database::from_settings()?;
    let has_report_fields = shape.report_id.is_some() || shape.status.is_some();
    if has_report_fields && shape.collection.is_none() {
        reports::handle(&database, task.json()?)
    } else {
        documents::handle(&database, task)
    }
}

fn invalid_message(reason: impl std::fmt::Display) -> Failure {
    Failure::validation(format!("invalid message: {reason}")).with_code("invalid_message")
}

fn bad_setting(reason: impl std::fmt::Display) -> Failure {
    Failure::processing(reason).with_code("bad_setting")
}
