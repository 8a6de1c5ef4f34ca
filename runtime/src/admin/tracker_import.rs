//! Taking in trackers from an export, or from an earlier system.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Json, extract::State};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    ApiError, Reply,
    extract::{Acting, Body},
};
use crate::{
    config::Config,
    host::Host,
    model::{epoch_ms, now_ms, text},
    storage::{
        store,
        store::{Change, Tracker},
    },
};

/// A row from an export, or from an earlier system. Other fields are ignored.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TrackerImport {
    queue: String,
    task_type: String,
    /// Required if the queue has `partner_from`, and null for a task with none.
    #[serde(default, alias = "partnerCode", deserialize_with = "even_if_null")]
    #[schema(value_type = Option<Value>)]
    partner: Option<Box<RawValue>>,
    /// The values of the route's `track.key`, in order. A single one needs no array.
    #[schema(value_type = Value)]
    key: Box<RawValue>,
    /// Only `processed` makes later copies duplicates.
    status: String,
    stage: Option<String>,
    task_id: Option<String>,
    attempts: Option<u32>,
    duration_ms: Option<u32>,
    last_error: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    /// RFC 3339, or since the epoch.
    created_at: Option<serde_json::Value>,
    updated_at: Option<serde_json::Value>,
}

fn even_if_null<'de, D: serde::Deserializer<'de>>(
    json: D,
) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(json).map(Some)
}

impl TrackerImport {
    /// Refuses a row that no task could ever match, since it would silently suppress nothing.
    fn checked(self, config: &Config, now: i64) -> Result<Tracker, String> {
        let queue = config
            .queue(&self.queue)
            .ok_or_else(|| format!("no queue \"{}\" is configured", self.queue))?;
        // As a selector reads it: numbers keep their digits.
        let text_of = |json: &RawValue| {
            Some(serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned()))
                .filter(|text| !text.is_empty() && json.get() != "null")
        };
        let values: Vec<&RawValue> =
            serde_json::from_str(self.key.get()).unwrap_or_else(|_| vec![&*self.key]);
        if values
            .iter()
            .any(|value| value.get().starts_with(['{', '[']))
        {
            return Err(
                "its key must be a value, or an array of values in the order of track.key"
                    .to_owned(),
            );
        }
        let key: Vec<_> = values
            .into_iter()
            .map(text_of)
            .collect::<Option<_>>()
            .ok_or("its key has an empty value")?;
        let lengths: Vec<_> = config
            .routes_of(queue)
            .filter(|route| route.task_type.matches(&self.task_type))
            .filter_map(|route| Some(route.track.as_ref()?.len()))
            .collect();
        match lengths.first() {
            None => {
                return Err(format!(
                    "no tracked route of {} takes the task type \"{}\"",
                    queue.name, self.task_type
                ));
            }
            Some(length) if !lengths.contains(&key.len()) => {
                return Err(format!(
                    "its key has {} values, and the route's has {length}",
                    key.len()
                ));
            }
            Some(_) => {}
        }
        let partner = self.partner.as_deref().and_then(text_of);
        if partner.is_some() && queue.partner_from.is_none() {
            return Err(format!(
                "it has a partner, but {} has no partner_from",
                queue.name
            ));
        }
        if self.partner.is_none() && queue.partner_from.is_some() {
            return Err(format!(
                "it has no `partner`, which is part of the key in {}; write null for none",
                queue.name
            ));
        }
        let state = self
            .status
            .trim()
            .to_lowercase()
            .parse::<store::State>()
            .ok();
        if state.is_none() && self.stage.as_ref() != Some(&self.status) {
            return Err(format!(
                "its status \"{}\" is not processing, processed, failed or archived, nor its `stage`",
                self.status
            ));
        }
        let time = |given: Option<serde_json::Value>| {
            given.map_or(Ok(now), |given| {
                given
                    .as_i64()
                    .map(epoch_ms)
                    .map_or_else(|| text::parse_time(&text::of_json(&given), now), Ok)
            })
        };
        Ok(Tracker {
            queue: queue.name.clone(),
            task_type: self.task_type,
            partner,
            key,
            state: state.unwrap_or_default(),
            stage: self
                .stage
                .filter(|stage| stage.parse::<store::State>().is_err()),
            lease_until: 0,
            task_id: self.task_id,
            attempts: self.attempts.unwrap_or(0).into(),
            duration_ms: self.duration_ms.map(Into::into),
            last_error: self.last_error,
            labels: self.labels.unwrap_or_default(),
            annotations: self.annotations.unwrap_or_default(),
            created_at: time(self.created_at)?,
            updated_at: time(self.updated_at)?,
        })
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Import {
    #[schema(value_type = Vec<TrackerImport>)]
    trackers: Vec<Box<RawValue>>,
    /// Only check the rows.
    dry_run: Option<bool>,
    /// The number by which errors call the first row. 1 by default.
    first_row: Option<u32>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Imported {
    success: bool,
    imported_count: u64,
    /// Rows that were already processed, or running.
    skipped_count: u64,
}

/// Adds trackers: all of them, or none if one is wrong.
#[utoipa::path(post, path = "/api/trackers/import", request_body = Import, responses((status = OK, body = Imported)))]
pub async fn import(
    State(host): State<Arc<Host>>,
    Acting(caller): Acting,
    Body(body): Body<Import>,
) -> Reply<Imported> {
    let (store, now) = (&host.store, now_ms());
    let config = host.config.get();
    let check = |(row, number): (Box<RawValue>, u64)| {
        // serde's line and column would be those within the row.
        let unfit = |error: serde_json::Error| {
            error
                .to_string()
                .split(" at line ")
                .next()
                .unwrap_or_default()
                .to_owned()
        };
        let row = serde_json::from_str::<TrackerImport>(row.get()).map_err(unfit);
        row.and_then(|row| row.checked(&config, now))
            .map_err(|why| ApiError::invalid(format!("row {number}: {why}")))
    };
    let rows: Vec<_> = body
        .trackers
        .into_iter()
        .zip(u64::from(body.first_row.unwrap_or(1))..)
        .map(check)
        .collect::<Result<_, _>>()?;
    if body.dry_run == Some(true) {
        return Ok(Json(Imported {
            success: true,
            imported_count: 0,
            skipped_count: 0,
        }));
    }
    let count = store.import_trackers(&rows, now).await?;
    let queue = rows
        .first()
        .map(|first| first.queue.clone())
        .filter(|first| rows.iter().all(|row| row.queue == *first));
    store
        .audit(Change {
            actor: caller.name,
            action: "importTrackers".to_owned(),
            queue,
            count,
            detail: String::new(),
        })
        .await;
    Ok(Json(Imported {
        success: true,
        imported_count: count,
        skipped_count: rows.len() as u64 - count,
    }))
}
