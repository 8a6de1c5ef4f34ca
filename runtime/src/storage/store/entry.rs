//! One row of the catalogue: a dead letter, with as much of its message as the catalogue keeps.

use std::{collections::BTreeMap, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serializer;
use serde_json::value::RawValue;

use super::{StoreError, TaskRow};
use crate::{
    config::Queue,
    letters::{Letter, group},
    model::{Message, Value, View, fingerprint, headers, search::without_needless_escapes},
    storage::driver::{Row, Statement, sql},
};

/// The catalogue is for finding and understanding letters. Only the queue has their whole bodies.
const MAX_BODY_BYTES: usize = 64 << 10;
pub(super) const COLUMNS: &str = "
    failure_group, id, failed_at, auto_retried, retries, category, severity, task_type, partner,
    route, plugin, digest, code, reason, body_hash, body_size, body_kind, properties, headers, body,
    labels";

/// A letter that is already in the catalogue only gets a new `seen_at`, and the labels that are
/// configured now.
static UPSERT: LazyLock<String> = LazyLock::new(|| {
    let values: Vec<_> = (1..=24).map(|number| format!("${number}")).collect();
    format!(
        "INSERT INTO wharfage_letters (queue, seen_at, search, {COLUMNS})
         VALUES ({}) ON CONFLICT (queue, id)
         DO UPDATE SET seen_at = excluded.seen_at, labels = excluded.labels",
        values.join(", ")
    )
});

/// How a body is written in the catalogue.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum BodyKind {
    /// A JSON body is whole. A body of another kind may be cut short.
    Json,
    Text,
    Base64,
}

/// A letter with as much of its message as the catalogue keeps.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub letter: Letter,
    /// The id of its failure group. A letter stays in the group that it was first listed in.
    pub group: String,
    pub body_hash: String,
    pub body_size: i64,
    pub body_kind: BodyKind,
    /// The message's properties, as a JSON object.
    pub properties: String,
    /// The message's headers, as a JSON object.
    pub headers: String,
    pub body: String,
    /// The values of the queue's labels. This is `None` in a row that an older host has written.
    pub labels: Option<BTreeMap<String, String>>,
}

impl Entry {
    pub fn new(letter: Letter, view: &View) -> Self {
        let message = view.message;
        let bytes = view.body.as_ref().copied().unwrap_or(&message.body);
        let (body_kind, body) = match (&view.json, str::from_utf8(bytes)) {
            // The white space around the JSON is kept, so that a replay needs no scan for the body.
            (Ok(json), Ok(text))
                if bytes.len() <= MAX_BODY_BYTES && text.trim_ascii() == json.get() =>
            {
                (BodyKind::Json, text.to_owned())
            }
            (Ok(json), _) if bytes.len() <= MAX_BODY_BYTES => {
                (BodyKind::Json, json.get().to_owned())
            }
            (_, Ok(text)) if !text.contains('\0') => (
                BodyKind::Text,
                text[..text.floor_char_boundary(MAX_BODY_BYTES)].to_owned(),
            ),
            _ => (
                BodyKind::Base64,
                BASE64_STANDARD.encode(&bytes[..bytes.len().min(MAX_BODY_BYTES)]),
            ),
        };
        // The broker changes its delivery counts at each read, so they are left out.
        let stable_headers = message
            .headers
            .iter()
            .filter(|(name, _)| !headers::DELIVERY_COUNTS.contains(&name.as_str()));
        let mut headers = serde_json::Serializer::new(Vec::with_capacity(1024));
        // Writing to memory cannot fail.
        let _ = headers.collect_map(stable_headers);
        Self {
            group: group::id(&letter),
            letter,
            body_hash: fingerprint(&[&message.body]),
            body_size: bytes.len() as i64,
            body_kind,
            properties: serde_json::to_string(&message.properties).unwrap_or_default(),
            headers: String::from_utf8(headers.into_inner()).unwrap_or_default(),
            body,
            labels: None,
        }
    }

    /// Does what [`Self::new`] does, and reads the labels of `queue` too. A letter that the host
    /// wrote has them as headers, and any other has them where their selectors point.
    pub fn with_labels(letter: Letter, view: &View, queue: &Queue) -> Self {
        let mut labels = BTreeMap::new();
        for (name, selector) in &queue.labels {
            let in_header = view.message.header_text(name);
            if let Some(value) = in_header.or_else(|| view.select(selector)) {
                labels.insert(name.clone(), TaskRow::storable_label(&value));
            }
        }
        Self {
            labels: Some(labels),
            ..Self::new(letter, view)
        }
    }

    /// Estimates how many bytes the entry takes in memory.
    pub fn size(&self) -> usize {
        1024 + self.letter.reason.len() + self.headers.len() + self.body.len()
    }

    /// Rebuilds the message as far as the catalogue has it. The body is decompressed, and the types
    /// of the headers are guessed.
    pub fn message(&self) -> Message {
        let body = match self.body_kind {
            BodyKind::Base64 => BASE64_STANDARD.decode(&self.body).unwrap_or_default(),
            BodyKind::Json | BodyKind::Text => self.body.clone().into(),
        };
        Message {
            properties: serde_json::from_str(&self.properties).unwrap_or_default(),
            headers: Value::table_from_json(
                &serde_json::from_str(&self.headers).unwrap_or_default(),
            ),
            body: body.into(),
            ..Message::default()
        }
    }

    /// Whether the catalogue has only the start of the body.
    pub fn is_cut_short(&self) -> bool {
        self.body_size > MAX_BODY_BYTES as i64
    }

    /// Returns the text that a search looks in, in lower case.
    pub fn search_text(&self) -> String {
        let body = match self.body_kind {
            BodyKind::Base64 => "",
            BodyKind::Json | BodyKind::Text => &self.body,
        };
        let shown_body = without_needless_escapes(body).unwrap_or_default();
        let letter = &self.letter;
        let parts = [
            &letter.id,
            &letter.reason,
            &self.properties,
            &self.headers,
            body,
            &shown_body,
        ];
        parts.join("\n").to_lowercase()
    }

    /// Returns the id of the letter's task, if a host has run the task.
    pub fn task_id(&self) -> Option<String> {
        // The other values stay unparsed, because they can be nested deeper than the parser allows.
        let headers: BTreeMap<String, &RawValue> = serde_json::from_str(&self.headers).ok()?;
        serde_json::from_str(headers.get(headers::TASK_ID)?.get()).ok()
    }

    pub(super) fn upsert(self, queue: &str, seen_at: i64) -> Statement {
        let search = self.search_text();
        let Self {
            letter,
            group,
            body_hash,
            body_size,
            body_kind,
            properties,
            headers,
            body,
            labels,
        } = self;
        sql!(
            UPSERT.as_str(),
            queue,
            seen_at,
            search,
            group,
            letter.id,
            letter.failed_at,
            i64::from(letter.auto_retried),
            i64::from(letter.retries),
            letter.category,
            letter.severity,
            letter.task_type,
            letter.partner,
            letter.route,
            letter.plugin,
            letter.digest,
            letter.code,
            letter.reason,
            body_hash,
            body_size,
            body_kind.to_string(),
            properties,
            headers,
            body,
            labels.and_then(|labels| serde_json::to_string(&labels).ok()),
        )
    }

    pub(super) fn read(row: &mut Row) -> Result<Self, StoreError> {
        let letter = Letter {
            id: row.get("id")?,
            failed_at: row.get("failed_at")?,
            auto_retried: row.get("auto_retried")?,
            retries: row.get("retries")?,
            category: row.get("category")?,
            severity: row.get("severity")?,
            task_type: row.get("task_type")?,
            partner: row.get("partner")?,
            route: row.get("route")?,
            plugin: row.get("plugin")?,
            digest: row.get("digest")?,
            code: row.get("code")?,
            reason: row.get("reason")?,
        };
        let labels: Option<String> = row.get("labels")?;
        Ok(Self {
            labels: labels.and_then(|json| serde_json::from_str(&json).ok()),
            letter,
            group: row.get("failure_group")?,
            body_hash: row.get("body_hash")?,
            body_size: row.get("body_size")?,
            body_kind: row.parse("body_kind", "json, text or base64")?,
            properties: row.json_text("properties")?,
            headers: row.json_text("headers")?,
            body: row.get("body")?,
        })
    }
}
