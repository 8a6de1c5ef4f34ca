//! Reads the fields of a JSON record, and converts each into the text that its column takes.

use std::collections::BTreeMap;

use jiff::{Timestamp, civil, tz::Offset};
use serde_json::value::RawValue;
use wharfage_sdk::Result;

use crate::{
    invalid_message,
    state::Fields,
    tables::{Column, Kind},
};

/// The start of the year 1, in epoch milliseconds. PostgreSQL reads no earlier time in RFC 3339.
const MIN_TIME_MS: i64 = -62_135_596_800_000;

/// A JSON object whose values are not parsed yet, so that numbers keep all of their digits.
pub type Record = BTreeMap<String, Box<RawValue>>;

/// Parses the event's field `name`, whose value is `json`. An absent field is an empty record.
pub fn parse(name: &str, json: Option<&RawValue>) -> Result<Record> {
    let Some(json) = json else {
        return Ok(Record::new());
    };
    // PHP writes an empty object as `[]`.
    if serde_json::from_str::<[(); 0]>(json.get()).is_ok() {
        return Ok(Record::new());
    }
    serde_json::from_str(json.get())
        .map_err(|_| invalid_message(format_args!("`{name}` is not an object")))
}

/// Returns a value for each column whose field is in the record, even if that field is null.
pub fn fields(columns: &[Column], record: &Record) -> Result<Fields> {
    let mut fields = Fields::new();
    for column in columns {
        if let Some(json) = record.get(column.field) {
            fields.insert(column.name.to_owned(), column_value(column, json)?);
        }
    }
    Ok(fields)
}

/// Checks that `json` fits the column, and returns it as text. `None` stands for null.
fn column_value(column: &Column, json: &RawValue) -> Result<Option<String>> {
    let Some(text) = text(json) else {
        return Ok(None);
    };
    let field = column.field;
    match column.kind {
        // PostgreSQL refuses a zero character and SQLite accepts it. This check makes them agree.
        Kind::Text if text.contains('\0') => Err(invalid_message(format_args!(
            "{field} has a zero character"
        ))),
        Kind::Text => Ok(Some(text)),
        Kind::Number | Kind::Time if text.trim().is_empty() => Ok(None),
        Kind::Number if text.trim().parse().is_ok_and(f64::is_finite) => {
            Ok(Some(text.trim().to_owned()))
        }
        Kind::Number => Err(invalid_message(format_args!(
            "{field} is not a number: {json}"
        ))),
        Kind::Time => Ok(time(field, Some(json))?.map(|time| format!("{time:.3}"))),
    }
}

/// Returns the content of a JSON string, `None` for null, and any other value as it is written.
/// MongoDB's wrappers, such as `{"$oid": …}`, are removed first.
pub fn text(json: &RawValue) -> Option<String> {
    if let Some(inner) = unwrap_mongodb_value(json) {
        return text(&inner);
    }
    serde_json::from_str::<Option<String>>(json.get())
        .unwrap_or_else(|_| Some(without_zero_fraction(json.get()).to_owned()))
}

/// Returns the value inside `{"$oid": …}`, `{"$date": …}` or `{"$number…": …}`.
fn unwrap_mongodb_value(json: &RawValue) -> Option<Box<RawValue>> {
    let mut object: Record = serde_json::from_str(json.get()).ok()?;
    let (name, inner) = object.pop_first()?;
    let is_wrapper = name == "$oid" || name == "$date" || name.starts_with("$number");
    (is_wrapper && object.is_empty()).then_some(inner)
}

/// Turns `7.0` into `7`. Some producers write every number as a float, and the key 7.0 must find
/// the row whose key is 7.
fn without_zero_fraction(json: &str) -> &str {
    match json.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => json,
    }
}

/// Reads the time in the event's field `field`. Returns `None` if the field is absent or null.
///
/// A time can be epoch milliseconds, RFC 3339, or a date or time with no offset, which is taken as
/// UTC. Anything finer than a millisecond is dropped.
pub fn time(field: &str, json: Option<&RawValue>) -> Result<Option<Timestamp>> {
    let Some(json) = json else {
        return Ok(None);
    };
    let Some(text) = text(json) else {
        return Ok(None);
    };
    let as_date = parse_date(text.trim()).map(Timestamp::as_millisecond);
    let as_number = parse_epoch_ms(text.trim());
    // The string "20260105" is a date, but the number 20260105 is epoch milliseconds.
    let is_string = json.get().starts_with('"');
    let epoch_ms = if is_string {
        as_date.or(as_number)
    } else {
        as_number.or(as_date)
    };
    if let Some(epoch_ms) = epoch_ms
        && epoch_ms >= MIN_TIME_MS
        && let Ok(time) = Timestamp::from_millisecond(epoch_ms)
    {
        return Ok(Some(time));
    }
    Err(invalid_message(format_args!(
        "{field} is not RFC 3339 or epoch milliseconds: {text}"
    )))
}

/// Parses RFC 3339, or else a date or time with no offset as UTC.
fn parse_date(text: &str) -> Option<Timestamp> {
    if let Ok(time) = text.parse::<Timestamp>() {
        return Some(time);
    }
    let without_offset = text.parse::<civil::DateTime>().ok()?;
    Offset::UTC.to_timestamp(without_offset).ok()
}

fn parse_epoch_ms(text: &str) -> Option<i64> {
    let number = text.parse::<f64>().ok()?;
    number.is_finite().then_some(number as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epoch_seconds(json: &str) -> Result<i64> {
        let json = RawValue::from_string(json.into()).unwrap();
        Ok(time("ts", Some(&json))?.unwrap().as_second())
    }

    #[test]
    fn a_time_is_read_in_each_common_form_and_never_guessed() {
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
            assert_eq!(epoch_seconds(json), Ok(86_400), "{json}");
        }
        for json in [
            r#""01/02/1970""#,
            "1e30",
            r#""0000-01-01""#,
            "true",
            r#""NaN""#,
        ] {
            assert!(epoch_seconds(json).is_err(), "{json}");
        }
    }
}
