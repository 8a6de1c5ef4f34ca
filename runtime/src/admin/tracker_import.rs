//! The route that imports trackers from an export, or from an earlier system.

use std::sync::Arc;

use axum::{Json, extract::State};
use serde_json::value::RawValue;

use super::{
    ApiError, ApiResult,
    extract::{ActingCaller, JsonBody},
    types::{ImportReply, ImportRequest, TrackerImport},
};
use crate::{
    config::{Config, Queue},
    host::Host,
    model::{epoch_ms, now_ms, text},
    storage::store::{self, Change, Tracker},
};

/// Adds trackers. If any row is wrong, none is added.
#[utoipa::path(
    post,
    path = "/api/trackers/import",
    request_body = ImportRequest,
    responses((status = OK, body = ImportReply))
)]
pub async fn import(
    State(host): State<Arc<Host>>,
    ActingCaller(caller): ActingCaller,
    JsonBody(body): JsonBody<ImportRequest>,
) -> ApiResult<ImportReply> {
    let now = now_ms();
    let config = host.config.get();
    let first_number = u64::from(body.first_row.unwrap_or(1));
    let mut trackers = Vec::new();
    for (row, number) in body.trackers.into_iter().zip(first_number..) {
        let tracker = read_row(&row, &config, now)
            .map_err(|problem| ApiError::invalid(format!("row {number}: {problem}")))?;
        trackers.push(tracker);
    }
    if body.dry_run == Some(true) {
        return Ok(Json(ImportReply {
            success: true,
            imported_count: 0,
            skipped_count: 0,
        }));
    }

    let count = host.store.import_trackers(&trackers, now).await?;
    let change = Change {
        actor: caller.name,
        action: "importTrackers".to_owned(),
        queue: common_queue(&trackers),
        count,
        ..Change::default()
    };
    host.store.audit(change).await;
    Ok(Json(ImportReply {
        success: true,
        imported_count: count,
        skipped_count: trackers.len() as u64 - count,
    }))
}

/// Returns the queue of the trackers, if they all have the same queue.
pub fn common_queue(trackers: &[Tracker]) -> Option<String> {
    let queue = &trackers.first()?.queue;
    let is_common = trackers.iter().all(|tracker| tracker.queue == *queue);
    is_common.then(|| queue.clone())
}

/// Turns a row into a tracker. A row that no task could ever match is refused, because it would
/// suppress no duplicate, and nobody would notice.
fn read_row(json: &RawValue, config: &Config, now: i64) -> Result<Tracker, String> {
    let row: TrackerImport = serde_json::from_str(json.get()).map_err(without_position)?;
    let queue = config
        .queue(&row.queue)
        .ok_or_else(|| format!("no queue \"{}\" is configured", row.queue))?;
    let key = read_key(&row.key)?;
    check_route(config, queue, &row.task_type, key.len())?;
    let partner = read_partner(row.partner.as_deref(), queue)?;
    let state = read_state(&row.status, row.stage.as_deref())?;

    let stage = row
        .stage
        .filter(|stage| stage.parse::<store::State>().is_err());
    Ok(Tracker {
        queue: queue.name.clone(),
        task_type: row.task_type,
        partner,
        key,
        state,
        stage,
        lease_until: 0,
        task_id: row.task_id,
        attempts: row.attempts.unwrap_or(0).into(),
        duration_ms: row.duration_ms.map(Into::into),
        last_error: row.last_error,
        labels: row.labels.unwrap_or_default(),
        annotations: row.annotations.unwrap_or_default(),
        created_at: read_time(row.created_at, now)?,
        updated_at: read_time(row.updated_at, now)?,
    })
}

/// Drops serde's line and column, which would count from the start of the row and not of the file.
fn without_position(error: serde_json::Error) -> String {
    let message = error.to_string();
    match message.split_once(" at line ") {
        Some((problem, _position)) => problem.to_owned(),
        None => message,
    }
}

/// Reads a key, which is an array of values or a single value.
fn read_key(json: &RawValue) -> Result<Vec<String>, String> {
    let values: Vec<&RawValue> = serde_json::from_str(json.get()).unwrap_or_else(|_| vec![json]);
    if values
        .iter()
        .any(|value| value.get().starts_with(['{', '[']))
    {
        return Err(
            "its key must be a value, or an array of values in the order of track.key".to_owned(),
        );
    }
    let mut key = Vec::new();
    for value in values {
        key.push(value_as_text(value).ok_or("its key has an empty value")?);
    }
    Ok(key)
}

/// Reads a value as a selector does, so a number keeps its digits. Null and `""` count as no value.
fn value_as_text(json: &RawValue) -> Option<String> {
    let json = json.get();
    let text: String = serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
    if json == "null" || text.is_empty() {
        return None;
    }
    Some(text)
}

/// Checks that a tracked route takes this task type, with a key of this length.
fn check_route(
    config: &Config,
    queue: &Queue,
    task_type: &str,
    key_length: usize,
) -> Result<(), String> {
    let mut route_key_lengths = Vec::new();
    for route in config.routes_of(queue) {
        if let Some(key) = &route.track
            && route.task_type.matches(task_type)
        {
            route_key_lengths.push(key.len());
        }
    }
    let Some(expected) = route_key_lengths.first() else {
        return Err(format!(
            "no tracked route of {} takes the task type \"{task_type}\"",
            queue.name
        ));
    };
    if !route_key_lengths.contains(&key_length) {
        return Err(format!(
            "its key has {key_length} values, and the route's has {expected}"
        ));
    }
    Ok(())
}

/// Reads a row's partner. `field` is `None` only if the row leaves the field out.
fn read_partner(field: Option<&RawValue>, queue: &Queue) -> Result<Option<String>, String> {
    let partner = field.and_then(value_as_text);
    if partner.is_some() && queue.partner_from.is_none() {
        return Err(format!(
            "it has a partner, but {} has no partner_from",
            queue.name
        ));
    }
    if field.is_none() && queue.partner_from.is_some() {
        return Err(format!(
            "it has no `partner`, which is part of the key in {}; write null for none",
            queue.name
        ));
    }
    Ok(partner)
}

/// Reads a status. An export gives the stage as the status of a task that is under way.
fn read_state(status: &str, stage: Option<&str>) -> Result<store::State, String> {
    if let Ok(state) = status.trim().to_lowercase().parse::<store::State>() {
        return Ok(state);
    }
    if stage == Some(status) {
        return Ok(store::State::Processing);
    }
    Err(format!(
        "its status \"{status}\" is not processing, processed, failed or archived, nor its `stage`"
    ))
}

/// Reads a time as epoch milliseconds. A time that is left out is `now`.
fn read_time(time: Option<serde_json::Value>, now: i64) -> Result<i64, String> {
    let Some(time) = time else {
        return Ok(now);
    };
    match time.as_i64() {
        Some(number) => Ok(epoch_ms(number)),
        None => text::parse_time(&text::of_json(&time), now),
    }
}
