//! Reading single values out of JSON text. No tree is built, so memory stays flat and numbers
//! keep their digits.

use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::body::BodyError;

/// Checks that the body is JSON, and returns its text.
pub fn parse(body: &[u8]) -> Result<&RawValue, BodyError> {
    if body.is_empty() {
        return Err(BodyError::Empty);
    }
    let text = str::from_utf8(body).map_err(|_| BodyError::Binary(body.len()))?;
    match serde_json::from_str(text) {
        Ok(json) => Ok(json),
        Err(_) if text.contains('\0') => Err(BodyError::Binary(body.len())),
        Err(error) => Err(BodyError::NotJson(error.to_string())),
    }
}

/// Returns whether arrays and objects are nested more than `limit` deep.
pub fn is_deeper_than(json: &RawValue, limit: usize) -> bool {
    let text = json.get();
    // Most bodies are too short, or have too few brackets, to need the slower scan below.
    let opening_brackets = text.bytes().filter(|byte| matches!(byte, b'[' | b'{'));
    if text.len() <= 2 * limit || opening_brackets.count() <= limit {
        return false;
    }

    let mut depth = 0_usize;
    let mut in_string = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            // The byte after a backslash is skipped, because an escaped quote ends no string.
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string && depth == limit => return true,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
    }
    false
}

/// Returns the value at `path` as text: the content of a string, or the JSON of any other value.
/// `null` counts as absent.
pub fn text_at(json: &RawValue, path: &[String]) -> Option<String> {
    let mut found = json;
    for step in path {
        found = found.deserialize_any(FindChild { step }).ok()??;
    }
    match found.get() {
        "null" => None,
        // A string with half of a surrogate pair is valid JSON, but Rust cannot hold its content.
        // Such a string is returned as JSON too.
        text => Some(serde_json::from_str(text).unwrap_or_else(|_| text.to_owned())),
    }
}

/// Finds one member of an object or array. If a key is repeated the last wins, as in most parsers.
struct FindChild<'a> {
    /// The member's key, or its index.
    step: &'a str,
}

impl FindChild<'_> {
    /// Returns whether `key`, which still has its quotes and escapes, is the wanted key.
    fn matches_key(&self, key: &str) -> bool {
        if key.contains('\\') {
            serde_json::from_str::<String>(key).is_ok_and(|key| key == self.step)
        } else {
            key.get(1..key.len() - 1) == Some(self.step)
        }
    }
}

impl<'de> Visitor<'de> for FindChild<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object or array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(key) = map.next_key::<&RawValue>()? {
            if self.matches_key(key.get()) {
                found = Some(map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        // An index in a JSON pointer has no sign and no leading zero.
        let wanted = self.step.parse::<usize>().ok();
        let wanted = wanted.filter(|index| index.to_string() == self.step);
        let mut found = None;
        let mut index = 0;
        while let Some(item) = items.next_element()? {
            if wanted == Some(index) {
                found = Some(item);
            }
            index += 1;
        }
        Ok(found)
    }
}
