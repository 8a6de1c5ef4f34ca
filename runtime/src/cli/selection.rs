//! The flags that choose dead letters, and parsers for the values of other flags that choose.

use std::{collections::BTreeMap, str::FromStr};

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;

use super::parse_name_value;
use crate::admin::types::Selection;

/// The flags that become a request's [`Selection`].
#[derive(clap::Args)]
#[command(next_help_heading = "Which letters")]
pub struct SelectionArgs {
    /// A failure group, as `dlq groups` shows it
    #[arg(long, value_name = "ID")]
    group: Option<String>,
    /// Text to find in the reason, headers or body
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    #[arg(long)]
    category: Option<String>,
    #[arg(long)]
    severity: Option<String>,
    #[arg(long)]
    task_type: Option<String>,
    #[arg(long)]
    partner: Option<String>,
    #[arg(long)]
    route: Option<String>,
    /// The plugin that failed them
    #[arg(long = "plugin", id = "failed_by", value_name = "NAME")]
    plugin: Option<String>,
    #[arg(long)]
    code: Option<String>,
    /// One of the queue's labels; may be repeated
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = parse_name_value)]
    labels: Vec<(String, String)>,
    /// A time, a date, or how long ago, such as 2h
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
}

impl SelectionArgs {
    pub fn into_selection(self) -> Result<Selection> {
        Ok(Selection {
            labels: distinct_labels(self.labels)?,
            group: self.group,
            search: self.search,
            category: self.category,
            severity: self.severity,
            task_type: self.task_type,
            partner: self.partner,
            route: self.route,
            plugin: self.plugin,
            code: self.code,
            since: self.since,
            until: self.until,
        })
    }
}

/// Collects the values of `--label`, and refuses a name that is given twice.
pub fn distinct_labels(given: Vec<(String, String)>) -> Result<BTreeMap<String, String>> {
    let mut labels = BTreeMap::new();
    for (name, value) in given {
        ensure!(
            !labels.contains_key(&name),
            "the label {name} is given twice"
        );
        labels.insert(name, value);
    }
    Ok(labels)
}

/// Parses a whole percentage, such as `20` or `20%`.
pub fn parse_percent(text: &str) -> Result<u32, String> {
    match text.trim_end_matches('%').parse::<u32>() {
        Ok(percent) if percent <= 100 => Ok(percent),
        _ => Err("write a whole percentage, such as 10%".to_owned()),
    }
}

/// Returns a parser for the name of one of an enum's cases. `--help` lists the names.
pub fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse())
}
