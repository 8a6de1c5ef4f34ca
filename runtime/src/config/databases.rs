//! `[databases.NAME]`: a database that plugins can be granted, and its migrations.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{DatabaseUrl, item::Item, section::Section};
use crate::model::text;

#[derive(Clone, Debug, PartialEq)]
pub struct Database {
    pub name: String,
    pub url: DatabaseUrl,
    /// How many runs may use it at once. SQLite takes one, whatever this says.
    pub connections: usize,
    pub migrations_folder: Option<PathBuf>,
    migrations: Vec<Migration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Migration {
    /// Its file's name, without the endings.
    pub name: String,
    pub script: String,
    only_for: Option<&'static str>,
}

/// The configured databases, by their names.
pub type Databases = BTreeMap<String, Arc<Database>>;

impl Database {
    /// Returns how many runs can use the database at once.
    pub fn pool_size(&self) -> usize {
        match self.url {
            DatabaseUrl::Sqlite(_) => 1,
            DatabaseUrl::Postgres { .. } => self.connections,
        }
    }

    /// Another database with the same migrations.
    pub fn at(&self, url: DatabaseUrl) -> Self {
        Self {
            url,
            ..self.clone()
        }
    }

    /// The same database, to be taken as it is.
    pub fn unmigrated(&self) -> Self {
        Self {
            migrations: Vec::new(),
            ..self.clone()
        }
    }

    /// Those for its engine, in order.
    pub fn migrations(&self) -> impl Iterator<Item = &Migration> {
        let engine = if matches!(self.url, DatabaseUrl::Sqlite(_)) {
            "sqlite"
        } else {
            "postgres"
        };
        self.migrations
            .iter()
            .filter(move |migration| migration.only_for.is_none_or(|only| only == engine))
    }
}

pub(super) fn read(section: &Section, store: &DatabaseUrl) -> BTreeMap<String, Arc<Database>> {
    let mut databases: BTreeMap<String, Arc<Database>> = BTreeMap::new();
    for (name, item) in section.entries() {
        let section = item.section();
        let written = section.require("url", &format!("\"sqlite:state/{name}.db\""));
        let url = DatabaseUrl::read(&section, &format!("state/{name}.db"));
        let is_same_file = |other: &&Arc<Database>| {
            matches!(url, DatabaseUrl::Sqlite(_)) && other.url.is_same(&url)
        };
        match (written, databases.values().find(is_same_file)) {
            (Some(item), _) if url.is_same(store) => item.refuse(
                "is the host's own store",
                "plugins need a database, or a PostgreSQL user, of their own",
            ),
            (Some(item), Some(other)) => item.refuse(
                format!("is also databases.{}", other.name),
                "SQLite has one writer: give a file one name",
            ),
            _ => Some(()),
        };
        let folder = section
            .get("migrations")
            .and_then(|item| Some((item.path()?, item)));
        let migrations = folder.as_ref().and_then(|(folder, item)| {
            migrations(folder).map_or_else(
                |why| item.refuse(why, "name a folder of files like 001_tables.sql"),
                Some,
            )
        });
        let database = Database {
            name: name.to_owned(),
            url,
            connections: section
                .read("connections", |item| item.number(1..=4096))
                .unwrap_or(16),
            migrations_folder: folder.map(|(folder, _)| folder),
            migrations: migrations.unwrap_or_default(),
        };
        databases.insert(name.to_owned(), Arc::new(database));
    }
    databases
}

/// Looks up a name in a plugin's `allow.sql`.
pub fn find(item: &Item, databases: &BTreeMap<String, Arc<Database>>) -> Option<String> {
    match item.text()? {
        name if databases.contains_key(&name) => Some(name),
        name => {
            let problem = item.problem(format!(
                "names the database \"{name}\", which is not configured"
            ));
            item.report(
                problem
                    .hint(format!("add [databases.{name}]"))
                    .suggest(&name, databases.keys().map(|key| &**key)),
            )
        }
    }
}

fn migrations(folder: &Path) -> Result<Vec<Migration>, String> {
    let unreadable =
        |path: &Path, why: String| format!("cannot be read: {}: {why}", path.display());
    let mut migrations = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(|error| unreadable(folder, error.to_string()))? {
        let path = entry
            .map_err(|error| unreadable(folder, error.to_string()))?
            .path();
        let Some((name, only_for)) =
            name_of(&path.file_name().unwrap_or_default().to_string_lossy())
        else {
            continue;
        };
        let bytes = std::fs::read(&path).map_err(|error| unreadable(&path, error.to_string()))?;
        let script = text::decode_file(&bytes).map_err(|why| unreadable(&path, why))?;
        let script = without_psql_guards(&text::with_line_feeds(&script))
            .trim()
            .to_owned();
        if script.contains('\0') {
            return Err(unreadable(
                &path,
                "it has a zero byte, at which SQLite would stop".to_owned(),
            ));
        }
        // One that has only been started must not be recorded as applied.
        if !script
            .lines()
            .all(|line| line.trim().is_empty() || line.trim_start().starts_with("--"))
        {
            migrations.push(Migration {
                name,
                script,
                only_for,
            });
        }
    }
    migrations.sort_by_cached_key(|migration| {
        (
            numbers_in(&migration.name),
            migration.name.clone(),
            migration.only_for,
        )
    });
    match migrations
        .windows(2)
        .find(|pair| pair[0].name == pair[1].name && pair[0].only_for.is_none())
    {
        Some(pair) => Err(format!(
            "has {} twice; if one file is for an engine, each must be",
            pair[0].name
        )),
        None if migrations.is_empty() => Err(format!(
            "has no .sql file with a statement in it: {}",
            folder.display()
        )),
        None => Ok(migrations),
    }
}

/// `pg_dump` wraps its script in `\restrict KEY` and `\unrestrict KEY`. Only `psql` knows them, and the key is random.
fn without_psql_guards(script: &str) -> String {
    let is_guard = |line: &str| {
        let key = line
            .strip_prefix("\\restrict ")
            .or_else(|| line.strip_prefix("\\unrestrict "));
        key.is_some_and(|key| key.trim().bytes().all(|byte| byte.is_ascii_alphanumeric()))
    };
    script
        .split_inclusive('\n')
        .filter(|line| !is_guard(line))
        .collect()
}

/// A migration's name and its engine. Other tools keep scripts that undo a migration in the same folder.
fn name_of(file: &str) -> Option<(String, Option<&'static str>)> {
    let stem = file
        .rsplit_once('.')
        .filter(|(_, ending)| ending.eq_ignore_ascii_case("sql"))?
        .0;
    match stem.rsplit_once('.') {
        _ if stem.starts_with('.') || stem.split('.').any(|part| part == "down") => None,
        Some((name, "sqlite")) => Some((name.to_owned(), Some("sqlite"))),
        Some((name, "postgres" | "postgresql")) => Some((name.to_owned(), Some("postgres"))),
        _ => Some((stem.to_owned(), None)),
    }
}

/// The version at a name's start, so that 2 comes before 10 and V1.2 before V1.10.
fn numbers_in(name: &str) -> Vec<u128> {
    name.trim_start_matches(['V', 'v'])
        .split(['.', '_', '-'])
        .map_while(|part| part.parse().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrations_are_in_the_order_of_their_numbers_and_of_one_engine() {
        let folder = tempfile::tempdir().unwrap();
        for file in [
            "10_c.SQL",
            "2_b.sqlite.sql",
            "2_b.postgres.sql",
            "1_a.up.sql",
            "1_a.down.sql",
            "._1.sql",
            "x.md",
        ] {
            std::fs::write(folder.path().join(file), format!("\u{feff}SQL {file}\r\n")).unwrap();
        }
        std::fs::write(folder.path().join("3_begun.sql"), "-- To do\n\n").unwrap();
        let database = Database {
            name: "d".into(),
            url: DatabaseUrl::Sqlite("d.db".into()),
            connections: 1,
            migrations_folder: None,
            migrations: migrations(folder.path()).unwrap(),
        };
        let found: Vec<_> = database
            .migrations()
            .map(|one| format!("{} {}", one.name, one.script))
            .collect();
        assert_eq!(
            found,
            [
                "1_a.up SQL 1_a.up.sql",
                "2_b SQL 2_b.sqlite.sql",
                "10_c SQL 10_c.SQL"
            ]
        );
        std::fs::write(folder.path().join("4.sql"), "SQL\0SQL").unwrap();
        assert!(
            migrations(folder.path())
                .unwrap_err()
                .contains("4.sql: it has a zero byte")
        );
    }
}
