//! The shape of the host's source, as docs/architecture.md describes it.

use std::collections::BTreeSet;

use crate::support::*;

/// The host's modules, from the top down. A module may import only those in later rows.
const LAYERS: [&[&str]; 15] = [
    &["main"],
    &["cli"],
    &["admin", "authoring"],
    &["host"],
    &["queues", "alerts", "releases", "sources", "access"],
    &["dlq"],
    &["history"],
    &["engine", "rabbitmq"],
    &["plugins"],
    &["storage", "mail"],
    &["letters", "tls"],
    &["config", "supervisor"],
    &["telemetry"],
    &["model"],
    &["backoff", "resources", "file_stamp", "fuzz"],
];

/// Each capability declares its own grant, so this file reads the list of them.
const UPWARD_IMPORT: (&str, &str) = ("config/plugins.rs", "plugins");

/// A source file's path under runtime/src, and its code without comments or unit tests.
struct Source {
    path: String,
    code: String,
}

impl Source {
    fn module(&self) -> &str {
        self.path.split(['/', '.']).next().unwrap()
    }

    /// Returns the top-level modules that the file names after `crate::`.
    fn imports(&self) -> BTreeSet<String> {
        let mut modules = BTreeSet::new();
        for rest in self.code.split("crate::").skip(1) {
            let Some(list) = rest.strip_prefix('{') else {
                modules.insert(first_word(rest));
                continue;
            };
            modules.insert(first_word(list));
            let mut depth = 0;
            for (index, character) in list.char_indices() {
                match character {
                    '{' => depth += 1,
                    '}' if depth == 0 => break,
                    '}' => depth -= 1,
                    ',' if depth == 0 => drop(modules.insert(first_word(&list[index + 1..]))),
                    _ => {}
                }
            }
        }
        modules.retain(|module| !module.is_empty() && module != self.module());
        modules
    }
}

fn first_word(text: &str) -> String {
    let characters = text.trim_start().chars();
    characters
        .take_while(|c| c.is_alphanumeric() || *c == '_')
        .collect()
}

fn sources() -> Vec<Source> {
    let folder = root().join("runtime/src");
    let mut sources = Vec::new();
    for entry in walkdir::WalkDir::new(&folder).sort_by_file_name() {
        let entry = entry.unwrap();
        let path = entry
            .path()
            .strip_prefix(&folder)
            .unwrap()
            .to_str()
            .unwrap();
        if !path.ends_with(".rs") || path.contains("tests") {
            continue;
        }
        let text = std::fs::read_to_string(entry.path()).unwrap();
        let before_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = before_tests.lines();
        let code: Vec<_> = lines
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect();
        sources.push(Source {
            path: path.to_owned(),
            code: code.join("\n"),
        });
    }
    sources
}

fn layer(module: &str) -> usize {
    let row = LAYERS.iter().position(|row| row.contains(&module));
    row.unwrap_or_else(|| panic!("add the module {module} to LAYERS"))
}

fn files_that_contain(text: &str) -> Vec<String> {
    let matching = sources()
        .into_iter()
        .filter(|source| source.code.contains(text));
    matching.map(|source| source.path).collect()
}

#[test]
fn imports_point_down() {
    let mut upward = Vec::new();
    for source in sources() {
        for import in source.imports() {
            if layer(&import) <= layer(source.module()) {
                upward.push((source.path.clone(), import));
            }
        }
    }
    let (file, module) = UPWARD_IMPORT;
    assert_eq!(upward, [(file.to_owned(), module.to_owned())]);
}

#[test]
fn each_large_library_is_named_in_one_folder() {
    for (library, folder) in [
        ("lapin::", "rabbitmq/"),
        ("wasmtime::", "plugins/"),
        ("rusqlite::", "storage/"),
        ("tiberius::", "storage/"),
        ("axum::", "admin/"),
        ("object_store::", "storage/"),
        ("jsonwebtoken::", "access/"),
    ] {
        let (inside, outside): (Vec<_>, Vec<_>) = files_that_contain(library)
            .into_iter()
            .partition(|path| path.starts_with(folder));
        assert!(
            !inside.is_empty() && outside.is_empty(),
            "{library} is in {outside:?}"
        );
    }
}

#[test]
fn only_the_engine_runs_a_handler_or_a_classifier() {
    // The plugin's own file passes each call on to its instance.
    assert_eq!(
        files_that_contain(".handle("),
        ["engine/run.rs", "plugins/plugin.rs"]
    );
    assert_eq!(
        files_that_contain(".classify("),
        ["engine/execute.rs", "plugins/plugin.rs"]
    );
}
