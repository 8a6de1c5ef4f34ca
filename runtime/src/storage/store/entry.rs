//! One row of the catalogue.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serializer;

use crate::{
    letters::{Letter, group},
    model::{Message, Value, View, fingerprint, headers},
    storage::driver::{Row, Statement, sql},
};

/// The catalogue is for finding and understanding letters. The queue has them whole.
const BODY_KEPT: usize = 64 << 10;
pub(super) const COLUMNS: &str = "id, failed_at, auto_retried, retries, category, severity, task_type, partner, route, plugin, digest, code, \
                       reason, body_hash, body_size, body_kind, properties, headers, body";

/// A letter with as much of its message as the catalogue keeps.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub letter: Letter,
    pub body_hash: String,
    pub body_size: i64,
    /// `json`, `text`, or `base64`. A `json` body is whole; the others may be cut short.
    pub body_kind: String,
    /// JSON objects.
    pub properties: String,
    pub headers: String,
    pub body: String,
}

impl Entry {
    pub fn new(letter: Letter, view: &View) -> Self {
        let message = view.message;
        let bytes = view.body.as_ref().copied().unwrap_or(&message.body);
        let (body_kind, body) = match (&view.json, str::from_utf8(bytes)) {
            (Ok(json), _) if bytes.len() <= BODY_KEPT => ("json", json.get().to_owned()),
            (_, Ok(text)) if !text.contains('\0') => (
                "text",
                text[..text.floor_char_boundary(BODY_KEPT)].to_owned(),
            ),
            _ => (
                "base64",
                BASE64_STANDARD.encode(&bytes[..bytes.len().min(BODY_KEPT)]),
            ),
        };
        let lasting = message
            .headers
            .iter()
            .filter(|(name, _)| !headers::DELIVERY_COUNTS.contains(&name.as_str()));
        let mut headers = serde_json::Serializer::new(Vec::with_capacity(1024));
        // Writing to memory cannot fail.
        let _ = headers.collect_map(lasting);
        Self {
            letter,
            body_hash: fingerprint(&[&message.body]),
            body_size: bytes.len() as i64,
            body_kind: body_kind.to_owned(),
            properties: serde_json::to_string(&message.properties).unwrap_or_default(),
            headers: String::from_utf8(headers.into_inner()).unwrap_or_default(),
            body,
        }
    }

    /// Roughly what it takes in memory.
    pub fn size(&self) -> usize {
        1024 + self.letter.reason.len() + self.headers.len() + self.body.len()
    }

    /// As far as the catalogue has it: decompressed, and with the types of its headers guessed.
    pub fn message(&self) -> Message {
        let body = match &*self.body_kind {
            "base64" => BASE64_STANDARD.decode(&self.body).unwrap_or_default(),
            _ => self.body.clone().into(),
        };
        Message {
            properties: serde_json::from_str(&self.properties).unwrap_or_default(),
            headers: Value::guessed_table(&serde_json::from_str(&self.headers).unwrap_or_default()),
            body: body.into(),
            ..Message::default()
        }
    }

    pub fn is_cut_short(&self) -> bool {
        self.body_size > BODY_KEPT as i64
    }

    pub(super) fn upsert(self, queue: &str, seen_at: i64) -> Statement {
        let Self {
            letter,
            body_hash,
            body_size,
            body_kind,
            properties,
            headers,
            body,
        } = self;
        let searched_body = if body_kind == "base64" { "" } else { &body };
        let search = [
            &letter.id,
            &letter.reason,
            &properties,
            &headers,
            searched_body,
        ]
        .join("\n")
        .to_lowercase();
        static UPSERT: LazyLock<String> = LazyLock::new(|| {
            let values: Vec<_> = (1..=23).map(|number| format!("${number}")).collect();
            format!(
                "INSERT INTO wharfage_letters (queue, seen_at, search, failure_group, {COLUMNS}) VALUES ({})
                 ON CONFLICT (queue, id) DO UPDATE SET seen_at = excluded.seen_at",
                values.join(", ")
            )
        });
        sql!(
            UPSERT.as_str(),
            queue,
            seen_at,
            search,
            group::id(&letter),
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
            body_kind,
            properties,
            headers,
            body,
        )
    }

    pub(super) fn read(row: &mut Row) -> Self {
        let letter = Letter {
            id: row.text(),
            failed_at: row.int(),
            auto_retried: row.int() != 0,
            retries: row.int() as u32,
            category: row.text(),
            severity: row.text(),
            task_type: row.optional_text(),
            partner: row.optional_text(),
            route: row.optional_text(),
            plugin: row.optional_text(),
            digest: row.optional_text(),
            code: row.optional_text(),
            reason: row.text(),
        };
        Self {
            letter,
            body_hash: row.text(),
            body_size: row.int(),
            body_kind: row.text(),
            properties: row.text(),
            headers: row.text(),
            body: row.text(),
        }
    }
}
