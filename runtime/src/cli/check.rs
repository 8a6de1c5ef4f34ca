//! `wharfage check`.

use std::sync::Arc;

use anyhow::Result;

use super::{Common, output};
use crate::{
    config::{Draft, Report},
    model::text::count,
    plugins::{registry::Snapshot, sandbox::Sandbox},
    storage::store::Store,
};

/// Connects to nothing. It starts no cache either, since the host may run as another user.
pub fn load(draft: Draft) -> Result<Result<(Snapshot, Report), Report>> {
    let sandbox = Sandbox::new(Some(&*draft.config.cache).filter(|folder| folder.exists()));
    Ok(Snapshot::load(
        sandbox,
        Arc::new(Store::new(&draft.config.store)?),
        draft,
    ))
}

pub fn check(common: &Common) -> Result<()> {
    let loaded = match Draft::load(common.file()) {
        Ok(draft) => load(draft)?,
        Err(report) => Err(report),
    };
    if common.json {
        let (Ok((_, report)) | Err(report)) = &loaded;
        output::json(&serde_json::json!({"ok": loaded.is_ok(), "problems": report.to_json()}))?;
    }
    let (snapshot, warnings) = loaded?;
    if !common.json {
        warnings
            .entries()
            .for_each(|warning| eprintln!("{warning}"));
        let config = &snapshot.config;
        let [queues, routes, plugins] = [
            config.queues.len(),
            config.routes.len(),
            config.plugins.len(),
        ]
        .map(|n| n as u64);
        let counts = [
            count(queues, "queue", "queues"),
            count(routes, "route", "routes"),
            count(plugins, "plugin", "plugins"),
        ];
        output::line(format!(
            "{} is sound: {}",
            common.file().display(),
            counts.join(", ")
        ))?;
    }
    Ok(())
}
