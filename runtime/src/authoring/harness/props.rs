//! A scene's files, keys and databases. They last as long as the scene.

use std::{
    collections::BTreeMap,
    path::{Component, Path},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Error, Result, bail, ensure};

use super::{Files, Scene, Stage};
use crate::{
    config,
    config::{DatabaseUrl, Mount, Route},
    engine::route::Identity,
    model::{Task, now_ms},
    plugins::sandbox::{Backends, Effects, Export, Plugin},
    storage::{
        databases::{Answer, Database, Session, SqlError},
        store::{KeyWrites, Scope, Store, Stored},
    },
};

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Props<'a> {
    stage: &'a Stage,
    store: Arc<Store>,
    mounts: BTreeMap<String, Mount>,
    databases: BTreeMap<String, Arc<Database>>,
    /// Transactions on live databases, which go from run to run and are never committed.
    open: BTreeMap<String, Session>,
    has_keys: bool,
    unset: Vec<String>,
    /// The tracked tasks that have succeeded, each by its type, partner and key.
    pub processed: Vec<(Identity, Vec<String>)>,
    folder: tempfile::TempDir,
}

impl<'a> Props<'a> {
    pub async fn new(stage: &'a Stage, scene: &Scene) -> Result<Self> {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let store = Arc::new(Store::new(&DatabaseUrl::Sqlite(
            folder.path().join("store.db"),
        ))?);
        let (mounts, databases, open) = Default::default();
        let mut props = Self {
            stage,
            store,
            mounts,
            databases,
            open,
            has_keys: false,
            unset: scene.unset.clone(),
            processed: Vec::new(),
            folder,
        };
        for ((name, files), number) in scene.files.iter().zip(0..) {
            let is_granted = stage
                .config
                .plugins
                .values()
                .any(|plugin| plugin.allow.files.contains_key(name));
            ensure!(
                is_granted,
                "files.{name} is a mount that no plugin has in allow.files"
            );
            let base = match files {
                Files::Folder(folder) => {
                    ensure!(
                        folder.is_dir(),
                        "files.{name}: there is no folder {}",
                        folder.display()
                    );
                    folder.clone()
                }
                Files::Contents(contents) => {
                    let base = props.folder.path().join(format!("mount-{number}"));
                    write_all(&base, contents)
                        .with_context(|| format!("files.{name}"))
                        .map(|()| base)?
                }
            };
            props.mounts.insert(
                name.clone(),
                Mount {
                    base,
                    template: ".".to_owned(),
                },
            );
        }
        for (database, statements) in &scene.sql {
            for sql in statements {
                props.ask(Some(database), sql).await?;
            }
        }
        Ok(props)
    }

    /// The plugin, with the scene's folders in place of those that it is granted.
    pub fn cast(
        &self,
        route: &Route,
        cast: Option<&config::Plugin>,
        role: Export,
    ) -> Result<Option<Plugin>> {
        let player =
            tokio::task::block_in_place(|| self.stage.player(&route.handler.plugin, cast, role))?;
        Ok(player.map(|(mut plugin, code)| {
            for (name, mount) in &mut plugin.allow.files {
                *mount = self.mounts.get(name).unwrap_or(mount).clone();
            }
            plugin.settings.retain(|name, _| !self.unset.contains(name));
            plugin.secrets.retain(|name, _| !self.unset.contains(name));
            let backends = Backends {
                store: self.store.clone(),
                databases: Vec::new(),
            };
            Plugin::new(Arc::new(plugin), code, self.stage.config.limits, backends)
        }))
    }

    /// Before the scene's first run.
    pub async fn set_keys(
        &mut self,
        plugin: &Plugin,
        task: &Task,
        keys: &BTreeMap<String, String>,
    ) -> Result<()> {
        if !plugin.config.allow.kv || std::mem::replace(&mut self.has_keys, true) {
            return Ok(());
        }
        let write = |(name, value): (&String, &String)| {
            (
                name.clone(),
                Some(Stored {
                    value: value.clone().into(),
                    ttl_ms: None,
                }),
            )
        };
        let scope = Scope::of(&plugin.config.name, task.partner.as_deref());
        Ok(self
            .store
            .write_keys(
                &KeyWrites {
                    scope,
                    writes: keys.iter().map(write).collect(),
                },
                now_ms(),
            )
            .await?)
    }

    pub async fn sessions(&mut self, plugin: &Plugin) -> Result<Vec<Session>> {
        let mut sessions = Vec::new();
        for name in &plugin.config.allow.sql {
            sessions.push(self.session(name, plugin.config.timeout).await?);
        }
        Ok(sessions)
    }

    /// Leaves a run's rows and keys for what follows in the scene. The inner error is the run's.
    pub async fn keep(
        &mut self,
        Effects { sessions, keys, .. }: Effects,
    ) -> Result<Result<(), SqlError>> {
        for session in sessions {
            if let Err(error) = self.keep_rows(session).await {
                return Ok(Err(error));
            }
        }
        if !keys.writes.is_empty() {
            self.store.write_keys(&keys, now_ms()).await?;
        }
        Ok(Ok(()))
    }

    pub async fn ask(&mut self, database: Option<&str>, sql: &str) -> Result<Answer> {
        let configured: Vec<_> = self.stage.config.databases.keys().collect();
        let name = match (database, &configured[..]) {
            (Some(name), _) => name,
            (None, [only]) => only,
            (None, _) => bail!("name the `database` for: {sql}"),
        };
        let mut session = self.session(name, STATEMENT_TIMEOUT).await?;
        let answer = session
            .run(sql.to_owned(), Vec::new(), true)
            .await
            .with_context(|| format!("`{sql}`"))?;
        Ok(self.keep_rows(session).await.map(|()| answer)?)
    }

    async fn keep_rows(&mut self, session: Session) -> Result<(), SqlError> {
        if !self.stage.live_databases {
            return session.commit().await;
        }
        self.open.insert(session.name().to_owned(), session);
        Ok(())
    }

    async fn session(&mut self, name: &str, timeout: Duration) -> Result<Session> {
        if let Some(open) = self.open.remove(name) {
            return Ok(open);
        }
        let database = match self.databases.get(name) {
            Some(database) => database.clone(),
            None => self.connect(name).await?,
        };
        self.databases.insert(name.to_owned(), database.clone());
        Ok(database.reserve(timeout).await)
    }

    async fn connect(&self, name: &str) -> Result<Arc<Database>> {
        let Stage {
            config,
            live_databases,
            ..
        } = self.stage;
        let configured = config
            .databases
            .get(name)
            .with_context(|| format!("there is no [databases.{name}]"))?;
        let scratch = self
            .folder
            .path()
            .join(format!("database-{}.db", self.databases.len()));
        // A rehearsal changes nothing that lasts, a schema included.
        let wanted = if *live_databases {
            configured.unmigrated()
        } else {
            configured.at(DatabaseUrl::Sqlite(scratch))
        };
        let database = Database::new(Arc::new(wanted), &config.limits, &[]).map_err(Error::msg)?;
        match database.prepare().await {
            Err(error) if !live_databases && !matches!(configured.url, DatabaseUrl::Sqlite(_)) => {
                bail!("{error}; this is an empty SQLite file, unless you give --live-databases")
            }
            prepared => Ok(prepared.map(|()| database)?),
        }
    }
}

fn write_all(base: &Path, contents: &BTreeMap<String, String>) -> Result<()> {
    std::fs::create_dir(base)?;
    for (name, text) in contents {
        let is_inside = Path::new(name)
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_inside, "\"{name}\" is not a path inside the mount");
        let path = base.join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(base))?;
        std::fs::write(path, text).with_context(|| format!("cannot write \"{name}\""))?;
    }
    Ok(())
}
