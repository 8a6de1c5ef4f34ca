//! Taking up a changed configuration or plugin while messages flow.
//!
//! Files are polled, since change events miss a swapped symbolic link, a network folder and some container mounts.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::{
    config,
    config::{Config, Draft, Environment, Report},
    queues::Generation,
    rabbitmq::plan::Plan,
    services::Services,
};

/// A change is taken up once it has stood still for this long.
const POLL: Duration = Duration::from_millis(400);
/// After the broker or a database stood in the way.
const TRY_AGAIN: Duration = Duration::from_secs(5);

/// Each watched file's inode, size and times. `None` if it is not there.
type Stamps = BTreeMap<PathBuf, Option<(u64, u64, [i64; 4])>>;

pub struct Reloader {
    file: PathBuf,
    services: Arc<Services>,
    /// SIGHUP.
    pub asked: Notify,
    /// What is on disk and not in effect.
    trouble: Mutex<Option<String>>,
    /// Those of the configuration on disk, even if it was refused.
    inputs: Mutex<Vec<PathBuf>>,
}

enum Refusal {
    Files(Report),
    /// It may pass by itself.
    Outside(String),
    /// This database's migrations wait for SIGHUP.
    Unasked(String),
}

impl Reloader {
    pub fn new(file: PathBuf, services: Arc<Services>) -> Self {
        let inputs = Mutex::new(inputs_of(&services.config()));
        Self {
            file,
            services,
            asked: Notify::new(),
            trouble: Mutex::default(),
            inputs,
        }
    }

    pub fn trouble(&self) -> Option<String> {
        self.trouble.lock().clone()
    }

    /// Never returns. It starts with a reload, for whatever changed while the host was starting.
    pub async fn run(&self, current: Option<&watch::Sender<Arc<Generation>>>) {
        let (mut taken_up, mut last, mut again_at) = (Stamps::new(), Stamps::new(), None);
        let mut may_migrate_again = false;
        loop {
            let is_asked = tokio::time::timeout(POLL, self.asked.notified())
                .await
                .is_ok();
            let stamps = self.stamps().await;
            if is_asked
                || stamps == last
                    && (stamps != taken_up || again_at.is_some_and(|at| at <= Instant::now()))
            {
                let may_migrate = is_asked || may_migrate_again && stamps == taken_up;
                let reloaded = self.reload(current, may_migrate).await;
                may_migrate_again = may_migrate;
                again_at = matches!(reloaded, Err(Refusal::Outside(_)))
                    .then(|| Instant::now() + TRY_AGAIN);
                taken_up = stamps.clone();
                self.tell(reloaded, is_asked);
            }
            last = stamps;
        }
    }

    /// Returns whether anything changed, and what is left out.
    async fn reload(
        &self,
        current: Option<&watch::Sender<Arc<Generation>>>,
        may_migrate: bool,
    ) -> Result<(bool, Vec<String>), Refusal> {
        let (file, running) = (self.file.clone(), self.services.config());
        let mut draft = blocking(move || Draft::load(&file)).await?;
        *self.inputs.lock() = inputs_of(&draft.config);
        let for_restart = draft.keep_until_restart(&running);
        let old = current.map(|current| current.borrow().clone());
        let (config, new, report) = match old.clone() {
            Some(old) => blocking(move || old.reload(draft))
                .await
                .map(|(new, report)| (new.config.clone(), Some(new), report))?,
            None => draft
                .accept()
                .map(|(config, report)| (config, None, report))
                .map_err(Refusal::Files)?,
        };
        let mut left_out = Vec::new();
        left_out.extend(
            report
                .errors()
                .map(|errors| format!("the old version is still serving: {errors}")),
        );
        left_out.extend(
            (!for_restart.is_empty())
                .then(|| format!("a restart is needed for {}", for_restart.join(", "))),
        );
        if config.fingerprint == running.fingerprint
            && new
                .iter()
                .all(|new| new.newer_than(old.as_deref()).next().is_none())
        {
            return Ok((false, left_out));
        }

        // A migration cannot be undone, so one that an editor has only half saved must not run by itself.
        let has_other_migrations = |database: &&Arc<config::Database>| {
            running
                .databases
                .get(&database.name)
                .is_some_and(|was| !was.migrations().eq(database.migrations()))
        };
        if let Some(database) = config
            .databases
            .values()
            .find(has_other_migrations)
            .filter(|_| new.is_some() && !may_migrate)
        {
            return Err(Refusal::Unasked(database.name.clone()));
        }
        let is_new = |database: &&Arc<_>| {
            old.iter()
                .flat_map(|old| &old.databases)
                .all(|known| !Arc::ptr_eq(known, database))
        };
        for database in new.iter().flat_map(|new| &new.databases).filter(is_new) {
            database
                .prepare()
                .await
                .map_err(|error| Refusal::Outside(error.to_string()))?;
        }
        for (queue, was) in config.queues.iter().zip(&running.queues) {
            let (plan, old_plan) = (Plan::of(&config, queue), Plan::of(&running, was));
            for binding in old_plan
                .bindings
                .iter()
                .filter(|binding| !plan.bindings.contains(binding))
            {
                let (exchange, routing_key) = (&binding.exchange, &binding.routing_key);
                tracing::warn!(
                    queue = queue.name,
                    exchange,
                    routing_key,
                    "a binding that is no longer configured stays on the broker"
                );
            }
            if plan != old_plan {
                let declared = self.services.topology.declare(&config, queue).await;
                declared.map_err(|error| {
                    Refusal::Outside(format!(
                        "the queues of {} cannot be declared: {error}",
                        queue.name
                    ))
                })?;
            }
        }
        if config.fingerprint != running.fingerprint && !report.has_errors() {
            report.log_warnings();
        }
        self.services.set_config(config);
        if let Some((new, current)) = new.zip(current) {
            new.log_loaded(old.as_deref());
            current.send_modify(|current| *current = Arc::new(new.with_releases_of(current)));
        }
        Ok((true, left_out))
    }

    fn tell(&self, reloaded: Result<(bool, Vec<String>), Refusal>, was_asked: bool) {
        let refused = |why: String| {
            (
                false,
                Some(format!("the old configuration is still serving: {why}")),
            )
        };
        let (has_changed, trouble) = match reloaded {
            Ok((has_changed, left_out)) => (
                has_changed,
                Some(left_out.join("; ")).filter(|text| !text.is_empty()),
            ),
            Err(Refusal::Files(report)) => refused(report.errors().unwrap_or_default()),
            Err(Refusal::Outside(why)) => refused(why),
            Err(Refusal::Unasked(name)) => refused(format!(
                "the migrations of database {name} have changed; send SIGHUP to apply them"
            )),
        };
        let is_news = std::mem::replace(&mut *self.trouble.lock(), trouble.clone()) != trouble;
        match trouble {
            _ if !(has_changed || is_news || was_asked) => {}
            Some(trouble) if has_changed => tracing::warn!(trouble, "reloaded in part"),
            Some(trouble) => tracing::error!(trouble, "not reloaded"),
            None if has_changed => tracing::info!("reloaded"),
            None => tracing::info!("nothing to reload"),
        }
    }

    async fn stamps(&self) -> Stamps {
        let mut paths = self.inputs.lock().clone();
        paths.extend([self.file.clone(), Environment::file_beside(&self.file)]);
        let read = move || {
            let inside = paths
                .iter()
                .filter_map(|path| path.read_dir().ok())
                .flatten()
                .flatten()
                .map(|entry| entry.path());
            let stamp = |path: PathBuf| {
                let found = path.metadata().ok().filter(|file| file.is_file());
                (
                    path,
                    found.map(|file| {
                        (
                            file.ino(),
                            file.len(),
                            [
                                file.mtime(),
                                file.mtime_nsec(),
                                file.ctime(),
                                file.ctime_nsec(),
                            ],
                        )
                    }),
                )
            };
            inside.chain(paths.iter().cloned()).map(stamp).collect()
        };
        tokio::task::spawn_blocking(read).await.unwrap_or_default()
    }
}

fn inputs_of(config: &Config) -> Vec<PathBuf> {
    let migrations = config
        .databases
        .values()
        .filter_map(|database| database.migrations_folder.clone());
    config
        .plugins
        .values()
        .filter_map(|plugin| plugin.path.clone())
        .chain(migrations)
        .collect()
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Report> + Send + 'static,
) -> Result<T, Refusal> {
    let done = tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Refusal::Outside(error.to_string()))?;
    done.map_err(Refusal::Files)
}
