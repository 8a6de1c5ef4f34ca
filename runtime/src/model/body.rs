//! Decoding a body for routing and for the plugin: decompressing it, and converting it to UTF-8.
//!
//! Decoding leaves the message's own bytes as they are.

use std::io::Read;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use super::{Message, charset, code, json, text};

/// The compression formats that the host cannot decompress. Each has its name, and the words that
/// producers use for it.
const UNSUPPORTED_COMPRESSIONS: [(&str, &[&str]); 8] = [
    ("Brotli", &["br", "brotli"]),
    ("bzip2", &["bz2", "bzip", "bzip2"]),
    ("LZ4", &["lz4"]),
    ("LZMA", &["lzma"]),
    ("Snappy", &["snappy"]),
    ("xz", &["xz"]),
    ("ZIP", &["zip"]),
    ("zstd", &["zstd", "zstandard"]),
];

/// How much of a compression mark an error quotes.
const MAX_QUOTED_MARK_BYTES: usize = 80;

/// Why a body cannot be handed to a plugin, or read as JSON.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BodyError {
    #[error("the body is empty")]
    Empty,
    #[error("the body is binary, not JSON ({})", text::size(*.0))]
    Binary(usize),
    #[error("the body is not valid JSON: {0}")]
    NotJson(String),
    #[error("the body's JSON is nested more than {0} deep (limits.json_depth)")]
    TooDeep(usize),
    #[error(
        "the body is {}, over the limit of {} (limits.body)",
        text::size(*.size),
        text::size(*.limit)
    )]
    TooLarge { size: usize, limit: usize },
    #[error("the body decompresses to more than {} (limits.decompressed_body)", text::size(*.0))]
    DecompressedTooLarge(usize),
    #[error("the body is marked as compressed, but does not decompress: {0}")]
    Corrupt(String),
    #[error(
        "the body is compressed with {name} (\"{mark}\"), \
         and the host undoes only gzip, zlib and deflate"
    )]
    UnsupportedCompression { name: &'static str, mark: String },
    #[error("the body's charset is \"{0}\", which the host does not know")]
    UnknownCharset(String),
    #[error("the body is not valid {0}, which is its declared charset")]
    InvalidForCharset(String),
}

impl BodyError {
    /// Returns the failure code for this error.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Empty => code::EMPTY_BODY,
            Self::Binary(_) | Self::NotJson(_) => code::INVALID_JSON,
            Self::TooDeep(_) | Self::TooLarge { .. } | Self::DecompressedTooLarge(_) => {
                code::OVER_LIMIT
            }
            Self::Corrupt(_) | Self::UnsupportedCompression { .. } => code::BAD_COMPRESSION,
            Self::UnknownCharset(_) | Self::InvalidForCharset(_) => code::BAD_CHARSET,
        }
    }
}

/// Returns the body, decompressed to at most `limit` bytes.
///
/// JSON is converted to UTF-8 if it has a byte order mark or a declared charset. Text in UTF-8
/// loses its byte order mark.
pub fn decode(message: &Message, limit: usize) -> Result<Bytes, BodyError> {
    if let Some(error) = unsupported_compression(message) {
        return Err(error);
    }
    let body = if is_compressed(message) {
        decompress(&message.body, limit)?
    } else {
        message.body.clone()
    };
    match json_in_declared_charset(message, &body)? {
        Some(json) if json.len() > limit => Err(BodyError::DecompressedTooLarge(limit)),
        Some(json) => Ok(json.into()),
        None => Ok(without_byte_order_mark(body)),
    }
}

/// Replaces the message's body with `body`, which is uncompressed UTF-8, and updates the properties
/// and headers to say so.
pub fn replace(message: &mut Message, body: Bytes) {
    remove_compression_marks(message);
    charset::declare_utf8(&mut message.properties);
    message.body = body;
}

/// Removes the property and the header that say that the message's body is compressed.
pub fn remove_compression_marks(message: &mut Message) {
    if is_compressed(message) || unsupported_compression(message).is_some() {
        message.properties.content_encoding = None;
        message.headers.remove("compression");
    }
}

/// Returns, in lower case, the values that may name the body's compression. Spring writes
/// `gzip, UTF-8` as the content encoding, and Celery uses a `compression` header.
fn compression_marks(message: &Message) -> impl Iterator<Item = String> {
    let marks = message
        .properties
        .content_encoding
        .clone()
        .into_iter()
        .chain(message.header_text("compression"));
    marks.map(|mark| mark.to_ascii_lowercase())
}

/// Returns whether the message names a compression that the host can decompress.
fn is_compressed(message: &Message) -> bool {
    compression_marks(message).any(|mark| {
        ["gzip", "zlib", "deflate"]
            .iter()
            .any(|name| mark.contains(name))
    })
}

/// Returns an error if the message names a compression that the host cannot decompress.
fn unsupported_compression(message: &Message) -> Option<BodyError> {
    for mark in compression_marks(message) {
        for (name, words) in UNSUPPORTED_COMPRESSIONS {
            let mut words_of_mark = mark.split(|c: char| !c.is_ascii_alphanumeric());
            if words_of_mark.any(|word| words.contains(&word)) {
                return Some(BodyError::UnsupportedCompression {
                    name,
                    mark: text::shorten(&mark, MAX_QUOTED_MARK_BYTES),
                });
            }
        }
    }
    None
}

/// Converts the body to UTF-8, if it is JSON and the message declares another charset. Other bodies
/// reach the plugin as they are, because formats such as XML name their charset inside.
fn json_in_declared_charset(message: &Message, body: &[u8]) -> Result<Option<String>, BodyError> {
    let Some(name) = charset::declared(&message.properties) else {
        return Ok(None);
    };
    let declares_json = charset::declares_json(&message.properties);
    let Some(encoding) = Encoding::for_label_no_replacement(name.as_bytes()) else {
        if declares_json && str::from_utf8(body).is_err() {
            return Err(BodyError::UnknownCharset(name.to_owned()));
        }
        return Ok(None);
    };
    let (text, _, is_malformed) = encoding.decode(body);
    if is_malformed && declares_json {
        return Err(BodyError::InvalidForCharset(name.to_owned()));
    }
    if !is_malformed && (declares_json || json::parse(text.as_bytes()).is_ok()) {
        return Ok(Some(text.into_owned()));
    }
    Ok(None)
}

/// Returns a reader that decompresses gzip, zlib or deflate. The first bytes decide the format,
/// because producers and servers say "gzip" for zlib, and "deflate" for both.
pub fn inflater(body: &[u8]) -> Box<dyn Read + Send + '_> {
    match body {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(body)),
        // A zlib header names method 8, and its two bytes make a multiple of 31.
        [method, flags, ..]
            if method & 0x0f == 8 && u16::from_be_bytes([*method, *flags]).is_multiple_of(31) =>
        {
            Box::new(ZlibDecoder::new(body))
        }
        _ => Box::new(DeflateDecoder::new(body)),
    }
}

/// Decompresses the body to at most `limit` bytes.
fn decompress(body: &[u8], limit: usize) -> Result<Bytes, BodyError> {
    let mut decompressed = Vec::new();
    inflater(body)
        .take(limit as u64 + 1)
        .read_to_end(&mut decompressed)
        .map_err(|error| BodyError::Corrupt(error.to_string()))?;
    if decompressed.len() > limit {
        return Err(BodyError::DecompressedTooLarge(limit));
    }
    decompressed.shrink_to_fit();
    Ok(decompressed.into())
}

/// Removes a byte order mark, and converts UTF-16 to UTF-8. Binary data can start like a mark by
/// chance, so UTF-16 is converted only if JSON follows the mark.
fn without_byte_order_mark(body: Bytes) -> Bytes {
    match &body[..] {
        [0xef, 0xbb, 0xbf, rest @ ..] if str::from_utf8(rest).is_ok() => body.slice(3..),
        [0xff, 0xfe, b'{' | b'[', 0, ..] | [0xfe, 0xff, 0, b'{' | b'[', ..] => {
            // `decode` switches to the encoding that the mark names.
            let (text, _, is_malformed) = UTF_8.decode(&body);
            if is_malformed {
                return body.clone();
            }
            text.into_owned().into()
        }
        _ => body,
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, read};

    use super::*;

    fn message_with_encoding(encoding: &str, mut body: impl Read) -> Message {
        let mut bytes = Vec::new();
        body.read_to_end(&mut bytes).unwrap();
        let mut message = Message {
            body: bytes.into(),
            ..Message::default()
        };
        message.properties.content_encoding = Some(encoding.into());
        message
    }

    #[test]
    fn compressed_and_marked_bodies_decode_to_plain_json() {
        let json = &b"{}"[..];
        let level = Compression::fast();
        let mut celery = message_with_encoding("utf-8", read::ZlibEncoder::new(json, level));
        celery.set_header("compression", "application/x-gzip");
        for message in [
            celery,
            message_with_encoding(
                "gzip, UTF-8",
                read::GzEncoder::new(&b"\xef\xbb\xbf{}"[..], level),
            ),
            message_with_encoding("deflate", read::DeflateEncoder::new(json, level)),
            message_with_encoding("UTF-8", &b"\xef\xbb\xbf{}"[..]),
            message_with_encoding("", &b"\xff\xfe{\0}\0"[..]),
        ] {
            assert_eq!(decode(&message, 100).unwrap(), json, "{message:?}");
        }
    }

    #[test]
    fn binary_bodies_are_left_alone() {
        for body in [
            &b"\xef\xbb\xbf\xff"[..],
            b"\xff\xfe\x01\x02",
            b"\x1f\x8b\x08",
        ] {
            assert_eq!(decode(&message_with_encoding("", body), 100).unwrap(), body);
        }
    }

    #[test]
    fn decompression_stops_at_the_limit() {
        let zeros = |n| {
            message_with_encoding(
                "gzip",
                read::GzEncoder::new(std::io::repeat(0).take(n), Compression::fast()),
            )
        };
        assert_eq!(decode(&zeros(1000), 1000).unwrap().len(), 1000);
        assert_eq!(
            decode(&zeros(1001), 1000),
            Err(BodyError::DecompressedTooLarge(1000))
        );
        assert!(matches!(
            decode(
                &message_with_encoding("gzip", &b"\x1f\x8bnot gzip at all"[..]),
                100
            ),
            Err(BodyError::Corrupt(_))
        ));
    }
}
