//! PostgreSQL's arrays. A plugin gives and gets them as JSON lists.

use std::error::Error;

use serde_json::value::RawValue;
use tokio_postgres::{
    fallible_iterator::FallibleIterator,
    types::{FromSql, Type},
};

use super::Value;

type Failure = Box<dyn Error + Send + Sync>;

/// PostgreSQL's own limit.
const MOST_DIMENSIONS: usize = 6;

/// A JSON list as the text of an array of `element`. A list within it is another dimension, unless the elements are JSON.
pub fn literal(list: &str, element: &Type) -> Result<String, Failure> {
    literal_within(list, element, MOST_DIMENSIONS)
}

fn literal_within(list: &str, element: &Type, dimensions: usize) -> Result<String, Failure> {
    let inner = dimensions
        .checked_sub(1)
        .ok_or("an array has at most 6 dimensions")?;
    let items: Vec<&RawValue> = serde_json::from_str(list).map_err(|_| "an array needs a list")?;
    let holds_json = [Type::JSON, Type::JSONB].contains(element);
    let item = |item: &&RawValue| match item.get() {
        "null" => Ok("NULL".to_owned()),
        json if holds_json => Ok(quoted(json)),
        list if list.starts_with('[') => literal_within(list, element, inner),
        text if text.starts_with('"') => Ok(quoted(&serde_json::from_str::<String>(text)?)),
        other => Ok(quoted(other)),
    };
    Ok(format!(
        "{{{}}}",
        items
            .iter()
            .map(item)
            .collect::<Result<Vec<_>, Failure>>()?
            .join(",")
    ))
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// An array in PostgreSQL's binary format, as a JSON list with one level for each dimension.
pub fn to_json(raw: &[u8], element: &Type) -> Result<String, Failure> {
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
fn json_of(value: Value) -> Result<String, Failure> {
    Ok(match value {
        Value::Json(json) => json,
        Value::Boolean(flag) => flag.to_string(),
        Value::Integer(number) => number.to_string(),
        Value::Real(number) if number.is_finite() => serde_json::to_string(&number)?,
        other => serde_json::to_string(&other.to_text())?,
    })
}
