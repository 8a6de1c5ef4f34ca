//! Adding up the results of a trial.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::letters::group;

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
    /// The letters that would succeed, by where their answers came from.
    #[serde(default)]
    pub successes: Vec<TrialSuccesses>,
    /// How many of the tried letters had their answers from each source.
    #[serde(default)]
    pub sources: BTreeMap<AnswerSource, u32>,
    pub message: String,
}

/// Where the answers to a run's calls came from.
#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AnswerSource {
    /// The letter's recording had every answer.
    Recording,
    /// The letter has a recording, but the run made some calls that are not in it.
    Mixed,
    /// No recording was used.
    #[default]
    Live,
}

/// Letters that would succeed.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TrialSuccesses {
    pub source: AnswerSource,
    pub count: u32,
    pub example_id: String,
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
    #[serde(default)]
    pub source: AnswerSource,
}

/// The result for one letter.
pub enum Finding {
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
pub struct Tally {
    pub trial: Trial,
    /// The groups so far, by category, then by code or pattern, and then by source.
    groups: BTreeMap<(Option<String>, String, AnswerSource), TrialGroup>,
}

impl Tally {
    pub fn new(version: String) -> Self {
        Self {
            trial: Trial {
                version,
                incomplete: true,
                ..Trial::default()
            },
            groups: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, letter_id: &str, finding: Finding, source: AnswerSource) {
        let trial = &mut self.trial;
        let (category, code, reason) = match finding {
            Finding::OtherPlugin => return,
            Finding::Succeeds => return trial.add_success(letter_id, source),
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
        trial.count_tried(source);
        let pattern = match category {
            Some(_) => group::pattern(&reason),
            None => reason.clone(),
        };
        let key = (
            category.clone(),
            code.as_ref().unwrap_or(&pattern).clone(),
            source,
        );
        let group = self.groups.entry(key).or_insert(TrialGroup {
            category,
            code,
            pattern,
            count: 0,
            example_id: letter_id.to_owned(),
            example_reason: reason,
            source,
        });
        group.count += 1;
    }

    pub fn finish(self) -> Trial {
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

impl Trial {
    fn count_tried(&mut self, source: AnswerSource) {
        self.tried += 1;
        *self.sources.entry(source).or_default() += 1;
    }

    fn add_success(&mut self, letter_id: &str, source: AnswerSource) {
        self.count_tried(source);
        self.would_succeed += 1;
        match self
            .successes
            .iter_mut()
            .find(|group| group.source == source)
        {
            Some(group) => group.count += 1,
            None => self.successes.push(TrialSuccesses {
                source,
                count: 1,
                example_id: letter_id.to_owned(),
            }),
        }
    }
}
