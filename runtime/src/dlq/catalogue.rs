//! Keeps each catalogue in step with its dead-letter queue.
//!
//! The catalogue is the store's list of a queue's letters, and is only a cache of the queue. The
//! host compares their counts, which is cheap, and scans the queue when they differ.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Dlq, DlqError, ScanCondition,
    reader::Reader,
    sync_state::{Comparison, MAX_SMALL_DEPTH},
};
use crate::{
    config::{Config, Queue},
    letters::{Letter, Occurrences, base_id},
    model::{Message, View, body, now_ms},
    rabbitmq::{BrokerError, Depth, drift::DeclaredQueue},
    storage::store::{Entry, Filter},
};

/// A scan writes its entries to the store whenever it has collected more than this.
const MAX_BATCH_BYTES: usize = 4 << 20;

/// How up to date a catalogue is.
pub struct CatalogueStatus {
    /// When the catalogue was last known to match the queue, in epoch milliseconds.
    pub as_of: Option<i64>,
    /// The reason why the catalogue may not match the queue now.
    pub warning: Option<String>,
}

impl Dlq {
    /// Returns the number of letters in the dead-letter queue, and the number of its consumers. The
    /// first number includes the letters that a scan is holding.
    pub async fn depth(&self, queue: &Queue) -> Result<(u32, u32), BrokerError> {
        let state = self.sync_state(queue);
        if let Some(depth) = self.reliable_depth(queue).await? {
            state.set_last_depth(depth.messages);
            return Ok((depth.messages, depth.consumers));
        }
        let visible = self.broker.depth(&queue.dead_letter_queue).await?;
        let visible = visible.unwrap_or_default().messages;
        let catalogued = self.store.count_letters(&Filter::all(&queue.name)).await;
        let catalogued = u32::try_from(catalogued.unwrap_or(0)).unwrap_or(u32::MAX);
        // Both counts can be too low, because a scan hides the very letters that the catalogue
        // lacks.
        let letters = visible.max(catalogued).max(state.last_depth());
        Ok((letters, 0))
    }

    /// Returns the depth, or `None` if the broker's count cannot be trusted, as during a scan.
    ///
    /// A quorum queue with no leader counts zero. So if the queue seems to have emptied by itself,
    /// this asks it for a letter.
    async fn reliable_depth(&self, queue: &Queue) -> Result<Option<Depth>, BrokerError> {
        let name = &queue.dead_letter_queue;
        let depth = self.broker.full_depth(name).await?;
        let has_emptied =
            depth == Some(Depth::default()) && self.sync_state(queue).last_depth() > 0;
        let may_read = self
            .topology
            .is_declared_and(name, DeclaredQueue::is_safe_to_scan)
            && !self.policy_limits.is_limited(queue);
        if has_emptied && may_read && !self.broker.is_empty(name).await? {
            return Ok(None);
        }
        Ok(depth)
    }

    /// Brings the catalogue up to date if it can, and returns its status.
    ///
    /// If only the broker fails, the catalogue is still worth showing. That failure is therefore
    /// part of the status and not an error, unless the caller insisted on a scan.
    pub async fn refresh_catalogue(
        &self,
        queue: &Arc<Queue>,
        rescan: ScanCondition,
    ) -> Result<CatalogueStatus, DlqError> {
        let warning = match self.sync(queue, rescan).await {
            Ok(Some(reason)) => Some(reason),
            Ok(None) => {
                let error = self.check_known_policy_limit(queue).err();
                error.map(|error| error.to_string())
            }
            Err(error @ DlqError::Store(_)) => return Err(error),
            Err(error) if rescan == ScanCondition::Always => return Err(error),
            Err(error) => Some(error.to_string()),
        };
        Ok(CatalogueStatus {
            as_of: self.sync_state(queue).matched_at(),
            warning,
        })
    }

    /// Scans the queue if `rescan` calls for it. Returns the reason why the catalogue may still be
    /// out of date, if there is one.
    pub(super) async fn sync(
        &self,
        queue: &Arc<Queue>,
        rescan: ScanCondition,
    ) -> Result<Option<String>, DlqError> {
        let state = self.sync_state(queue);
        let mut comparison = self.compare_counts(queue).await?;
        // The scan that hides a small queue may be this host's own. It will soon be over, so it is
        // worth waiting for.
        if state.needs_scan(rescan, comparison)
            || (comparison.is_none() && state.last_depth() <= MAX_SMALL_DEPTH)
        {
            let _scanning = state.scan_lock.lock().await;
            comparison = self.compare_counts(queue).await?;
            if state.needs_scan(rescan, comparison) {
                self.scan_into_catalogue(queue).await?;
                return Ok(None);
            }
        }
        Ok(match comparison {
            Some(Comparison { difference: 0, .. }) => None,
            Some(Comparison { depth, difference }) => Some(format!(
                "the queue has {depth} letters and the catalogue {}",
                i64::from(depth) - difference
            )),
            None => Some("an operation on the queue is under way".to_owned()),
        })
    }

    /// Compares the queue's depth with the catalogue's count, and records what that shows. Returns
    /// `None` while a scan hides the depth.
    async fn compare_counts(&self, queue: &Queue) -> Result<Option<Comparison>, DlqError> {
        let now = now_ms();
        let depth = self.reliable_depth(queue).await;
        self.recorder.flush().await;
        let catalogued = self.store.count_letters(&Filter::all(&queue.name)).await?;
        let comparison = depth?.map(|depth| Comparison {
            depth: depth.messages,
            difference: i64::from(depth.messages) - catalogued,
        });
        let state = self.sync_state(queue);
        if let Some(comparison) = comparison {
            state.set_last_depth(comparison.depth);
        }
        // Equal counts prove little about a queue that is no longer scanned.
        if self.policy_limits.is_limited(queue) {
            state.mark_unverified();
        }
        if let Some(comparison) = comparison {
            if comparison.depth == 0 && comparison.difference == 0 {
                state.mark_verified();
            }
            if state.is_in_sync(comparison) {
                state.note_match(now);
            }
        }
        Ok(comparison)
    }

    /// Makes the periodic check of one queue's catalogue, and scans the queue if a scan is due.
    pub async fn check_catalogue(&self, queue: Arc<Queue>) {
        let Ok(Some(comparison)) = self.compare_counts(&queue).await else {
            return;
        };
        let state = self.sync_state(&queue);
        let is_scan_due = state.record_check(comparison);
        if !is_scan_due {
            return;
        }
        let _permit = self.automatic_scan_permits.acquire().await;
        let began = Instant::now();
        if let Err(error) = self.sync(&queue, ScanCondition::IfDifferent).await {
            tracing::debug!(
                queue = queue.name,
                error = error.to_string(),
                "cannot scan the dead letters"
            );
        }
        state.start_cooldown(began.elapsed());
    }

    /// Scans a queue again after an operator has taken the delivery limit out of its policy. If
    /// that scan fails, the scans stay stopped.
    pub(super) async fn resume_scans(&self, queue: &Arc<Queue>) -> Result<(), DlqError> {
        self.policy_limits.refresh(queue).await;
        let were_stopped = self.policy_limits.is_limited(queue);
        self.policy_limits.clear(queue).await?;
        let scanned = self.sync(queue, ScanCondition::Always).await;
        if scanned.is_err() && were_stopped {
            self.policy_limits.note_found(queue);
            self.policy_limits.refresh(queue).await;
        }
        scanned?;
        self.check_policy_limit(queue).await
    }

    /// Adds every letter in the queue to the catalogue, and removes the rows of all other letters.
    async fn scan_into_catalogue(&self, queue: &Arc<Queue>) -> Result<(), DlqError> {
        let lock = self.lock_to_read(queue).await?;
        self.recorder.flush().await;
        // Rows from before the scan must be older than it, even on a coarse clock.
        tokio::time::sleep(Duration::from_millis(2)).await;
        let began = now_ms();
        let mut reader = self.open_reader(queue, &lock).await?;
        let read = self.catalogue_all(queue, &mut reader).await;
        reader.end().await?;
        read?;
        self.store.remove_unseen(&queue.name, began).await?;
        self.recorder.wake();
        self.sync_state(queue).note_match(began);
        self.sync_state(queue).mark_verified();
        lock.release().await;
        Ok(())
    }

    async fn catalogue_all(&self, queue: &Queue, reader: &mut Reader<'_>) -> Result<(), DlqError> {
        let config = self.config.get();
        let mut occurrences = Occurrences::default();
        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        while let Some((message, _)) = reader.next().await? {
            let id = occurrences.next_id(base_id(queue, &message));
            let entry = read_entry(&config, queue, &message, id);
            batch_bytes += entry.size();
            batch.push(entry);
            if batch_bytes > MAX_BATCH_BYTES {
                self.catalogue_batch(queue, std::mem::take(&mut batch))
                    .await?;
                batch_bytes = 0;
            }
        }
        self.catalogue_batch(queue, batch).await
    }

    async fn catalogue_batch(&self, queue: &Queue, batch: Vec<Entry>) -> Result<(), DlqError> {
        // The rows that a host finds at its first scan may come from an older version, which
        // understood less of each letter.
        if self.sync_state(queue).matched_at().is_none() {
            self.store.remove_misread(&queue.name, &batch).await?;
        }
        Ok(self.store.add_letters(&queue.name, batch, now_ms()).await?)
    }
}

fn read_entry(config: &Config, queue: &Queue, message: &Message, id: String) -> Entry {
    let decoded = body::decode(message, config.limits.decompressed_body);
    let view = View::new(message, &decoded, config.limits.json_depth);
    Entry::with_labels(Letter::read(config, queue, &view, id), &view, queue)
}
