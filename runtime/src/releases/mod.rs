//! Releasing versions of a plugin without touching its file or its grants.
//!
//! The store says which version of each plugin serves, and every replica follows the store.
//! `versions` uploads and loads versions, `promote` changes a release, and `follow` serves it.

pub mod canary;
mod compile;
mod follow;
mod names;
mod promote;
mod trial;
mod versions;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

pub use canary::is_as_good;
pub use compile::compile_stdin;
pub use names::version_name;
use parking_lot::Mutex;
pub use promote::Promotion;
pub use trial::{AnswerSource, Trial, TrialPlan};

use crate::{
    config,
    engine::Scheduler,
    model::now_ms,
    plugins::registry::Registry,
    storage::store::{Basis, Change, FILE, Release, ReleaseAction, Store, StoreError, Subject},
};

/// How many characters of a digest people see.
const BRIEF_DIGEST_LENGTH: usize = 12;

/// This replica's way to upload, promote and roll back versions, and to serve what is released.
pub struct Releases {
    registry: Arc<Registry>,
    scheduler: Arc<Scheduler>,
    store: Arc<Store>,
    /// This lock makes compiles run one at a time.
    compiling: tokio::sync::Mutex<()>,
    /// Each plugin's file and owner, as this replica last saw them. The lock is held while the
    /// replica follows the store, and never during a compile.
    bases: tokio::sync::Mutex<HashMap<String, Basis>>,
    /// The releases that this replica cannot load, by plugin.
    load_failures: Mutex<BTreeMap<String, follow::LoadFailure>>,
}

/// Why a version could not be uploaded, tried, promoted or rolled back.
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

/// Shortens a version's digest for people to read.
pub fn short_version(version: &str) -> &str {
    version.get(..BRIEF_DIGEST_LENGTH).unwrap_or(version)
}

impl Releases {
    pub fn new(registry: Arc<Registry>, scheduler: Arc<Scheduler>, store: Arc<Store>) -> Self {
        Self {
            registry,
            scheduler,
            store,
            compiling: Default::default(),
            bases: Default::default(),
            load_failures: Default::default(),
        }
    }

    /// Returns the plugin's release as it applies to this replica's file and configuration.
    pub async fn release(&self, plugin: &str) -> Result<Release, StoreError> {
        let releases = self.store.releases().await?;
        let stored = releases
            .into_iter()
            .find(|release| release.plugin == plugin);
        Ok(self.as_it_applies(plugin, stored))
    }

    /// Does what [`Self::release`] does, for a release that has been read already.
    pub fn as_it_applies(&self, plugin: &str, stored: Option<Release>) -> Release {
        let snapshot = self.registry.current();
        let config = snapshot.config.plugins.get(plugin);
        let basis = config
            .map(|config| snapshot.basis(config))
            .unwrap_or_default();
        let is_releasable = config.is_some_and(|config| config.sha256.is_none());
        match stored {
            Some(stored) if is_releasable && stored.basis == basis => stored,
            Some(stored) => superseded(stored, basis),
            None => Release {
                plugin: plugin.to_owned(),
                basis,
                active: FILE.to_owned(),
                ..Release::default()
            },
        }
    }

    /// Describes each release that this replica cannot serve.
    pub fn load_failures(&self) -> Vec<String> {
        self.load_failures
            .lock()
            .iter()
            .map(|(plugin, failure)| {
                format!("the release of {plugin} is not serving: {}", failure.reason)
            })
            .collect()
    }

    /// Stores, logs and audits the revision that follows `current`. Returns false if someone else
    /// stored one first.
    async fn revise(
        &self,
        actor: &str,
        plugin: &config::Plugin,
        action: ReleaseAction,
        current: &Release,
        next: Release,
    ) -> Result<bool, StoreError> {
        let next = Release {
            changed_at: now_ms(),
            ..next
        };
        let uploads = self.store.versions(plugin).await?;
        if !self.store.revise(next.clone()).await? {
            return Ok(false);
        }
        let change = names::describe_change(actor, action, current, &next, &uploads);
        // The release has changed whether or not this succeeds.
        let _ = self.store.log_release(&next, &change).await;
        let action = match action {
            ReleaseAction::Promote | ReleaseAction::Canary => "promote",
            ReleaseAction::Rollback => "rollback",
            ReleaseAction::File => "activateFile",
        };
        self.audit(actor, action, plugin, &next.note, &change.summary)
            .await;
        Ok(true)
    }

    async fn audit(
        &self,
        actor: &str,
        action: &str,
        plugin: &config::Plugin,
        detail: &str,
        summary: &str,
    ) {
        let owner = plugin.owner.clone();
        let change = Change {
            actor: actor.to_owned(),
            action: action.to_owned(),
            queue: None,
            count: 1,
            detail: format!("{}: {detail}", plugin.name),
            summary: format!("plugin {}: {summary}", plugin.name),
            about: Vec::from_iter(owner.map(|owner| Subject::of_partner(Some(owner)))),
        };
        self.store.audit(change).await;
    }

    /// Returns a version's name, or the start of its digest if the store does not answer.
    pub async fn name_of(&self, plugin: &config::Plugin, version: &str) -> String {
        let uploads = self.store.versions(plugin).await.unwrap_or_default();
        version_name(version, &uploads)
    }
}

fn refuse_if_pinned(plugin: &config::Plugin) -> Result<(), ReleaseError> {
    if plugin.sha256.is_some() {
        return Err(ReleaseError::Pinned(plugin.name.clone()));
    }
    Ok(())
}

fn canary_rollback_note(canary: &str) -> String {
    format!("the canary {} was rolled back", short_version(canary))
}

/// Returns what `release` becomes when the plugin has a new file or owner: the file serves. A
/// rollback can return to the upload that served before, but only under the same owner.
fn superseded(release: Release, basis: Basis) -> Release {
    let can_roll_back = release.active != FILE && release.basis.owner == basis.owner;
    let note = format!("the file {} took over", short_version(&basis.file));
    Release {
        basis,
        active: FILE.to_owned(),
        previous: can_roll_back.then_some(release.active),
        canary: None,
        note,
        is_canary_rollback: false,
        ..release
    }
}
