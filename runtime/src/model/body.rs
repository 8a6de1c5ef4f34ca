//! Decoding a body for routing and for the plugin. The message keeps its own bytes.

use std::io::Read;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

use super::{Message, charset, code, json, text};

/// Compressions that the host does not undo, by the words that producers mark them with.
const OTHER_COMPRESSIONS: [(&str, &[&str]); 8] = [
    ("Brotli", &["br", "brotli"]),
    ("bzip2", &["bz2", "bzip", "bzip2"]),
    ("LZ4", &["lz4"]),
    ("LZMA", &["lzma"]),
    ("Snappy", &["snappy"]),
    ("xz", &["xz"]),
    ("ZIP", &["zip"]),
    ("zstd", &["zstd", "zstandard"]),
];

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
    #[error("the body is {}, over the limit of {} (limits.body)", text::size(*.size), text::size(*.limit))]
    TooLarge { size: usize, limit: usize },
    #[error("the body decompresses to more than {} (limits.decompressed_body)", text::size(*.0))]
    InflatesTooFar(usize),
    #[error("the body is marked as compressed, but does not decompress: {0}")]
    Corrupt(String),
    #[error(
        "the body is compressed with {name} (\"{mark}\"), and the host undoes only gzip, zlib and deflate"
    )]
    OtherCompression { name: &'static str, mark: String },
    #[error("the body's charset is \"{0}\", which the host does not know")]
    UnknownCharset(String),
    #[error("the body is not valid {0}, which is its declared charset")]
    NotInCharset(String),
}

impl BodyError {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Empty => code::EMPTY_BODY,
            Self::Binary(_) | Self::NotJson(_) => code::INVALID_JSON,
            Self::TooDeep(_) | Self::TooLarge { .. } | Self::InflatesTooFar(_) => code::OVER_LIMIT,
            Self::Corrupt(_) | Self::OtherCompression { .. } => code::BAD_COMPRESSION,
            Self::UnknownCharset(_) | Self::NotInCharset(_) => code::BAD_CHARSET,
        }
    }
}

/// The body decompressed to at most `limit` bytes. It is UTF-8 if it had a byte order mark, or is JSON in a declared charset.
pub fn decode(message: &Message, limit: usize) -> Result<Bytes, BodyError> {
    if let Some(error) = other_compression(message) {
        return Err(error);
    }
    let body = if is_compressed(message) {
        inflate(&message.body, limit)?
    } else {
        message.body.clone()
    };
    match json_in_declared_charset(message, &body)? {
        Some(json) if json.len() > limit => Err(BodyError::InflatesTooFar(limit)),
        Some(json) => Ok(json.into()),
        None => Ok(without_byte_order_mark(body)),
    }
}

/// Gives `message` a body in UTF-8 that is not compressed.
pub fn replace(message: &mut Message, body: Bytes) {
    remove_compression_marks(message);
    charset::declare_utf8(&mut message.properties);
    message.body = body;
}

/// Makes a message say that its body is not compressed.
pub fn remove_compression_marks(message: &mut Message) {
    if is_compressed(message) || other_compression(message).is_some() {
        message.properties.content_encoding = None;
        message.headers.remove("compression");
    }
}

/// Spring writes `gzip, UTF-8` as the content encoding; Celery uses a header of its own.
fn compression_marks(message: &Message) -> impl Iterator<Item = String> {
    let marks = message
        .properties
        .content_encoding
        .clone()
        .into_iter()
        .chain(message.header_text("compression"));
    marks.map(|mark| mark.to_ascii_lowercase())
}

fn is_compressed(message: &Message) -> bool {
    compression_marks(message).any(|mark| {
        ["gzip", "zlib", "deflate"]
            .iter()
            .any(|name| mark.contains(name))
    })
}

fn other_compression(message: &Message) -> Option<BodyError> {
    compression_marks(message).find_map(|mark| {
        let has = |word: &&str| {
            mark.split(|c: char| !c.is_ascii_alphanumeric())
                .any(|part| part == *word)
        };
        let (name, _) = OTHER_COMPRESSIONS
            .iter()
            .find(|(_, words)| words.iter().any(has))?;
        Some(BodyError::OtherCompression {
            name,
            mark: text::shorten(&mark, 80),
        })
    })
}

/// The body as UTF-8, if it is JSON that declares another charset. Other bodies reach the plugin as they are,
/// since formats such as XML name their charset inside.
fn json_in_declared_charset(message: &Message, body: &[u8]) -> Result<Option<String>, BodyError> {
    let Some(name) = charset::declared(&message.properties) else {
        return Ok(None);
    };
    let says_json = charset::declares_json(&message.properties);
    match Encoding::for_label_no_replacement(name.as_bytes()).map(|encoding| encoding.decode(body))
    {
        Some((text, _, false)) if says_json || json::parse(text.as_bytes()).is_ok() => {
            Ok(Some(text.into_owned()))
        }
        Some(_) if says_json => Err(BodyError::NotInCharset(name.to_owned())),
        None if says_json && str::from_utf8(body).is_err() => {
            Err(BodyError::UnknownCharset(name.to_owned()))
        }
        _ => Ok(None),
    }
}

/// The bytes decide the format, because producers say "gzip" for zlib and "deflate" for both.
fn inflate(body: &[u8], limit: usize) -> Result<Bytes, BodyError> {
    let reader: Box<dyn Read> = match body {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(body)),
        [a, b, ..] if a & 0x0f == 8 && u16::from_be_bytes([*a, *b]).is_multiple_of(31) => {
            Box::new(ZlibDecoder::new(body))
        }
        _ => Box::new(DeflateDecoder::new(body)),
    };
    let mut inflated = Vec::new();
    reader
        .take(limit as u64 + 1)
        .read_to_end(&mut inflated)
        .map_err(|error| BodyError::Corrupt(error.to_string()))?;
    if inflated.len() > limit {
        return Err(BodyError::InflatesTooFar(limit));
    }
    inflated.shrink_to_fit();
    Ok(inflated.into())
}

/// Binary data can start like a mark by chance, so UTF-16 is converted only if JSON follows.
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

    fn marked(encoding: &str, mut body: impl Read) -> Message {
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
        let (json, level) = (&b"{}"[..], Compression::fast());
        let mut celery = marked("utf-8", read::ZlibEncoder::new(json, level));
        celery.set_header("compression", "application/x-gzip");
        for message in [
            celery,
            marked(
                "gzip, UTF-8",
                read::GzEncoder::new(&b"\xef\xbb\xbf{}"[..], level),
            ),
            marked("deflate", read::DeflateEncoder::new(json, level)),
            marked("UTF-8", &b"\xef\xbb\xbf{}"[..]),
            marked("", &b"\xff\xfe{\0}\0"[..]),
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
            assert_eq!(decode(&marked("", body), 100).unwrap(), body);
        }
    }

    #[test]
    fn decompression_stops_at_the_limit() {
        let zeros = |n| {
            marked(
                "gzip",
                read::GzEncoder::new(std::io::repeat(0).take(n), Compression::fast()),
            )
        };
        assert_eq!(decode(&zeros(1000), 1000).unwrap().len(), 1000);
        assert_eq!(
            decode(&zeros(1001), 1000),
            Err(BodyError::InflatesTooFar(1000))
        );
        assert!(matches!(
            decode(&marked("gzip", &b"\x1f\x8bnot gzip at all"[..]), 100),
            Err(BodyError::Corrupt(_))
        ));
    }
}
