//! Makes the JSON Schema from what the reader does and the manual says, and keeps the three in agreement.

mod page;

use std::{collections::BTreeMap, path::Path};

use page::Row;
use serde_json::{Value, json};
use toml::de::DeTable;

use super::{
    Config, Environment, JSON_SCHEMA,
    section::{Reader, Shape},
    tests::config,
};

#[derive(Default)]
struct Node {
    shapes: Vec<Shape>,
    /// A list's items are under `[]`, and a map's values under `NAME`.
    children: BTreeMap<String, Node>,
}

fn survey() -> Node {
    let mut root = Node::default();
    // The second shows which keys are required only beside another.
    for source in [include_str!("every_key.toml"), "[mail]"] {
        let (document, environment) = (DeTable::parse(source).unwrap(), Environment::default());
        let reader = Reader::new(&environment, "/".into());
        Config::read(&reader.root(document.get_ref()), source);
        for (path, shape) in reader.shapes.take() {
            let mut node = &mut root;
            for step in path
                .replace('[', ".[")
                .split('.')
                .filter(|step| !step.is_empty())
            {
                let step = match step {
                    _ if step.starts_with('[') => "[]",
                    _ if node.shapes.contains(&Shape::Map) => "NAME",
                    key => key,
                };
                node = node.children.entry(step.to_owned()).or_default();
            }
            node.shapes.push(shape);
        }
    }
    root
}

fn join(path: &str, key: &str) -> String {
    if key == "[]" {
        path.to_owned()
    } else {
        format!("{path}.{key}").trim_start_matches('.').to_owned()
    }
}

impl Node {
    fn count(&self, shape: &Shape) -> usize {
        self.shapes.iter().filter(|noted| *noted == shape).count()
    }

    /// Any value can be a string, for `${NAME}`.
    fn single(&self) -> Option<Value> {
        let typed = self.shapes.iter().find_map(|shape| match shape {
            Shape::Flag => Some(json!({"type": ["boolean", "string"]})),
            Shape::Number(least, most) => {
                let [least, most] = [least, most].map(|number| number.parse::<i64>().unwrap());
                Some(json!({"type": ["integer", "string"], "minimum": least, "maximum": most}))
            }
            Shape::Choice(names) => {
                Some(json!({"anyOf": [{"enum": names}, {"type": "string", "pattern": r"\$\{"}]}))
            }
            Shape::Quantity => Some(json!({"type": "string"})),
            _ => None,
        });
        typed.or_else(|| {
            self.shapes
                .contains(&Shape::Text)
                .then(|| json!({"type": ["string", "number", "boolean"]}))
        })
    }

    fn table(&self, path: &str, rows: &[Row]) -> Option<Value> {
        if self.shapes.contains(&Shape::Map) {
            let values = self
                .children
                .get("NAME")
                .unwrap_or_else(|| panic!("add {path}.NAME to every_key.toml"));
            return Some(
                json!({"type": "object", "additionalProperties": values.schema(&join(path, "NAME"), rows)}),
            );
        }
        let described = |(key, node): (&String, &Node)| {
            let path = join(path, key);
            let mut schema = node.schema(&path, rows);
            if let Some(row) = rows.iter().find(|row| row.path == path) {
                if !row.meaning.is_empty() {
                    schema["description"] = json!(row.meaning);
                }
                if let Some(default) = &row.default {
                    schema["default"] = json!(default.parse::<toml::Value>().unwrap());
                }
            }
            (key.clone(), schema)
        };
        self.shapes.contains(&Shape::Table).then(|| {
            let properties: Value = self.children.iter().map(described).collect();
            let mut table =
                json!({"type": "object", "properties": properties, "additionalProperties": false});
            let always = self
                .children
                .iter()
                .filter(|(_, node)| node.count(&Shape::Required) == node.count(&Shape::Key));
            let required: Vec<_> = always.map(|(key, _)| key).collect();
            if !required.is_empty() {
                table["required"] = json!(required);
            }
            table
        })
    }

    fn schema(&self, path: &str, rows: &[Row]) -> Value {
        if self.shapes.contains(&Shape::Anything) {
            return json!({});
        }
        if let Some(item) = self.children.get("[]").map(|item| item.schema(path, rows)) {
            return json!({"anyOf": [{"type": "array", "items": item}, item]});
        }
        match (self.single(), self.table(path, rows)) {
            (Some(single), Some(table)) => json!({"anyOf": [single, table]}),
            (single, table) => single
                .or(table)
                .unwrap_or_else(|| panic!("add {path} to every_key.toml")),
        }
    }

    fn paths(&self, path: &str) -> Vec<String> {
        let below = self
            .children
            .iter()
            .flat_map(|(key, node)| node.paths(&join(path, key)));
        below.chain([path.to_owned()]).collect()
    }
}

#[test]
fn the_schema_is_what_the_reader_accepts() {
    let mut schema = survey().schema("", &page::rows());
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("Wharfage's configuration");
    let made = format!("{schema:#}\n");
    if std::env::var("INSTA_UPDATE").is_ok_and(|update| update == "always") {
        let file = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("assets/templates/init/wharfage.schema.json");
        return std::fs::write(file, made).unwrap();
    }
    assert!(
        made == JSON_SCHEMA,
        "the schema is out of date: run the tests with INSTA_UPDATE=always"
    );
}

#[test]
fn the_manual_has_every_key_and_no_other() {
    let (paths, rows) = (survey().paths(""), page::rows());
    let invented: Vec<_> = rows
        .iter()
        .map(|row| &row.path)
        .filter(|path| !paths.contains(path))
        .collect();
    let is_given = |path: &str| {
        let key = path.rsplit('.').next().unwrap();
        let in_parent =
            |row: &Row| path.starts_with(&format!("{}.", row.path)) && row.meaning.contains(key);
        // A route's `retry` refers to the queue's.
        let as_above = path.contains(".retry.")
            && rows
                .iter()
                .any(|row| row.path == format!("queues.NAME.retry.{key}"));
        ["", "NAME"].contains(&key)
            || as_above
            || rows.iter().any(|row| {
                format!("{}.", row.path).starts_with(&format!("{path}.")) || in_parent(row)
            })
    };
    let missing: Vec<_> = paths.iter().filter(|path| !is_given(path)).collect();
    assert_eq!((invented, missing), (vec![], vec![]));
}

#[test]
fn writing_out_a_documented_default_changes_nothing() {
    let tables = [
        ("queues.NAME", ""),
        ("plugins.NAME", "path = 'a.wasm'"),
        ("databases.NAME", "url = 'postgres://host/own'"),
        ("categories.NAME", ""),
        (
            "[routes]",
            "queue = 'NAME'\ntask_type = '*'\nhandler = 'NAME'",
        ),
    ];
    let source = |path: &str, value: &str| {
        let line = |table: &str| {
            let key = path.strip_prefix(&format!("{}.", table.trim_matches(['[', ']'])));
            key.map(|key| format!("{key} = {value}\n"))
        };
        let is_inside = path.is_empty() || tables.iter().any(|(table, _)| line(table).is_some());
        let top = if is_inside {
            String::new()
        } else {
            format!("{path} = {value}\n")
        };
        tables.iter().fold(top, |all, (table, keys)| {
            format!(
                "{all}[{table}]\n{keys}\n{}",
                line(table).unwrap_or_default()
            )
        })
    };
    let read = |source: String| {
        let whole = format!("{:#?}", config(&source));
        let mut lines = whole
            .lines()
            .filter(|line| !line.contains("fingerprint") && !line.contains("states_listen"));
        let mut kept = Vec::new();
        while let Some(line) = lines.next() {
            if line.ends_with("Offset(") {
                lines.next();
            }
            kept.push(line.to_owned());
        }
        kept
    };
    let (bare, mut tried) = (read(source("", "")), 0);
    for Row { path, default, .. } in page::rows() {
        let Some(default) = default else { continue };
        assert!(
            read(source(&path, &default)) == bare,
            "the default of {path} is not {default}"
        );
        tried += 1;
    }
    assert!(tried > 50, "{tried}");
}
