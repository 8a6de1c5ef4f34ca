//! Splits a stream into lines in bounded memory. A line can end with CR, LF or both.

use std::io::{self, BufRead};

use memchr::{memchr, memchr3};

/// This is far longer than any record of either format. The rest of a longer line is dropped, up to
/// the next `$`.
const MAX_LINE_LENGTH: usize = 2048;
const DOS_END_OF_FILE: u8 = 0x1a;
/// One step looks no further than this, because each end-of-file mark starts a new step.
const MAX_STEP: usize = 96;

/// Calls `on_line` with each line, trimmed of white space, until `on_line` returns false. Blank
/// lines are skipped.
///
/// Zero bytes are dropped. Both formats are ASCII, so that is enough to read a log that was saved
/// as UTF-16. It also skips the padding that a recorder leaves on its card when it loses power.
pub fn for_each(mut input: impl BufRead, mut on_line: impl FnMut(&[u8]) -> bool) -> io::Result<()> {
    let mut line = Vec::new();
    // This passes the finished line on, clears it, and returns whether to continue.
    let mut end_line = |line: &mut Vec<u8>| {
        // Remove a byte order mark of UTF-8 or UTF-16.
        let text = [&b"\xef\xbb\xbf"[..], b"\xff\xfe", b"\xfe\xff"]
            .iter()
            .find_map(|mark| line.strip_prefix(*mark))
            .unwrap_or(line);
        let should_continue = text.trim_ascii().is_empty() || on_line(text.trim_ascii());
        line.clear();
        should_continue
    };
    loop {
        let chunk = input.fill_buf()?;
        if chunk.is_empty() {
            end_line(&mut line);
            return Ok(());
        }
        let mut rest = chunk;
        while let [byte, after @ ..] = rest {
            // Ordinary text is copied in one step, because a loop over its bytes is much slower.
            let room = MAX_LINE_LENGTH.saturating_sub(line.len());
            let (text, after_text) = rest.split_at(ordinary_length(rest, room));
            if !text.is_empty() {
                line.extend_from_slice(text);
                rest = after_text;
                continue;
            }
            match byte {
                // The guard ends the line, even when this arm is not taken.
                b'\r' | b'\n' if !end_line(&mut line) => return Ok(()),
                // The line is too long. An NMEA sentence can follow a long binary message, so a
                // `$` starts a new line.
                b'$' if !end_line(&mut line) => return Ok(()),
                b'$' => line.push(*byte),
                _ => {}
            }
            rest = after;
        }
        let length = chunk.len();
        input.consume(length);
    }
}

/// Counts the bytes, up to `limit`, before the first that ends a line or is dropped.
fn ordinary_length(bytes: &[u8], limit: usize) -> usize {
    let bytes = &bytes[..bytes.len().min(limit).min(MAX_STEP)];
    let line = &bytes[..memchr3(b'\r', b'\n', 0, bytes).unwrap_or(bytes.len())];
    memchr(DOS_END_OF_FILE, line).unwrap_or(line.len())
}
