//! `wharfage plugin test --watch`, which builds and tests again whenever a file changes.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;

use super::{GlobalArgs, build, is_wasm, test};
use crate::{
    authoring::{
        harness::Suite,
        project::{Project, files_under},
    },
    cli::print_error,
    file_stamp::FileStamp,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A build or a running host writes these, so a change in them starts nothing.
const WRITTEN_BY_TOOLS: [&str; 4] = ["Cargo.lock", "package-lock.json", "state", "dlq_archives"];

type Stamps = BTreeMap<PathBuf, FileStamp>;

/// The files that the cases depend on.
#[derive(Default, PartialEq)]
struct Watched {
    /// A change in one of these calls for a build.
    sources: Stamps,
    /// A change in the cases, their configuration or a given plugin calls only for a new run.
    inputs: Stamps,
}

/// Runs until it is interrupted. A build or a case that fails is reported, and the watch goes on.
pub async fn watch(global: &GlobalArgs, args: &test::Args) -> Result<()> {
    let mut case_files = Vec::new();
    for path in &args.paths {
        case_files.extend(test::case_files(path)?);
    }
    let mut built_sources = None;
    loop {
        // The files are looked at first, so that a change during the build starts another round.
        let watched = Watched::now(global, args, &case_files);
        let mut result = Ok(());
        if built_sources.as_ref() != Some(&watched.sources) {
            result = projects(&case_files).and_then(|all| build::build_each(global, &all));
            built_sources = result.is_ok().then(|| watched.sources.clone());
        }
        if result.is_ok() {
            result = test::test(global, args).await;
        }
        if let Err(error) = result {
            print_error(&error);
        }
        eprintln!("\nwatching for changes; press Ctrl-C to stop");
        while Watched::now(global, args, &case_files) == watched {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        // An editor may save a file in several steps, or save several files.
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Returns the plugins that are in the same folders as the cases, or under those folders' plugins/.
fn projects(case_files: &[PathBuf]) -> Result<Vec<Project>> {
    let mut projects = Vec::new();
    for file in case_files {
        projects.extend(Project::all_in(folder_of(file))?);
    }
    Ok(projects)
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

impl Watched {
    fn now(global: &GlobalArgs, args: &test::Args, case_files: &[PathBuf]) -> Self {
        let projects = projects(case_files).unwrap_or_default();
        let mut watched = Self::default();
        let mut inputs = Vec::from_iter(args.plugin.clone());
        for file in case_files {
            let suite = Suite::read(file).ok();
            inputs.extend(suite.and_then(|suite| test::config_for(global, &suite, file)));
            inputs.extend([file.clone(), file.with_file_name(".env")]);
            // With no plugin to build here, a new `.wasm` file comes from some other build.
            let folder = folder_of(file);
            let files = files_under(folder).filter(|path| !is_written_by_tools(path, folder));
            let files = files.filter(|path| projects.is_empty() || !is_wasm(path));
            let hidden = folder.join(".cargo/config.toml");
            watched.sources.extend(stamps(files.chain([hidden])));
        }
        watched.inputs = stamps(inputs.into_iter()).collect();
        watched
            .sources
            .retain(|path, _| !watched.inputs.contains_key(path));
        watched
    }
}

fn is_written_by_tools(path: &Path, folder: &Path) -> bool {
    let inside = path.strip_prefix(folder).unwrap_or(path);
    // The watch's own output may be going to a log in the folder.
    path.extension().is_some_and(|extension| extension == "log")
        || WRITTEN_BY_TOOLS.iter().any(|name| inside.starts_with(name))
}

fn stamps(paths: impl Iterator<Item = PathBuf>) -> impl Iterator<Item = (PathBuf, FileStamp)> {
    paths.filter_map(|path| FileStamp::of(&path).map(|stamp| (path, stamp)))
}
