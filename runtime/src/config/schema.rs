//! Builds the configuration's JSON Schema from the declarations of the keys.

use serde_json::{Map, Value, json};

use super::{
    KEYS,
    key::{Key, Kind, WhenAbsent},
};

/// Returns the text of the JSON Schema, with which editors check and complete the file.
pub fn json_schema() -> String {
    let mut schema = table_schema(KEYS);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("Wharfage's configuration");
    format!("{schema:#}\n")
}

fn table_schema(keys: &[Key]) -> Value {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for key in keys {
        let mut schema = value_schema(key.kind);
        schema["description"] = json!(key.description);
        if let Some(default) = default_as_json(key) {
            schema["default"] = default;
        }
        properties.insert(key.name.to_owned(), schema);
        if matches!(key.when_absent, WhenAbsent::Required { .. }) {
            required.push(key.name);
        }
    }
    let mut schema = json!({
        "type": "object",
        "properties": properties,
        "additionalProperties": false,
    });
    if !required.is_empty() {
        required.sort();
        schema["required"] = json!(required);
    }
    schema
}

/// Every single value may also be a string, because it may come from `${NAME}`.
fn value_schema(kind: Kind) -> Value {
    match kind {
        Kind::Text | Kind::Path | Kind::Selector => {
            json!({"type": ["string", "number", "boolean"]})
        }
        Kind::Flag => json!({"type": ["boolean", "string"]}),
        Kind::Number(min, max) => {
            json!({"type": ["integer", "string"], "minimum": min, "maximum": max})
        }
        Kind::Size(..) | Kind::Duration | Kind::DurationOrForever => json!({"type": "string"}),
        Kind::Choice(names) => {
            json!({"anyOf": [{"enum": names}, {"type": "string", "pattern": r"\$\{"}]})
        }
        Kind::Any => json!({}),
        Kind::List(element) => {
            let element = value_schema(*element);
            json!({"anyOf": [{"type": "array", "items": element}, element]})
        }
        Kind::Map(value) => {
            json!({"type": "object", "additionalProperties": value_schema(*value)})
        }
        Kind::Table(keys) => table_schema(keys),
        Kind::TextOrTable(keys) => {
            json!({"anyOf": [value_schema(Kind::Text), table_schema(keys)]})
        }
    }
}

/// Returns a key's default, with the type that a user would give it in the file.
pub(super) fn default_as_json(key: &Key) -> Option<Value> {
    match (key.when_absent, key.kind) {
        (WhenAbsent::Default(text), Kind::Flag | Kind::Number(..)) => text.parse().ok(),
        (WhenAbsent::Default(text), _) => Some(json!(text)),
        (WhenAbsent::DefaultList(texts), _) => Some(json!(texts)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::{config, report};

    /// Returns a value that has every key which is declared under `kind`.
    fn with_every_key(kind: Kind) -> Value {
        match kind {
            Kind::Table(keys) | Kind::TextOrTable(keys) => {
                let mut table = Map::new();
                for key in keys {
                    assert!(!key.description.is_empty(), "describe {}", key.name);
                    let earlier = table.insert(key.name.to_owned(), with_every_key(key.kind));
                    assert!(earlier.is_none(), "{} is declared twice", key.name);
                }
                Value::Object(table)
            }
            Kind::Map(value) => json!({"NAME": with_every_key(*value)}),
            Kind::List(element) => json!([with_every_key(*element)]),
            _ => json!("1"),
        }
    }

    /// A key that nothing reads is reported as unknown. Reading a key that is not declared, or
    /// reading it as another kind, panics. Complaints about the values do not matter here.
    #[test]
    fn every_declared_key_is_read_and_every_key_that_is_read_is_declared() {
        let source = toml::to_string(&with_every_key(Kind::Table(KEYS))).unwrap();
        let report = report(&source);
        assert!(!report.contains("not valid TOML"), "{report}");
        assert!(!report.contains("unknown key"), "{report}");
    }

    /// Writes each default into the tables that `value` has, and returns how many it wrote.
    fn write_defaults(kind: Kind, value: &mut Value) -> usize {
        let mut count = 0;
        match (kind, value) {
            (Kind::Table(keys), Value::Object(table)) => {
                for key in keys {
                    if let Some(default) = default_as_json(key) {
                        table.insert(key.name.to_owned(), default);
                        count += 1;
                    } else if let Some(inner) = table.get_mut(key.name) {
                        count += write_defaults(key.kind, inner);
                    }
                }
            }
            (Kind::Map(kind), Value::Object(table)) => {
                for inner in table.values_mut() {
                    count += write_defaults(*kind, inner);
                }
            }
            (Kind::List(kind), Value::Array(elements)) => {
                for inner in elements {
                    count += write_defaults(*kind, inner);
                }
            }
            _ => {}
        }
        count
    }

    /// Prints a configuration, without the fields that depend on how its file is written.
    fn printed_settings(file: &Value) -> Vec<String> {
        let printed = format!("{:#?}", config(&toml::to_string(file).unwrap()));
        let mut lines = printed.lines();
        let mut kept = Vec::new();
        while let Some(line) = lines.next() {
            if line.ends_with("Offset(") {
                lines.next();
            } else if !line.contains("fingerprint") && !line.contains("is_listen_set") {
                kept.push(line.to_owned());
            }
        }
        kept
    }

    #[test]
    fn writing_out_the_declared_defaults_changes_nothing() {
        let mut file = json!({
            "queues": {"NAME": {"retry": {}, "bindings": [{"exchange": "e"}]}},
            "plugins": {"NAME": {"path": "a.wasm", "allow": {}}},
            "databases": {"NAME": {"url": "postgres://host/own"}},
            "categories": {"NAME": {}},
            "routes": [{"queue": "NAME", "task_type": "*", "handler": "NAME", "breaker": {}}],
        });
        for key in KEYS.iter().filter(|key| matches!(key.kind, Kind::Table(_))) {
            file[key.name] = json!({});
        }
        let without_defaults = printed_settings(&file);
        let count = write_defaults(Kind::Table(KEYS), &mut file);
        assert_eq!(printed_settings(&file), without_defaults);
        assert!(count > 50, "{count}");
    }
}
