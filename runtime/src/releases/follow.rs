//! Serving what the store says, and watching canaries.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Notify;

use super::{ReleaseError, Releases, at_hand, canary, canary_ended, superseded};
use crate::{
    config,
    plugins::{
        registry::{Canary, Released, Snapshot},
        sandbox::Code,
    },
    storage::store::{FILE, Release, StoreError},
};

const EVERY: Duration = Duration::from_secs(1);
/// A release that failed to load is tried again after the first of these, and then twice as long each time, up to the second.
const RETRY: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(3600)];
/// The name in the audit log for what nobody asked for.
const HOST: &str = "wharfage";

pub(super) struct Trouble {
    revision: i64,
    pub why: String,
    at: Instant,
    wait: Duration,
}

impl Releases {
    /// Keeps this replica serving what the store says. While the store is down, nothing changes.
    /// Compiling goes on in a loop of its own, so that it never holds up a rollback.
    pub async fn follow_forever(&self) {
        let needs_compile = Notify::new();
        let follow = async {
            loop {
                if self
                    .follow(None)
                    .await
                    .is_ok_and(|unloaded| !unloaded.is_empty())
                {
                    needs_compile.notify_one();
                }
                tokio::time::sleep(EVERY).await;
            }
        };
        let compile = async {
            loop {
                needs_compile.notified().await;
                // The store logs its own failures.
                let _ = self.catch_up().await;
            }
        };
        tokio::join!(follow, compile);
    }

    /// Follows the store, and compiles what that takes.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        for release in self.follow(None).await? {
            match self.codes(&release).await {
                Ok(codes) => drop(self.follow(Some((&release.plugin, &codes))).await?),
                Err(ReleaseError::Store(error)) => return Err(error),
                Err(error) => {
                    let (
                        Release {
                            plugin, revision, ..
                        },
                        why,
                    ) = (release, error.to_string());
                    tracing::error!(plugin, error = why, "a release cannot be served");
                    let mut troubles = self.troubles.lock();
                    let wait = troubles
                        .get(&plugin)
                        .map_or(RETRY[0], |last| RETRY[1].min(2 * last.wait));
                    troubles.insert(
                        plugin,
                        Trouble {
                            revision,
                            why,
                            at: Instant::now(),
                            wait,
                        },
                    );
                }
            }
        }
        Ok(())
    }

    async fn codes(&self, release: &Release) -> Result<Vec<Arc<Code>>, ReleaseError> {
        let (snapshot, mut codes) = (self.registry.current(), Vec::new());
        for version in [&release.active].into_iter().chain(&release.canary) {
            codes.push(self.code(&snapshot, &release.plugin, version).await?);
        }
        Ok(codes)
    }

    /// Serves each release whose versions are at hand, or are among one plugin's `loaded`. Returns those to compile.
    pub(super) async fn follow(
        &self,
        loaded: Option<(&str, &[Arc<Code>])>,
    ) -> Result<Vec<Release>, StoreError> {
        let (mut bases, store, snapshot) = (
            self.bases.lock().await,
            &self.store,
            self.registry.current(),
        );
        for name in snapshot.config.plugins.keys() {
            if let Some(Released {
                revision,
                canary: Some(canary),
                ..
            }) = snapshot.released(name)
            {
                store.add_runs(name, *revision, canary.take_runs()).await?;
            }
        }
        let (stored, mut unloaded) = (store.releases().await?, Vec::new());
        self.troubles.lock().retain(|plugin, trouble| {
            stored
                .iter()
                .any(|one| (&one.plugin, one.revision) == (plugin, trouble.revision))
        });
        for plugin in snapshot.config.plugins.values() {
            let basis = snapshot.basis(plugin);
            let is_new = bases.get(&plugin.name) != Some(&basis);
            let release = match stored.iter().find(|release| release.plugin == plugin.name) {
                Some(release) if release.basis == basis => self.judged(release.clone()).await?,
                // A replica whose file has not changed leaves it to those whose has, or a rolling deploy would never end.
                Some(release) if is_new => self
                    .revise(
                        HOST,
                        "activateFile",
                        superseded(release.clone(), basis.clone()),
                    )
                    .await
                    .map(|_| None)?,
                // Such a replica goes on with what it has until its own turn comes.
                Some(_) => continue,
                None => None,
            };
            bases.insert(plugin.name.clone(), basis);
            let loaded = loaded
                .filter(|(name, _)| *name == plugin.name)
                .unwrap_or_default()
                .1;
            unloaded.extend(self.serve(&snapshot, plugin, release, loaded));
        }
        let troubles = self.troubles.lock();
        unloaded.retain(|release| {
            troubles
                .get(&release.plugin)
                .is_none_or(|trouble| trouble.at.elapsed() >= trouble.wait)
        });
        Ok(unloaded)
    }

    /// Rolls back a canary that fails more than the active version does.
    async fn judged(&self, release: Release) -> Result<Option<Release>, StoreError> {
        let canary = release.runs.canary;
        let stable = release.runs.active;
        let Some(version) = release
            .canary
            .as_ref()
            .filter(|_| canary::is_worse(canary, stable))
        else {
            return Ok(Some(release));
        };
        let note = format!(
            "{}: it failed {} of {} runs, and the active version {} of {}",
            canary_ended(version),
            canary.failures,
            canary.runs,
            stable.failures,
            stable.runs
        );
        let next = Release {
            canary: None,
            note,
            ..release.clone()
        };
        if !self.revise(HOST, "rollback", next.clone()).await? {
            return Ok(Some(release));
        }
        tracing::warn!(plugin = next.plugin, note = next.note, "rolled back");
        Ok(Some(Release {
            revision: next.revision + 1,
            ..next
        }))
    }

    /// Gives the release back if it needs a compile.
    fn serve(
        &self,
        snapshot: &Snapshot,
        plugin: &config::Plugin,
        release: Option<Release>,
        loaded: &[Arc<Code>],
    ) -> Option<Release> {
        let (file, serving) = (snapshot.file(plugin), snapshot.released(&plugin.name));
        let wanted = release.filter(|release| {
            plugin.sha256.is_none() && (release.active != FILE || release.canary.is_some())
        });
        let Some(release) = wanted else {
            serving?;
            self.registry.set_released(&plugin.name, None);
            tracing::info!(plugin = plugin.name, version = FILE, "released");
            return None;
        };
        let is_served = serving.is_some_and(|serving| {
            serving.revision == release.revision
                && serving
                    .codes()
                    .all(|code| code.concurrency == plugin.concurrency)
        });
        if is_served {
            return None;
        }
        let version = |version: &String| {
            at_hand(snapshot, file, version, loaded).map(|code| file.with_code(code))
        };
        let (Some(active), canary @ (None | Some(Some(_)))) = (
            version(&release.active),
            release.canary.as_ref().map(version),
        ) else {
            return Some(release);
        };
        let canary = canary
            .flatten()
            .map(|plugin| Canary::new(plugin, release.percent));
        let released = Released {
            revision: release.revision,
            basis: release.basis,
            active,
            canary,
        };
        self.registry.set_released(&plugin.name, Some(&released));
        self.troubles.lock().remove(&plugin.name);
        tracing::info!(
            plugin = plugin.name,
            version = release.active,
            canary = release.canary,
            "released"
        );
        None
    }
}
