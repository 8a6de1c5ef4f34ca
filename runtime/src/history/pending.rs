//! What history has not written yet, and the gaps that it leaves when it must drop something.
//!
//! When a write fails, the events and log lines in it are dropped. Each task's latest state is kept
//! and written when the store is back. Otherwise a task that succeeded during the outage would be
//! shown as waiting for ever. Recordings are kept too, because nothing else can replace them.

use std::collections::HashMap;

use crate::{
    model::{MINUTE_MS, random_id, text},
    storage::store::{Gap, GapCause, StoredRecording, TaskUpdate},
    telemetry::metrics,
};

const MAX_UPDATE_BYTES: usize = 48 << 20;
/// A task that simply succeeded is dropped sooner, so that such tasks cannot crowd out failures.
const MAX_SUCCESS_BYTES: usize = MAX_UPDATE_BYTES * 3 / 4;
const MAX_RECORDING_BYTES: usize = 32 << 20;
const RECORDING_OVERHEAD_BYTES: usize = 256;
/// Losses that are less than this far apart are one gap.
const GAP_SPACING_MS: i64 = MINUTE_MS;

#[derive(Default)]
pub struct Pending {
    updates: Vec<TaskUpdate>,
    update_bytes: usize,
    recordings: Vec<StoredRecording>,
    recording_bytes: usize,
    /// Each queue's latest gap.
    gaps: HashMap<String, LatestGap>,
}

struct LatestGap {
    gap: Gap,
    is_written: bool,
}

impl Pending {
    /// Adds an update, or drops it if too much is pending. Returns whether it is the first.
    pub fn add_update(&mut self, update: TaskUpdate) -> bool {
        let was_empty = self.updates.is_empty();
        let queue = &update.row.queue;
        let limit = if update.is_plain_success {
            MAX_SUCCESS_BYTES
        } else {
            MAX_UPDATE_BYTES
        };
        if self.update_bytes < limit {
            self.update_bytes += update.size();
            self.updates.push(update);
        } else {
            let events = update.events.len().max(1) as u64;
            self.note_loss(queue, update.row.updated_at, events, GapCause::StoreTooSlow);
        }
        was_empty
    }

    pub fn add_recording(&mut self, recording: StoredRecording) {
        if self.recording_bytes < MAX_RECORDING_BYTES {
            self.recording_bytes += RECORDING_OVERHEAD_BYTES + recording.compressed.len();
            self.recordings.push(recording);
        } else {
            self.note_loss(
                &recording.queue,
                recording.stored_at,
                1,
                GapCause::StoreTooSlow,
            );
        }
    }

    /// Returns whether there is so much to write that a batch should not wait for more.
    pub fn is_filling_up(&self) -> bool {
        self.update_bytes > MAX_UPDATE_BYTES / 4 || self.recording_bytes > MAX_RECORDING_BYTES / 4
    }

    pub fn take_updates(&mut self) -> Vec<TaskUpdate> {
        self.update_bytes = 0;
        std::mem::take(&mut self.updates)
    }

    pub fn take_recordings(&mut self) -> Vec<StoredRecording> {
        self.recording_bytes = 0;
        std::mem::take(&mut self.recordings)
    }

    /// Takes back updates that could not be written, without their events and log lines.
    pub fn keep_states_of(&mut self, updates: Vec<TaskUpdate>) {
        for mut update in updates {
            for event in std::mem::take(&mut update.events) {
                let queue = &update.row.queue;
                self.note_loss(queue, event.at, event.times, GapCause::StoreUnavailable);
                self.note_loss(queue, event.last_at, 0, GapCause::StoreUnavailable);
            }
            update.lines = Vec::new();
            self.add_update(update);
        }
    }

    pub fn unwritten_gaps(&self) -> Vec<Gap> {
        let unwritten = self.gaps.values().filter(|latest| !latest.is_written);
        unwritten.map(|latest| latest.gap.clone()).collect()
    }

    /// A gap that has grown since it was read for writing stays unwritten.
    pub fn note_gaps_written(&mut self, written: &[Gap]) {
        for gap in written {
            if let Some(latest) = self.gaps.get_mut(&gap.queue) {
                latest.is_written = latest.gap == *gap;
            }
        }
    }

    pub fn overflow_problem(&self, now: i64) -> Option<String> {
        let mut gaps = self.gaps.values().map(|latest| &latest.gap);
        let gap = gaps
            .find(|gap| gap.cause == GapCause::StoreTooSlow && now - gap.until < GAP_SPACING_MS)?;
        Some(format!(
            "it cannot keep up with the history of {}, which has lost {}",
            gap.queue,
            text::count(gap.dropped.unwrap_or(0), "event", "events")
        ))
    }

    fn note_loss(&mut self, queue: &str, at: i64, events: u64, cause: GapCause) {
        metrics::count_dropped_history(queue, events);
        match self.gaps.get_mut(queue) {
            Some(latest) if !latest.is_written || at - latest.gap.until < GAP_SPACING_MS => {
                let gap = &mut latest.gap;
                gap.since = gap.since.min(at);
                gap.until = gap.until.max(at);
                gap.dropped = Some(gap.dropped.unwrap_or(0) + events);
                // A store that is down also fills the memory, so that cause takes precedence.
                if cause == GapCause::StoreUnavailable {
                    gap.cause = cause;
                }
                latest.is_written = false;
            }
            _ => {
                let why = <&str>::from(cause);
                tracing::warn!(queue, why, "dropping events of task history");
                let gap = Gap {
                    id: random_id(),
                    queue: queue.to_owned(),
                    since: at,
                    until: at,
                    dropped: Some(events),
                    cause,
                };
                let is_written = false;
                self.gaps
                    .insert(queue.to_owned(), LatestGap { gap, is_written });
            }
        }
    }
}
