//! `[databases.NAME]`: a database that plugins can be granted.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use super::{
    DatabaseUrl, Migration,
    item::Item,
    key::{Key, Kind},
    migrations::{self, Engine},
    section::Section,
    tls,
};

pub(super) const KEYS: &[Key] = &[
    // `Database::read` requires this key itself, because its hint has the database's name in it.
    // The released JSON Schema accepts a table without the key, so this one does too.
    Key::new("url", Kind::Text)
        .default_note("required")
        .description(
            "A SQLite file as `sqlite:PATH`, a PostgreSQL database as \
             `postgres://user:password@host/database`, or a SQL Server database as \
             `sqlserver://user:password@host/database` or `Server=…;Database=…`.",
        ),
    tls::CA_FILE,
    tls::CERT_FILE,
    tls::KEY_FILE,
    Key::new("migrations", Kind::Path)
        .description("A folder of `.sql` files that create and change the database's tables."),
    Key::new("connections", Kind::Number(1, 4096))
        .default("16")
        .description("How many runs may use the database at once. SQLite always allows only one."),
];

/// A database that plugins can be granted.
#[derive(Clone, Debug, PartialEq)]
pub struct Database {
    pub name: String,
    pub url: DatabaseUrl,
    /// The configured number. [`Database::pool_size`] is the number that applies.
    pub connections: usize,
    pub migrations_folder: Option<PathBuf>,
    /// This has the migrations for every engine.
    migrations: Vec<Migration>,
}

/// The configured databases, by their names.
pub type Databases = BTreeMap<String, Arc<Database>>;

impl Database {
    /// Returns how many runs can use the database at once.
    pub fn pool_size(&self) -> usize {
        match self.url {
            DatabaseUrl::Sqlite(_) => 1,
            DatabaseUrl::Postgres { .. } | DatabaseUrl::SqlServer { .. } => self.connections,
        }
    }

    /// Returns a database at another URL, with the same migrations.
    pub fn at(&self, url: DatabaseUrl) -> Self {
        Self {
            url,
            ..self.clone()
        }
    }

    /// Returns the same database with no migrations, so that opening it changes nothing.
    pub fn unmigrated(&self) -> Self {
        Self {
            migrations: Vec::new(),
            ..self.clone()
        }
    }

    /// Returns the migrations for this database's engine, in order.
    pub fn migrations(&self) -> impl Iterator<Item = &Migration> {
        let engine = match self.url {
            DatabaseUrl::Sqlite(_) => Engine::Sqlite,
            DatabaseUrl::Postgres { .. } => Engine::Postgres,
            DatabaseUrl::SqlServer { .. } => Engine::SqlServer,
        };
        migrations::for_engine(&self.migrations, engine)
    }

    fn read(name: &str, section: &Section, store: &DatabaseUrl, earlier: &Databases) -> Self {
        let example_file = format!("state/{name}.db");
        let url_item = section.require("url", &format!("\"sqlite:{example_file}\""));
        let url = DatabaseUrl::read(section)
            .unwrap_or_else(|| DatabaseUrl::Sqlite(section.reader().folder.join(example_file)));
        if let Some(item) = url_item {
            check_is_separate(&item, &url, store, earlier);
        }

        let mut migrations_folder = None;
        let mut migrations = Vec::new();
        if let Some(item) = section.get("migrations")
            && let Some(folder) = item.path()
        {
            match migrations::read_folder(&folder) {
                Ok(found) => migrations = found,
                Err(why) => {
                    item.refuse::<()>(why, "name a folder of files like 001_tables.sql");
                }
            }
            migrations_folder = Some(folder);
        }
        Self {
            name: name.to_owned(),
            url,
            connections: section.read_or_default("connections", Item::number),
            migrations_folder,
            migrations,
        }
    }
}

pub(super) fn read(section: &Section, store: &DatabaseUrl) -> Databases {
    let mut databases = Databases::new();
    for (name, item) in section.entries() {
        let database = Database::read(name, &item.section(), store, &databases);
        databases.insert(name.to_owned(), Arc::new(database));
    }
    databases
}

/// Refuses a URL that names the store, or the SQLite file of an earlier database.
fn check_is_separate(item: &Item, url: &DatabaseUrl, store: &DatabaseUrl, earlier: &Databases) {
    if url.is_same(store) {
        item.refuse::<()>(
            "is the host's own store",
            "plugins need a database, or a PostgreSQL user, of their own",
        );
    } else if matches!(url, DatabaseUrl::Sqlite(_))
        && let Some(other) = earlier.values().find(|other| other.url.is_same(url))
    {
        item.refuse::<()>(
            format!("is also databases.{}", other.name),
            "SQLite has one writer: give a file one name",
        );
    }
}

/// Reads a name in a plugin's `allow.sql`, and refuses it unless it is one of `databases`.
pub fn find(item: &Item, databases: &Databases) -> Option<String> {
    let name = item.text()?;
    if databases.contains_key(&name) {
        return Some(name);
    }
    let complaint = format!("names the database \"{name}\", which is not configured");
    let hint = format!("add [databases.{name}]");
    let problem = item.problem(complaint).hint(hint);
    item.report(problem.suggest(&name, databases.keys().map(String::as_str)))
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
            "2_b.sql",
            "1_a.up.sql",
            "1_a.up.sqlserver.sql",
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
            migrations: migrations::read_folder(folder.path()).unwrap(),
        };
        let found: Vec<_> = database
            .migrations()
            .map(|migration| format!("{} {}", migration.name, migration.script))
            .collect();
        assert_eq!(
            found,
            [
                "1_a.up SQL 1_a.up.sql",
                "2_b SQL 2_b.sqlite.sql",
                "10_c SQL 10_c.SQL"
            ]
        );

        let scripts = migrations::for_engine(&database.migrations, Engine::SqlServer);
        let scripts: Vec<_> = scripts.map(|migration| &migration.script[4..]).collect();
        assert_eq!(scripts, ["1_a.up.sqlserver.sql", "2_b.sql", "10_c.SQL"]);

        std::fs::write(folder.path().join("4.sql"), "SQL\0SQL").unwrap();
        let error = migrations::read_folder(folder.path()).unwrap_err();
        assert!(error.contains("4.sql: it has a zero byte"));
    }
}
