//! Helpers for printing JSON that has no fixed type, such as a letter's headers.

use serde_json::Value;

use crate::model::text;

/// Formats a value for a table. Null is an empty cell.
pub fn cell(value: &Value) -> String {
    if value.is_null() {
        String::new()
    } else {
        text::of_json(value)
    }
}

/// Returns the items of an array. Any other value has none.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Returns the fields of an object. Any other value has none.
pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
