//! Writing to standard output, as text for people or as JSON for scripts.
//!
//! Text from a message or a plugin can hold control characters that a terminal would act on. The
//! functions here escape the values that they print, except for `line`, whose caller must do so.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{
    config::{Config, Route},
    engine::retry,
    model::text,
};

const MAX_FIRST_LINE_LENGTH: usize = 100;
const PROGRESS_TICK_INTERVAL: Duration = Duration::from_millis(120);

/// Prints one line, without escaping it.
pub fn line(text: impl std::fmt::Display) -> Result<()> {
    ignore_broken_pipe(writeln!(io::stdout(), "{text}"))
}

/// Prints untrusted bytes. A file or a pipe gets them unchanged, and a terminal gets them escaped.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout();
    if stdout.is_terminal() {
        for part in String::from_utf8_lossy(bytes).lines() {
            line(text::printable(part))?;
        }
        return Ok(());
    }
    ignore_broken_pipe(stdout.write_all(bytes).and_then(|()| stdout.flush()))
}

/// It is not an error if the reader has closed the pipe early, as `head` does.
fn ignore_broken_pipe(result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Prints a value as indented JSON.
pub fn json(value: &impl serde::Serialize) -> Result<()> {
    line(text::printable_json(&serde_json::to_string_pretty(value)?))
}

/// Prints rows in aligned columns, under a header.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut table = comfy_table::Table::new();
    table
        .load_preset(comfy_table::presets::NOTHING)
        .set_header(header);
    table.add_rows(
        rows.into_iter()
            .map(|row| row.map(|cell| text::printable(&cell))),
    );
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    line(table.trim_fmt())
}

/// How a page of rows relates to the whole list.
pub enum Extent {
    /// The page is the whole list.
    Whole,
    /// The whole list has this many rows.
    Of(u64),
    /// The whole list has about this many rows, and more follow the page.
    OfAbout(u64),
    /// The page was limited to this many rows, and the length of the whole list is not known.
    UpTo(u32),
}

/// Prints a table, with a note if it may not be the whole list.
///
/// `things` is the plural noun for the rows. An empty list is printed as "no `things`".
pub fn page<const N: usize>(
    header: [&str; N],
    rows: Vec<[String; N]>,
    extent: Extent,
    things: &str,
) -> Result<()> {
    let shown = rows.len() as u64;
    if shown > 0 {
        table(header, rows)?;
    }
    match extent {
        Extent::Of(total) if total > shown => line(format!(
            "{shown} of {total} {things}; see --limit and --offset"
        )),
        Extent::OfAbout(total) => line(format!(
            "{shown} of about {total} {things}; see --limit and --offset"
        )),
        Extent::UpTo(limit) if shown >= limit.into() => {
            line(format!("there may be more than these {shown}; see --limit"))
        }
        _ if shown == 0 => line(format!("no {things}")),
        _ => Ok(()),
    }
}

/// Returns a parser for `--limit` that refuses a number over the API's largest page.
pub fn page_size() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(crate::admin::MAX_PAGE_SIZE))
}

/// Prints names and their values in two columns. A name whose value is empty is left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Result<()> {
    let mut rows = Vec::new();
    let mut width: usize = 0;
    for (name, value) in facts {
        if !value.is_empty() {
            let name = text::printable(name);
            width = width.max(name.chars().count());
            rows.push((name, value));
        }
    }
    for (name, value) in rows {
        line(format!("{name:width$}  {}", text::printable(&value)))?;
    }
    Ok(())
}

/// Prints untrusted text under a heading. Its lines are indented, so that none of them can be
/// mistaken for the command's own output.
pub fn block(heading: &str, contents: &str) -> Result<()> {
    line(format!("\n{heading}"))?;
    for part in contents.lines() {
        line(format!("  {}", text::printable(part)))?;
    }
    Ok(())
}

/// Returns the first line of `contents`, shortened to fit in a table.
pub fn first_line(contents: &str) -> String {
    let first = contents.lines().next().unwrap_or_default();
    text::shorten(first, MAX_FIRST_LINE_LENGTH)
}

/// Shortens an RFC 3339 time to the form `2026-06-01 12:30:00`.
pub fn brief_time(time: &str) -> String {
    time.get(..19).unwrap_or(time).replace('T', " ")
}

/// Starts a progress bar, or a spinner if there is no `total`. It is drawn only on a terminal.
pub fn progress(total: Option<u64>, message: &str) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{msg} {bar:30} {pos}/{len}"),
        None => (ProgressBar::new_spinner(), "{spinner} {msg}"),
    };
    let bar = bar
        .with_message(message.to_owned())
        .with_finish(ProgressFinish::AndClear);
    bar.set_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    );
    bar.enable_steady_tick(PROGRESS_TICK_INTERVAL);
    bar
}

/// Formats the longest time that a route can take to turn a message into a dead letter.
pub fn worst_case(config: &Config, route: &Route) -> String {
    humantime::format_duration(retry::worst_case(config, route)).to_string()
}
