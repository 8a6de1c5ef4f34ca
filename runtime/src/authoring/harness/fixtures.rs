//! A test case's files, keys and databases. They last until the case ends.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Error, Result, bail, ensure};

use super::{Files, Harness, TestCase};
use crate::{
    config::{self, DatabaseUrl},
    model::now_ms,
    plugins::{Backends, Plugin, capabilities::files::Mount, sandbox::Code},
    storage::{
        databases::{Database, QueryResult},
        store::{KeyScope, KeyValue, KeyWrites, Store},
    },
};

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

/// What stands in for the host's folders, store and databases during one test case.
pub struct Fixtures<'a> {
    pub harness: &'a Harness,
    /// Holds the case's keys and trackers.
    pub store: Arc<Store>,
    mounts: BTreeMap<String, Mount>,
    databases: BTreeMap<String, Arc<Database>>,
    /// The case's keys, until the first plugin that may keep keys has been given them.
    initial_keys: BTreeMap<String, String>,
    unset: Vec<String>,
    folder: tempfile::TempDir,
}

impl<'a> Fixtures<'a> {
    pub async fn new(harness: &'a Harness, case: &TestCase) -> Result<Self> {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let store = Store::new(&DatabaseUrl::Sqlite(folder.path().join("store.db")))?;
        let mut fixtures = Self {
            harness,
            store: Arc::new(store),
            mounts: BTreeMap::new(),
            databases: BTreeMap::new(),
            initial_keys: case.keys.clone(),
            unset: case.unset.clone(),
            folder,
        };
        for (name, files) in &case.files {
            let mount = Mount {
                base: fixtures.mount_folder(name, files)?,
                template: ".".to_owned(),
            };
            fixtures.mounts.insert(name.clone(), mount);
        }
        for (database, statements) in &case.sql {
            for sql in statements {
                fixtures.query(Some(database), sql).await?;
            }
        }
        Ok(fixtures)
    }

    /// Returns a plugin that runs `code` with the case's folders, settings and databases.
    pub fn plugin(&self, configured: &config::Plugin, code: Arc<Code>) -> Plugin {
        let mut config = configured.clone();
        for (name, mount) in &mut config.allow.files {
            if let Some(fixture) = self.mounts.get(name) {
                *mount = fixture.clone();
            }
        }
        config.settings.retain(|name, _| !self.unset.contains(name));
        config.secrets.retain(|name, _| !self.unset.contains(name));
        let granted = config.allow.sql.iter();
        let backends = Backends {
            store: self.store.clone(),
            databases: granted
                .filter_map(|name| self.databases.get(name).cloned())
                .collect(),
        };
        Plugin::new(Arc::new(config), code, self.harness.config.limits, backends)
    }

    /// Opens the databases that a handler is granted, and stores the case's keys for it.
    pub async fn prepare_for(
        &mut self,
        plugin: &config::Plugin,
        partner: Option<&str>,
    ) -> Result<()> {
        for name in &plugin.allow.sql {
            self.database(name).await?;
        }
        if plugin.allow.kv && !self.initial_keys.is_empty() {
            let mut keys = KeyWrites {
                scope: KeyScope::of(&plugin.name, partner),
                writes: BTreeMap::new(),
            };
            for (name, value) in std::mem::take(&mut self.initial_keys) {
                let stored = KeyValue {
                    value: value.into(),
                    ttl_ms: None,
                };
                keys.writes.insert(name, Some(stored));
            }
            self.store.write_keys(&keys, now_ms()).await?;
        }
        Ok(())
    }

    /// Runs one of the case's own statements. `database` may be `None` if there is only one.
    pub async fn query(&mut self, database: Option<&str>, sql: &str) -> Result<QueryResult> {
        let configured: Vec<_> = self.harness.config.databases.keys().collect();
        let name = match (database, &configured[..]) {
            (Some(name), _) => name,
            (None, [only]) => only,
            (None, _) => bail!("name the `database` for: {sql}"),
        };
        let mut session = self.database(name).await?.reserve(STATEMENT_TIMEOUT).await;
        let answer = session.run(sql.to_owned(), Vec::new(), true).await;
        let answer = answer.with_context(|| format!("`{sql}`"))?;
        session.commit().await?;
        Ok(answer)
    }

    fn mount_folder(&self, name: &str, files: &Files) -> Result<PathBuf> {
        let mut plugins = self.harness.config.plugins.values();
        ensure!(
            plugins.any(|plugin| plugin.allow.files.contains_key(name)),
            "files.{name} is a mount that no plugin has in allow.files"
        );
        match files {
            Files::Folder(folder) => {
                let path = folder.display();
                ensure!(folder.is_dir(), "files.{name}: there is no folder {path}");
                Ok(folder.clone())
            }
            Files::Contents(contents) => {
                let number = self.mounts.len();
                let folder = self.folder.path().join(format!("mount-{number}"));
                write_files(&folder, contents).with_context(|| format!("files.{name}"))?;
                Ok(folder)
            }
        }
    }

    async fn database(&mut self, name: &str) -> Result<Arc<Database>> {
        if let Some(database) = self.databases.get(name) {
            return Ok(database.clone());
        }
        let database = self.open_database(name).await?;
        self.databases.insert(name.to_owned(), database.clone());
        Ok(database)
    }

    async fn open_database(&self, name: &str) -> Result<Arc<Database>> {
        let config = &self.harness.config;
        let Some(configured) = config.databases.get(name) else {
            bail!("there is no [databases.{name}]");
        };
        if self.harness.live_databases {
            // A test changes nothing that lasts, so it does not migrate the schema either.
            let unmigrated = Arc::new(configured.unmigrated());
            let database = Database::never_committing(unmigrated, &config.limits);
            let database = database.map_err(Error::msg)?;
            database.prepare().await?;
            return Ok(database);
        }

        let number = self.databases.len();
        let file = self.folder.path().join(format!("database-{number}.db"));
        let scratch = Arc::new(configured.at(DatabaseUrl::Sqlite(file)));
        let database = Database::new(scratch, &config.limits, &[]).map_err(Error::msg)?;
        match database.prepare().await {
            Ok(()) => Ok(database),
            Err(error) if matches!(configured.url, DatabaseUrl::Sqlite(_)) => Err(error.into()),
            Err(error) => {
                bail!("{error}; this is an empty SQLite file, unless you give --live-databases")
            }
        }
    }
}

fn write_files(folder: &Path, contents: &BTreeMap<String, String>) -> Result<()> {
    std::fs::create_dir(folder)?;
    for (name, text) in contents {
        let mut parts = Path::new(name).components();
        let is_inside = parts.all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_inside, "\"{name}\" is not a path inside the mount");
        let path = folder.join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(folder))?;
        std::fs::write(path, text).with_context(|| format!("cannot write \"{name}\""))?;
    }
    Ok(())
}
