//! Splits a stream into lines in bounded memory. A line can end with CR, LF or both.

use std::io::{self, BufRead};

/// This is far longer than any record of either format. The rest of a longer line is dropped, up to
/// the next `$`.
const MAX_LINE_LENGTH: usize = 2048;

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
        for &byte in chunk {
            match byte {
                // The guard ends the line, even when this arm is not taken.
                b'\r' | b'\n' if !end_line(&mut line) => return Ok(()),
                // 0x1a is the end-of-file mark of DOS.
                b'\r' | b'\n' | 0 | 0x1a => {}
                _ if line.len() < MAX_LINE_LENGTH => line.push(byte),
                // The line is too long. An NMEA sentence can follow a long binary message, so a
                // `$` starts a new line.
                b'$' if !end_line(&mut line) => return Ok(()),
                b'$' => line.push(byte),
                _ => {}
            }
        }
        let length = chunk.len();
        input.consume(length);
    }
}
