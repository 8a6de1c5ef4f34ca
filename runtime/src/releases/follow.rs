//! Keeping this replica serving the releases that are in the store, and rolling back a canary that
//! fails.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::Notify, time::timeout_at};

use super::{
    ReleaseError, Releases, canary, canary_rollback_note, superseded, versions::find_loaded,
};
use crate::{
    config,
    plugins::{
        registry::{Canary, Released, Snapshot},
        sandbox::Code,
    },
    storage::store::{FILE, Release, ReleaseAction, StoreError},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RELOAD_DELAY: Duration = Duration::from_secs(5);
/// A release that failed to load is tried again after this delay, which doubles at each failure.
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(10);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3600);
/// The actor in the audit log for a change that the host made by itself.
const HOST_ACTOR: &str = "wharfage";

/// A release that this replica has failed to load.
pub(super) struct LoadFailure {
    revision: i64,
    pub reason: String,
    at: Instant,
    retry_delay: Duration,
}

/// Versions that have just been compiled and do not serve yet, by the names of their plugins.
pub(super) type NewVersions = HashMap<String, Vec<Arc<Code>>>;

impl Releases {
    /// Keeps this replica serving what the store says. While the store is down, nothing changes.
    /// Compiling has a loop of its own, so that it never delays a rollback.
    pub async fn follow_forever(&self) {
        let needs_compile = Notify::new();
        let follow = async {
            loop {
                // The store logs its own failures.
                let to_compile = self.follow(&NewVersions::new()).await.unwrap_or_default();
                if !to_compile.is_empty() {
                    needs_compile.notify_one();
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        let compile = async {
            loop {
                needs_compile.notified().await;
                let _ = self.catch_up().await;
            }
        };
        tokio::join!(follow, compile);
    }

    /// Serves every release in the store, and compiles the versions that this needs.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let mut compiled = NewVersions::new();
        let mut served_at = Instant::now();
        for release in self.follow(&compiled).await? {
            match self.compile_versions(&release).await {
                Ok(codes) => drop(compiled.insert(release.plugin, codes)),
                Err(ReleaseError::Store(error)) => return Err(error),
                Err(error) => self.note_load_failure(&release, error.to_string()),
            }
            // Each round reads every release, so versions that load quickly share one.
            if served_at.elapsed() > POLL_INTERVAL {
                self.follow(&std::mem::take(&mut compiled)).await?;
                served_at = Instant::now();
            }
        }
        if !compiled.is_empty() {
            self.follow(&compiled).await?;
        }
        Ok(())
    }

    /// Gives each plugin that a reload adds its released version, before the reload takes effect.
    /// Otherwise, when an included file is mended, its tasks would first meet the plugin's own
    /// file.
    pub async fn add_to(&self, reloaded: &mut Snapshot) {
        let serving = self.registry.current();
        let config = reloaded.config.clone();
        let is_new = |name: &String| !serving.config.plugins.contains_key(name);
        if !config.plugins.keys().any(is_new) {
            return;
        }
        // Other files must not wait for a store that is down, or for a release that is not in the
        // cache.
        let deadline = tokio::time::Instant::now() + MAX_RELOAD_DELAY;
        let Ok(Ok(stored)) = timeout_at(deadline, self.store.releases()).await else {
            return;
        };
        for release in stored.into_iter().filter(|release| is_new(&release.plugin)) {
            if let Some(plugin) = config.plugins.get(&release.plugin)
                && release.basis == reloaded.basis(plugin)
                && serves_an_upload(plugin, &release)
                && let Ok(Ok(code)) =
                    timeout_at(deadline, self.code(reloaded, &plugin.name, &release.active)).await
            {
                // The follower finds that this is not the stored revision, and adds any canary.
                let released = Released {
                    revision: release.revision - 1,
                    basis: release.basis,
                    active: reloaded.file(plugin).with_code(code),
                    canary: None,
                };
                reloaded.set_released(&plugin.name, Some(&released));
            }
        }
    }

    async fn compile_versions(&self, release: &Release) -> Result<Vec<Arc<Code>>, ReleaseError> {
        let snapshot = self.registry.current();
        let plugin = &release.plugin;
        let mut codes = vec![self.code(&snapshot, plugin, &release.active).await?];
        if let Some(canary) = &release.canary {
            codes.push(self.code(&snapshot, plugin, canary).await?);
        }
        Ok(codes)
    }

    fn note_load_failure(&self, release: &Release, reason: String) {
        tracing::error!(
            plugin = release.plugin,
            error = reason,
            "a release cannot be served"
        );
        let mut failures = self.load_failures.lock();
        let retry_delay = match failures.get(&release.plugin) {
            Some(last) => MAX_RETRY_DELAY.min(2 * last.retry_delay),
            None => FIRST_RETRY_DELAY,
        };
        let failure = LoadFailure {
            revision: release.revision,
            reason,
            at: Instant::now(),
            retry_delay,
        };
        failures.insert(release.plugin.clone(), failure);
    }

    /// Serves each release whose versions are loaded or are in `compiled`. Returns the releases
    /// that need a compile, except those that have failed to load and are not due for a retry.
    pub(super) async fn follow(&self, compiled: &NewVersions) -> Result<Vec<Release>, StoreError> {
        let mut bases = self.bases.lock().await;
        let snapshot = self.registry.current();
        self.store_canary_runs(&snapshot).await?;
        let stored = self.store.releases().await?;
        self.forget_outdated_failures(&stored);

        let stored: HashMap<_, _> = stored
            .iter()
            .map(|release| (&release.plugin, release))
            .collect();
        let mut to_compile = Vec::new();
        for plugin in snapshot.config.plugins.values() {
            let basis = snapshot.basis(plugin);
            let has_new_basis = bases.get(&plugin.name) != Some(&basis);
            let release = match stored.get(&plugin.name).copied() {
                Some(release) if release.basis == basis => Some(
                    self.roll_back_failing_canary(plugin, release.clone())
                        .await?,
                ),
                Some(release) if has_new_basis => {
                    let next = superseded(release.clone(), basis.clone());
                    self.revise(HOST_ACTOR, plugin, ReleaseAction::File, release, next)
                        .await?;
                    None
                }
                // Another replica has a newer file. If this replica stored its own file in turn, a
                // rolling deploy would never end. It serves what it has until it gets that file
                // too.
                Some(_) => continue,
                None => None,
            };
            bases.insert(plugin.name.clone(), basis);

            match release {
                Some(release) if serves_an_upload(plugin, &release) => {
                    let codes = compiled.get(&plugin.name).map_or(&[][..], Vec::as_slice);
                    if !self.try_to_serve(&snapshot, plugin, &release, codes) {
                        to_compile.push(release);
                    }
                }
                _ => self.serve_file(&snapshot, plugin),
            }
        }
        to_compile.retain(|release| self.is_due_to_load(release));
        Ok(to_compile)
    }

    /// Adds the runs that this replica has counted for each canary to the store's totals.
    async fn store_canary_runs(&self, snapshot: &Snapshot) -> Result<(), StoreError> {
        for name in snapshot.config.plugins.keys() {
            if let Some(released) = snapshot.released(name)
                && let Some(canary) = &released.canary
            {
                let runs = canary.take_runs();
                self.store.add_runs(name, released.revision, runs).await?;
            }
        }
        Ok(())
    }

    /// A failure to load one revision says nothing about the next revision.
    fn forget_outdated_failures(&self, stored: &[Release]) {
        self.load_failures.lock().retain(|plugin, failure| {
            stored
                .iter()
                .any(|release| release.plugin == *plugin && release.revision == failure.revision)
        });
    }

    fn is_due_to_load(&self, release: &Release) -> bool {
        self.load_failures
            .lock()
            .get(&release.plugin)
            .is_none_or(|failure| failure.at.elapsed() >= failure.retry_delay)
    }

    /// Rolls back a canary that fails more than the active version does. Returns the release to
    /// serve.
    async fn roll_back_failing_canary(
        &self,
        plugin: &config::Plugin,
        release: Release,
    ) -> Result<Release, StoreError> {
        let Some(version) = &release.canary else {
            return Ok(release);
        };
        let runs = release.runs;
        if !canary::is_worse(runs.canary, runs.active) {
            return Ok(release);
        }
        let note = format!(
            "{}: it failed {} of {} runs, and the active version {} of {}",
            canary_rollback_note(version),
            runs.canary.failures,
            runs.canary.runs,
            runs.active.failures,
            runs.active.runs
        );
        let next = Release {
            canary: None,
            note,
            ..release.clone()
        };
        if !self
            .revise(
                HOST_ACTOR,
                plugin,
                ReleaseAction::Rollback,
                &release,
                next.clone(),
            )
            .await?
        {
            return Ok(release);
        }
        tracing::warn!(plugin = next.plugin, note = next.note, "rolled back");
        Ok(Release {
            revision: next.revision + 1,
            is_canary_rollback: true,
            ..next
        })
    }

    fn serve_file(&self, snapshot: &Snapshot, plugin: &config::Plugin) {
        if snapshot.released(&plugin.name).is_some() {
            self.registry.set_released(&plugin.name, None);
            tracing::info!(plugin = plugin.name, version = FILE, "released");
        }
    }

    /// Makes this replica serve the release. Returns false if a version must be compiled first.
    fn try_to_serve(
        &self,
        snapshot: &Snapshot,
        plugin: &config::Plugin,
        release: &Release,
        compiled: &[Arc<Code>],
    ) -> bool {
        let is_serving = snapshot.released(&plugin.name).is_some_and(|serving| {
            serving.revision == release.revision
                && serving
                    .codes()
                    .all(|code| code.concurrency == plugin.concurrency)
        });
        if is_serving {
            return true;
        }
        let file = snapshot.file(plugin);
        let Some(active) = find_loaded(snapshot, file, &release.active, compiled) else {
            return false;
        };
        let mut canary = None;
        if let Some(version) = &release.canary {
            let Some(code) = find_loaded(snapshot, file, version, compiled) else {
                return false;
            };
            canary = Some(Canary::new(file.with_code(code), release.percent));
        }
        let released = Released {
            revision: release.revision,
            basis: release.basis.clone(),
            active: file.with_code(active),
            canary,
        };
        self.registry.set_released(&plugin.name, Some(&released));
        self.load_failures.lock().remove(&plugin.name);
        tracing::info!(
            plugin = plugin.name,
            version = release.active,
            canary = release.canary,
            "released"
        );
        true
    }
}

/// Whether anything but the plugin's file is to serve. A pinned plugin always serves its file.
fn serves_an_upload(plugin: &config::Plugin, release: &Release) -> bool {
    plugin.sha256.is_none() && (release.active != FILE || release.canary.is_some())
}
