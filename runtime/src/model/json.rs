//! Reading single values out of JSON text. No tree is built, so memory stays flat and numbers
//! keep their digits.

use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::body::BodyError;

/// An object with more members than this is read again for each value that is asked for.
const MAX_REMEMBERED_MEMBERS: usize = 64;

/// The key of an object's member, with its quotes and escapes, and the member's value.
type Member<'a> = (&'a RawValue, &'a RawValue);

/// Text that is known to be JSON.
pub struct Json<'a> {
    text: &'a str,
    /// The members, if the text is a small object. Nearly every body is one, and this lets all of
    /// its selectors share one pass over it.
    members: Option<Vec<Member<'a>>>,
}

/// Checks that the body is JSON.
pub fn parse(body: &[u8]) -> Result<Json<'_>, BodyError> {
    if body.is_empty() {
        return Err(BodyError::Empty);
    }
    let text = str::from_utf8(body).map_err(|_| BodyError::Binary(body.len()))?;
    let mut reader = serde_json::Deserializer::from_str(text);
    if text.trim_ascii_start().starts_with('{')
        && let Ok(members) = reader.deserialize_map(ListMembers)
        && reader.end().is_ok()
    {
        let text = text.trim_ascii();
        return Ok(Json { text, members });
    }
    match serde_json::from_str::<&RawValue>(text) {
        Ok(json) => Ok(Json {
            text: json.get(),
            members: None,
        }),
        Err(_) if text.contains('\0') => Err(BodyError::Binary(body.len())),
        Err(error) => Err(BodyError::NotJson(error.to_string())),
    }
}

impl<'a> Json<'a> {
    /// Returns the text, without the white space around it.
    pub fn get(&self) -> &'a str {
        self.text
    }

    pub fn to_raw_value(&self) -> Option<Box<RawValue>> {
        RawValue::from_string(self.text.to_owned()).ok()
    }

    /// Returns the text of the member or item that one step of a JSON pointer names.
    fn child(&self, step: &str) -> Option<&'a str> {
        let Some(members) = &self.members else {
            return find_child(self.text, step);
        };
        let (_, value) = members.iter().rfind(|(key, _)| is_key(key, step))?;
        Some(value.get())
    }
}

/// Returns whether arrays and objects are nested more than `limit` deep.
pub fn is_deeper_than(json: &Json, limit: usize) -> bool {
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
pub fn text_at(json: &Json, path: &[String]) -> Option<String> {
    let mut steps = path.iter();
    let mut found = steps
        .next()
        .map_or(Some(json.text), |step| json.child(step))?;
    for step in steps {
        found = find_child(found, step)?;
    }
    match found {
        "null" => None,
        // A string with half of a surrogate pair is valid JSON, but Rust cannot hold its content.
        // Such a string is returned as JSON too.
        text => Some(serde_json::from_str(text).unwrap_or_else(|_| text.to_owned())),
    }
}

fn find_child<'a>(json: &'a str, step: &str) -> Option<&'a str> {
    let mut reader = serde_json::Deserializer::from_str(json);
    Some(reader.deserialize_any(FindChild { step }).ok()??.get())
}

/// Returns whether `key`, which still has its quotes and escapes, is the wanted key.
fn is_key(key: &RawValue, wanted: &str) -> bool {
    let key = key.get();
    if key.contains('\\') {
        serde_json::from_str::<String>(key).is_ok_and(|key| key == wanted)
    } else {
        key.get(1..key.len() - 1) == Some(wanted)
    }
}

/// Reads a whole object, and lists its members unless they are too many.
struct ListMembers;

impl<'de> Visitor<'de> for ListMembers {
    type Value = Option<Vec<Member<'de>>>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Some(Vec::with_capacity(MAX_REMEMBERED_MEMBERS / 8));
        while let Some(member) = map.next_entry()? {
            members.take_if(|members| members.len() == MAX_REMEMBERED_MEMBERS);
            if let Some(members) = &mut members {
                members.push(member);
            }
        }
        Ok(members)
    }
}

/// Finds one member of an object or array. If a key is repeated the last wins, as in most parsers.
struct FindChild<'a> {
    /// The member's key, or its index.
    step: &'a str,
}

impl<'de> Visitor<'de> for FindChild<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object or array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(key) = map.next_key::<&RawValue>()? {
            if is_key(key, self.step) {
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
