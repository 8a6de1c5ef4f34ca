//! Removing secrets and credentials from a recording.
//!
//! A configured secret becomes a placeholder, and a replay gives the plugin that placeholder as the
//! secret's value. The plugin then builds the same requests as the recording has, so they match.

use std::{cmp::Reverse, ops::Range};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD},
};
use bytes::Bytes;
use serde_json::Value as Json;
use url::Url;

use super::{
    Answer, Call, Question, Recording,
    credentials::{self, Credentials},
};
use crate::{
    config::{Plugin, Secret, Settings},
    model::fingerprint,
    plugins::redact::{find_secret, fragments},
    storage::databases::Value,
};

/// A placeholder is 16 letters and digits. Escaping it for a URL or for JSON changes nothing, and a
/// plugin that expects a key in Base64 can decode it.
const PLACEHOLDER_PREFIX: &str = "REDACTED";
/// A credential, or a part of a secret, that is shorter than this could be any text. It is removed
/// only from the place where it was found.
pub const MIN_SEARCHED_BYTES: usize = 6;

/// The texts to remove from one run's calls.
pub struct Scrubber {
    /// Each secret or part of one, with its replacement.
    replacements: Vec<(String, String)>,
    placeholders: Settings,
    credentials: Credentials,
}

impl Scrubber {
    pub fn new(plugin: &Plugin, task_body: &Bytes) -> Self {
        let mut scrubber = Self {
            replacements: Vec::new(),
            placeholders: Settings::new(),
            credentials: Credentials::new(task_body),
        };
        for (name, secret) in &plugin.secrets {
            let placeholder = scrubber.add_secret(name, secret.expose());
            scrubber.placeholders.insert(name.clone(), placeholder);
        }
        scrubber
    }

    /// Returns the name of each secret with its placeholder.
    pub fn placeholders(&self) -> Settings {
        self.placeholders.clone()
    }

    /// Every credential must be known before any text is scrubbed.
    pub fn learn_credentials(&mut self, calls: &[Call]) {
        for call in calls {
            self.credentials.learn_from_call(call);
        }
    }

    pub fn scrub_recording(&mut self, recording: &mut Recording) {
        self.learn_credentials(&recording.calls);
        for call in &mut recording.calls {
            self.scrub_question(&mut call.ask);
            if let Some(answer) = &mut call.answer {
                self.scrub_answer(answer);
            }
        }
        let task = &mut recording.task;
        let fields = task.headers.iter_mut().chain(&mut task.properties);
        self.scrub_all(fields.map(|(_, value)| value));
        self.scrub(&mut task.id);
        self.scrub_all(recording.settings.values_mut());
        self.scrub_line(&mut recording.failure.reason);
        for line in &mut recording.log {
            self.scrub_line(&mut line.text);
        }
    }

    /// A run that is being replayed has its questions scrubbed too, so that they can match.
    pub fn scrub_question(&mut self, question: &mut Question) {
        self.credentials.learn_from_question(question);
        if let Question::Http { headers, .. } = question {
            credentials::hide_in_headers(headers);
        }
        question.for_each_text(|text| self.scrub(text));
    }

    /// Scrubs a short text that may have been cut in the middle of a credential.
    pub fn scrub_line(&self, line: &mut String) {
        self.scrub(line);
        if let Some(start) = self.credentials.find_cut(line) {
            line.replace_range(start.., credentials::PLACEHOLDER);
        }
    }

    /// Returns the secret's placeholder. A URL, a JSON object and a connection string keep their
    /// shape, so that the plugin can still parse them.
    fn add_secret(&mut self, name: &str, secret: &str) -> String {
        if secret.is_empty() {
            return String::new();
        }
        let placeholder = if let Ok(mut object @ Json::Object(_)) = serde_json::from_str(secret) {
            self.replace_strings(name, &mut object);
            object.to_string()
        } else if let Some(pairs) = connection_string(secret) {
            let mut replace = |(key, value)| {
                let placeholder = self.add_part(&format!("{name}.{key}"), value);
                format!("{key}={placeholder}")
            };
            let pairs: Vec<_> = pairs.into_iter().map(&mut replace).collect();
            pairs.join(";")
        } else {
            self.add_part(name, secret)
        };
        self.replace(secret, &placeholder);
        if secret.len() >= MIN_SEARCHED_BYTES {
            for base64 in [
                BASE64_STANDARD,
                BASE64_STANDARD_NO_PAD,
                BASE64_URL_SAFE_NO_PAD,
            ] {
                self.replace(&base64.encode(secret), &base64.encode(&placeholder));
            }
        }
        placeholder
    }

    fn replace_strings(&mut self, name: &str, json: &mut Json) {
        match json {
            Json::String(text) => *text = self.add_part(name, text),
            Json::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.replace_strings(&format!("{name}.{index}"), item);
                }
            }
            Json::Object(fields) => {
                for (key, value) in fields {
                    self.replace_strings(&format!("{name}.{key}"), value);
                }
            }
            Json::Number(number) => {
                self.add_part(name, &number.to_string());
                *number = 0.into();
            }
            Json::Null | Json::Bool(_) => {}
        }
    }

    /// Returns the placeholder for a whole secret, or for one value within a secret.
    fn add_part(&mut self, name: &str, value: &str) -> String {
        let digits = &fingerprint(&[name.as_bytes()])[..8];
        let word = format!("{PLACEHOLDER_PREFIX}{digits}");
        for fragment in fragments(value).filter(|fragment| *fragment != value) {
            self.replace(fragment.trim_end_matches('/'), &word);
        }
        let url = Url::parse(value).ok().filter(Url::has_host);
        let Some(url) = url else {
            self.replace_if_distinctive(value, &word);
            return word;
        };
        // The plugin may add a path, with or without trimming a slash from the secret first.
        let base = format!("https://{digits}.invalid/{PLACEHOLDER_PREFIX}");
        for spelling in [value, url.as_str()] {
            self.replace(spelling.trim_end_matches('/'), &base);
        }
        self.replace_if_distinctive(url.password().unwrap_or_default(), &word);
        if value.ends_with('/') {
            base + "/"
        } else {
            base
        }
    }

    fn replace(&mut self, text: &str, replacement: &str) {
        if !self.replacements.iter().any(|(known, _)| known == text) {
            self.replacements
                .push((text.to_owned(), replacement.to_owned()));
        }
    }

    fn replace_if_distinctive(&mut self, text: &str, replacement: &str) {
        if text.len() >= MIN_SEARCHED_BYTES {
            self.replace(text, replacement);
        }
    }

    fn scrub_answer(&self, answer: &mut Answer) {
        match answer {
            Answer::Response { headers, body, .. } => {
                credentials::hide_in_headers(headers);
                let length = body.len();
                self.scrub_bytes(body);
                for (name, value) in headers {
                    if name == "content-length" && body.len() != length {
                        *value = body.len().to_string();
                    }
                    self.scrub(value);
                }
            }
            Answer::Bytes(bytes) => self.scrub_bytes(bytes),
            Answer::Rows { columns, rows, .. } => {
                self.scrub_all(columns);
                for value in rows.iter_mut().flatten() {
                    self.scrub_value(value);
                }
            }
            Answer::Error { message, .. } => self.scrub(message),
            Answer::Accepted | Answer::Size(_) | Answer::Absent | Answer::Swapped(_) => {}
        }
    }

    fn scrub_value(&self, value: &mut Value) {
        match value {
            Value::Blob(bytes) => self.scrub_bytes(bytes),
            Value::Text(text) | Value::Json(text) | Value::Uuid(text) => self.scrub(text),
            _ => {}
        }
    }

    fn scrub_all<'a>(&self, texts: impl IntoIterator<Item = &'a mut String>) {
        for text in texts {
            self.scrub(text);
        }
    }

    /// Scrubs each stretch of `bytes` that is text.
    fn scrub_bytes(&self, bytes: &mut Vec<u8>) {
        if self.replacements.is_empty() && self.credentials.is_empty() {
            return;
        }
        let mut scrubbed = Vec::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            let mut text = chunk.valid().to_owned();
            self.scrub(&mut text);
            scrubbed.extend(text.as_bytes().iter().chain(chunk.invalid()));
        }
        *bytes = scrubbed;
    }

    /// All occurrences are found before any is replaced, so that no placeholder is searched.
    fn scrub(&self, text: &mut String) {
        let mut found: Vec<(Range<usize>, &str)> = Vec::new();
        for (secret, replacement) in &self.replacements {
            let places = find_secret(text, secret).into_iter();
            found.extend(places.map(|place| (place, replacement.as_str())));
        }
        let places = self.credentials.find(text);
        found.extend(places.map(|place| (place, credentials::PLACEHOLDER)));
        if found.is_empty() {
            return;
        }
        // The sort is stable, so a secret that is also a credential gets its own placeholder.
        found.sort_by_key(|(place, _)| (place.start, Reverse(place.end)));
        let mut scrubbed = String::with_capacity(text.len());
        let mut copied_to = 0;
        for (place, replacement) in found {
            if place.start >= copied_to {
                scrubbed.push_str(&text[copied_to..place.start]);
                scrubbed.push_str(replacement);
            } else if place.end > copied_to {
                // The rest of a secret that overlaps the previous one must go too.
                scrubbed.push_str(Secret::REDACTED);
            }
            copied_to = copied_to.max(place.end);
        }
        scrubbed.push_str(&text[copied_to..]);
        *text = scrubbed;
    }
}

/// Splits a secret of the form `Name=value;Name=value`.
fn connection_string(secret: &str) -> Option<Vec<(&str, &str)>> {
    let parts = secret.split(';').filter(|part| !part.is_empty());
    let pairs: Vec<_> = parts
        .map(|part| part.split_once('='))
        .collect::<Option<_>>()?;
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphabetic() || c == ' ');
    (pairs.len() > 1 && pairs.iter().all(|(name, _)| is_name(name))).then_some(pairs)
}
