//! `wharfage check`, which reports the errors in the configuration and its plugins.

use std::sync::Arc;

use anyhow::Result;

use super::{GlobalArgs, output};
use crate::{
    config::{Config, Draft, Report},
    model::text::count,
    plugins::{registry::Snapshot, sandbox::Sandbox},
    storage::store::Store,
};

/// Runs `wharfage check`. It fails if any file has an error, but not if there are only warnings.
pub fn check(global: &GlobalArgs) -> Result<()> {
    let (config, report) = match Draft::load(&global.location()) {
        Ok(mut draft) => {
            // Compiling can take minutes, so it does not hold up the report of other errors.
            if !draft.full_report().has_errors() {
                load_plugins(&mut draft)?;
            }
            (Some(draft.config.clone()), draft.full_report())
        }
        Err(report) => (None, report),
    };
    if global.json {
        output::json(
            &serde_json::json!({"ok": !report.has_errors(), "problems": report.to_json()}),
        )?;
    }
    match config.filter(|_| !report.has_errors()) {
        None => Err(report.into()),
        Some(_) if global.json => Ok(()),
        Some(config) => print_summary(global, &config, &report),
    }
}

/// Loads the plugins without connecting to anything, and adds their errors to the draft's reports.
fn load_plugins(draft: &mut Draft) -> Result<()> {
    // A missing cache folder is not created, because the host may run as another user.
    let cache = Some(draft.config.cache.as_path()).filter(|folder| folder.exists());
    let sandbox = Sandbox::new(cache);
    let store = Arc::new(Store::new(&draft.config.store)?);
    // A failure leaves its report in the draft too.
    let _ = Snapshot::load(sandbox, store, draft);
    Ok(())
}

fn print_summary(global: &GlobalArgs, config: &Config, warnings: &Report) -> Result<()> {
    for warning in warnings.entries() {
        eprintln!("{warning}");
    }
    let mut parts = vec![
        count(config.queues.len() as u64, "queue", "queues"),
        count(config.routes.len() as u64, "route", "routes"),
        count(config.plugins.len() as u64, "plugin", "plugins"),
    ];
    if !config.include.is_empty() {
        parts.push(count(
            config.files.included.len() as u64,
            "included file",
            "included files",
        ));
    }
    output::line(format!(
        "{} is sound: {}",
        global.file().display(),
        parts.join(", ")
    ))
}
