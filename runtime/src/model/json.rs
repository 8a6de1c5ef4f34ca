//! Reading single values out of JSON text. No tree is built, so memory stays flat and numbers
//! keep their digits.

use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::body::BodyError;

/// The body as JSON text, if that is what it is.
pub fn parse(body: &[u8]) -> Result<&RawValue, BodyError> {
    if body.is_empty() {
        return Err(BodyError::Empty);
    }
    let text = str::from_utf8(body).map_err(|_| BodyError::Binary(body.len()))?;
    serde_json::from_str(text).map_err(|error| match text.contains('\0') {
        true => BodyError::Binary(body.len()),
        false => BodyError::NotJson(error.to_string()),
    })
}

pub fn is_deeper_than(json: &RawValue, limit: usize) -> bool {
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = json.get().bytes();
    if bytes.len() <= 2 * limit
        || json
            .get()
            .bytes()
            .filter(|byte| matches!(byte, b'[' | b'{'))
            .count()
            <= limit
    {
        return false;
    }
    while let Some(byte) = bytes.next() {
        match byte {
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

/// The value at `path`: a string's content, or else its JSON. `null` counts as absent.
pub fn text_at(json: &RawValue, path: &[String]) -> Option<String> {
    let found = path
        .iter()
        .try_fold(json, |json, step| json.deserialize_any(Child(step)).ok()?)?;
    match found.get() {
        "null" => None,
        // A string with half of a surrogate pair is valid JSON but not valid Rust.
        text => Some(serde_json::from_str(text).unwrap_or_else(|_| text.to_owned())),
    }
}

/// Finds one member of an object or array. Of repeated keys the last wins, as in most parsers.
struct Child<'a>(&'a str);

impl<'de> Visitor<'de> for Child<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object or array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(key) = map.next_key::<&RawValue>()? {
            let key = key.get();
            let matches = match key.contains('\\') {
                true => serde_json::from_str::<String>(key).is_ok_and(|key| key == self.0),
                false => key.get(1..key.len() - 1) == Some(self.0),
            };
            if matches {
                found = Some(map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let wanted = self
            .0
            .parse::<usize>()
            .ok()
            .filter(|index| index.to_string() == self.0);
        let (mut found, mut index) = (None, 0);
        while let Some(item) = items.next_element()? {
            if wanted == Some(index) {
                found = Some(item);
            }
            index += 1;
        }
        Ok(found)
    }
}
