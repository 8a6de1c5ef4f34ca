//! Handles the events that report a created, updated or deleted document of a collection.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use wharfage_sdk::{Context, Outcome, Result, Task, context};

use crate::{
    database::Database,
    invalid_message,
    lookup::{self, Found},
    mirror,
    record::{self, Record},
    rows::Row,
    state::{Action, Change, Fields, Version},
    tables::{self, Table},
};

/// A change to one document, as its producer reports it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    /// The document's id in the document store.
    recordid: Option<Box<RawValue>>,
    /// When the change happened.
    ts: Option<Box<RawValue>>,
    collection: String,
    action: Action,
    /// Some or all of the document's fields after the change.
    record: Option<Box<RawValue>>,
    /// Some or all of the document's fields before the change.
    old_record: Option<Box<RawValue>>,
}

/// Applies the task's event to the table that mirrors its collection.
pub fn handle(database: &Database, task: &Task) -> Result<Outcome> {
    let event: Event = task.json()?;
    let collection = &event.collection;
    let action = event.action;
    let Some(table) = tables::for_collection(collection) else {
        return Err(invalid_message(format_args!(
            "the collection \"{collection}\" is not campaigns or vendors"
        )));
    };
    let record = record::parse("record", event.record.as_deref())?;
    let old_record = record::parse("oldRecord", event.old_record.as_deref())?;
    let key = read_key(table, &record, &old_record)?;
    // An UPDATE that changes the key moves the row.
    let moved_from = match read_key(table, &old_record, &record) {
        Ok(old_key) if action == Action::Update && !database.is_same_key(&old_key, &key) => {
            Some(old_key)
        }
        _ => None,
    };

    let mut fields = Fields::new();
    if action != Action::Delete {
        if moved_from.is_some() {
            fields = record::fields(table.columns, &old_record)?;
        }
        fields.extend(record::fields(table.columns, &record)?);
        let columns = database.present(table, table.columns);
        if columns
            .iter()
            .any(|(column, _)| !fields.contains_key(column.name))
        {
            let whole_event: Box<RawValue> = task.json()?;
            let records = [
                event.record.as_deref(),
                event.old_record.as_deref(),
                Some(&*whole_event),
            ];
            let request = lookup::Request {
                collection,
                record_id: event
                    .recordid
                    .as_deref()
                    .and_then(record::text)
                    .unwrap_or_default(),
                table,
                key: &key,
                records: records.into_iter().flatten().collect(),
            };
            match lookup::find(&request)? {
                Found::Document(document) => {
                    let stored =
                        record::fields(table.columns, &document).map_err(lookup::recategorise);
                    add_missing(&mut fields, stored.context("looking up the document")?);
                }
                Found::Nothing => {}
                Found::Throttled(wait) => return Ok(Outcome::Deferred(wait)),
            }
        }
        map_traffic_type(&mut fields)?;
    }
    if let Some(old_key) = &moved_from {
        add_missing(&mut fields, Row::new(database, table, old_key).read()?);
    }

    let event_time = record::time("ts", event.ts.as_deref())?;
    let is_untimed = event_time.is_none();
    let time_ms = match event_time {
        Some(time) => time.as_millisecond(),
        None => context::now_ms().cast_signed(),
    };
    let change = Change {
        action,
        version: Version::new(time_ms, action.rank()),
        is_untimed,
        fields,
    };
    // The map sorts the changes by key. Every task therefore locks rows in the same order, and two
    // tasks cannot deadlock.
    let mut changes = BTreeMap::from([(key, change)]);
    if let Some(old_key) = moved_from {
        let deletion = Change {
            action: Action::Delete,
            version: Version::new(time_ms, Action::Delete.rank()),
            is_untimed,
            fields: Fields::new(),
        };
        changes.insert(old_key, deletion);
    }

    let mut has_changed = false;
    for (key, change) in changes {
        has_changed |= mirror::apply(database, table, &key, change)?;
    }
    if has_changed {
        Ok(Outcome::Done)
    } else {
        Ok(Outcome::Skipped(
            "this event, or a newer one, was applied before".into(),
        ))
    }
}

/// Reads the values of the table's key columns. Each value comes from `preferred` if that record
/// has it, and otherwise from `fallback`.
fn read_key(table: &Table, preferred: &Record, fallback: &Record) -> Result<Vec<String>> {
    let mut key = Vec::new();
    for column in table.keys {
        let field = column.field;
        let value = non_empty_text(preferred, field).or_else(|| non_empty_text(fallback, field));
        let Some(value) = value else {
            return Err(invalid_message(format_args!(
                "missing field `record.{field}`"
            )));
        };
        if is_object_or_array(&value) {
            return Err(invalid_message(format_args!(
                "`record.{field}` is not text or a number"
            )));
        }
        if value.contains('\0') {
            return Err(invalid_message(format_args!(
                "`record.{field}` has a zero character"
            )));
        }
        key.push(value);
    }
    Ok(key)
}

fn non_empty_text(record: &Record, field: &str) -> Option<String> {
    record::text(record.get(field)?).filter(|text| !text.is_empty())
}

fn is_object_or_array(text: &str) -> bool {
    text.starts_with(['{', '[']) && serde_json::from_str::<&RawValue>(text).is_ok()
}

/// Adds to `fields` the columns of `fallback` that it does not have yet.
fn add_missing(fields: &mut Fields, fallback: Fields) {
    for (column, value) in fallback {
        fields.entry(column).or_insert(value);
    }
}

/// Translates the `TYPE` column through the setting `traffic_types`. A value that the setting does
/// not list stays as it is.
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
