//! Deleting dead letters for good.

use std::sync::Arc;

use super::{
    Dlq, DlqError, Outcome, Preview,
    act::{MAX_BATCH_LETTERS, Targets},
    reader::Reader,
};
use crate::{
    config::{OnProcess, Queue},
    letters::base_id,
    model::now_ms,
    storage::store::Filter,
};

impl Dlq {
    /// Deletes the letters of `preview`, or else every letter.
    pub(super) async fn purge(
        &self,
        queue: &Arc<Queue>,
        actor: &str,
        preview: Option<&Preview>,
        outcome: &mut Outcome,
    ) -> Result<(), DlqError> {
        let result = match preview {
            Some(preview) => self.purge_previewed(queue, preview, outcome).await,
            None => self.purge_all(queue, outcome).await,
        };
        if result.is_ok() || outcome.purged > 0 {
            // A task whose letter is in the catalogue is left alone, so that must be up to date.
            let purged_at = now_ms();
            self.recorder.flush().await;
            self.history.note_purged(queue, purged_at, actor).await;
        }
        result
    }

    async fn purge_all(&self, queue: &Queue, outcome: &mut Outcome) -> Result<(), DlqError> {
        let lock = self.broker.lock(&queue.dead_letter_queue).await?;
        self.recorder.flush().await;
        let began = now_ms();
        outcome.purged = lock.purge().await?.into();
        self.sync_state(queue).note_removed(usize::MAX);
        // If the store is down, a later scan corrects the catalogue.
        let _ = self.store.remove_unseen(&queue.name, began + 1).await;
        lock.release().await;
        Ok(())
    }

    /// The broker's own purge would also delete the letters that have arrived since the preview, so
    /// this takes a scan.
    async fn purge_previewed(
        &self,
        queue: &Arc<Queue>,
        preview: &Preview,
        outcome: &mut Outcome,
    ) -> Result<(), DlqError> {
        let all = Filter::all(&queue.name);
        let letters = self
            .chosen_letters(queue, &all, None, Some(preview))
            .await?;
        let ids = letters.into_iter().map(|letter| letter.id);
        let mut targets = Targets::from_ids(ids, OnProcess::Archive);
        let lock = self.lock_to_read(queue).await?;
        let mut reader = self.open_reader(queue, &lock).await?;
        let deleted = self.delete(queue, &mut reader, &mut targets, outcome).await;
        reader.end().await?;
        lock.release().await;
        deleted
    }

    /// Deletes each target, whatever its action is.
    async fn delete(
        &self,
        queue: &Queue,
        reader: &mut Reader<'_>,
        targets: &mut Targets,
        outcome: &mut Outcome,
    ) -> Result<(), DlqError> {
        let mut ids = Vec::new();
        let mut tags = Vec::new();
        while !targets.is_empty()
            && let Some((letter, tag)) = reader.next().await?
        {
            if self.stop.is_cancelled() {
                return Err(DlqError::Stopping);
            }
            if let Some((id, _)) = targets.take(base_id(queue, &letter)) {
                outcome.results.note_subject(&letter);
                ids.push(id);
                tags.push(tag);
            }
            if ids.len() == MAX_BATCH_LETTERS {
                let tags = std::mem::take(&mut tags);
                outcome.purged += self.remove_by_tags(queue, reader, &ids, tags).await?;
                ids.clear();
            }
        }
        outcome.purged += self.remove_by_tags(queue, reader, &ids, tags).await?;
        Ok(())
    }
}
