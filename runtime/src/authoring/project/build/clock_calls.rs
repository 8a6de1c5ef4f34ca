//! Finds the calls in a Rust plugin's source that will panic for want of a clock.
//!
//! The compiler inlines most of them, so the backtrace of such a panic does not name their crates.

use std::{fs, path::Path};

use crate::{authoring::project::files_under, model::text, plugins::sandbox::NO_CLOCK_PANICS};

/// Each call, with its crate and what to use in its place.
const CALLS: [(&str, &str, &str); 9] = [
    ("SystemTime::now", "std", "context::now()"),
    ("Instant::now", "std", "context::now_ms()"),
    ("Utc::now", "chrono", "context::now_chrono()"),
    ("Local::now", "chrono", "context::now_chrono()"),
    ("Timestamp::now", "jiff", "context::now_jiff()"),
    ("ZonedDateTime::now", "jiff", "context::now_jiff().in_tz(…)"),
    (
        "DateTime::now_utc",
        "time",
        "OffsetDateTime::from(context::now())",
    ),
    (
        "Uuid::now_v7",
        "uuid",
        "Uuid::new_v4(), or Uuid::new_v7 with the time of context::now()",
    ),
    ("Ulid::new", "ulid", "Ulid::from_datetime(context::now())"),
];

/// Warns of each such call in `folder`, if `wasm` still has the panic in it. A call in a unit test
/// is no part of `wasm`, so the search of a file ends where its tests begin.
pub fn warn(folder: &Path, wasm: &[u8]) {
    let wasm = String::from_utf8_lossy(wasm);
    if !NO_CLOCK_PANICS.iter().any(|words| wasm.contains(words)) {
        return;
    }
    for file in files_under(&folder.join("src")) {
        let source = fs::read_to_string(&file).unwrap_or_default();
        let lines = source
            .lines()
            .take_while(|line| line.trim() != "#[cfg(test)]");
        for (line, number) in lines.zip(1..) {
            let code = line.split("//").next().unwrap_or_default();
            for (call, name, remedy) in CALLS.iter().filter(|(call, ..)| code.contains(call)) {
                let path = file.strip_prefix(folder).unwrap_or(&file).to_string_lossy();
                eprintln!(
                    "warning: {}:{number}: {call} of the crate {name} will panic, because \
                     wasm32-unknown-unknown has no clock; use {remedy}",
                    text::printable(&path)
                );
            }
        }
    }
}
