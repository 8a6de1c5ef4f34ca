//! The recordings of dead letters. Each is kept for as long as its letter is in the catalogue.

use super::statements_for_rows;
use crate::{
    model::HOUR_MS,
    storage::{
        driver::{Param, sql},
        store::{SWEEP_BATCH, Store, StoreError, optional_name},
    },
};

/// A new letter may be missing from the catalogue until the next scan of its queue.
const MIN_AGE_TO_SWEEP_MS: i64 = HOUR_MS;
/// One read finds this many recordings whose letters are gone.
const ORPHANS_PER_READ: usize = 20_000;

/// A recording as the store has it.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredRecording {
    pub queue: String,
    pub letter_id: String,
    pub stored_at: i64,
    pub plugin: String,
    /// The partner that owned the plugin when it ran.
    pub owner: Option<String>,
    pub compressed: Vec<u8>,
}

impl Store {
    /// Stores recordings in one transaction. Storing one a second time does no harm.
    pub async fn add_recordings(&self, recordings: &[StoredRecording]) -> Result<(), StoreError> {
        let params = |recording: &StoredRecording| -> [Param; 6] {
            [
                recording.queue.as_str().into(),
                recording.letter_id.as_str().into(),
                recording.stored_at.into(),
                recording.plugin.as_str().into(),
                recording.owner.as_deref().unwrap_or_default().into(),
                recording.compressed.clone().into(),
            ]
        };
        let rows = recordings.iter().map(params).collect();
        let inserts = statements_for_rows(
            "INSERT INTO wharfage_recordings",
            rows,
            "ON CONFLICT DO NOTHING",
        );
        self.db.execute(inserts).await.map(drop)
    }

    pub async fn recording(
        &self,
        queue: &str,
        letter_id: &str,
    ) -> Result<Option<StoredRecording>, StoreError> {
        let select = sql!(
            "SELECT stored_at, plugin, owner, recording FROM wharfage_recordings
             WHERE queue = $1 AND letter_id = $2",
            queue,
            letter_id,
        );
        let mut found = self.db.read(select).await?.convert(|row| {
            Ok(StoredRecording {
                queue: queue.to_owned(),
                letter_id: letter_id.to_owned(),
                stored_at: row.get("stored_at")?,
                plugin: row.get("plugin")?,
                owner: optional_name(row, "owner")?,
                compressed: row.get("recording")?,
            })
        })?;
        Ok(found.pop())
    }

    /// Deletes the recordings whose letters have left their queues, and returns their number.
    pub async fn sweep_recordings(&self, now: i64) -> Result<u64, StoreError> {
        let mut deleted = 0;
        loop {
            let select = sql!(
                "SELECT queue, letter_id FROM wharfage_recordings AS kept
                 WHERE NOT EXISTS (
                    SELECT 1 FROM wharfage_letters WHERE queue = kept.queue AND id = kept.letter_id)
                    AND stored_at < $1
                 LIMIT $2",
                now - MIN_AGE_TO_SWEEP_MS,
                ORPHANS_PER_READ as i64,
            );
            let rows = self.db.read(select.search()).await?;
            let deletes = rows.convert(|row| {
                Ok(sql!(
                    "DELETE FROM wharfage_recordings WHERE queue = $1 AND letter_id = $2",
                    row.get::<String>("queue")?,
                    row.get::<String>("letter_id")?,
                ))
            })?;
            for batch in deletes.chunks(SWEEP_BATCH as usize) {
                deleted += self.db.execute(batch.to_vec()).await?;
            }
            if deletes.len() < ORPHANS_PER_READ {
                return Ok(deleted);
            }
        }
    }
}
