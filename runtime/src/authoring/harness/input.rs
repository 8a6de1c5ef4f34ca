//! Reading a message from a file.
//!
//! The file may hold a JSON body, an archive file, or a dead letter as `dlq show --json` prints it.

use std::collections::BTreeMap;

use anyhow::{Context, Error, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value as Json, value::RawValue};

use crate::{
    model::{Message, Properties, headers},
    storage::archive::{Record, files},
};

// Each of these formats is recognised by having all of its fields.
const ARCHIVE_FIELDS: &[&str] = &["format_version", "exact"];
const UNVERSIONED_ARCHIVE_FIELDS: &[&str] = &["archived_at", "message", "queue_name"];
const LETTER_FIELDS: &[&str] = &["errorMessage", "bodySize", "bodyTruncated", "retryCount"];
const LETTER_LIST_FIELDS: &[&str] = &["messages", "total", "asOf"];

/// The message that a file holds.
pub struct MessageFile {
    pub message: Message,
    /// The queue that the message came from, if the file names it.
    pub queue: Option<String>,
}

impl MessageFile {
    /// Takes the bytes as the body, whatever they are.
    pub fn raw(body: Bytes) -> Self {
        Self::without_queue(raw_message(body))
    }

    /// Reads a file that holds one JSON value. A value in none of the known formats is the body.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = files::text_of(bytes).map_err(Error::msg)?;
        let json: &RawValue = serde_json::from_str(&text)
            .context("it is not one JSON value; --raw takes any bytes")?;
        let fields: BTreeMap<String, &RawValue> =
            serde_json::from_str(json.get()).unwrap_or_default();
        let has_all = |names: &[&str]| names.iter().all(|name| fields.contains_key(*name));

        if has_all(ARCHIVE_FIELDS) || has_all(UNVERSIONED_ARCHIVE_FIELDS) {
            let record = Record::parse(&text).map_err(Error::msg)?;
            return Ok(Self {
                message: record.to_message().map_err(Error::msg)?,
                queue: record.queue_name,
            });
        }
        if has_all(LETTER_FIELDS) {
            let letter: ShownLetter =
                serde_json::from_str(&text).context("it is not a dead letter")?;
            return Ok(Self::without_queue(letter.into_message()?));
        }
        if has_all(LETTER_LIST_FIELDS) {
            bail!("it is a list of dead letters; take one with `dlq show QUEUE ID --json`");
        }
        let body = Bytes::from(json.get().to_owned());
        Ok(Self::without_queue(json_message(body)))
    }

    /// Parses a file that holds one JSON value, and takes any other file as a raw body.
    pub fn parse_or_raw(bytes: &[u8]) -> Result<Self> {
        let is_json = files::text_of(bytes)
            .is_ok_and(|text| serde_json::from_str::<&RawValue>(&text).is_ok());
        if is_json {
            Self::parse(bytes)
        } else {
            Ok(Self::raw(Bytes::copy_from_slice(bytes)))
        }
    }

    fn without_queue(message: Message) -> Self {
        Self {
            message,
            queue: None,
        }
    }
}

/// Returns a message with this body, and no content type.
pub fn raw_message(body: Bytes) -> Message {
    Message {
        body,
        ..Message::default()
    }
}

/// Returns a message with this body, and the content type of JSON.
pub fn json_message(body: Bytes) -> Message {
    let properties = Properties {
        content_type: Some("application/json".to_owned()),
        ..Properties::default()
    };
    Message {
        properties,
        ..raw_message(body)
    }
}

/// Gives a message a property, as if its producer had set it. The name may have `_` for `-`.
pub fn set_property(message: &mut Message, name: &str, value: String) -> Result<()> {
    match name.replace('_', "-").as_str() {
        "exchange" => message.set_header(headers::ORIGINAL_EXCHANGE, value),
        "routing-key" => message.set_header(headers::ORIGINAL_ROUTING_KEY, value),
        name => message.properties.set(name, value).map_err(Error::msg)?,
    }
    Ok(())
}

/// A dead letter as `dlq show --json` prints it. Its body is in one of the first three fields.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ShownLetter {
    task_info: Option<Box<RawValue>>,
    body_text: Option<String>,
    body_base64: Option<String>,
    #[serde(default)]
    body_truncated: bool,
    #[serde(default)]
    headers: Json,
    #[serde(default)]
    properties: Json,
}

impl ShownLetter {
    fn into_message(self) -> Result<Message> {
        ensure!(
            !self.body_truncated,
            "`dlq show` has only the start of this letter's body; \
             `dlq show --body` writes all of it"
        );
        let body = if let Some(json) = self.task_info {
            json.get().as_bytes().to_vec()
        } else if let Some(text) = self.body_text {
            text.into_bytes()
        } else if let Some(base64) = self.body_base64 {
            BASE64_STANDARD
                .decode(base64)
                .context("its Base64 is damaged")?
        } else {
            // A body of JSON `null` is read as a missing `task_info`.
            b"null".to_vec()
        };
        // The letter shows its body decompressed, as the readable part of an archive file does.
        // Its headers and properties can therefore be converted in the same way.
        let record = Record {
            headers: self.headers,
            properties: self.properties,
            ..Record::default()
        };
        Ok(Message {
            body: body.into(),
            ..record.to_message().map_err(Error::msg)?
        })
    }
}
