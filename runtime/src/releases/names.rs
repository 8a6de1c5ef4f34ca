//! Naming versions, and changes to a release, for people.

use super::short_version;
use crate::storage::store::{FILE, Release, ReleaseAction, ReleaseChange, Version};

/// Returns a name such as `v3 (fix-dates.wasm)`. A version that is not among `uploads` is named by
/// the start of its digest.
pub fn version_name(version: &str, uploads: &[Version]) -> String {
    if version == FILE {
        return "the configured file".to_owned();
    }
    let upload = uploads.iter().find(|upload| upload.digest == version);
    match upload.map(|upload| (upload.number, upload.label.as_str())) {
        Some((Some(number), "")) => format!("v{number}"),
        Some((Some(number), label)) => format!("v{number} ({label})"),
        _ => short_version(version).to_owned(),
    }
}

/// Describes the change from `current` to `next`.
pub(super) fn describe_change(
    actor: &str,
    action: ReleaseAction,
    current: &Release,
    next: &Release,
    uploads: &[Version],
) -> ReleaseChange {
    let version = next.canary.as_ref().unwrap_or(&next.active);
    let name = version_name(version, uploads);
    let summary = match action {
        ReleaseAction::Promote => format!("{name} was promoted"),
        ReleaseAction::Canary => format!("{name} became a canary at {}%", next.percent),
        ReleaseAction::File => "a new file on the host took over".to_owned(),
        ReleaseAction::Rollback => {
            let (ended, runs) = match &current.canary {
                Some(canary) => (canary, current.runs.canary),
                None => (&current.active, Default::default()),
            };
            let record = match runs.runs {
                0 => String::new(),
                total => format!(" after failing {} of {total} runs", runs.failures),
            };
            let ended = version_name(ended, uploads);
            format!("{ended} was rolled back{record}, and {name} serves")
        }
    };
    ReleaseChange {
        at: next.changed_at,
        actor: actor.to_owned(),
        action,
        version: version.clone(),
        name,
        percent: next.canary.as_ref().map(|_| next.percent),
        summary,
    }
}
