//! One reload: reading the files, preparing what they need, and switching to them.

use std::sync::Arc;

use super::{
    Host, LeftOut,
    prepare::{Migrations, Obstacle, declare_topology, prepare_databases},
};
use crate::{
    config::{Config, Draft, QueueChanges, Report, Standing},
    host::Part,
    model::text,
    plugins::registry::Snapshot,
    queues::hurry::Release,
    releases::short_version,
    supervisor::off_thread,
};

/// The result of a reload.
pub struct Reloaded {
    /// Describes each change that has taken effect.
    pub changes: Vec<String>,
    pub left_out: LeftOut,
    /// Whether another try may take up more, even if no file changes.
    pub may_pass: bool,
}

/// A draft that is ready to take effect. A process without a worker has no snapshot.
struct Prepared {
    draft: Draft,
    snapshot: Option<Snapshot>,
}

pub async fn reload(host: &Arc<Host>, migrations: Migrations) -> Reloaded {
    let mut may_pass = false;
    let (changes, mut left_out) = match prepare(host, migrations, &mut may_pass).await {
        Ok(prepared) => {
            let left_out = LeftOut::of(&prepared.draft);
            (switch(host, prepared).await, left_out)
        }
        Err(cause) => (Vec::new(), host.reloader.left_out().with_refusal(&cause)),
    };
    left_out.outdated.extend(update_credentials(host).await);
    Reloaded {
        changes,
        left_out,
        may_pass,
    }
}

/// Each obstacle puts the files that meet it back to their last good versions, and the rest go on.
async fn prepare(
    host: &Arc<Host>,
    migrations: Migrations,
    may_pass: &mut bool,
) -> Result<Prepared, String> {
    let errors = |report: Report| report.errors().unwrap_or_default();
    let location = host.reloader.location.clone();
    let old_config = host.config.get();
    let old_snapshot = host.worker.get().map(|worker| worker.registry.current());
    let running = old_config.clone();
    let mut draft = off_thread(move || Draft::reload(&location, running))
        .await
        .map_err(errors)?;
    host.reloader.watch_inputs_of(&draft);
    loop {
        let old = old_snapshot.clone();
        let load = move || -> Result<Prepared, Report> {
            let snapshot = old.map(|old| old.reload(&mut draft)).transpose()?;
            Ok(Prepared { draft, snapshot })
        };
        let prepared = off_thread(load).await.map_err(errors)?;
        let make_ready = async {
            if let Some((new, old)) = prepared.snapshot.as_ref().zip(old_snapshot.as_deref()) {
                prepare_databases(new, old, migrations).await?;
            }
            declare_topology(host, &prepared.draft.config, &old_config).await
        };
        let obstacle: Obstacle = match make_ready.await {
            Ok(()) => return Ok(prepared),
            Err(obstacle) => obstacle,
        };
        *may_pass |= obstacle.may_pass();
        draft = prepared.draft;
        if !obstacle.reject_its_files(&mut draft, &old_config) {
            return Err(obstacle.to_string());
        }
    }
}

/// Puts a prepared draft into effect, and describes what has changed.
async fn switch(host: &Arc<Host>, prepared: Prepared) -> Vec<String> {
    let Prepared {
        draft,
        mut snapshot,
    } = prepared;
    let config = &draft.config;
    let old_config = host.config.get();
    let worker = host.worker.get();
    let old_snapshot = worker.map(|worker| worker.registry.current());

    let mut changes = config.files.changes_since(&old_config.files);
    let new_files = snapshot
        .iter()
        .flat_map(|new| new.files_loaded_since(old_snapshot.as_deref()));
    let mut has_new_code = false;
    for file in new_files {
        has_new_code = true;
        if old_config.plugins.contains_key(&file.config.name) {
            changes.push(format!(
                "loaded version {} of plugin {}",
                short_version(&file.code.digest),
                file.config.name
            ));
        }
    }
    if !has_new_code && config.fingerprint == old_config.fingerprint {
        return changes;
    }
    log_warnings(&draft, &old_config);
    if let Some((releases, snapshot)) = host.releases.get().zip(snapshot.as_mut()) {
        releases.add_to(snapshot).await;
    }

    // Queues stop before the switch, so that no old consumer runs a task with new settings.
    let queue_changes = QueueChanges::between(&old_config, config);
    for name in &queue_changes.to_stop {
        host.stop_queue(name);
    }
    host.config.set(config.clone());
    if let Some((snapshot, worker)) = snapshot.zip(worker) {
        snapshot.log_loaded(old_snapshot.as_deref());
        worker.registry.replace(snapshot);
        worker.scheduler.reconfigure(config);
        release_held_tasks(host, config, &old_config);
    }
    for name in &queue_changes.to_start {
        host.start_queue(name);
    }
    host.update_sources();
    host.reloader.has_reloaded.notify_one();
    changes
}

/// Logs the warnings of each file that has changed.
fn log_warnings(draft: &Draft, old_config: &Config) {
    let has_first_partner = draft.config.admin.has_partners() && !old_config.admin.has_partners();
    if (!draft.is_main_unchanged() || has_first_partner) && !draft.report.has_errors() {
        draft.report.log_warnings();
    }
    let before = old_config.files.included_by_path();
    for file in &draft.config.files.included {
        let old = before.get(file.file.path.as_path());
        if file.standing == Standing::Current
            && old.is_none_or(|old| !old.contents.is_same_version(&file.contents))
        {
            file.report.log_warnings();
        }
    }
}

/// Brings back the tasks that were held for a file which has been mended or taken away.
fn release_held_tasks(host: &Host, config: &Config, old_config: &Config) {
    let now = config.files.included_by_path();
    let mut unusable_before = old_config.files.unusable();
    if unusable_before.any(|old| {
        now.get(old.file.path.as_path())
            .is_none_or(|new| new.serving().is_some())
    }) {
        for queue in config.queues.iter().filter(|queue| queue.consume) {
            host.hurrier.release(&queue.name, Release::Files);
        }
    }
}

/// Gives the API, the broker's client and the archive's client the secrets that are in effect.
/// Returns the reason for each that keeps its old secrets.
async fn update_credentials(host: &Arc<Host>) -> Vec<String> {
    let host = host.clone();
    off_thread(move || {
        let config = host.config.get();
        let results = [
            host.access.configure(&config, host.runs(Part::Api)),
            host.broker.reconfigure(&config.broker).map_err(Into::into),
            host.archive
                .reconfigure(&config.archive)
                .map_err(Into::into),
        ];
        let errors = results.into_iter().filter_map(Result::err);
        errors.map(|error| text::causes(&*error)).collect()
    })
    .await
}
