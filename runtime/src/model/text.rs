//! Handling text that comes from outside, and writing quantities for people.

use std::{borrow::Cow, time::Duration};

const ELLIPSIS: &str = "…";

/// At most `limit` bytes of `text`, ending in an ellipsis if some were cut.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let Some(room) = limit.checked_sub(ELLIPSIS.len()) else {
        return text[..text.floor_char_boundary(limit)].to_owned();
    };
    format!("{}{ELLIPSIS}", &text[..text.floor_char_boundary(room)])
}

/// `text` on one line, with nothing that a terminal would act on.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if acts_on_a_terminal(c) {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// The same JSON, with an escape for each such character that JSON lets stand in a string.
pub fn printable_json(json: &str) -> String {
    json.chars()
        .map(|c| {
            if c > '~' && acts_on_a_terminal(c) {
                format!("\\u{:04x}", u32::from(c))
            } else {
                c.to_string()
            }
        })
        .collect()
}

fn acts_on_a_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A string's content, or else the value's JSON.
pub fn of_json(value: &serde_json::Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// Epoch milliseconds as RFC 3339, in UTC.
pub fn time(ms: i64) -> String {
    format!(
        "{:.3}",
        jiff::Timestamp::from_millisecond(ms).unwrap_or_default()
    )
}

/// Epoch milliseconds from RFC 3339, a date or time in UTC, or how long before `now`.
pub fn parse_time(text: &str, now: i64) -> Result<i64, String> {
    let in_utc = || {
        text.parse::<jiff::civil::DateTime>()
            .and_then(|time| jiff::tz::Offset::UTC.to_timestamp(time))
    };
    let absolute = text
        .parse::<jiff::Timestamp>()
        .or_else(|_| in_utc())
        .map(jiff::Timestamp::as_millisecond);
    let relative =
        |_| humantime::parse_duration(text).map(|ago| now.saturating_sub(super::millis(ago)));
    absolute.or_else(relative).map_err(|_| {
        format!("\"{text}\" is not a time; write 2026-01-05T10:30:00Z, 2026-01-05, or how long ago, such as 2h")
    })
}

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

/// `text` with a line feed for each line ending of any system.
pub fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// A duration in the largest unit that divides it, such as `90s`. Wait queues are named with it.
pub fn duration(duration: Duration) -> String {
    let ms = duration.as_millis();
    let units = [
        (86_400_000, "d"),
        (3_600_000, "h"),
        (60_000, "m"),
        (1000, "s"),
    ];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| ms.is_multiple_of(*size) && ms > 0)
        .unwrap_or((1, "ms"));
    format!("{}{unit}", ms / size)
}

pub fn size(bytes: usize) -> String {
    bytesize::ByteSize(bytes as u64)
        .display()
        .iec()
        .to_string()
        .replace(".0 ", " ")
}

/// `1 retry`, `3 retries`.
pub fn count(n: impl Into<u64>, one: &str, many: &str) -> String {
    match n.into() {
        1 => format!("1 {one}"),
        n => format!("{n} {many}"),
    }
}

/// An error with its causes, each said once.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in
        std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string)
    {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_on_a_character_boundary_within_the_limit() {
        assert_eq!(shorten("żółw", 7), "żółw");
        assert_eq!(shorten("żółw", 6), "ż…");
        assert_eq!(shorten("żółw", 1), "");
    }

    #[test]
    fn escapes_and_line_breaks_do_not_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2J\nż\u{202e}"), "a\\u{1b}[2J\\nż\\u{202e}");
    }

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

    #[test]
    fn a_time_is_absolute_or_how_long_ago() {
        let times = [
            "1970-01-02T01:00:00+01:00",
            "1970-01-02",
            "1970-01-02 00:00",
            "1d",
        ]
        .map(|text| parse_time(text, 172_800_000));
        assert!(
            times.iter().all(|time| *time == Ok(86_400_000)),
            "{times:?}"
        );
        assert!(parse_time("01/02/2026", 0).is_err());
    }

    #[test]
    fn durations_take_the_largest_whole_unit() {
        let names = [500, 1500, 5000, 90_000, 300_000, 3_600_000, 86_400_000]
            .map(|ms| duration(Duration::from_millis(ms)));
        assert_eq!(names, ["500ms", "1500ms", "5s", "90s", "5m", "1h", "1d"]);
    }
}
