//! `wharfage check`, which reports the errors in the configuration and its plugins.

use std::sync::Arc;

use anyhow::Result;

use super::{GlobalArgs, output};
use crate::{
    config::{Draft, Report},
    model::text::count,
    plugins::{registry::Snapshot, sandbox::Sandbox},
    storage::store::Store,
};

/// Loads the plugins of `draft` without connecting to anything.
///
/// The inner result has the snapshot with its warnings, or the report of what is wrong. The outer
/// error means that the store could not be set up, so nothing was checked.
pub fn load_plugins(draft: Draft) -> Result<Result<(Snapshot, Report), Report>> {
    // A missing cache folder is not created, because the host may run as another user.
    let cache = Some(draft.config.cache.as_path()).filter(|folder| folder.exists());
    let sandbox = Sandbox::new(cache);
    let store = Arc::new(Store::new(&draft.config.store)?);
    Ok(Snapshot::load(sandbox, store, draft))
}

/// Runs `wharfage check`. It fails if there is an error, but not if there are only warnings.
pub fn check(global: &GlobalArgs) -> Result<()> {
    let loaded = match Draft::load(global.file()) {
        Ok(draft) => load_plugins(draft)?,
        Err(report) => Err(report),
    };
    if global.json {
        let (Ok((_, report)) | Err(report)) = &loaded;
        output::json(&serde_json::json!({"ok": loaded.is_ok(), "problems": report.to_json()}))?;
    }
    let (snapshot, warnings) = loaded?;
    if global.json {
        return Ok(());
    }

    for warning in warnings.entries() {
        eprintln!("{warning}");
    }
    let config = &snapshot.config;
    let file = global.file().display();
    let queues = count(config.queues.len() as u64, "queue", "queues");
    let routes = count(config.routes.len() as u64, "route", "routes");
    let plugins = count(config.plugins.len() as u64, "plugin", "plugins");
    output::line(format!("{file} is sound: {queues}, {routes}, {plugins}"))
}
