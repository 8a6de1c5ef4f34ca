//! Standard output, for people and for scripts.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::model::text;

pub fn line(text: impl std::fmt::Display) -> Result<()> {
    written(writeln!(io::stdout(), "{text}"))
}

/// Outside bytes: as they are for a file or a pipe, and harmless for a terminal.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    if io::stdout().is_terminal() {
        return String::from_utf8_lossy(bytes)
            .lines()
            .try_for_each(|part| line(text::printable(part)));
    }
    written(
        io::stdout()
            .write_all(bytes)
            .and_then(|()| io::stdout().flush()),
    )
}

/// A reader that has gone away, as `head` does, is no error.
fn written(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    line(text::printable_json(&serde_json::to_string_pretty(value)?))
}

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

/// How much of a list a page may be.
pub enum Extent {
    Whole,
    Of(u64),
    /// Nobody counted the rest.
    UpTo(u32),
}

/// A table, which says if it is not the whole list; or a line to say that there are no `things`.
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
        Extent::UpTo(limit) if shown >= limit.into() => {
            line(format!("there may be more than these {shown}; see --limit"))
        }
        _ if shown == 0 => line(format!("no {things}")),
        _ => Ok(()),
    }
}

/// A `--limit` that the API will not cut.
pub fn page_size() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(crate::admin::LONGEST_PAGE))
}

/// Names and their values, leaving out the empty ones.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Result<()> {
    let facts: Vec<_> = facts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (text::printable(name), value))
        .collect();
    let width = facts
        .iter()
        .map(|(name, _)| name.chars().count())
        .max()
        .unwrap_or(0);
    facts
        .iter()
        .try_for_each(|(name, value)| line(format!("{name:width$}  {}", text::printable(value))))
}

/// Several lines of outside text, indented so that none passes for ours.
pub fn block(heading: &str, contents: &str) -> Result<()> {
    line(format!("\n{heading}"))?;
    contents
        .lines()
        .try_for_each(|part| line(format!("  {}", text::printable(part))))
}

pub fn first_line(contents: &str) -> String {
    text::shorten(contents.lines().next().unwrap_or_default(), 100)
}

/// RFC 3339 to the second.
pub fn brief_time(time: &str) -> String {
    time.get(..19).unwrap_or(time).replace('T', " ")
}

/// A bar or, with no `total`, a spinner. It shows only on a terminal.
pub fn progress(total: Option<u64>, doing: &str) -> ProgressBar {
    let template = if total.is_some() {
        "{msg} {bar:30} {pos}/{len}"
    } else {
        "{spinner} {msg}"
    };
    let bar = total
        .map_or_else(ProgressBar::new_spinner, ProgressBar::new)
        .with_message(doing.to_owned())
        .with_finish(ProgressFinish::AndClear);
    bar.set_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    );
    bar.enable_steady_tick(std::time::Duration::from_millis(120));
    bar
}

/// The longest that a route can take to make a dead letter.
pub fn worst(config: &crate::config::Config, route: &crate::config::Route) -> String {
    humantime::format_duration(crate::engine::retry::worst_case(config, route)).to_string()
}
