//! Running a version on dead letters, with nothing taking effect.
//!
//! The letters come from the catalogue in the store, so no queue is touched.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ReleaseError, Releases};
use crate::{
    config::{self, Queue, Route},
    engine::{self, CommitTarget, Disposition, Origin, Ports, RoutedMessage, Scheduler},
    letters::{group, redriven},
    model::{HoldReason, body, charset, text},
    plugins::{Observer, Plugin, Runnable, Simulation, registry::Snapshot},
    storage::store::{BodyKind, Entry, Filter, Order, Page},
};

const CONCURRENT_RUNS: usize = 4;
const PAGE_SIZE: u32 = 100;
/// After this long, a trial reports on the letters that it has tried.
const MAX_DURATION: Duration = Duration::from_secs(300);
const MAX_GROUPS: usize = 50;

/// What a version would do with some dead letters.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub version: String,
    pub tried: u32,
    pub would_succeed: u32,
    pub would_fail: u32,
    pub inconclusive: u32,
    /// Whether the trial stopped at its limit or ran out of time, so that there may be more
    /// letters.
    pub incomplete: bool,
    /// The letters that would not succeed, with the largest group first.
    pub groups: Vec<TrialGroup>,
    pub message: String,
}

/// Letters that would fail in the same way, or that are inconclusive for the same reason.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TrialGroup {
    /// Null if the letters are inconclusive.
    pub category: Option<String>,
    pub code: Option<String>,
    pub pattern: String,
    pub count: u32,
    pub example_id: String,
    pub example_reason: String,
}

/// The result for one letter.
enum Finding {
    /// The letter would not go to the plugin that is on trial.
    OtherPlugin,
    Succeeds,
    Fails {
        category: String,
        code: Option<String>,
        reason: String,
    },
    Inconclusive(String),
}

/// A trial that is under way.
struct Tally {
    trial: Trial,
    /// The groups so far, by category and then by code or pattern.
    groups: BTreeMap<(Option<String>, String), TrialGroup>,
}

/// The version that is on trial, and the configuration that it runs in.
struct Candidate {
    snapshot: Arc<Snapshot>,
    scheduler: Arc<Scheduler>,
    plugin: Plugin,
}

impl Releases {
    /// Tries a version on up to `limit` letters that match the filters and would now go to
    /// `plugin`.
    pub async fn trial(
        &self,
        actor: &str,
        plugin: &config::Plugin,
        version: Option<&str>,
        filters: Vec<(Arc<Queue>, Filter)>,
        limit: u32,
    ) -> Result<Trial, ReleaseError> {
        let snapshot = self.registry.current();
        let version = self.resolve(plugin, version).await?;
        let code = self.code(&snapshot, &plugin.name, &version).await?;
        // The audit comes first, because a caller that hangs up ends the trial halfway.
        self.audit(actor, "trial", &plugin.name, &version).await;
        let candidate = Candidate {
            plugin: snapshot.file(plugin).with_code(code).without_reuse(),
            snapshot,
            scheduler: self.scheduler.clone(),
        };
        let mut tally = Tally::new(version);
        let try_all = self.try_letters(&candidate, &filters, limit, &mut tally);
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
                    match findings.next().await {
                        None | Some(Finding::OtherPlugin) => {}
                        Some(_) if tally.trial.tried == limit => return Ok(()),
                        Some(finding) => tally.add(&listed.entry.letter.id, finding),
                    }
                }
            }
        }
        tally.trial.incomplete = false;
        Ok(())
    }
}

impl Candidate {
    /// Routing gives a plugin that has an owner only that owner's letters.
    async fn try_letter(&self, queue: &Arc<Queue>, entry: &Entry) -> Finding {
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
            observer: Arc::new(Observer::new(Some(Simulation::Trial))),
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

impl Tally {
    fn new(version: String) -> Self {
        Self {
            trial: Trial {
                version,
                incomplete: true,
                ..Trial::default()
            },
            groups: BTreeMap::new(),
        }
    }

    fn add(&mut self, letter_id: &str, finding: Finding) {
        let trial = &mut self.trial;
        let (category, code, reason) = match finding {
            Finding::OtherPlugin => return,
            Finding::Succeeds => {
                trial.tried += 1;
                trial.would_succeed += 1;
                return;
            }
            Finding::Fails {
                category,
                code,
                reason,
            } => {
                trial.would_fail += 1;
                (Some(category), code, reason)
            }
            Finding::Inconclusive(reason) => {
                trial.inconclusive += 1;
                (None, None, reason)
            }
        };
        trial.tried += 1;
        let pattern = match category {
            Some(_) => group::pattern(&reason),
            None => reason.clone(),
        };
        let key = (category.clone(), code.as_ref().unwrap_or(&pattern).clone());
        let group = self.groups.entry(key).or_insert(TrialGroup {
            category,
            code,
            pattern,
            count: 0,
            example_id: letter_id.to_owned(),
            example_reason: reason,
        });
        group.count += 1;
    }

    fn finish(self) -> Trial {
        let mut trial = self.trial;
        trial.groups = self.groups.into_values().collect();
        trial.groups.sort_by_key(|group| Reverse(group.count));
        trial.groups.truncate(MAX_GROUPS);

        if trial.tried == 0 && !trial.incomplete {
            trial.message =
                "no chosen dead letter would go to this plugin as its handler".to_owned();
            return trial;
        }
        trial.message = format!("{} of {} would succeed", trial.would_succeed, trial.tried);
        if trial.inconclusive > 0 {
            trial.message += &format!("; {} inconclusive", trial.inconclusive);
        }
        if trial.incomplete {
            trial.message += "; not every letter was tried";
        }
        trial
    }
}
