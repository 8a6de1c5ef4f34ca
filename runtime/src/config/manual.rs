//! A test that generates the tables of docs/configuration.md from the declarations of the keys.
//!
//! Each table stands between `<!-- generated: NAME -->` and `<!-- end -->`. `NAME` is a top-level
//! key, or `variables`. The rest of the page is written by hand.

use std::path::Path;

use serde_json::Value;

use super::{
    KEYS,
    key::{Key, Kind, Variable, WhenAbsent},
    schema::default_as_json,
};
use crate::model::text;

const END_MARKER: &str = "<!-- end -->";

#[test]
fn the_tables_of_keys_are_up_to_date() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/configuration.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let mut updated = replace_table(&page, "variables", &variables_table());
    for key in KEYS.iter().filter(|key| !own_keys(key.kind).is_empty()) {
        updated = replace_table(&updated, key.name, &keys_table(key.kind));
    }
    if updated != page {
        assert!(
            std::env::var("INSTA_UPDATE").is_ok_and(|update| update == "always"),
            "docs/configuration.md is out of date: run the tests with INSTA_UPDATE=always"
        );
        std::fs::write(path, updated).unwrap();
    }
}

fn replace_table(page: &str, name: &str, table: &str) -> String {
    let start_marker = format!("<!-- generated: {name} -->");
    let Some((before, rest)) = page.split_once(&start_marker) else {
        panic!("add {start_marker} and {END_MARKER} to docs/configuration.md");
    };
    let (_, after) = rest.split_once(END_MARKER).unwrap();
    format!("{before}{start_marker}\n\n{table}\n{END_MARKER}{after}")
}

/// Returns every key under `kind`, with its dotted path. Each path starts with `prefix`.
fn keys_under(kind: Kind, prefix: &str) -> Vec<(String, Key)> {
    let mut found = Vec::new();
    for key in own_keys(kind) {
        let path = format!("{prefix}{}", key.name);
        let inner_prefix = match key.kind {
            Kind::List(_) => format!("{path}[]."),
            Kind::Map(_) => format!("{path}.NAME."),
            _ => format!("{path}."),
        };
        found.push((path, *key));
        found.extend(keys_under(key.kind, &inner_prefix));
    }
    found
}

/// Returns the keys of a table, or of each table in a list or a map.
fn own_keys(kind: Kind) -> &'static [Key] {
    match kind {
        Kind::Table(keys) | Kind::TextOrTable(keys) => keys,
        Kind::List(inner) | Kind::Map(inner) => own_keys(*inner),
        _ => &[],
    }
}

fn keys_table(kind: Kind) -> String {
    let mut table = "| Key | Value | Default | Meaning |\n| --- | --- | --- | --- |\n".to_owned();
    for (path, key) in keys_under(kind, "") {
        let value = describe_kind(key.kind);
        let default = describe_default(&key);
        table += &format!("| `{path}` | {value} | {default} | {} |\n", key.description);
    }
    table
}

fn variables_table() -> String {
    let mut table = "| Variable | Overrides |\n| --- | --- |\n".to_owned();
    for (path, key) in keys_under(Kind::Table(KEYS), "") {
        match key.variable {
            Some(Variable::Value(name)) => table += &format!("| `{name}` | `{path}` |\n"),
            Some(Variable::Count {
                name,
                unit_name,
                max,
                ..
            }) => table += &format!("| `{name}` | `{path}`, as 1 to {max} {unit_name} |\n"),
            None => {}
        }
    }
    table
}

fn describe_kind(kind: Kind) -> String {
    match kind {
        Kind::Text => "text".to_owned(),
        Kind::Path => "path".to_owned(),
        Kind::Selector => "selector".to_owned(),
        Kind::Flag => "boolean".to_owned(),
        Kind::Number(min, u32::MAX) => format!("{min} or more"),
        Kind::Number(min, max) => format!("{min} to {max}"),
        Kind::Size(min, max) => format!("{} to {}", text::size(min), text::size(max)),
        Kind::Duration => "duration".to_owned(),
        Kind::DurationOrForever => "duration or `\"forever\"`".to_owned(),
        Kind::Choice(names) => format!("`\"{}\"`", names.join("\"`, `\"")),
        Kind::Any => "any".to_owned(),
        Kind::List(Kind::Text) => "list".to_owned(),
        Kind::List(element) => format!("list of {}s", describe_kind(*element)),
        Kind::Map(_) | Kind::Table(_) => "table".to_owned(),
        Kind::TextOrTable(_) => "text or table".to_owned(),
    }
}

fn describe_default(key: &Key) -> String {
    match (key.when_absent, default_as_json(key)) {
        (WhenAbsent::Required { .. }, _) => "required".to_owned(),
        (WhenAbsent::Explained(note), _) => note.to_owned(),
        (_, Some(Value::Array(values))) => {
            let values: Vec<_> = values.iter().map(Value::to_string).collect();
            format!("`[{}]`", values.join(", "))
        }
        (_, Some(value)) => format!("`{value}`"),
        (_, None) => String::new(),
    }
}
