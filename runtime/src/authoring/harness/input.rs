//! The message in a file: a JSON body, an archive file, or what `dlq show --json` prints.

use std::collections::BTreeMap;

use anyhow::{Context, Error, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value as Json, value::RawValue};

use crate::{
    model::{Message, Properties},
    storage::archive::{Record, files},
};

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

pub fn plain(body: Bytes, is_json: bool) -> Message {
    let properties = Properties {
        content_type: is_json.then(|| "application/json".to_owned()),
        ..Properties::default()
    };
    Message {
        body,
        properties,
        ..Message::default()
    }
}

/// Also the queue that it came from, if the file says.
pub fn message(bytes: &[u8]) -> Result<(Message, Option<String>)> {
    let text = files::text_of(bytes).map_err(Error::msg)?;
    let json: &RawValue =
        serde_json::from_str(&text).context("it is not one JSON value; --raw takes any bytes")?;
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json.get()).unwrap_or_default();
    let has = |names: &[&str]| names.iter().all(|name| fields.contains_key(*name));
    if has(&["format_version", "exact"]) || has(&["archived_at", "message", "queue_name"]) {
        let record = Record::parse(&text).map_err(Error::msg)?;
        Ok((record.to_message().map_err(Error::msg)?, record.queue_name))
    } else if has(&["errorMessage", "bodySize", "bodyTruncated", "retryCount"]) {
        Ok((
            serde_json::from_str::<ShownLetter>(&text)
                .context("it is not a dead letter")?
                .message()?,
            None,
        ))
    } else if has(&["messages", "total", "asOf"]) {
        bail!("it is a list of dead letters; take one with `dlq show QUEUE ID --json`")
    } else {
        Ok((plain(json.get().to_owned().into(), true), None))
    }
}

/// The same, and what is not JSON as it stands.
pub fn any_message(bytes: &[u8]) -> Result<Message> {
    match files::text_of(bytes).is_ok_and(|text| serde_json::from_str::<&RawValue>(&text).is_ok()) {
        true => Ok(message(bytes)?.0),
        false => Ok(plain(Bytes::copy_from_slice(bytes), false)),
    }
}

impl ShownLetter {
    fn message(self) -> Result<Message> {
        ensure!(
            !self.body_truncated,
            "`dlq show` has only the start of this letter's body; `dlq archive` writes a file with all of it"
        );
        let body = match (self.task_info, self.body_text, self.body_base64) {
            (Some(json), ..) => json.get().as_bytes().to_vec(),
            (_, Some(text), _) => text.into_bytes(),
            (.., Some(base64)) => BASE64_STANDARD
                .decode(base64)
                .context("its Base64 is damaged")?,
            _ => b"null".to_vec(),
        };
        // The letter shows its body decompressed, as the readable part of an archive file does.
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
