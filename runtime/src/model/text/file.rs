//! Decoding the text files that users write.

use std::borrow::Cow;

/// Decodes a file that is UTF-8, or UTF-16 with a byte order mark. The mark is removed.
pub fn decode_file(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    // `decode` switches to the encoding that a byte order mark names.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 without the mark can be valid UTF-8, in which every other character is NUL.
    if text.contains('\0') {
        return Err(
            "it has a zero byte, so it may be UTF-16 without a byte order mark; \
             save the file as UTF-8"
                .to_owned(),
        );
    }
    if is_malformed {
        let valid_start = text.split(char::REPLACEMENT_CHARACTER).next();
        let line = valid_start.unwrap_or_default().matches('\n').count() + 1;
        return Err(format!(
            "line {line} is not valid {}; save the file as UTF-8",
            encoding.name()
        ));
    }
    Ok(text)
}

/// Replaces each CR LF, and each CR on its own, with a line feed.
pub fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_utf8_or_utf16_with_a_byte_order_mark() {
        for bytes in [
            &b"a\xc5\xbc"[..],
            b"\xef\xbb\xbfa\xc5\xbc",
            b"\xff\xfea\0\x7c\x01",
            b"\xfe\xff\0a\x01\x7c",
        ] {
            assert_eq!(decode_file(bytes).unwrap(), "aż");
        }
    }

    #[test]
    fn utf16_without_a_byte_order_mark_is_refused() {
        for bytes in [&b"a\0\x7c\x01"[..], b"\0a\x01\x7c", b"a\0\xe9\0"] {
            assert_eq!(
                decode_file(bytes).unwrap_err(),
                "it has a zero byte, so it may be UTF-16 without a byte order mark; \
                 save the file as UTF-8"
            );
        }
    }

    #[test]
    fn a_malformed_file_is_refused_with_the_line_number() {
        assert_eq!(
            decode_file(b"a\nb\xe9").unwrap_err(),
            "line 2 is not valid UTF-8; save the file as UTF-8"
        );
        assert_eq!(
            decode_file(b"\xff\xfea\0b").unwrap_err(),
            "line 1 is not valid UTF-16LE; save the file as UTF-8"
        );
    }
}
