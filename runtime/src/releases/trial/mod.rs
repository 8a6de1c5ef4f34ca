//! Running a version on dead letters, with nothing taking effect.
//!
//! The letters come from the catalogue in the store, so no queue is touched. A call is answered
//! from the letter's recording if that has the same call, so a trial meets the world as it was when
//! the letter failed. Any other call is made for real if it only reads.

mod tally;

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
pub use tally::{AnswerSource, Trial};
use tally::{Finding, Tally};

use super::{ReleaseError, Releases};
use crate::{
    config::{self, Queue, Route},
    engine::{self, CommitTarget, Disposition, Origin, Ports, RoutedMessage, Scheduler},
    history,
    letters::{base_of, redriven},
    model::{HoldReason, body, charset, text},
    plugins::{
        Observer, Plugin, Runnable, Simulation,
        recording::{Matching, Playback, Recording},
        registry::Snapshot,
    },
    storage::store::{BodyKind, Entry, Filter, Order, Page, Store, StoreError},
};

const CONCURRENT_RUNS: usize = 4;
const PAGE_SIZE: u32 = 100;
/// After this long, a trial reports on the letters that it has tried.
const MAX_DURATION: Duration = Duration::from_secs(300);

/// What to try, and on which letters.
pub struct TrialPlan<'a> {
    /// With `None`, the latest upload is tried.
    pub version: Option<&'a str>,
    pub filters: Vec<(Arc<Queue>, Filter)>,
    /// The most letters to try.
    pub limit: u32,
    pub uses_recordings: bool,
}

/// The version that is on trial, and the configuration that it runs in.
struct Candidate {
    snapshot: Arc<Snapshot>,
    scheduler: Arc<Scheduler>,
    plugin: Plugin,
    /// Where the recordings are, unless they are to be ignored.
    recordings: Option<Arc<Store>>,
}

impl Releases {
    /// Tries a version on the plan's letters that would now go to `plugin`.
    pub async fn trial(
        &self,
        actor: &str,
        plugin: &config::Plugin,
        plan: TrialPlan<'_>,
    ) -> Result<Trial, ReleaseError> {
        let snapshot = self.registry.current();
        let version = self.resolve(plugin, plan.version).await?;
        let code = self.code(&snapshot, &plugin.name, &version).await?;
        // The audit comes first, because a caller that hangs up ends the trial halfway.
        let name = self.name_of(plugin, &version).await;
        let summary = format!("{name} was tried on dead letters");
        self.audit(actor, "trial", plugin, &version, &summary).await;
        let candidate = Candidate {
            plugin: snapshot.file(plugin).with_code(code).without_reuse(),
            snapshot,
            scheduler: self.scheduler.clone(),
            recordings: plan.uses_recordings.then(|| self.store.clone()),
        };
        let mut tally = Tally::new(version);
        let try_all = self.try_letters(&candidate, &plan.filters, plan.limit, &mut tally);
        if let Ok(result) = tokio::time::timeout(MAX_DURATION, try_all).await {
            result?;
        }
        Ok(tally.finish())
    }

    async fn try_letters(
        &self,
        candidate: &Candidate,
        filters: &[(Arc<Queue>, Filter)],
        limit: u32,
        tally: &mut Tally,
    ) -> Result<(), ReleaseError> {
        for (queue, filter) in filters {
            for offset in (0..).step_by(PAGE_SIZE as usize) {
                let page = Page {
                    limit: PAGE_SIZE,
                    offset,
                };
                let letters = self.store.letters(filter, Order::Oldest, page).await?;
                if letters.is_empty() {
                    break;
                }
                let entries = letters.iter().map(|listed| &listed.entry);
                let runs: Vec<_> = entries
                    .map(|entry| candidate.try_letter(queue, entry))
                    .collect();
                let mut findings = stream::iter(runs).buffered(CONCURRENT_RUNS);
                for listed in &letters {
                    match findings.next().await.transpose()? {
                        None | Some((Finding::OtherPlugin, _)) => {}
                        Some(_) if tally.trial.tried == limit => return Ok(()),
                        Some((finding, source)) => {
                            tally.add(&listed.entry.letter.id, finding, source)
                        }
                    }
                }
            }
        }
        tally.trial.incomplete = false;
        Ok(())
    }
}

impl Candidate {
    async fn try_letter(
        &self,
        queue: &Arc<Queue>,
        entry: &Entry,
    ) -> Result<(Finding, AnswerSource), StoreError> {
        let playback = self.recording(queue, entry).await?;
        let playback = playback.map(|recording| {
            Playback::new(
                recording,
                &entry.message().body,
                &self.plugin.config,
                Matching::Exact,
            )
        });
        let observer = Arc::new(Observer {
            simulation: Some(Simulation::Trial),
            playback,
            ..Observer::default()
        });
        let finding = self.run(queue, entry, observer.clone()).await;
        let Some(playback) = &observer.playback else {
            return Ok((finding, AnswerSource::Live));
        };
        if playback
            .calls()
            .iter()
            .any(|call| call.source.has_no_answer())
        {
            return Ok((finding, AnswerSource::Mixed));
        }
        Ok((finding, AnswerSource::Recording))
    }

    /// Returns the letter's recording, if the plugin made it under its present owner. The version
    /// on trial may be that owner's, and must not see what another plugin or owner was told.
    async fn recording(
        &self,
        queue: &Queue,
        entry: &Entry,
    ) -> Result<Option<Recording>, StoreError> {
        let Some(store) = self.recordings.as_ref().filter(|_| !entry.is_cut_short()) else {
            return Ok(None);
        };
        let plugin = &self.plugin.config;
        let stored = store
            .recording(&queue.name, base_of(&entry.letter.id))
            .await?;
        let Some(stored) =
            stored.filter(|one| one.plugin == plugin.name && one.owner == plugin.owner)
        else {
            return Ok(None);
        };
        // A recording in a newer host's format is as good as none, and the result says "live".
        let json = history::unpack(stored).await.unwrap_or_default();
        Ok(Recording::parse(&json).ok())
    }

    /// Routing gives a plugin that has an owner only that owner's letters.
    async fn run(&self, queue: &Arc<Queue>, entry: &Entry, observer: Arc<Observer>) -> Finding {
        let name = &self.plugin.config.name;
        if entry.is_cut_short() {
            if entry.letter.plugin.as_ref() != Some(name) {
                return Finding::OtherPlugin;
            }
            return Finding::Inconclusive("its body is over 64 KiB, and is not tried".to_owned());
        }
        let config = &self.snapshot.config;
        // A reload may have come since the caller looked the queue up.
        let Some(queue) = config.queue_named(&queue.name) else {
            return Finding::OtherPlugin;
        };
        let mut message = redriven(queue, &entry.message(), &queue.name);
        // The catalogue keeps a body as it was decoded, so the engine must not decode it again.
        body::remove_compression_marks(&mut message);
        if entry.body_kind == BodyKind::Json {
            charset::declare_utf8(&mut message.properties);
        }

        let mut accepted =
            engine::accept(&self.scheduler, config, queue, message, Origin::DryRun).await;
        let routed = accepted.routed();
        if routed
            .route()
            .is_none_or(|route| route.handler.plugin.name != *name)
        {
            return Finding::OtherPlugin;
        }
        let ports = TrialPorts {
            candidate: self,
            routed: &routed,
            observer,
        };
        let disposition = engine::execute(&mut accepted, &ports).await;

        if let Some(method) = ports.observer.transcript.lock().unanswered.first() {
            let method = text::shorten(method, 20);
            let reason = format!("it needs to send a {method} request, which a trial does not");
            return Finding::Inconclusive(reason);
        }
        disposition.into()
    }
}

/// What the engine gets from a trial. Nothing is committed, so every transaction is rolled back.
struct TrialPorts<'a> {
    candidate: &'a Candidate,
    routed: &'a RoutedMessage,
    observer: Arc<Observer>,
}

impl Ports for TrialPorts<'_> {
    fn handler(&self, _: &Route) -> &dyn Runnable {
        &self.candidate.plugin
    }

    fn classifier(&self) -> Option<(&str, &dyn Runnable)> {
        let classifier = self.routed.classifier()?;
        let on_trial = &self.candidate.plugin;
        if classifier.name == on_trial.config.name {
            return Some((&classifier.name, on_trial));
        }
        Some((&classifier.name, self.candidate.snapshot.plugin(classifier)))
    }

    fn commit_target(&self) -> Option<CommitTarget<'_>> {
        None
    }

    fn observer(&self) -> Option<Arc<Observer>> {
        Some(self.observer.clone())
    }
}

impl From<Disposition> for Finding {
    fn from(disposition: Disposition) -> Self {
        match disposition {
            Disposition::Done(_) | Disposition::Skipped(_) | Disposition::Duplicate => {
                Self::Succeeds
            }
            Disposition::Retry(_, diagnosis)
            | Disposition::DeadLetter(diagnosis)
            | Disposition::Archive(diagnosis) => Self::Fails {
                category: diagnosis.classification.category,
                code: diagnosis.classification.code,
                reason: diagnosis.failure.reason,
            },
            Disposition::Hold(_, HoldReason::Deferred) => {
                Self::Inconclusive("the handler deferred it".to_owned())
            }
            Disposition::Hold(_, reason) => Self::Inconclusive(reason.to_string()),
            Disposition::Forward(_) | Disposition::Requeue | Disposition::Reroute => {
                Self::OtherPlugin
            }
        }
    }
}
