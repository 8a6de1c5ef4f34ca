//! The handler for the benchmark's `mixed` part. `bench/peers/mixed.js` does the same in Node.js.
//!
//! It is apart from `bench-plugin`, so that the other parts measure a plugin with few imports.

use wharfage_sdk::{Failure, Result, Task, context, http, kv, outbox, params, sql};

const INSERT_FLIGHT: &str =
    "INSERT INTO flights (log_id, aircraft_id, file_name) VALUES ($1, $2, $3)";

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    log_id: String,
    aircraft_id: String,
    log_file_name: String,
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct FollowUp {
    r#type: &'static str,
    log_id: String,
}

wharfage_sdk::handler!(handle);

fn handle(task: &Task, request: Request) -> Result {
    if !request.log_id.starts_with("log_") {
        return Err(Failure::validation("that is no log"));
    }
    match task.task_type.as_str() {
        "CALL" => call_api(task),
        "INSERT" => insert_flight(request),
        "COUNT" => count_flight(&request.aircraft_id),
        "PUBLISH" => publish_follow_up(request.log_id),
        other => Err(Failure::validation(format!("{other} is no task type"))),
    }
}

fn call_api(task: &Task) -> Result {
    let api = context::required("api")?;
    let partner = task.partner.as_deref().unwrap_or_default();
    http::get(format!("{api}/{partner}"))
        .send()?
        .error_for_status()?;
    Ok(())
}

fn insert_flight(request: Request) -> Result {
    let values = params![request.log_id, request.aircraft_id, request.log_file_name];
    sql::execute("flights", INSERT_FLIGHT, values)?;
    Ok(())
}

/// Adds one to the number that the aircraft's key holds.
fn count_flight(aircraft_id: &str) -> Result {
    let flights = kv::get_json::<u32>(aircraft_id)?.unwrap_or(0);
    kv::set_json(aircraft_id, &(flights + 1), None)
}

fn publish_follow_up(log_id: String) -> Result {
    let follow_up = FollowUp {
        r#type: "FOLLOW_UP",
        log_id,
    };
    outbox::send("follow_ups", &follow_up)
}
