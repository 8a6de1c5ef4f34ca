//! Standard output, for people and for scripts.

use std::io::{self, Write};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::message::text;

/// A reader that has gone away, as `head` does, is no error.
pub fn line(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    line(text::printable_json(&serde_json::to_string_pretty(value)?))
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| text::printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    line(table.trim_fmt())
}

/// A table of some of `total` things, or a line to say that there are none.
pub fn page<const N: usize>(header: [&str; N], rows: Vec<[String; N]>, total: Option<u64>, things: &str) -> Result<()> {
    let shown = rows.len() as u64;
    if shown > 0 {
        table(header, rows)?;
    }
    match total {
        Some(total) if total > shown => line(format!("{shown} of {total} {things}; see --limit and --offset")),
        _ if shown == 0 => line(format!("no {things}")),
        _ => Ok(()),
    }
}

/// Names and their values, leaving out the empty ones.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Result<()> {
    let facts: Vec<_> = facts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (text::printable(name), value))
        .collect();
    let width = facts.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    facts.iter().try_for_each(|(name, value)| line(format!("{name:width$}  {}", text::printable(value))))
}

/// Several lines of outside text, indented so that none passes for ours.
pub fn block(heading: &str, contents: &str) -> Result<()> {
    line(format!("\n{heading}"))?;
    contents.lines().try_for_each(|part| line(format!("  {}", text::printable(part))))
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
    let template = if total.is_some() { "{msg} {bar:30} {pos}/{len}" } else { "{spinner} {msg}" };
    let bar = total
        .map_or_else(ProgressBar::new_spinner, ProgressBar::new)
        .with_message(doing.to_owned())
        .with_finish(ProgressFinish::AndClear);
    bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.enable_steady_tick(std::time::Duration::from_millis(120));
    bar
}

/// The longest that a route can take to make a dead letter.
pub fn worst(config: &crate::config::Config, route: &crate::config::Route) -> String {
    humantime::format_duration(crate::policy::retry::worst_case(config, route)).to_string()
}
