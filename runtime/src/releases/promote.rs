//! Promoting a version, and rolling one back, at an operator's or a partner's request.

use std::sync::Arc;

use super::{
    ReleaseError, Releases, canary_rollback_note, follow::NewVersions, refuse_if_pinned,
    short_version,
};
use crate::{
    config,
    plugins::sandbox::Code,
    storage::store::{Release, ReleaseAction},
};

/// A request to make a version serve.
pub struct Promotion<'a> {
    /// With `None`, it is the latest upload.
    pub version: Option<&'a str>,
    /// The version becomes a canary that gets this share of the tasks.
    pub percent: Option<u32>,
    /// The revision of the release that the caller last saw.
    pub revision: Option<i64>,
}

impl Releases {
    /// Makes a version the active one, or a canary.
    pub async fn promote(
        &self,
        actor: &str,
        plugin: &config::Plugin,
        promotion: Promotion<'_>,
    ) -> Result<Release, ReleaseError> {
        let Promotion {
            version,
            percent,
            revision,
        } = promotion;
        refuse_if_pinned(plugin)?;
        let is_named = version.is_some();
        let version = self.resolve(plugin, version).await?;
        let code = self
            .code(&self.registry.current(), &plugin.name, &version)
            .await?;
        let current = self.release_to_change(plugin, revision).await?;
        let uploads = self.store.versions(plugin).await?;
        let has_new_upload = uploads
            .first()
            .is_some_and(|latest| latest.uploaded_at > current.changed_at);

        let name = short_version(&version).to_owned();
        if current.active == version {
            let why = format!("version {name} serves already");
            return Err(ReleaseError::Conflict(why));
        }
        // The caller may mean the canary, and not know that the host or someone else has ended it.
        if current.is_canary_rollback && percent.is_none() && !is_named && !has_new_upload {
            let why = format!("{}. To promote {name} all the same, name it", current.note);
            return Err(ReleaseError::Conflict(why));
        }
        let action = match percent {
            Some(_) => ReleaseAction::Canary,
            None => ReleaseAction::Promote,
        };
        let next = match percent {
            Some(percent) => Release {
                canary: Some(version),
                percent,
                note: format!("{name} is a canary at {percent}%"),
                ..current.clone()
            },
            None => Release {
                previous: Some(current.active.clone()),
                active: version,
                canary: None,
                note: format!("{name} was promoted"),
                ..current.clone()
            },
        };
        self.apply(actor, plugin, action, &current, next, vec![code])
            .await
    }

    /// Ends the canary if there is one, and otherwise returns to the version that served before.
    /// If `version` is given, it must be the version that this ends.
    pub async fn roll_back(
        &self,
        actor: &str,
        plugin: &config::Plugin,
        version: Option<&str>,
        revision: Option<i64>,
    ) -> Result<Release, ReleaseError> {
        refuse_if_pinned(plugin)?;
        let current = self.release_to_change(plugin, revision).await?;
        let ending = current.canary.as_ref().unwrap_or(&current.active);
        let names_another = version.is_some() && self.resolve(plugin, version).await? != *ending;
        let has_earlier = current.canary.is_some() || current.previous.is_some();
        if names_another && has_earlier {
            let ending = short_version(ending);
            let why = format!("a rollback would now end {ending}, not that version");
            return Err(refuse_rollback(&current, &why));
        }

        if let Some(canary) = &current.canary {
            let note = canary_rollback_note(canary);
            let next = Release {
                canary: None,
                note,
                ..current.clone()
            };
            return self
                .apply(
                    actor,
                    plugin,
                    ReleaseAction::Rollback,
                    &current,
                    next,
                    Vec::new(),
                )
                .await;
        }
        let Some(previous) = current.previous.clone() else {
            let why = "there is no earlier version; promote one by name";
            return Err(refuse_rollback(&current, why));
        };
        let active = short_version(&current.active);
        // The caller may mean the canary, and not know that the host or someone else has ended it.
        if current.is_canary_rollback && version.is_none() {
            let why = format!("{}. To roll back {active} too, name it", current.note);
            return Err(ReleaseError::Conflict(why));
        }
        let note = format!("{active} was rolled back to {}", short_version(&previous));
        let code = self
            .code(&self.registry.current(), &plugin.name, &previous)
            .await?;
        let next = Release {
            previous: None,
            active: previous,
            note,
            ..current.clone()
        };
        self.apply(
            actor,
            plugin,
            ReleaseAction::Rollback,
            &current,
            next,
            vec![code],
        )
        .await
    }

    /// Returns the release that a change starts from. If a new file has taken over, that is stored
    /// first, because storing it later would look like someone else's change.
    /// It fails if the caller saw another revision.
    async fn release_to_change(
        &self,
        plugin: &config::Plugin,
        seen_revision: Option<i64>,
    ) -> Result<Release, ReleaseError> {
        self.follow(&NewVersions::new()).await?;
        let release = self.release(&plugin.name).await?;
        if seen_revision.is_none_or(|seen| seen == release.revision) {
            return Ok(release);
        }
        let latest = self.store.release_log(plugin).await?.into_iter().next();
        let change = latest.map_or(release.note, |change| change.summary);
        Err(ReleaseError::Conflict(format!(
            "the release has changed since it was shown, so nothing was done: {change}"
        )))
    }

    /// Stores `next`, and serves it on this replica before returning. `codes` must have each of its
    /// versions that is not loaded yet.
    async fn apply(
        &self,
        actor: &str,
        plugin: &config::Plugin,
        action: ReleaseAction,
        current: &Release,
        next: Release,
        codes: Vec<Arc<Code>>,
    ) -> Result<Release, ReleaseError> {
        if !self.revise(actor, plugin, action, current, next).await? {
            let why = format!(
                "the release of {} has just changed; look at it again",
                plugin.name
            );
            return Err(ReleaseError::Conflict(why));
        }
        let compiled = NewVersions::from([(plugin.name.clone(), codes)]);
        self.follow(&compiled).await?;
        Ok(self.release(&plugin.name).await?)
    }
}

/// The refusal also says if a canary has just been rolled back, which the caller may not know.
fn refuse_rollback(current: &Release, why: &str) -> ReleaseError {
    if current.is_canary_rollback {
        ReleaseError::Conflict(format!("{}, and {why}", current.note))
    } else {
        ReleaseError::Conflict(why.to_owned())
    }
}
