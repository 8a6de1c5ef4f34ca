//! Keeping the catalogue true to the queue, of which it is only a cache.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    Dlq, DlqError,
    reader::{LimitTests, Reader},
};
use crate::{
    config::{Config, Queue},
    letters::{Letter, Occurrences, base_id},
    model::{Message, View, body, now_ms},
    rabbitmq::{BrokerError, Depth, drift::DeclaredQueue},
    storage::store::{Entry, Filter},
};

/// A queue up to this deep is scanned as soon as its count differs.
const SMALL: u32 = 1000;
/// Equal counts can hide one letter that left and another that came, so a small queue is also scanned this often.
const DISTRUST_AFTER: Duration = Duration::from_secs(300);
const READINGS_TO_PERSIST: usize = 3;
const BATCH: usize = 4 << 20;

#[derive(Default)]
pub struct Freshness {
    /// When the catalogue was last known to match the queue, or 0.
    as_of: AtomicI64,
    /// The depth when no pass last hid it, less the letters that this host has removed since.
    depth: AtomicU32,
    /// Callers that find the same difference wait here, and then find it mended.
    scanning: tokio::sync::Mutex<()>,
    /// When this host last saw every letter. `None` at the start, and once a listed letter has turned out to be gone.
    verified: Mutex<Option<Instant>>,
    watch: Mutex<Differences>,
    pub limit_tests: Arc<Mutex<LimitTests>>,
}

impl Freshness {
    pub fn distrust(&self) {
        *self.verified.lock() = None;
    }

    pub fn removed(&self, letters: usize) {
        let letters = letters.try_into().unwrap_or(u32::MAX);
        let _ = self.depth.fetch_update(Relaxed, Relaxed, |depth| {
            Some(depth.saturating_sub(letters))
        });
    }

    fn is_unverified(&self, depth: u32) -> bool {
        self.verified
            .lock()
            .is_none_or(|at| depth <= SMALL && at.elapsed() > DISTRUST_AFTER)
    }
}

#[derive(Default)]
struct Differences {
    /// The depth less the catalogue's count, at the latest readings.
    latest: VecDeque<i64>,
    /// Scans of a large queue take at most a tenth of the time.
    rest_until: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rescan {
    IfSmall,
    IfDifferent,
    Always,
}

impl Rescan {
    /// For a listing, with its `refresh` flag.
    pub fn asked(refresh: Option<bool>) -> Self {
        if refresh == Some(true) {
            Self::Always
        } else {
            Self::IfSmall
        }
    }
}

/// How the catalogue stands against the queue.
pub struct Standing {
    pub as_of: Option<i64>,
    /// Why it may not match the queue now.
    pub doubt: Option<String>,
}

impl Dlq {
    /// How many letters the queue has, those that a pass is holding included, and how many consumers.
    pub async fn depth(&self, queue: &Queue) -> Result<(u32, u32), BrokerError> {
        let broker = &self.broker;
        let store = &self.store;
        let last = &self.freshness(queue).depth;
        if let Some(depth) = self.believable_depth(queue).await? {
            last.store(depth.messages, Relaxed);
            return Ok((depth.messages, depth.consumers));
        }
        let visible = broker
            .depth(&queue.dead_letter_queue)
            .await?
            .unwrap_or_default()
            .messages;
        let catalogued = store
            .count_letters(&Filter::all(&queue.name))
            .await
            .unwrap_or(0);
        // A scan hides the very letters that the catalogue lacks.
        Ok((
            visible
                .max(catalogued.try_into().unwrap_or(u32::MAX))
                .max(last.load(Relaxed)),
            0,
        ))
    }

    /// The depth, or `None` while a pass hides part of it. A queue with no leader counts zero, so a
    /// queue that seems to have emptied by itself is asked for a letter.
    async fn believable_depth(&self, queue: &Queue) -> Result<Option<Depth>, BrokerError> {
        let broker = &self.broker;
        let topology = &self.topology;
        let policy_limits = &self.policy_limits;
        let name = &queue.dead_letter_queue;
        let depth = broker.full_depth(name).await?;
        let has_emptied =
            depth == Some(Depth::default()) && self.freshness(queue).depth.load(Relaxed) > 0;
        let may_read =
            topology.holds(name, DeclaredQueue::is_safe_to_scan) && !policy_limits.has(queue);
        if has_emptied && may_read && !broker.is_empty(name).await? {
            return Ok(None);
        }
        Ok(depth)
    }

    /// Brings the catalogue up to date if it can. If only the broker fails, what the catalogue has is still worth showing.
    pub async fn standing(&self, queue: &Arc<Queue>, rescan: Rescan) -> Result<Standing, DlqError> {
        let doubt = match self.sync(queue, rescan).await {
            Ok(doubt) => doubt.or_else(|| {
                self.refuse_known_policy_limit(queue)
                    .err()
                    .map(|error| error.to_string())
            }),
            Err(error @ DlqError::Store(_)) => return Err(error),
            Err(error) if rescan == Rescan::Always => return Err(error),
            Err(error) => Some(error.to_string()),
        };
        Ok(Standing {
            as_of: Some(self.freshness(queue).as_of.load(Relaxed)).filter(|time| *time > 0),
            doubt,
        })
    }

    /// Returns why the catalogue may still be out of date.
    pub(super) async fn sync(
        &self,
        queue: &Arc<Queue>,
        rescan: Rescan,
    ) -> Result<Option<String>, DlqError> {
        let freshness = &*self.freshness(queue);
        let wants_scan = |found: Option<(u32, i64)>| match (rescan, found) {
            (Rescan::Always, _) | (Rescan::IfDifferent, None) => true,
            (_, Some((depth, 0))) if !freshness.is_unverified(depth) => false,
            (Rescan::IfSmall, None) => freshness.as_of.load(Relaxed) == 0,
            (_, Some((depth, _))) => rescan == Rescan::IfDifferent || depth <= SMALL,
        };
        let mut found = self.difference(queue).await?;
        // The pass that hides a small queue may be this host's own scan, which is soon over.
        if wants_scan(found) || (found.is_none() && freshness.depth.load(Relaxed) <= SMALL) {
            let _scanning = freshness.scanning.lock().await;
            found = self.difference(queue).await?;
            if wants_scan(found) {
                return self.scan(queue).await.map(|()| None);
            }
        }
        Ok(match found {
            Some((_, 0)) => None,
            Some((depth, missing)) => Some(format!(
                "the queue has {depth} letters and the catalogue {}",
                i64::from(depth) - missing
            )),
            None => Some("an operation on the queue is under way".to_owned()),
        })
    }

    /// The depth, and by how much it exceeds the catalogue. `None` while a pass is on.
    async fn difference(&self, queue: &Queue) -> Result<Option<(u32, i64)>, DlqError> {
        let store = &self.store;
        let recorder = &self.recorder;
        let now = now_ms();
        let depth = self.believable_depth(queue).await;
        recorder.flush().await;
        let catalogued = store.count_letters(&Filter::all(&queue.name)).await?;
        let found = depth?.map(|depth| (depth.messages, i64::from(depth.messages) - catalogued));
        let freshness = &*self.freshness(queue);
        if let Some((depth, _)) = found {
            freshness.depth.store(depth, Relaxed);
        }
        // Equal counts show little of a queue that is no longer read.
        if self.policy_limits.has(queue) {
            freshness.distrust();
        }
        if found == Some((0, 0)) {
            *freshness.verified.lock() = Some(Instant::now());
        }
        if found
            .is_some_and(|(depth, difference)| difference == 0 && !freshness.is_unverified(depth))
        {
            freshness.as_of.fetch_max(now, Relaxed);
        }
        Ok(found)
    }

    /// One look at a queue. While letters pour in, the counts never quite agree, so a large queue is
    /// scanned only for a difference that holds still or is large itself.
    pub async fn mend_catalogue(&self, queue: Arc<Queue>) {
        let Ok(Some((depth, difference))) = self.difference(&queue).await else {
            return;
        };
        let freshness @ Freshness { watch, .. } = &*self.freshness(&queue);
        let is_due = {
            let Differences { latest, rest_until } = &mut *watch.lock();
            latest.push_front(difference);
            latest.truncate(READINGS_TO_PERSIST);
            let counts = |other: &i64| {
                *other != 0 && (*other == difference || other.abs() > i64::from(depth / 10))
            };
            let persists = latest.len() == READINGS_TO_PERSIST && latest.iter().all(counts);
            let is_unverified = freshness.is_unverified(depth);
            let has_rested = rest_until.is_none_or(|until| until < Instant::now());
            if depth <= SMALL {
                difference != 0 || is_unverified
            } else {
                (persists || is_unverified) && has_rested
            }
        };
        if is_due {
            let _permit = self.automatic_scans.acquire().await;
            let began = Instant::now();
            if let Err(error) = self.sync(&queue, Rescan::IfDifferent).await {
                tracing::debug!(
                    queue = queue.name,
                    error = error.to_string(),
                    "cannot scan the dead letters"
                );
            }
            watch.lock().rest_until = Some(Instant::now() + 10 * began.elapsed());
        }
    }

    /// Reads a queue again after an operator has taken the delivery limit out of its policy.
    /// If that scan fails, the scans stay stopped.
    pub(super) async fn resume_scans(&self, queue: &Arc<Queue>) -> Result<(), DlqError> {
        let limits = &self.policy_limits;
        limits.refresh(queue).await;
        let were_stopped = limits.has(queue);
        limits.clear(queue).await?;
        let scanned = self.sync(queue, Rescan::Always).await;
        if scanned.is_err() && were_stopped {
            limits.note(queue);
            limits.refresh(queue).await;
        }
        scanned?;
        self.refuse_policy_limit(queue).await
    }

    async fn scan(&self, queue: &Arc<Queue>) -> Result<(), DlqError> {
        let lock = self.lock_to_read(queue).await?;
        self.recorder.flush().await;
        // Rows from before the scan must be older than it, even on a coarse clock.
        tokio::time::sleep(Duration::from_millis(2)).await;
        let began = now_ms();
        let mut reader = self.reader(queue, &lock).await?;
        let read = self.catalogue_all(queue, &mut reader).await;
        reader.end().await?;
        read?;
        self.store.remove_unseen(&queue.name, began).await?;
        self.recorder.wake();
        self.freshness(queue).as_of.fetch_max(began, Relaxed);
        *self.freshness(queue).verified.lock() = Some(Instant::now());
        lock.release().await;
        Ok(())
    }

    async fn catalogue_all(&self, queue: &Queue, reader: &mut Reader<'_>) -> Result<(), DlqError> {
        let config = &self.config.get();
        let (mut occurrences, mut batch, mut bytes) = (Occurrences::default(), Vec::new(), 0);
        while let Some((message, _)) = reader.next().await? {
            let entry = entry(
                config,
                queue,
                &message,
                occurrences.id(base_id(queue, &message)),
            );
            bytes += entry.size();
            batch.push(entry);
            if bytes > BATCH {
                self.catalogue_batch(queue, std::mem::take(&mut batch))
                    .await?;
                bytes = 0;
            }
        }
        self.catalogue_batch(queue, batch).await
    }

    async fn catalogue_batch(&self, queue: &Queue, batch: Vec<Entry>) -> Result<(), DlqError> {
        let store = &self.store;
        // The rows that a host finds at its first scan may be from a version that understood less of each letter.
        if self.freshness(queue).as_of.load(Relaxed) == 0 {
            store.remove_misread(&queue.name, &batch).await?;
        }
        Ok(store.add_letters(&queue.name, batch, now_ms()).await?)
    }
}

fn entry(config: &Config, queue: &Queue, message: &Message, id: String) -> Entry {
    let decoded = body::decode(message, config.limits.decompressed_body);
    let view = View::new(message, &decoded, config.limits.json_depth);
    Entry::new(Letter::read(config, queue, &view, id), &view)
}
