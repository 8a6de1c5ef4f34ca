//! `wharfage plugin test`, which runs files of test cases and prints their results.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{GlobalArgs, find_config, load_harness, output, show};
use crate::{
    authoring::{harness::Suite, project},
    config,
    model::text,
};

const CASES_FILE: &str = "tests.toml";

/// The arguments of `wharfage plugin test`.
#[derive(clap::Args)]
pub struct Args {
    /// Files of cases, or folders with a tests.toml in them or in plugins/*/
    #[arg(default_value = ".", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Run only the cases whose names contain this text
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Run this file in place of the routes' plugin
    #[arg(long, value_name = "FILE")]
    plugin: Option<PathBuf>,
    /// Use the configured databases as they are, and roll back. By default each is an empty
    /// SQLite file
    #[arg(long)]
    live_databases: bool,
}

/// Runs `wharfage plugin test`. It fails if any case fails, or if no case was run.
pub async fn test(global: &GlobalArgs, args: Args) -> Result<()> {
    let mut results = Vec::new();
    for path in &args.paths {
        for file in case_files(path)? {
            results.extend(test_file(global, &args, &file).await?);
        }
    }
    ensure!(
        !results.is_empty(),
        "no case has \"{}\" in its name",
        args.only.unwrap_or_default()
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
fn case_files(path: &Path) -> Result<Vec<PathBuf>> {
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

/// Runs the cases in one file, and returns their results in the form that --json prints.
async fn test_file(global: &GlobalArgs, args: &Args, file: &Path) -> Result<Vec<Value>> {
    let suite = Suite::read(file)?;
    let config_file = global
        .config
        .clone()
        .or(suite.config.clone())
        .or_else(|| find_config(global, file.parent()?));
    let config_file = config_file.with_context(|| {
        format!(
            "there is no wharfage.toml beside or above {}; set `config` in it",
            file.display()
        )
    })?;
    let mut harness = load_harness(&config_file, suite.env.clone(), args.plugin.as_deref())?;
    harness.live_databases = args.live_databases;
    if !global.json {
        output::line(text::printable(&file.to_string_lossy()))?;
    }

    let mut results = Vec::new();
    for case in &suite.cases {
        if let Some(wanted) = &args.only
            && !case.name.contains(wanted)
        {
            continue;
        }
        let (report, differences) = match suite.run(&harness, case).await {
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
