//! The keys as docs/configuration.md gives them.

use std::path::Path;

pub struct Row {
    /// With `NAME` for a key of the user's own, and no indexes.
    pub path: String,
    /// As it is written in TOML.
    pub default: Option<String>,
    pub meaning: String,
}

pub fn text() -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/configuration.md"))
        .unwrap()
}

pub fn rows() -> Vec<Row> {
    let quoted = |cell: &str| {
        cell.split('`')
            .skip(1)
            .step_by(2)
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let mut rows = Vec::new();
    for part in text().split("\n## `").skip(1) {
        let table = part.split('`').next().unwrap().trim_matches(['[', ']']);
        for line in part.lines().filter(|line| line.starts_with("| `")) {
            let cells: Vec<_> = line.split('|').map(str::trim).collect();
            let is_literal = cells[2]
                .split('`')
                .step_by(2)
                .all(|between| ["", ", "].contains(&between));
            let mut defaults = quoted(cells[2]).into_iter().filter(|_| is_literal);
            rows.extend(quoted(cells[1]).into_iter().map(|key| Row {
                path: format!("{table}.{key}"),
                default: defaults.next(),
                meaning: without_links(cells[3]),
            }));
        }
    }
    rows
}

fn without_links(text: &str) -> String {
    let Some((before, after)) = text.split_once("](") else {
        return text.to_owned();
    };
    let (start, words) = before.rsplit_once('[').unwrap();
    format!(
        "{start}{words}{}",
        without_links(after.split_once(')').unwrap().1)
    )
}
