//! Reading a record's fields as the text that their columns take.

use std::collections::BTreeMap;

use jiff::{Timestamp, civil, tz::Offset};
use serde_json::value::RawValue;
use wharfage_sdk::Result;

use crate::{
    invalid,
    state::Fields,
    tables::{Column, Kind},
};

/// PostgreSQL reads no earlier time in RFC 3339.
const YEAR_ONE: i64 = -62_135_596_800_000;

pub type Record = BTreeMap<String, Box<RawValue>>;

/// PHP writes an empty object as `[]`.
pub fn of(name: &str, json: Option<&RawValue>) -> Result<Record> {
    match json
        .map(RawValue::get)
        .filter(|json| serde_json::from_str::<[(); 0]>(json).is_err())
    {
        None => Ok(Record::new()),
        Some(json) => serde_json::from_str(json)
            .map_err(|_| invalid(format_args!("`{name}` is not an object"))),
    }
}

/// The columns that the record has a field for, even a null one.
pub fn fields(columns: &[Column], record: &Record) -> Result<Fields> {
    let read = |column: &Column| {
        Some(value(column, record.get(column.field)?).map(|value| (column.name.to_owned(), value)))
    };
    columns.iter().filter_map(read).collect()
}

fn value(column: &Column, json: &RawValue) -> Result<Option<String>> {
    let Some(text) = text(json) else {
        return Ok(None);
    };
    match column.kind {
        // PostgreSQL would refuse it, and SQLite would not.
        Kind::Text if text.contains('\0') => Err(invalid(format_args!(
            "{} has a zero character",
            column.field
        ))),
        Kind::Text => Ok(Some(text)),
        _ if text.trim().is_empty() => Ok(None),
        Kind::Number if text.trim().parse().is_ok_and(f64::is_finite) => {
            Ok(Some(text.trim().to_owned()))
        }
        Kind::Number => Err(invalid(format_args!(
            "{} is not a number: {json}",
            column.field
        ))),
        Kind::Time => Ok(time(column.field, Some(json))?.map(|time| format!("{time:.3}"))),
    }
}

/// A string's content, or else the JSON as it is written. MongoDB's `{"$oid": …}` and its like are unwrapped.
pub fn text(json: &RawValue) -> Option<String> {
    let wrapper = serde_json::from_str::<Record>(json.get())
        .ok()
        .filter(|object| object.len() == 1);
    match wrapper.and_then(|mut object| object.pop_first()) {
        Some((name, inner))
            if matches!(&*name, "$oid" | "$date") || name.starts_with("$number") =>
        {
            text(&inner)
        }
        _ => serde_json::from_str(json.get())
            .unwrap_or_else(|_| Some(without_point_zero(json.get()).to_owned())),
    }
}

/// Some producers write every number as a float, and 7.0 must find the row of 7.
fn without_point_zero(json: &str) -> &str {
    let whole = json
        .split_once('.')
        .filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    whole.map_or(json, |(whole, _)| whole)
}

/// Epoch milliseconds, RFC 3339, or a date or time in UTC. Whatever is finer than a millisecond is dropped.
pub fn time(field: &str, json: Option<&RawValue>) -> Result<Option<Timestamp>> {
    let Some(text) = json.and_then(text) else {
        return Ok(None);
    };
    let written = text.trim();
    let in_utc = |_| {
        written
            .parse::<civil::DateTime>()
            .and_then(|time| Offset::UTC.to_timestamp(time))
    };
    let as_date = written
        .parse()
        .or_else(in_utc)
        .ok()
        .map(Timestamp::as_millisecond);
    let as_number = written
        .parse::<f64>()
        .ok()
        .filter(|ms| ms.is_finite())
        .map(|ms| ms as i64);
    // "20260105" is a date, and 20260105 is not.
    let ms = if json.is_some_and(|json| json.get().starts_with('"')) {
        as_date.or(as_number)
    } else {
        as_number.or(as_date)
    };
    let time = ms
        .filter(|ms| *ms >= YEAR_ONE)
        .and_then(|ms| Timestamp::from_millisecond(ms).ok());
    time.map(Some).ok_or_else(|| {
        invalid(format_args!(
            "{field} is not RFC 3339 or epoch milliseconds: {text}"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_each_common_form_and_never_guessed() {
        let read = |json: &str| {
            time("ts", Some(&RawValue::from_string(json.into()).unwrap()))
                .map(|time| time.unwrap().as_second())
        };
        for json in [
            "86400000",
            "8.64e7",
            r#""86400000""#,
            r#""1970-01-02""#,
            r#""19700102""#,
            r#""1970-01-02 00:00:00""#,
            r#""1970-01-02T01:00:00+01:00""#,
            r#"{"$date": {"$numberLong": "86400000"}}"#,
        ] {
            assert_eq!(read(json), Ok(86_400), "{json}");
        }
        assert!(
            [
                r#""01/02/1970""#,
                "1e30",
                r#""0000-01-01""#,
                "true",
                r#""NaN""#
            ]
            .into_iter()
            .all(|json| read(json).is_err())
        );
    }
}
