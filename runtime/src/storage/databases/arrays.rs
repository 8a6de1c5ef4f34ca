//! PostgreSQL's arrays. A plugin gives and gets them as JSON lists.

use std::error::Error;

use serde_json::value::RawValue;
use tokio_postgres::{
    fallible_iterator::FallibleIterator,
    types::{FromSql, Type},
};

use super::Value;

type AnyError = Box<dyn Error + Send + Sync>;

/// This is PostgreSQL's own limit.
const MAX_DIMENSIONS: usize = 6;

/// Converts a JSON list to the text of an array of `element`. A nested list is another dimension,
/// unless the elements are themselves JSON.
pub fn literal(list: &str, element: &Type) -> Result<String, AnyError> {
    literal_within(list, element, MAX_DIMENSIONS)
}

fn literal_within(list: &str, element: &Type, dimensions: usize) -> Result<String, AnyError> {
    let dimensions_left = dimensions
        .checked_sub(1)
        .ok_or("an array has at most 6 dimensions")?;
    let items: Vec<&RawValue> = serde_json::from_str(list).map_err(|_| "an array needs a list")?;
    let holds_json = [Type::JSON, Type::JSONB].contains(element);
    let mut literals = Vec::with_capacity(items.len());
    for item in items {
        literals.push(match item.get() {
            "null" => "NULL".to_owned(),
            json if holds_json => quoted(json),
            list if list.starts_with('[') => literal_within(list, element, dimensions_left)?,
            text if text.starts_with('"') => quoted(&serde_json::from_str::<String>(text)?),
            other => quoted(other),
        });
    }
    Ok(format!("{{{}}}", literals.join(",")))
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Converts an array in PostgreSQL's binary format to a JSON list, with a level for each dimension.
pub fn to_json(raw: &[u8], element: &Type) -> Result<String, AnyError> {
    let array = postgres_protocol::types::array_from_sql(raw)?;
    let mut items: Vec<String> = array
        .values()
        .map(|raw| json_of(Value::from_sql_nullable(element, raw)?))
        .collect()?;
    let lengths: Vec<usize> = array
        .dimensions()
        .map(|dimension| Ok(usize::try_from(dimension.len)?))
        .collect()?;
    let list = |items: &[String]| format!("[{}]", items.join(","));
    for length in lengths.iter().skip(1).rev() {
        items = items.chunks((*length).max(1)).map(list).collect();
    }
    Ok(list(&items))
}

/// A decimal stays text, because most readers of JSON would round it.
fn json_of(value: Value) -> Result<String, AnyError> {
    Ok(match value {
        Value::Json(json) => json,
        Value::Boolean(flag) => flag.to_string(),
        Value::Integer(number) => number.to_string(),
        Value::Real(number) if number.is_finite() => serde_json::to_string(&number)?,
        other => serde_json::to_string(&other.to_text())?,
    })
}
