//! Releasing versions of a plugin without touching its file or its grants.
//!
//! The store says which version serves, and every replica follows it.

pub mod canary;
mod compile;
mod follow;
mod trial;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

pub use compile::compile_alone;
use parking_lot::Mutex;
pub use trial::Trial;

use crate::{
    config,
    engine::Scheduler,
    model::now_ms,
    plugins::{
        Plugin,
        registry::{Registry, Snapshot, missing_exports},
        sandbox::Code,
    },
    storage::store::{Basis, Change, FILE, Release, Store, StoreError, Version},
};

pub struct Releases {
    registry: Arc<Registry>,
    scheduler: Arc<Scheduler>,
    store: Arc<Store>,
    /// Compiles take turns.
    compiling: tokio::sync::Mutex<()>,
    /// What each plugin's file and owner were when last looked at. Held while the store is being followed, and never during a compile.
    bases: tokio::sync::Mutex<HashMap<String, Basis>>,
    /// Each plugin whose release this replica cannot serve.
    troubles: Mutex<BTreeMap<String, follow::Trouble>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReleaseError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("plugin {0} is pinned to one file (plugins.{0}.sha256)")]
    Pinned(String),
    #[error("that version cannot be loaded: {0}")]
    Unloadable(String),
    #[error("{0}")]
    UnknownVersion(String),
    #[error("{0}")]
    Conflict(String),
}

/// The start of a digest, as people see it.
pub fn brief(version: &str) -> &str {
    version.get(..12).unwrap_or(version)
}

/// Only the note of a canary's rollback starts so.
const THE_CANARY: &str = "the canary ";

fn canary_ended(version: &str) -> String {
    format!("{THE_CANARY}{} was rolled back", brief(version))
}

impl Releases {
    pub fn new(registry: Arc<Registry>, scheduler: Arc<Scheduler>, store: Arc<Store>) -> Self {
        Self {
            registry,
            scheduler,
            store,
            compiling: Default::default(),
            bases: Default::default(),
            troubles: Default::default(),
        }
    }

    /// Keeps a version that loads, and returns it. It serves only once it is promoted.
    pub async fn push(
        &self,
        actor: &str,
        plugin: &config::Plugin,
        bytes: Vec<u8>,
    ) -> Result<Arc<Code>, ReleaseError> {
        refuse_if_pinned(plugin)?;
        let bytes = Arc::new(bytes);
        let code = self
            .load(&self.registry.current(), &plugin.name, bytes.clone())
            .await?;
        let version = Version {
            digest: code.digest.clone(),
            size: code.size as i64,
            actor: actor.to_owned(),
            uploaded_at: now_ms(),
        };
        self.store
            .add_version(plugin, &version, Arc::unwrap_or_clone(bytes))
            .await?;
        self.audit(actor, "push", &plugin.name, &version.digest)
            .await;
        Ok(code)
    }

    /// `None` is the latest upload. With `percent`, it gets that share of the messages, as a canary.
    pub async fn promote(
        &self,
        actor: &str,
        plugin: &config::Plugin,
        version: Option<&str>,
        percent: Option<u32>,
    ) -> Result<Release, ReleaseError> {
        refuse_if_pinned(plugin)?;
        let (is_named, version) = (version.is_some(), self.resolve(plugin, version).await?);
        let code = self
            .code(&self.registry.current(), &plugin.name, &version)
            .await?;
        let was = self.settled(&plugin.name).await?;
        let name = brief(&version).to_owned();
        let uploads = self.store.versions(plugin).await?;
        let is_new = uploads
            .first()
            .is_some_and(|latest| latest.uploaded_at > was.changed_at);
        let next = match percent {
            _ if was.active == version => {
                return Err(ReleaseError::Conflict(format!(
                    "version {name} serves already"
                )));
            }
            // The caller may mean the canary, and not know that the host or someone else has ended it.
            None if !is_named && !is_new && was.note.starts_with(THE_CANARY) => {
                return Err(ReleaseError::Conflict(format!(
                    "{}. To promote {name} all the same, name it",
                    was.note
                )));
            }
            Some(percent) => Release {
                canary: Some(version),
                percent,
                note: format!("{name} is a canary at {percent}%"),
                ..was
            },
            None => Release {
                previous: Some(was.active.clone()),
                active: version,
                canary: None,
                note: format!("{name} was promoted"),
                ..was
            },
        };
        self.change(actor, "promote", next, vec![code]).await
    }

    /// Ends the canary if there is one, and else goes back to the version that served before. `version` is the one to end.
    pub async fn roll_back(
        &self,
        actor: &str,
        plugin: &config::Plugin,
        version: Option<&str>,
    ) -> Result<Release, ReleaseError> {
        refuse_if_pinned(plugin)?;
        let was = self.settled(&plugin.name).await?;
        let refuse = |why: String| {
            let ended = if was.note.starts_with(THE_CANARY) {
                format!("{}, and ", was.note)
            } else {
                String::new()
            };
            Err(ReleaseError::Conflict(ended + &why))
        };
        let ending = was.canary.as_ref().unwrap_or(&was.active);
        let is_another = version.is_some() && self.resolve(plugin, version).await? != *ending;
        let mut codes = Vec::new();
        let next = match (was.canary.clone(), was.previous.clone()) {
            (None, None) => {
                return refuse("there is no earlier version; promote one by name".into());
            }
            _ if is_another => {
                return refuse(format!(
                    "a rollback would now end {}, not that version",
                    brief(ending)
                ));
            }
            (Some(canary), _) => Release {
                canary: None,
                note: canary_ended(&canary),
                ..was
            },
            (None, Some(_)) if version.is_none() && was.note.starts_with(THE_CANARY) => {
                let (note, active) = (&was.note, brief(&was.active));
                return Err(ReleaseError::Conflict(format!(
                    "{note}. To roll back {active} too, name it"
                )));
            }
            (None, Some(previous)) => {
                codes.push(
                    self.code(&self.registry.current(), &plugin.name, &previous)
                        .await?,
                );
                let note = format!(
                    "{} was rolled back to {}",
                    brief(&was.active),
                    brief(&previous)
                );
                Release {
                    previous: None,
                    active: previous,
                    note,
                    ..was
                }
            }
        };
        self.change(actor, "rollback", next, codes).await
    }

    /// As it stands for this replica's file.
    pub async fn release(&self, plugin: &str) -> Result<Release, StoreError> {
        let stored = self
            .store
            .releases()
            .await?
            .into_iter()
            .find(|release| release.plugin == plugin);
        let snapshot = self.registry.current();
        let config = snapshot.config.plugins.get(plugin);
        let basis = config
            .map(|config| snapshot.basis(config))
            .unwrap_or_default();
        Ok(match stored {
            Some(stored)
                if stored.basis == basis
                    && config.is_some_and(|config| config.sha256.is_none()) =>
            {
                stored
            }
            Some(stored) => superseded(stored, basis),
            None => Release {
                plugin: plugin.to_owned(),
                basis,
                active: FILE.to_owned(),
                ..Release::default()
            },
        })
    }

    /// The release to change. A new file's takeover is stored first, or storing it later would look like a rival change.
    async fn settled(&self, plugin: &str) -> Result<Release, StoreError> {
        self.follow(None).await?;
        self.release(plugin).await
    }

    pub fn troubles(&self) -> Vec<String> {
        self.troubles
            .lock()
            .iter()
            .map(|(plugin, trouble)| {
                format!("the release of {plugin} is not serving: {}", trouble.why)
            })
            .collect()
    }

    /// `given` is the word file, or the start of a digest.
    async fn resolve(
        &self,
        plugin: &config::Plugin,
        given: Option<&str>,
    ) -> Result<String, ReleaseError> {
        let start = given.map(|given| given.trim().trim_start_matches("sha256:").to_lowercase());
        if start.as_deref() == Some(FILE) {
            return Ok(FILE.to_owned());
        }
        let mut found = self.store.versions(plugin).await?;
        found.retain(|version| {
            start
                .as_ref()
                .is_none_or(|start| version.digest.starts_with(start))
        });
        let problem = match (&found[..], start) {
            ([only], Some(_)) | ([only, ..], None) => return Ok(only.digest.clone()),
            ([], None) => "no upload; push one first".to_owned(),
            ([], Some(start)) => {
                format!("no version \"{}\"", crate::model::text::shorten(&start, 80))
            }
            (_, Some(start)) => format!("several versions that start with \"{start}\""),
        };
        Err(ReleaseError::UnknownVersion(format!(
            "plugin {} has {problem}",
            plugin.name
        )))
    }

    async fn code(
        &self,
        snapshot: &Snapshot,
        plugin: &str,
        version: &str,
    ) -> Result<Arc<Code>, ReleaseError> {
        let file = file_of(snapshot, plugin)?;
        if let Some(code) = at_hand(snapshot, file, version, &[]) {
            return Ok(code);
        }
        let bytes = self.store.version_bytes(&file.config, version).await?;
        let gone = || {
            ReleaseError::UnknownVersion(format!("version {} is no longer kept", brief(version)))
        };
        self.load(snapshot, plugin, Arc::new(bytes.ok_or_else(gone)?))
            .await
    }

    async fn load(
        &self,
        snapshot: &Snapshot,
        plugin: &str,
        bytes: Arc<Vec<u8>>,
    ) -> Result<Arc<Code>, ReleaseError> {
        let (file, sandbox, _turn) = (
            file_of(snapshot, plugin)?.code.clone(),
            snapshot.sandbox.clone(),
            self.compiling.lock().await,
        );
        compile::within_limits(&snapshot.config, &bytes)
            .await
            .map_err(ReleaseError::Unloadable)?;
        let loaded = tokio::task::spawn_blocking(move || {
            Code::load(&sandbox, &bytes, None, file.concurrency, Some(&file))
        })
        .await;
        let code = loaded
            .unwrap_or_else(|error| Err(error.to_string()))
            .map_err(ReleaseError::Unloadable)?;
        let missing = missing_exports(&snapshot.config, plugin, &code)
            .into_iter()
            .next()
            .map(|(export, _)| export);
        missing.map_or(Ok(code), |export| {
            Err(ReleaseError::Unloadable(format!(
                "a route needs a {export}, and it exports none"
            )))
        })
    }

    /// With the `codes` that it needs, it serves on this replica by the time that this returns.
    async fn change(
        &self,
        actor: &str,
        action: &str,
        next: Release,
        codes: Vec<Arc<Code>>,
    ) -> Result<Release, ReleaseError> {
        let plugin = next.plugin.clone();
        if !self.revise(actor, action, next).await? {
            return Err(ReleaseError::Conflict(format!(
                "the release of {plugin} has just changed; look at it again"
            )));
        }
        self.follow(Some((&plugin, &codes))).await?;
        Ok(self.release(&plugin).await?)
    }

    async fn revise(&self, actor: &str, action: &str, next: Release) -> Result<bool, StoreError> {
        let (plugin, note) = (next.plugin.clone(), next.note.clone());
        let is_revised = self
            .store
            .revise(Release {
                changed_at: now_ms(),
                ..next
            })
            .await?;
        if is_revised {
            self.audit(actor, action, &plugin, &note).await;
        }
        Ok(is_revised)
    }

    async fn audit(&self, actor: &str, action: &str, plugin: &str, detail: &str) {
        let (actor, action, detail) = (
            actor.to_owned(),
            action.to_owned(),
            format!("{plugin}: {detail}"),
        );
        self.store
            .audit(Change {
                actor,
                action,
                queue: None,
                count: 1,
                detail,
            })
            .await;
    }
}

fn refuse_if_pinned(plugin: &config::Plugin) -> Result<(), ReleaseError> {
    plugin
        .sha256
        .as_ref()
        .map_or(Ok(()), |_| Err(ReleaseError::Pinned(plugin.name.clone())))
}

fn file_of<'a>(snapshot: &'a Snapshot, plugin: &str) -> Result<&'a Plugin, ReleaseError> {
    let config = snapshot.config.plugins.get(plugin);
    let removed = || {
        ReleaseError::Conflict(format!(
            "plugin {plugin} has just been taken out of the configuration"
        ))
    };
    Ok(snapshot.file(config.ok_or_else(removed)?))
}

/// A version that needs no compile: the file, one that serves, or one of `loaded`.
fn at_hand(
    snapshot: &Snapshot,
    file: &Plugin,
    version: &str,
    loaded: &[Arc<Code>],
) -> Option<Arc<Code>> {
    let serving = snapshot
        .released(&file.config.name)
        .into_iter()
        .flat_map(|released| released.codes());
    let is_it =
        |code: &&Arc<Code>| code.digest == version && code.concurrency == file.code.concurrency;
    serving
        .chain([&file.code])
        .chain(loaded)
        .find(is_it)
        .or((version == FILE).then_some(&file.code))
        .cloned()
}

/// What `release` becomes when the plugin has a new file or owner.
fn superseded(release: Release, basis: Basis) -> Release {
    let previous =
        Some(release.active).filter(|active| active != FILE && release.basis.owner == basis.owner);
    let note = format!("the file {} took over", brief(&basis.file));
    Release {
        basis,
        active: FILE.to_owned(),
        previous,
        canary: None,
        note,
        ..release
    }
}
