//! Finding where a replayed run first differs from the recorded one.
//!
//! Calls are compared first, then the log, and then the outcome. Calls that only come in another
//! order are no difference, because requests that are sent together start in any order.

use serde::Serialize;

use super::Replay;
use crate::plugins::recording::{Recording, Source, shorten_log_line};

/// The first thing that the two runs did differently.
#[derive(Serialize)]
pub struct Difference {
    /// Such as `call 3`, `log line 2` or `the outcome`.
    pub at: String,
    /// What each run did there. It is `None` if the run did nothing there.
    pub recorded: Option<String>,
    pub replayed: Option<String>,
}

impl Replay {
    pub fn first_difference(&self, recording: &Recording) -> Option<Difference> {
        self.first_other_call(recording)
            .or_else(|| self.first_other_line(recording))
            .or_else(|| self.other_outcome(recording))
    }

    fn first_other_call(&self, recording: &Recording) -> Option<Difference> {
        let mut is_repeated = vec![false; recording.calls.len()];
        let mut first_new = None;
        for (place, (call, _)) in self.calls.iter().enumerate() {
            match call.source {
                Source::Recorded(recorded) | Source::Unanswered(recorded) => {
                    is_repeated[recorded] = true
                }
                _ => first_new = first_new.or(Some(place)),
            }
        }
        let first_dropped = is_repeated.iter().position(|is_repeated| !is_repeated);
        let place = first_new.into_iter().chain(first_dropped).min()?;
        // A recording that was cut short does not say what its run did after its last call.
        if recording.cut_short && place >= recording.calls.len() {
            return None;
        }
        Some(Difference {
            at: format!("call {}", place + 1),
            recorded: (first_dropped == Some(place))
                .then(|| recording.calls[place].ask.to_string()),
            replayed: (first_new == Some(place)).then(|| self.calls[place].0.question.to_string()),
        })
    }

    fn first_other_line(&self, recording: &Recording) -> Option<Difference> {
        let skipped = recording.dropped_lines as usize;
        let mut recorded = recording.log.iter().map(|line| line.text.clone());
        let mut replayed = self.report.log_texts().skip(skipped).map(shorten_log_line);
        let mut number = skipped;
        loop {
            number += 1;
            match (recorded.next(), replayed.next()) {
                (None, None) => return None,
                (recorded, replayed) if recorded == replayed => {}
                (recorded, replayed) => {
                    let at = format!("log line {number}");
                    return Some(Difference {
                        at,
                        recorded,
                        replayed,
                    });
                }
            }
        }
    }

    fn other_outcome(&self, recording: &Recording) -> Option<Difference> {
        let recorded = &recording.failure;
        let is_same = self.failure.as_ref().is_some_and(|failure| {
            (&failure.reason, &failure.code, &failure.category)
                == (&recorded.reason, &recorded.code, &recorded.category)
        });
        (!is_same).then(|| Difference {
            at: "the outcome".to_owned(),
            recorded: Some(format!("failed: {}", recorded.reason)),
            replayed: Some(self.report.summary()),
        })
    }
}
