//! Running a version on dead letters, with nothing taking effect. The letters come from the catalogue, so no queue is touched.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use serde::Serialize;
use utoipa::ToSchema;

use super::{ReleaseError, Releases};
use crate::{
    config,
    config::Queue,
    engine::{
        classify::classify,
        routed::{Diagnosis, Disposition, Routed},
    },
    letters::{group, redriven},
    model::{Outcome, View, random_id, text},
    plugins::sandbox::{Observer, Plugin},
    queues::Generation,
    storage::store::{Entry, Filter, Order, Page},
};

const AT_ONCE: usize = 4;
const PAGE: u32 = 100;
/// Then it reports on those that it has tried.
const LONGEST: Duration = Duration::from_secs(300);
const GROUPS_SHOWN: usize = 50;

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    version: String,
    tried: u32,
    would_succeed: u32,
    would_fail: u32,
    inconclusive: u32,
    /// Whether it stopped at its limit or ran out of time, so that there may be more letters.
    incomplete: bool,
    /// Those that would not succeed, the largest group first.
    groups: Vec<TrialGroup>,
    message: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct TrialGroup {
    /// Null if they are inconclusive.
    category: Option<String>,
    code: Option<String>,
    pattern: String,
    count: u32,
    example_id: String,
    example_reason: String,
}

enum Finding {
    Succeeds,
    Fails {
        category: String,
        code: Option<String>,
        reason: String,
    },
    Inconclusive(String),
}

impl Releases {
    /// On up to `most` of the letters that `filters` take and a route would now give to `plugin`.
    pub async fn trial(
        &self,
        actor: &str,
        plugin: &config::Plugin,
        version: Option<&str>,
        filters: Vec<(Arc<Queue>, Filter)>,
        most: u32,
    ) -> Result<Trial, ReleaseError> {
        let (generation, version) = (
            self.worker.generation(),
            self.resolve(plugin, version).await?,
        );
        let code = self.code(&generation, &plugin.name, &version).await?;
        // First, since a caller that hangs up ends it halfway.
        self.audit(actor, "trial", &plugin.name, &version).await;
        let candidate = generation.file(plugin).for_one_use(code);
        let (mut trial, mut groups) = (
            Trial {
                version,
                incomplete: true,
                ..Trial::default()
            },
            BTreeMap::new(),
        );
        let try_all = async {
            for (queue, filter) in &filters {
                for offset in (0..).step_by(PAGE as usize) {
                    let page = self
                        .services
                        .store
                        .letters(
                            filter,
                            Order::Oldest,
                            Page {
                                limit: PAGE,
                                offset,
                            },
                        )
                        .await?;
                    if page.is_empty() {
                        break;
                    }
                    let runs: Vec<_> = page
                        .iter()
                        .map(|listed| try_one(&generation, queue, &candidate, &listed.entry))
                        .collect();
                    let mut findings = stream::iter(runs).buffered(AT_ONCE);
                    while let Some(found) = findings.next().await {
                        match found {
                            Some(_) if trial.tried == most => return Ok(()),
                            Some((id, finding)) => trial.count(id, finding, &mut groups),
                            None => {}
                        }
                    }
                }
            }
            trial.incomplete = false;
            Ok::<_, ReleaseError>(())
        };
        tokio::time::timeout(LONGEST, try_all)
            .await
            .unwrap_or(Ok(()))?;
        trial.conclude(groups.into_values().collect());
        Ok(trial)
    }
}

/// `None` if the letter would not go to this plugin. Routing gives an owned plugin only its owner's.
async fn try_one(
    generation: &Generation,
    queue: &Arc<Queue>,
    candidate: &Plugin,
    entry: &Entry,
) -> Option<(String, Finding)> {
    let (config, id) = (&generation.config, entry.letter.id.clone());
    if entry.is_cut_short() {
        let is_its_own = entry.letter.plugin.as_ref() == Some(&candidate.config.name);
        return is_its_own.then(|| {
            (
                id,
                Finding::Inconclusive("its body is over 64 KiB, and is not tried".to_owned()),
            )
        });
    }
    let message = redriven(queue, &entry.message(), &queue.name);
    let body = Ok(message.body.clone());
    let view = View::new(&message, &body, config.limits.json_depth);
    let (routed, route) = Routed::new(config, queue, generation.schedule(queue), view, random_id);
    routed
        .route
        .filter(|route| route.handler.plugin.name == candidate.config.name)?;
    let route = match route {
        Ok(route) => route,
        Err(
            Disposition::Retry(_, why) | Disposition::DeadLetter(why) | Disposition::Archive(why),
        ) => {
            return Some((id, why.into()));
        }
        Err(_) => return Some((id, Finding::Inconclusive("it is not due yet".to_owned()))),
    };
    let observer = Arc::new(Observer {
        is_trial: true,
        ..Observer::default()
    });
    let task = routed.task();
    let outcome = match route.track.as_ref().map(|key| routed.key(key)) {
        Some(Err(failure)) => return Some((id, routed.diagnose(failure).into())),
        _ => {
            let mut slot = candidate.slot().await;
            slot.observer = Some(observer.clone());
            // Its effects are dropped here, and its transactions with them.
            slot.handle(&task, &route.settings).await.outcome
        }
    };
    let withheld = observer
        .transcript
        .lock()
        .unanswered
        .first()
        .map(|method| text::shorten(method, 20));
    let finding = match (withheld, outcome) {
        (Some(method), _) => Finding::Inconclusive(format!(
            "it needs to send a {method} request, which a trial does not"
        )),
        (None, Outcome::Done | Outcome::Skipped(_)) => Finding::Succeeds,
        (None, Outcome::Deferred(_)) => Finding::Inconclusive("the handler deferred it".to_owned()),
        (None, Outcome::Failed(failure)) => {
            let mut verdict = None;
            if let Some(classifier) = routed.classifier() {
                let plugin = if classifier.name == candidate.config.name {
                    candidate
                } else {
                    generation.plugin(classifier)
                };
                let answer = plugin
                    .classify(&task, &route.settings, &failure, Some(observer.clone()))
                    .await;
                verdict = answer
                    .ok()
                    .flatten()
                    .map(|verdict| (&*classifier.name, verdict));
            }
            Diagnosis {
                classified: classify(&config.categories, &failure, verdict),
                failure,
                took: None,
            }
            .into()
        }
    };
    Some((id, finding))
}

impl From<Diagnosis<'_>> for Finding {
    fn from(
        Diagnosis {
            classified,
            failure,
            ..
        }: Diagnosis,
    ) -> Self {
        Self::Fails {
            category: classified.category.name.clone(),
            code: classified.code,
            reason: failure.reason,
        }
    }
}

type Groups = BTreeMap<(Option<String>, String), TrialGroup>;

impl Trial {
    fn count(&mut self, example_id: String, finding: Finding, groups: &mut Groups) {
        self.tried += 1;
        let (counter, category, code, example_reason) = match finding {
            Finding::Succeeds => return self.would_succeed += 1,
            Finding::Fails {
                category,
                code,
                reason,
            } => (&mut self.would_fail, Some(category), code, reason),
            Finding::Inconclusive(why) => (&mut self.inconclusive, None, None, why),
        };
        *counter += 1;
        let pattern = if category.is_some() {
            group::pattern(&example_reason)
        } else {
            example_reason.clone()
        };
        let key = (
            category.clone(),
            code.clone().unwrap_or_else(|| pattern.clone()),
        );
        groups
            .entry(key)
            .or_insert(TrialGroup {
                category,
                code,
                pattern,
                count: 0,
                example_id,
                example_reason,
            })
            .count += 1;
    }

    fn conclude(&mut self, mut groups: Vec<TrialGroup>) {
        groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        groups.truncate(GROUPS_SHOWN);
        self.groups = groups;
        let parts = [
            Some(format!(
                "{} of {} would succeed",
                self.would_succeed, self.tried
            )),
            (self.inconclusive > 0).then(|| format!("{} inconclusive", self.inconclusive)),
            self.incomplete
                .then(|| "not every letter was tried".to_owned()),
        ];
        self.message = match self.tried {
            0 if !self.incomplete => {
                "no chosen dead letter would go to this plugin as its handler".to_owned()
            }
            _ => parts.into_iter().flatten().collect::<Vec<_>>().join("; "),
        };
    }
}
