//! Taking up a changed configuration or plugin while messages flow.
//!
//! The files are polled. Change events would miss a swapped symbolic link, a network folder and
//! some container mounts.

mod apply;
mod left_out;
mod prepare;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use apply::{Reloaded, reload};
use left_out::LeftOut;
use parking_lot::Mutex;
use prepare::Migrations;
pub use prepare::reject_unapplied_files;
use tokio::sync::Notify;

use super::Host;
use crate::{
    config::{Draft, Location, find_included},
    file_stamp::FileStamp,
    model::text,
    resources,
    storage::store::Change,
    supervisor::off_thread,
};

/// A change is taken up once its file has stayed the same for one such interval.
const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// A file that keeps changing holds up the changes of other files for at most this many polls.
const MAX_UNSETTLED_POLLS: u32 = 3;
/// A reload that the broker or a database stood in the way of is tried again after this long.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

const MAX_LOGGED_BYTES: usize = 4096;

/// Watches the configuration's files, and reloads when they change or when SIGHUP asks for it.
pub struct Reloader {
    location: Location,
    pub requested: Notify,
    /// Wakes the sweeper when a new configuration is in effect.
    pub(super) has_reloaded: Notify,
    left_out: Mutex<LeftOut>,
    /// The files and folders that the files on disk name, even if those were refused.
    inputs: Mutex<BTreeSet<PathBuf>>,
}

/// Each watched path, with `None` if it is not a file.
type Stamps = BTreeMap<PathBuf, Option<FileStamp>>;

impl Reloader {
    pub fn new(location: Location) -> Self {
        Self {
            location,
            requested: Notify::new(),
            has_reloaded: Notify::new(),
            left_out: Mutex::default(),
            inputs: Mutex::default(),
        }
    }

    /// Returns what is on disk but not in effect.
    pub fn left_out(&self) -> LeftOut {
        self.left_out.lock().clone()
    }

    /// Notes the draft that the host starts with, and logs each included file that it cannot use.
    pub fn note_start(&self, draft: &Draft) {
        self.watch_inputs_of(draft);
        let left_out = LeftOut::of(draft);
        let before = std::mem::replace(&mut *self.left_out.lock(), left_out.clone());
        for trouble in left_out.problems_not_in(&before) {
            tracing::error!(trouble, "an included file cannot be used");
        }
    }

    fn watch_inputs_of(&self, draft: &Draft) {
        *self.inputs.lock() = draft.inputs().cloned().collect();
    }

    /// Never returns. It begins with a reload, for whatever changed while the host was starting.
    pub async fn run(&self, host: &Arc<Host>) {
        let sandbox = host
            .worker
            .get()
            .map(|worker| worker.registry.current().sandbox.clone());
        let mut at_last_poll = Stamps::new();
        let mut at_last_reload = Stamps::new();
        let mut unsettled_polls = 0;
        let mut retry_at: Option<Instant> = None;
        let mut migrations = Migrations::WaitForSighup;
        loop {
            let request = tokio::time::timeout(POLL_INTERVAL, self.requested.notified());
            let is_requested = request.await.is_ok();
            let stamps = self.read_stamps(host).await;
            unsettled_polls = if stamps == at_last_poll {
                0
            } else {
                unsettled_polls + 1
            };
            let is_settled = unsettled_polls == 0 || unsettled_polls > MAX_UNSETTLED_POLLS;
            let is_new = stamps != at_last_reload;
            if let Some(sandbox) = &sandbox {
                if is_requested {
                    sandbox.forget_invalid_files();
                }
                if sandbox.take_compile_news() && !self.left_out.lock().compiling.is_empty() {
                    retry_at = Some(Instant::now());
                }
            }
            let is_retry_due = retry_at.is_some_and(|at| at <= Instant::now());

            if is_requested || (is_settled && (is_new || is_retry_due)) {
                // A SIGHUP covers the retries of its reload, but not a later change to the files.
                if is_requested {
                    migrations = Migrations::Run;
                } else if is_new {
                    migrations = Migrations::WaitForSighup;
                }
                let reloaded = reload(host, migrations).await;
                retry_at = reloaded.may_pass.then(|| Instant::now() + RETRY_INTERVAL);
                at_last_reload = stamps.clone();
                unsettled_polls = 0;
                self.report(host, reloaded, is_requested);
            }
            at_last_poll = stamps;
        }
    }

    /// Keeps the result for health. Unless it only repeats the last one, it is logged and audited.
    fn report(&self, host: &Arc<Host>, reloaded: Reloaded, was_requested: bool) {
        let Reloaded {
            changes, left_out, ..
        } = reloaded;
        let before = std::mem::replace(&mut *self.left_out.lock(), left_out.clone());
        let has_changed = !changes.is_empty();
        if !has_changed && !was_requested && left_out == before {
            return;
        }
        let changed = text::shorten(&changes.join("; "), MAX_LOGGED_BYTES);
        match left_out.describe() {
            Some(trouble) if has_changed => tracing::warn!(changed, trouble, "reloaded in part"),
            Some(trouble) => tracing::error!(trouble, "not reloaded"),
            None if has_changed => tracing::info!(changed, "reloaded"),
            None if left_out.compiling.is_empty() => tracing::info!("nothing to reload"),
            None => tracing::info!(files = left_out.compiling.join(", "), "compiling"),
        }

        let new_problems = left_out.problems_not_in(&before);
        if has_changed || !new_problems.is_empty() {
            let detail = [&changes[..], &new_problems].concat().join("; ");
            let verb = if has_changed {
                "reloaded"
            } else {
                "did not reload"
            };
            let change = Change {
                actor: format!("wharfage on {}", resources::host_name()),
                action: if has_changed {
                    "reload"
                } else {
                    "refuseReload"
                }
                .to_owned(),
                count: changes.len() as u64,
                summary: format!("{verb}: {detail}"),
                detail,
                ..Change::default()
            };
            // A store that does not answer must not hold up the next reload.
            let store = host.store.clone();
            host.supervisor
                .tasks
                .spawn(async move { store.audit(change).await });
        }
    }

    async fn read_stamps(&self, host: &Host) -> Stamps {
        let config = host.config.get();
        let location = self.location.clone();
        let mut paths = self.inputs.lock().clone();
        off_thread(move || {
            paths.extend(location.variable_files());
            paths.extend(config.admin.token_file.clone());
            // A folder that is missing has an entry, so that its return counts as a change.
            let missing = config
                .include
                .iter()
                .filter_map(|pattern| pattern.missing_folder());
            paths.extend(missing.map(|folder| location.file.with_file_name(folder)));
            let included = find_included(&config.include, &location.file);
            paths.extend(included.into_iter().map(|file| file.path));
            paths.insert(location.file);
            let mut stamps = Stamps::new();
            for path in paths {
                let stamp = FileStamp::of(&path);
                // A folder of migrations changes with any file in it.
                let entries = stamp
                    .is_none()
                    .then(|| path.read_dir().into_iter().flatten());
                for entry in entries.into_iter().flatten().flatten() {
                    stamps.insert(entry.path(), FileStamp::of(&entry.path()));
                }
                stamps.insert(path, stamp);
            }
            stamps
        })
        .await
    }
}
