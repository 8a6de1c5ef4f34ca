//! The ids of dead letters.
//!
//! A letter that the host wrote carries its id in a header. Any other letter's id is a fingerprint
//! of its content. Ids are stored, so the way in which they are computed must not change.

use std::collections::HashMap;

use super::time::{recorded_time, valid_time};
use crate::{
    config::Queue,
    model::{Message, Properties, Value, fingerprint, headers},
};

/// Returns the id for a new letter. It starts with `random`, and its ending depends on the body.
pub fn new_id(random: &str, body: &[u8]) -> String {
    random
        .chars()
        .take(24)
        .chain(fingerprint(&[body]).chars().take(8))
        .collect()
}

/// Returns the id that the host gave a letter, if it gave one. A copy whose body was edited is
/// another letter, so the id in its header does not count.
pub fn assigned_id(message: &Message) -> Option<String> {
    let id = message.header_text(headers::LETTER_ID)?;
    let is_well_formed = id.len() == 32 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    (is_well_formed && id == new_id(&id, &message.body)).then_some(id)
}

/// Returns the id that a letter shares with its identical copies. The id stays the same when the
/// broker requeues the letter, or moves it to the archive queue.
pub fn base_id(queue: &Queue, message: &Message) -> String {
    assigned_id(message).unwrap_or_else(|| content_id(queue, message))
}

/// Returns a fingerprint of the parts of a letter that the broker does not change.
fn content_id(queue: &Queue, message: &Message) -> String {
    let mut stable_headers = Value::table_to_json(&message.headers);
    stable_headers.retain(|name, _| !headers::SET_BY_BROKER.contains(&name.as_str()));
    let properties = Properties {
        expiration: None,
        ..message.properties.clone()
    };
    let time = recorded_time(queue, message)
        .or_else(|| message.published_at())
        .map_or(0, valid_time);
    let description = serde_json::json!([stable_headers, properties, time]).to_string();
    fingerprint(&[description.as_bytes(), &message.body])
}

/// Returns the base id within `id`, without the number that [`Occurrences`] may have added.
pub fn base_of(id: &str) -> &str {
    id.split_once('.').map_or(id, |(base, _)| base)
}

/// Tells identical letters apart by numbering them as a scan meets them: `ID`, `ID.2`, `ID.3`.
#[derive(Default)]
pub struct Occurrences(HashMap<String, u32>);

impl Occurrences {
    /// Returns the id of the next letter that has this base id.
    pub fn next_id(&mut self, base: String) -> String {
        let count = self.0.entry(base.clone()).or_insert(0);
        *count += 1;
        if *count == 1 {
            base
        } else {
            format!("{base}.{count}")
        }
    }
}
