//! Mirrors document events and report events into the database in the setting `database`. The tables
//! come out the same in whatever order, and however often, the events arrive.

mod documents;
mod mirror;
mod record;
mod reports;
mod state;
mod tables;

use serde::{Deserialize, de::IgnoredAny};
use wharfage_sdk::{Failure, Outcome, Result, Task, context};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Shape {
    collection: Option<IgnoredAny>,
    report_id: Option<IgnoredAny>,
    status: Option<IgnoredAny>,
}

wharfage_sdk::handler!(handle);

fn handle(task: &Task, shape: Shape) -> Result<Outcome> {
    let database = context::required("database")?;
    if shape.collection.is_none() && shape.report_id.or(shape.status).is_some() {
        reports::handle(&database, task.json()?)
    } else {
        documents::handle(&database, task.json()?)
    }
}

fn invalid(why: impl std::fmt::Display) -> Failure {
    Failure::validation(format!("invalid message: {why}")).with_code("invalid_message")
}
