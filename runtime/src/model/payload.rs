//! Writing bytes in JSON, for use with `#[serde(with = "payload")]`.
//!
//! Bytes that are UTF-8 become a string, so that people can read and edit them. Other bytes become
//! `{"base64": "..."}`.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a string, or an object with the field base64")]
enum Written {
    Text(String),
    Binary { base64: String },
}

pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    match str::from_utf8(bytes) {
        Ok(text) => serializer.serialize_str(text),
        Err(_) => {
            let base64 = BASE64_STANDARD.encode(bytes);
            Written::Binary { base64 }.serialize(serializer)
        }
    }
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    match Written::deserialize(deserializer)? {
        Written::Text(text) => Ok(text.into_bytes()),
        Written::Binary { base64 } => BASE64_STANDARD.decode(base64).map_err(D::Error::custom),
    }
}
