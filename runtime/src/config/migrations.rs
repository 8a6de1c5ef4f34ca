//! Reads a database's migrations from a folder of `.sql` files.

use std::{fmt::Display, path::Path};

use crate::model::text;

/// One SQL script that creates or changes a database's tables.
#[derive(Clone, Debug, PartialEq)]
pub struct Migration {
    /// The file's name, without the engine and `.sql`.
    pub name: String,
    pub script: String,
    /// `None` means that the script is for every engine.
    only_for: Option<Engine>,
}

/// A kind of database server or library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Engine {
    Postgres,
    Sqlite,
    SqlServer,
}

/// Returns the migrations that an engine runs. Its own file replaces a general one of that name.
pub(super) fn for_engine(all: &[Migration], engine: Engine) -> impl Iterator<Item = &Migration> {
    all.chunk_by(|a, b| a.name == b.name)
        .filter_map(move |files| {
            let file_for = |wanted| files.iter().find(|file| file.only_for == wanted);
            file_for(Some(engine)).or(file_for(None))
        })
}

/// Returns the migrations in `folder`, in order. An error is a message that follows the key's name.
pub(super) fn read_folder(folder: &Path) -> Result<Vec<Migration>, String> {
    let mut migrations = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(|error| unreadable(folder, error))? {
        let path = entry.map_err(|error| unreadable(folder, error))?.path();
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let Some((name, only_for)) = parse_file_name(&file_name) else {
            continue;
        };
        let script = read_script(&path)?;
        // A migration that its author has only begun must not be recorded as applied.
        if has_statement(&script) {
            migrations.push(Migration {
                name: name.to_owned(),
                script,
                only_for,
            });
        }
    }
    if migrations.is_empty() {
        let folder = folder.display();
        return Err(format!("has no .sql file with a statement in it: {folder}"));
    }
    migrations.sort_by_cached_key(|migration| {
        let name = migration.name.clone();
        (version(&name), name, migration.only_for)
    });
    for pair in migrations.windows(2) {
        if pair[0].name == pair[1].name && pair[0].only_for == pair[1].only_for {
            return Err(format!("has {} twice for the same engine", pair[0].name));
        }
    }
    Ok(migrations)
}

fn read_script(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| unreadable(path, error))?;
    let script = text::decode_file(&bytes).map_err(|why| unreadable(path, why))?;
    let script = without_psql_guards(&text::with_line_feeds(&script));
    if script.contains('\0') {
        let why = "it has a zero byte, at which SQLite would stop";
        return Err(unreadable(path, why));
    }
    Ok(script.trim().to_owned())
}

fn unreadable(path: &Path, why: impl Display) -> String {
    format!("cannot be read: {}: {why}", path.display())
}

fn has_statement(script: &str) -> bool {
    let mut lines = script.lines().map(str::trim);
    lines.any(|line| !line.is_empty() && !line.starts_with("--"))
}

/// Removes the lines `\restrict KEY` and `\unrestrict KEY`, which `pg_dump` puts around its script.
/// Only `psql` understands them, and the key is random.
fn without_psql_guards(script: &str) -> String {
    let lines = script.split_inclusive('\n');
    lines.filter(|line| !is_psql_guard(line)).collect()
}

fn is_psql_guard(line: &str) -> bool {
    let key = line
        .strip_prefix("\\restrict ")
        .or_else(|| line.strip_prefix("\\unrestrict "));
    key.is_some_and(|key| key.trim().bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

/// Returns a migration's name and its engine, or `None` if the file is not a migration.
fn parse_file_name(file_name: &str) -> Option<(&str, Option<Engine>)> {
    let (stem, extension) = file_name.rsplit_once('.')?;
    let is_hidden = stem.starts_with('.');
    // Other tools keep the scripts that undo migrations in the same folder.
    let is_undo_script = stem.split('.').any(|part| part == "down");
    if !extension.eq_ignore_ascii_case("sql") || is_hidden || is_undo_script {
        return None;
    }
    match stem.rsplit_once('.') {
        Some((name, "sqlite")) => Some((name, Some(Engine::Sqlite))),
        Some((name, "postgres" | "postgresql")) => Some((name, Some(Engine::Postgres))),
        Some((name, "sqlserver" | "mssql")) => Some((name, Some(Engine::SqlServer))),
        _ => Some((stem, None)),
    }
}

/// Returns the numbers at the start of a name, so that 2 sorts before 10, and V1.2 before V1.10.
fn version(name: &str) -> Vec<u128> {
    name.trim_start_matches(['V', 'v'])
        .split(['.', '_', '-'])
        .map_while(|part| part.parse().ok())
        .collect()
}
