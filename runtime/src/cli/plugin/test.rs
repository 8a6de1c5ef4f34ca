//! `wharfage plugin test`, which runs files of test cases and prints their results.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{GlobalArgs, find_config, load_harness, output, show, warn_of_stale_builds};
use crate::{
    authoring::{
        harness::{Case, Harness, Runners, Suite},
        project::{self, Project},
    },
    config,
    model::text,
};

pub(super) const CASES_FILE: &str = "tests.toml";

/// The arguments of `wharfage plugin test`.
#[derive(clap::Args)]
pub struct Args {
    /// Files of cases, or folders with a tests.toml in them or in plugins/*/
    #[arg(default_value = ".", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Run only the cases whose names contain this text
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Run this file in place of the routes' plugin
    #[arg(long, value_name = "FILE")]
    pub plugin: Option<PathBuf>,
    /// Use the configured databases as they are, and roll back. By default each is an empty
    /// SQLite file
    #[arg(long)]
    live_databases: bool,
    /// Build the plugin and run the cases, and do so again whenever a file changes
    #[arg(long)]
    pub watch: bool,
}

/// Runs `wharfage plugin test`. It fails if any case fails, or if no case was run.
pub async fn test(global: &GlobalArgs, args: &Args) -> Result<()> {
    let mut results = Vec::new();
    for path in &args.paths {
        for file in case_files(path)? {
            results.extend(test_file(global, args, &file).await?);
        }
    }
    ensure!(
        !results.is_empty(),
        "no case has \"{}\" in its name",
        args.only.as_deref().unwrap_or_default()
    );
    let passed = results
        .iter()
        .filter(|result| result["passed"] == true)
        .count();
    let failed = results.len() - passed;
    if global.json {
        output::json(&json!({"passed": passed, "failed": failed, "cases": results}))?;
    } else {
        output::line(format!("\n{passed} passed, {failed} failed"))?;
    }
    ensure!(
        failed == 0,
        "{} failed",
        text::count(failed as u64, "case", "cases")
    );
    Ok(())
}

/// Returns the files of test cases in a folder, or `path` itself if it is no folder.
pub(super) fn case_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let folders = project::folders_containing(path, CASES_FILE);
    ensure!(
        !folders.is_empty(),
        "there is no {CASES_FILE} in {}",
        path.display()
    );
    Ok(folders
        .iter()
        .map(|folder| folder.join(CASES_FILE))
        .collect())
}

/// Returns the plugin that is built in the same folder as a file of cases, if there is one.
fn plugin_beside(cases_file: &Path) -> Option<PathBuf> {
    let projects = Project::all_in(cases_file.parent()?).ok()?;
    let is_beside = |plugin: &PathBuf| {
        let folder = |file: &Path| std::path::absolute(file.with_file_name(".")).ok();
        folder(plugin) == folder(cases_file)
    };
    projects.iter().map(Project::output).find(is_beside)
}

/// Returns the configuration file that the cases in `file` run with.
pub(super) fn config_for(global: &GlobalArgs, suite: &Suite, file: &Path) -> Option<PathBuf> {
    let named = global.config.clone().or(suite.config.clone());
    named.or_else(|| find_config(global, file.parent()?))
}

/// Runs the cases in one file, and returns their results in the form that --json prints.
async fn test_file(global: &GlobalArgs, args: &Args, file: &Path) -> Result<Vec<Value>> {
    let suite = Suite::read(file)?;
    let config_file = config_for(global, &suite, file);
    let wanted = args.only.as_deref().unwrap_or_default();
    let cases: Vec<_> = suite
        .cases
        .iter()
        .filter(|case| case.name.contains(wanted))
        .collect();
    // A recorded case needs no configuration if it is clear which plugin it is for.
    let own_plugin = args.plugin.clone().or_else(|| plugin_beside(file));
    let is_recorded = |case: &&Case| case.recording.is_some();
    let mut harness = None;
    if own_plugin.is_none() || !cases.iter().all(is_recorded) {
        let config_file = config_file.with_context(|| {
            format!(
                "there is no wharfage.toml beside or above {}; set `config` in it, or give --plugin",
                file.display()
            )
        })?;
        let loaded = load_harness(
            global,
            &config_file,
            suite.env.clone(),
            args.plugin.as_deref(),
        )?;
        harness.insert(loaded).live_databases = args.live_databases;
    } else {
        warn_of_stale_builds(own_plugin.as_deref().into_iter());
    }
    let own_plugin = own_plugin.filter(|_| cases.iter().any(is_recorded));
    let runners = Runners {
        harness,
        recorded: own_plugin.as_deref().map(Harness::compile).transpose()?,
    };
    if !global.json {
        output::line(text::printable(&file.to_string_lossy()))?;
    }

    let mut results = Vec::new();
    for case in cases {
        let (report, differences) = match suite.run(&runners, case).await {
            Ok((report, differences)) => (report.to_json(), differences),
            // A plugin that does not load would fail every case with the same error.
            Err(error) if error.is::<config::Report>() => return Err(error),
            Err(error) => (Value::Null, vec![text::causes(&*error)]),
        };
        if !global.json {
            show::case(&case.name, &differences, &report)?;
        }
        results.push(json!({
            "file": file.to_string_lossy(),
            "name": case.name,
            "passed": differences.is_empty(),
            "differences": differences,
            "report": report,
        }));
    }
    Ok(results)
}
