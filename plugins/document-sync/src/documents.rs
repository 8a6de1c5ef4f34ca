//! Events on the documents of a collection.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::value::RawValue;
use wharfage_sdk::{Context, Failure, Outcome, Result, context, http};

use crate::{
    invalid, mirror,
    record::{self, Record},
    state::{Action, Change, Fields},
    tables::{COLLECTIONS, Table},
};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    recordid: Option<Box<RawValue>>,
    ts: Option<Box<RawValue>>,
    collection: String,
    action: Action,
    record: Option<Box<RawValue>>,
    old_record: Option<Box<RawValue>>,
}

pub fn handle(database: &str, event: Event) -> Result<Outcome> {
    let Event {
        collection, action, ..
    } = &event;
    let found = COLLECTIONS.into_iter().find(|(name, _)| name == collection);
    let (_, table) = found.ok_or_else(|| {
        invalid(format_args!(
            "the collection \"{collection}\" is not campaigns or vendors"
        ))
    })?;
    let (record, old_record) = (
        record::of("record", event.record.as_deref())?,
        record::of("oldRecord", event.old_record.as_deref())?,
    );
    let key = key_of(&table, &[&record, &old_record])?;
    let moved_from = key_of(&table, &[&old_record, &record])
        .ok()
        .filter(|old| *action == Action::Update && *old != key);

    let mut fields = Fields::new();
    if *action != Action::Delete {
        if moved_from.is_some() {
            fields = record::fields(table.columns, &old_record)?;
        }
        fields.extend(record::fields(table.columns, &record)?);
        if fields.len() < table.columns.len() {
            fields = event
                .look_up(&table, &key)?
                .into_iter()
                .chain(fields)
                .collect();
        }
        map_traffic_type(&mut fields)?;
    }
    if let Some(old) = &moved_from {
        fields = mirror::row(database, &table, old)?
            .into_iter()
            .chain(fields)
            .collect();
    }

    let time = record::time("ts", event.ts.as_deref())?;
    let ts = time.map_or_else(
        || context::now_ms().cast_signed(),
        |time| time.as_millisecond(),
    );
    let change = |action, fields| Change {
        action,
        version: (ts, action as u8),
        is_untimed: time.is_none(),
        fields,
    };
    // In the order of their keys, so that two tasks cannot deadlock.
    let mut changes = BTreeMap::from([(key, change(*action, fields))]);
    changes.extend(moved_from.map(|old| (old, change(Action::Delete, Fields::new()))));
    let mut is_news = false;
    for (key, change) in changes {
        is_news |= mirror::apply(database, &table, &key, change)?;
    }
    Ok(if is_news {
        Outcome::Done
    } else {
        Outcome::Skipped("this event, or a newer one, was applied before".into())
    })
}

/// Each part comes from the first record that has it.
fn key_of(table: &Table, records: &[&Record]) -> Result<Vec<String>> {
    let part = |field: &str| {
        let given = records
            .iter()
            .find_map(|record| record::text(record.get(field)?).filter(|text| !text.is_empty()));
        match given {
            None => Err(invalid(format_args!("missing field `record.{field}`"))),
            Some(text)
                if text.starts_with(['{', '['])
                    && serde_json::from_str::<&RawValue>(&text).is_ok() =>
            {
                Err(invalid(format_args!(
                    "`record.{field}` is not text or a number"
                )))
            }
            Some(text) if text.contains('\0') => Err(invalid(format_args!(
                "`record.{field}` has a zero character"
            ))),
            Some(text) => Ok(text),
        }
    };
    table.keys.iter().map(|key| part(key.field)).collect()
}

fn map_traffic_type(fields: &mut Fields) -> Result {
    if let Some(Some(traffic_type)) = fields.get_mut("TYPE") {
        let mut mapping: BTreeMap<String, String> =
            context::setting_as("traffic_types")?.unwrap_or_default();
        if let Some(mapped) = mapping.remove(traffic_type) {
            *traffic_type = mapped;
        }
    }
    Ok(())
}

impl Event {
    /// The document's fields as the store has them now. None, if there is no store or it has no such document.
    fn look_up(&self, table: &Table, key: &[String]) -> Result<Fields> {
        let Some(mut template) = context::setting("lookup_url").filter(|url| !url.is_empty())
        else {
            return Ok(Fields::new());
        };
        if !template.contains('{') {
            template = format!(
                "{}/{{collection}}/{{recordid}}",
                template.trim_end_matches('/')
            );
        }
        let id = self
            .recordid
            .as_deref()
            .and_then(record::text)
            .unwrap_or_default();
        if id.is_empty() && template.contains("{recordid}") {
            context::warn(
                "the event has no recordid, so the fields that it lacks are not looked up",
            );
            return Ok(Fields::new());
        }
        let mut values = vec![("collection", &*self.collection), ("recordid", &id)];
        values.extend(
            table
                .keys
                .iter()
                .zip(key)
                .map(|(column, value)| (column.field, &**value)),
        );
        let fetch = || -> Result<Fields> {
            let response = http::get(http::url(&template, &values)?)
                .bearer_from("lookup_token")
                .timeout(LOOKUP_TIMEOUT)
                .send()?;
            match response.status {
                404 | 410 => Ok(Fields::new()),
                _ => record::fields(table.columns, &response.error_for_status()?.json()?),
            }
        };
        fetch()
            .map_err(of_the_store)
            .context("looking up the document")
    }
}

/// The document store is the platform's own, so nothing that goes wrong there is a partner's fault, or the event's.
fn of_the_store(failure: Failure) -> Failure {
    match failure.category.as_deref() {
        Some("transient" | "partner_api") => failure.with_category("infrastructure"),
        _ => failure.with_category("processing"),
    }
}
