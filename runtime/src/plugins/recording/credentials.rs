//! Recognising the credentials that a run got or sent, such as an OAuth token or a cookie.
//!
//! A credential is known by its place, such as the header `Authorization`. It is then searched for
//! in every other text, because it often came in the body of an earlier response.

use std::{collections::BTreeSet, ops::Range};

use bytes::Bytes;
use serde_json::Value as Json;
use url::form_urlencoded;

use super::{Answer, Call, Question, scrub::MIN_SEARCHED_BYTES};
use crate::{model::Fields, storage::databases::Value};

pub const PLACEHOLDER: &str = "REDACTEDPASSWORD";
/// This bounds the time that scrubbing takes. Later credentials are removed from their headers
/// only.
const MAX_CREDENTIALS: usize = 100;
const MAX_SEARCHED_BODY_BYTES: usize = 1 << 20;
/// A line that ends in this much of a credential is taken to have been cut in the middle of it.
const MIN_CUT_BYTES: usize = 16;

/// A header holds a credential if its name has one of these in it.
const CREDENTIAL_WORDS: [&str; 10] = [
    "auth",
    "cookie",
    "credential",
    "csrf",
    "key",
    "password",
    "secret",
    "session",
    "signature",
    "token",
];
/// These headers have such a word in their names, but hold the task's own data, a challenge or a
/// count.
const HARMLESS_WORDS: [&str; 5] = [
    "idempotency",
    "partition",
    "authenticate",
    "ratelimit",
    "rate-limit",
];
/// The fields in which an OAuth server returns credentials.
const TOKEN_FIELDS: [&str; 3] = ["access_token", "refresh_token", "id_token"];

/// The credentials of one run.
pub struct Credentials {
    task_body: Bytes,
    seen: BTreeSet<String>,
    /// Each credential, as it is and as it is escaped. A plugin chooses these texts, so they are
    /// searched for exactly, which takes linear time whatever they are.
    spellings: BTreeSet<String>,
}

impl Credentials {
    pub fn new(task_body: &Bytes) -> Self {
        Self {
            task_body: task_body.slice(..task_body.len().min(MAX_SEARCHED_BODY_BYTES)),
            seen: BTreeSet::new(),
            spellings: BTreeSet::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    /// Learns the credentials in a call. A token counts even if the run failed before it used it,
    /// and even if it came from the plugin's cache in a key or a row.
    pub fn learn_from_call(&mut self, call: &Call) {
        self.learn_from_question(&call.ask);
        match &call.answer {
            Some(Answer::Response { headers, body, .. }) => {
                self.learn_from_headers(headers);
                self.learn_tokens(body);
            }
            Some(Answer::Bytes(bytes)) => self.learn_tokens(bytes),
            Some(Answer::Rows { columns, rows, .. }) => {
                for (column, value) in rows.iter().flat_map(|row| columns.iter().zip(row)) {
                    self.learn_from_cell(column, value);
                }
            }
            _ => {}
        }
    }

    pub fn learn_from_question(&mut self, question: &Question) {
        if let Question::Http { headers, .. } = question {
            self.learn_from_headers(headers);
        }
    }

    /// Returns every place at which `text` has a credential.
    pub fn find<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        self.spellings.iter().flat_map(|spelling| {
            let starts = text.match_indices(spelling);
            starts.map(|(start, _)| start..start + spelling.len())
        })
    }

    /// Returns where a credential starts that the end of `line` cuts off.
    pub fn find_cut(&self, line: &str) -> Option<usize> {
        let line = line.trim_end_matches('…');
        let find_one = |spelling: &String| {
            let head = &spelling[..spelling.floor_char_boundary(MIN_CUT_BYTES)];
            let mut starts = line.match_indices(head).map(|(start, _)| start);
            starts.find(|start| spelling.starts_with(&line[*start..]))
        };
        self.spellings.iter().filter_map(find_one).min()
    }

    fn learn_from_headers(&mut self, headers: &Fields) {
        for (name, value) in headers.iter().filter(|(name, _)| holds_credential(name)) {
            let cookies = value.split(';').filter_map(|pair| pair.split_once('='));
            // A scheme such as `Bearer` may come before the credential.
            let last_word = value.rsplit(' ').next().unwrap_or_default();
            match name.as_str() {
                "authorization" => self.add(last_word),
                "cookie" => cookies.for_each(|(_, cookie)| self.add_unless_in_body(cookie)),
                "set-cookie" => cookies
                    .take(1)
                    .for_each(|(_, cookie)| self.add_unless_in_body(cookie)),
                _ => self.add_unless_in_body(last_word),
            }
        }
    }

    fn learn_from_cell(&mut self, column: &str, value: &Value) {
        match value {
            Value::Text(token) if TOKEN_FIELDS.contains(&column) => self.add(token),
            Value::Text(text) | Value::Json(text) => self.learn_tokens(text.as_bytes()),
            _ => {}
        }
    }

    fn learn_tokens(&mut self, json: &[u8]) {
        // Few texts have a token, and this test is much quicker than parsing them all.
        if !str::from_utf8(json).is_ok_and(|text| text.contains("_token\"")) {
            return;
        }
        let json: Json = serde_json::from_slice(json).unwrap_or_default();
        for token in TOKEN_FIELDS.iter().filter_map(|field| json[field].as_str()) {
            self.add(token);
        }
    }

    fn add(&mut self, value: &str) {
        if let Some(value) = self.take_if_new(value) {
            self.add_spellings(value);
        }
    }

    /// A value from the task's body is more likely an id, as in `X-Order-Key`. The letter shows it
    /// anyway, and a replay must build the same requests from it.
    fn add_unless_in_body(&mut self, value: &str) {
        let Some(value) = self.take_if_new(value) else {
            return;
        };
        let mut body = self.task_body.utf8_chunks();
        if !body.any(|chunk| chunk.valid().contains(value)) {
            self.add_spellings(value);
        }
    }

    fn take_if_new<'a>(&mut self, value: &'a str) -> Option<&'a str> {
        let value = value.trim_matches([' ', '"']);
        let is_new = value.len() >= MIN_SEARCHED_BYTES
            && self.seen.len() < MAX_CREDENTIALS
            && self.seen.insert(value.to_owned());
        is_new.then_some(value)
    }

    fn add_spellings(&mut self, value: &str) {
        self.spellings.extend([
            value.to_owned(),
            form_urlencoded::byte_serialize(value.as_bytes()).collect(),
            value.replace('/', "\\/"),
        ]);
    }
}

/// Replaces the value of each header that holds a credential. A new cookie keeps its name.
pub fn hide_in_headers(headers: &mut Fields) {
    for (name, value) in headers {
        if holds_credential(name) {
            *value = match value.split_once('=') {
                Some((cookie, _)) if name == "set-cookie" => format!("{cookie}={PLACEHOLDER}"),
                _ => PLACEHOLDER.to_owned(),
            };
        }
    }
}

fn holds_credential(header: &str) -> bool {
    let has_any = |words: &[&str]| words.iter().any(|word| header.contains(word));
    has_any(&CREDENTIAL_WORDS) && !has_any(&HARMLESS_WORDS)
}
