//! Turning a failure or a hold into a disposition.

use std::time::Duration;

use super::{
    Diagnosis, Disposition, RoutedMessage,
    classify::{ClassifierAnswer, classify},
    scheduler::Hold,
};
use crate::model::{Action, Failure, category, code, text};

impl RoutedMessage {
    /// Classifies a failure that no handler had a part in.
    pub fn diagnose(&self, failure: Failure) -> Diagnosis {
        Diagnosis {
            classification: classify(&self.config.categories, &failure, None),
            failure,
            took: None,
        }
    }

    /// Decides what follows a failure that came before any handler ran.
    pub(super) fn refuse(&self, failure: Failure) -> Disposition {
        self.retry_or_give_up(self.diagnose(failure))
    }

    /// Decides what follows a failed run.
    pub(super) fn fail(
        &self,
        failure: Failure,
        answer: Option<ClassifierAnswer>,
        took: Duration,
    ) -> Disposition {
        self.retry_or_give_up(Diagnosis {
            classification: classify(&self.config.categories, &failure, answer),
            failure,
            took: Some(took),
        })
    }

    /// Holds the task. If its holds would then exceed `max_hold`, it becomes a dead letter instead.
    pub(super) fn hold(&self, hold: Hold) -> Disposition {
        if let Some(wait) = self.wait_queues().hold(hold.duration, self.retry_state) {
            return Disposition::Hold(wait, hold.reason);
        }
        let reason = format!(
            "the message would be held for more than {} (queues.{}.max_hold): {}",
            text::duration(self.queue.max_hold),
            self.queue.key,
            hold.reason
        );
        let failure = Failure::host(category::TRANSIENT, code::MAX_HOLD, reason);
        Disposition::DeadLetter(Box::new(self.diagnose(failure)))
    }

    fn retry_or_give_up(&self, diagnosis: Diagnosis) -> Disposition {
        let diagnosis = Box::new(diagnosis);
        let classification = &diagnosis.classification;
        match classification.action {
            Action::Archive => Disposition::Archive(diagnosis),
            Action::DeadLetter => Disposition::DeadLetter(diagnosis),
            Action::Retry => {
                let policy = self.retry_policy();
                let wait_queues = self.wait_queues();
                match wait_queues.retry(policy, classification, self.retry_state) {
                    Some(wait) => Disposition::Retry(wait, diagnosis),
                    None => Disposition::DeadLetter(diagnosis),
                }
            }
        }
    }
}
