//! Taking up a changed configuration or plugin while messages flow.
//!
//! The files are polled. Change events would miss a swapped symbolic link, a network folder and
//! some container mounts.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Host;
use crate::{
    config::{Config, Draft, Environment, Queue, QueueChanges, Report},
    plugins::registry::Snapshot,
    rabbitmq::plan::Plan,
};

/// A change is taken up once the files have stayed the same for one such interval.
const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// A reload that the broker or a database stood in the way of is tried again after this long.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Watches the configuration's files, and reloads when they change or when SIGHUP asks for it.
pub struct Reloader {
    file: PathBuf,
    pub requested: Notify,
    /// Wakes the sweeper when a new configuration is in effect.
    pub(super) has_reloaded: Notify,
    /// Says what is on disk but not in effect.
    problem: Mutex<Option<String>>,
    /// The plugin files and migration folders that the file on disk names, even if it was refused.
    inputs: Mutex<Vec<PathBuf>>,
}

/// What changes whenever a file is written or replaced.
#[derive(Clone, PartialEq)]
struct FileStamp {
    inode: u64,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

/// Each watched path, with `None` if it is not a file.
type Stamps = BTreeMap<PathBuf, Option<FileStamp>>;

/// Whether a reload may run changed database migrations. A migration cannot be undone, so one that
/// an editor has only half saved must not run by itself.
#[derive(Clone, Copy, PartialEq)]
enum Migrations {
    Run,
    WaitForSighup,
}

struct Reloaded {
    has_changed: bool,
    /// Describes each part of the files that did not take effect.
    left_out: Vec<String>,
}

/// Why the old configuration goes on serving.
#[derive(thiserror::Error, Debug)]
enum Refusal {
    #[error("{0}")]
    BadFiles(String),
    /// The broker or a database stood in the way, which may pass by itself.
    #[error("{0}")]
    Unavailable(String),
    #[error("the migrations of database {0} have changed; send SIGHUP to apply them")]
    MigrationsChanged(String),
}

impl Reloader {
    pub fn new(file: PathBuf, config: &Config) -> Self {
        Self {
            file,
            requested: Notify::new(),
            has_reloaded: Notify::new(),
            problem: Mutex::default(),
            inputs: Mutex::new(inputs_of(config)),
        }
    }

    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// Never returns. It begins with a reload, for whatever changed while the host was starting.
    pub async fn run(&self, host: &Arc<Host>) {
        let mut at_last_poll = Stamps::new();
        let mut at_last_reload = Stamps::new();
        let mut retry_at: Option<Instant> = None;
        let mut migrations = Migrations::WaitForSighup;
        loop {
            let request = tokio::time::timeout(POLL_INTERVAL, self.requested.notified());
            let is_requested = request.await.is_ok();
            let stamps = self.read_stamps().await;
            let is_settled = stamps == at_last_poll;
            let is_new = stamps != at_last_reload;
            let is_retry_due = retry_at.is_some_and(|at| at <= Instant::now());

            if is_requested || (is_settled && (is_new || is_retry_due)) {
                // A SIGHUP covers the retries of its reload, but not a later change to the files.
                if is_requested {
                    migrations = Migrations::Run;
                } else if is_new {
                    migrations = Migrations::WaitForSighup;
                }
                let result = self.reload(host, migrations).await;
                let may_pass = matches!(result, Err(Refusal::Unavailable(_)));
                retry_at = may_pass.then(|| Instant::now() + RETRY_INTERVAL);
                at_last_reload = stamps.clone();
                self.report(result, is_requested);
            }
            at_last_poll = stamps;
        }
    }

    async fn reload(&self, host: &Arc<Host>, migrations: Migrations) -> Result<Reloaded, Refusal> {
        let file = self.file.clone();
        let mut draft = off_thread(move || Draft::load(&file)).await?;
        *self.inputs.lock() = inputs_of(&draft.config);
        let old_config = host.config.get();
        let needs_restart = draft.keep_until_restart(&old_config);

        // A process without a worker has no plugins to load.
        let worker = host.worker.get();
        let old_snapshot = worker.map(|worker| worker.registry.current());
        let (config, snapshot, report) = match old_snapshot.clone() {
            Some(old) => {
                let (snapshot, report) = off_thread(move || old.reload(draft)).await?;
                (snapshot.config.clone(), Some(snapshot), report)
            }
            None => {
                let (config, report) = draft.accept()?;
                (config, None, report)
            }
        };

        let is_new_config = config.fingerprint != old_config.fingerprint;
        let has_new_plugin = snapshot.as_ref().is_some_and(|snapshot| {
            !snapshot
                .files_loaded_since(old_snapshot.as_deref())
                .is_empty()
        });
        let reloaded = Reloaded {
            has_changed: is_new_config || has_new_plugin,
            left_out: describe_left_out(&report, &needs_restart),
        };
        if !reloaded.has_changed {
            return Ok(reloaded);
        }

        if let Some((new, old)) = snapshot.as_ref().zip(old_snapshot.as_deref()) {
            prepare_databases(new, old, migrations).await?;
        }
        let changes = QueueChanges::between(&old_config, &config);
        declare_topology(host, &config, &old_config, &changes).await?;
        if is_new_config && !report.has_errors() {
            report.log_warnings();
        }

        // Queues stop before the switch, so that no old consumer runs a task with new settings.
        for name in &changes.to_stop {
            host.stop_queue(name);
        }
        host.config.set(config.clone());
        if let Some((snapshot, worker)) = snapshot.zip(worker) {
            snapshot.log_loaded(old_snapshot.as_deref());
            worker.registry.replace(snapshot);
            worker.scheduler.reconfigure(&config);
        }
        for name in &changes.to_start {
            host.start_queue(name);
        }
        host.update_sources();
        self.has_reloaded.notify_one();
        Ok(reloaded)
    }

    /// Keeps the result for health, and logs it unless it only repeats the last one.
    fn report(&self, result: Result<Reloaded, Refusal>, was_requested: bool) {
        let has_changed = result.as_ref().is_ok_and(|reloaded| reloaded.has_changed);
        let problem = match result {
            Ok(reloaded) if reloaded.left_out.is_empty() => None,
            Ok(reloaded) => Some(reloaded.left_out.join("; ")),
            Err(refusal) => Some(format!("the old configuration is still serving: {refusal}")),
        };
        let last_problem = std::mem::replace(&mut *self.problem.lock(), problem.clone());
        if !has_changed && !was_requested && problem == last_problem {
            return;
        }
        match problem {
            Some(trouble) if has_changed => tracing::warn!(trouble, "reloaded in part"),
            Some(trouble) => tracing::error!(trouble, "not reloaded"),
            None if has_changed => tracing::info!("reloaded"),
            None => tracing::info!("nothing to reload"),
        }
    }

    async fn read_stamps(&self) -> Stamps {
        let mut paths = self.inputs.lock().clone();
        paths.extend([self.file.clone(), Environment::file_beside(&self.file)]);
        let read = move || {
            let mut stamps = Stamps::new();
            for path in paths {
                for entry in path.read_dir().into_iter().flatten().flatten() {
                    stamps.insert(entry.path(), FileStamp::of(&entry.path()));
                }
                stamps.insert(path.clone(), FileStamp::of(&path));
            }
            stamps
        };
        tokio::task::spawn_blocking(read).await.unwrap_or_default()
    }
}

fn describe_left_out(report: &Report, needs_restart: &[&str]) -> Vec<String> {
    let mut left_out = Vec::new();
    if let Some(errors) = report.errors() {
        left_out.push(format!("the old version is still serving: {errors}"));
    }
    if !needs_restart.is_empty() {
        let settings = needs_restart.join(", ");
        left_out.push(format!("a restart is needed for {settings}"));
    }
    left_out
}

/// Connects to each new or changed database, and migrates it.
async fn prepare_databases(
    new: &Snapshot,
    old: &Snapshot,
    migrations: Migrations,
) -> Result<(), Refusal> {
    for (name, database) in &new.config.databases {
        let before = old.config.databases.get(name);
        let has_changed = before.is_some_and(|old| !old.migrations().eq(database.migrations()));
        if has_changed && migrations == Migrations::WaitForSighup {
            return Err(Refusal::MigrationsChanged(name.clone()));
        }
    }
    for database in &new.databases {
        if !old.databases.iter().any(|old| Arc::ptr_eq(old, database)) {
            let prepared = database.prepare().await;
            prepared.map_err(|error| Refusal::Unavailable(error.to_string()))?;
        }
    }
    Ok(())
}

/// Declares what the new configuration needs on the broker, before any task can publish to it.
async fn declare_topology(
    host: &Host,
    config: &Config,
    old_config: &Config,
    changes: &QueueChanges,
) -> Result<(), Refusal> {
    for queue in &config.queues {
        let plan = Plan::of(config, queue);
        let old_queue = old_config.queue_named(&queue.name);
        let old_plan = old_queue.map(|old_queue| Plan::of(old_config, old_queue));
        if old_plan.as_ref() == Some(&plan) {
            continue;
        }
        if let Some(old_plan) = &old_plan {
            warn_of_leftover_bindings(queue, &plan, old_plan);
        }
        let declared = host.topology.declare(config, queue).await;
        // A queue that is about to start keeps trying by itself, and shows in health meanwhile.
        // A queue that goes on running would send its next retry to a wait queue that is missing.
        if let Err(error) = declared
            && !changes.to_start.contains(&queue.name)
        {
            let cause = format!("the queues of {} cannot be declared: {error}", queue.name);
            return Err(Refusal::Unavailable(cause));
        }
    }
    Ok(())
}

fn warn_of_leftover_bindings(queue: &Queue, plan: &Plan, old_plan: &Plan) {
    for binding in &old_plan.bindings {
        if !plan.bindings.contains(binding) {
            tracing::warn!(
                queue = queue.name,
                exchange = binding.exchange,
                routing_key = binding.routing_key,
                "a binding that is no longer configured stays on the broker"
            );
        }
    }
}

fn inputs_of(config: &Config) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for plugin in config.plugins.values() {
        paths.extend(plugin.path.clone());
    }
    for database in config.databases.values() {
        paths.extend(database.migrations_folder.clone());
    }
    paths
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Report> + Send + 'static,
) -> Result<T, Refusal> {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => Ok(result?),
        Err(error) => Err(Refusal::Unavailable(error.to_string())),
    }
}

impl From<Report> for Refusal {
    fn from(report: Report) -> Self {
        Self::BadFiles(report.errors().unwrap_or_default())
    }
}

impl FileStamp {
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        Some(Self {
            inode: file.ino(),
            size: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}
