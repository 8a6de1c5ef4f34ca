//! Splitting a stream into lines, whatever ends them, in bounded memory.

use std::io::{self, BufRead};

/// Far longer than any record of either format. The rest of a longer line is dropped, up to any `$`.
const LONGEST: usize = 2048;

/// Calls `each` with every line that is not blank, trimmed, until it returns false.
///
/// Both formats are ASCII, so dropping zero bytes reads UTF-16 too, and also skips the padding
/// that a recorder leaves on its card when it loses power.
pub fn for_each(mut input: impl BufRead, mut each: impl FnMut(&[u8]) -> bool) -> io::Result<()> {
    let mut line = Vec::new();
    let mut end_line = |line: &mut Vec<u8>| {
        let text = [&b"\xef\xbb\xbf"[..], b"\xff\xfe", b"\xfe\xff"]
            .iter()
            .find_map(|mark| line.strip_prefix(*mark))
            .unwrap_or(line);
        let go_on = text.trim_ascii().is_empty() || each(text.trim_ascii());
        line.clear();
        go_on
    };
    loop {
        let chunk = input.fill_buf()?;
        if chunk.is_empty() {
            end_line(&mut line);
            return Ok(());
        }
        for &byte in chunk {
            match byte {
                b'\r' | b'\n' if !end_line(&mut line) => return Ok(()),
                b'\r' | b'\n' | 0 | 0x1a => {}
                _ if line.len() < LONGEST => line.push(byte),
                // An NMEA sentence can follow a long binary message.
                b'$' if !end_line(&mut line) => return Ok(()),
                b'$' => line.push(byte),
                _ => {}
            }
        }
        let length = chunk.len();
        input.consume(length);
    }
}
