//! `wharfage plugin test`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Common, find_config, output, show};
use crate::{
    authoring::{harness::Suite, project},
    config,
    model::text,
};

const CASES: &str = "tests.toml";

#[derive(clap::Args)]
pub struct Args {
    /// Files of cases, or folders with a tests.toml in them or in plugins/*/
    #[arg(default_value = ".", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Only the cases with this in their names
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Run this file in place of the routes' plugin
    #[arg(long, value_name = "FILE")]
    plugin: Option<PathBuf>,
    /// Use the configured databases as they are, and roll back. By default each is an empty SQLite file
    #[arg(long)]
    live_databases: bool,
}

pub async fn test(common: &Common, args: Args) -> Result<()> {
    let mut results = Vec::new();
    for path in &args.paths {
        let files = match path.is_dir() {
            true => project::folders_containing(path, CASES)
                .iter()
                .map(|folder| folder.join(CASES))
                .collect(),
            false => vec![path.clone()],
        };
        ensure!(
            !files.is_empty(),
            "there is no {CASES} in {}",
            path.display()
        );
        for file in files {
            results.extend(test_file(common, &args, &file).await?);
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
    match common.json {
        true => output::json(&json!({"passed": passed, "failed": failed, "cases": results}))?,
        false => output::line(format!("\n{passed} passed, {failed} failed"))?,
    }
    ensure!(
        failed == 0,
        "{} failed",
        text::count(failed as u64, "case", "cases")
    );
    Ok(())
}

async fn test_file(common: &Common, args: &Args, file: &Path) -> Result<Vec<Value>> {
    let suite = Suite::read(file)?;
    let config = common
        .config
        .clone()
        .or(suite.config.clone())
        .or_else(|| find_config(common, file.parent()?));
    let config = config.with_context(|| {
        format!(
            "there is no wharfage.toml beside or above {}; set `config` in it",
            file.display()
        )
    })?;
    let mut harness = super::load_harness(&config, suite.env.clone(), args.plugin.as_deref())?;
    harness.live_databases = args.live_databases;
    if !common.json {
        output::line(text::printable(&file.to_string_lossy()))?;
    }
    let mut results = Vec::new();
    for case in suite.cases.iter().filter(|case| {
        args.only
            .as_ref()
            .is_none_or(|part| case.name.contains(part))
    }) {
        let (report, differences) = match suite.run(&harness, case).await {
            Ok((report, differences)) => (report.to_json(), differences),
            // A plugin that does not load would fail every case in the same words.
            Err(error) if error.is::<config::Report>() => return Err(error),
            Err(error) => (Value::Null, vec![text::causes(&*error)]),
        };
        if !common.json {
            show::case(&case.name, &differences, &report)?;
        }
        results.push(json!({
            "file": file.to_string_lossy(), "name": case.name, "passed": differences.is_empty(),
            "differences": differences, "report": report,
        }));
    }
    Ok(results)
}
