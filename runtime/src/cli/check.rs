//! `wharfage check`.

use anyhow::{Error, Result};

use super::{Common, output};
use crate::{config::Draft, message::text::count, worker::Generation};

pub fn check(common: &Common) -> Result<()> {
    let loaded = match Draft::load(&common.config) {
        Ok(draft) => Generation::load(&Generation::sandbox_for(&draft.config).map_err(Error::msg)?, draft),
        Err(report) => Err(report),
    };
    if common.json {
        let (Ok((_, report)) | Err(report)) = &loaded;
        output::json(&serde_json::json!({"ok": loaded.is_ok(), "problems": report.to_json()}))?;
    }
    let (generation, warnings) = loaded?;
    if !common.json {
        warnings.entries().for_each(|warning| eprintln!("{warning}"));
        let config = &generation.config;
        let [queues, routes, plugins] =
            [config.queues.len(), config.routes.len(), config.plugins.len()].map(|n| n as u64);
        let counts =
            [count(queues, "queue", "queues"), count(routes, "route", "routes"), count(plugins, "plugin", "plugins")];
        output::line(format!("{} is sound: {}", common.config.display(), counts.join(", ")))?;
    }
    Ok(())
}
