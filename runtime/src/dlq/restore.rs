//! Publishing archived messages again.

use std::sync::Arc;

use super::{Dlq, DlqError, act::ActionResults};
use crate::{
    config::Queue,
    letters::{base_id, redriven, relocated},
    model::{Message, text},
    storage::store::{Change, EventDetail, EventKind},
};

/// What a restore did for one queue.
pub type Restored = ActionResults;

/// Returns the message that restores an archived letter to `queue`, or to its dead-letter queue.
pub fn restored_copy(queue: &Queue, letter: &Message, to_dlq: bool) -> Message {
    if to_dlq {
        relocated(queue, letter, &queue.dead_letter_queue)
    } else {
        redriven(queue, letter, &queue.name)
    }
}

impl Dlq {
    /// Publishes an archived letter, and counts it in `restored`. Its task's history goes on.
    pub async fn restore(
        &self,
        actor: &str,
        queue: &Arc<Queue>,
        letter: &Message,
        to_dlq: bool,
        restored: &mut Restored,
    ) -> Result<(), DlqError> {
        let copy = restored_copy(queue, letter, to_dlq);
        if to_dlq || !queue.has_history() {
            self.publish(queue, &copy).await?;
        } else {
            let letter_id = base_id(queue, letter);
            let task = self.stamp_for_history(queue, copy, &letter_id, None).await;
            self.publish(queue, &task.message).await?;
            let event = EventDetail {
                kind: EventKind::Retried,
                actor: Some(actor.to_owned()),
                letter_id: Some(letter_id),
                reason: Some("restored from the archive".to_owned()),
                ..EventDetail::default()
            };
            restored
                .tasks
                .extend(self.history.note_retried(&task, event));
        }
        restored.retried += 1;
        restored.note_subject(letter);
        Ok(())
    }

    pub async fn audit_restore(&self, actor: &str, queue: &str, to_dlq: bool, restored: &Restored) {
        let detail = if to_dlq { "as dead letters" } else { "" };
        let messages = text::count(restored.retried, "archived message", "archived messages");
        let change = Change {
            actor: actor.to_owned(),
            action: "restore".to_owned(),
            queue: Some(queue.to_owned()),
            count: restored.retried,
            detail: detail.to_owned(),
            summary: format!("restored {messages} {detail}")
                .trim_end()
                .to_owned(),
            about: restored.about.iter().cloned().collect(),
        };
        self.store.audit(change).await;
    }
}
