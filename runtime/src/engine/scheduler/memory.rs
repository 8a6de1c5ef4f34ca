//! The memory budget for the large bodies of running tasks.
//!
//! A task reserves its body's memory together with its slot, and keeps it until the caller has
//! carried out its disposition. Small bodies are not counted, so a full budget never holds them up.

use crate::engine::decode::SMALL_BODY_BYTES;

pub struct MemoryBudget {
    capacity: usize,
    used: usize,
    /// Whether some lane has no memory and cannot get any. Lanes that have some then take no
    /// more, or a stream of smaller bodies could keep a very large one waiting for ever.
    pub has_starved_lane: bool,
}

/// Returns how much of the budget a body of this size needs.
pub fn budgeted_bytes(body_bytes: usize) -> usize {
    if body_bytes > SMALL_BODY_BYTES {
        body_bytes
    } else {
        0
    }
}

impl MemoryBudget {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            used: 0,
            has_starved_lane: false,
        }
    }

    /// Returns whether a lane that uses `in_use` bytes may take `wanted` more.
    pub fn allows(&self, in_use: usize, wanted: usize) -> bool {
        // A body that is larger than the whole budget can still run, when nothing else is counted.
        if wanted == 0 || self.used == 0 {
            return true;
        }
        let Some(free_afterwards) = self.capacity.checked_sub(self.used + wanted) else {
            return false;
        };
        // A lane's first body only has to fit. Beyond that, a lane leaves as much free as it uses,
        // so it gets at most half of what the other lanes leave.
        in_use == 0 || (!self.has_starved_lane && in_use + wanted <= free_afterwards)
    }

    pub fn is_unused(&self) -> bool {
        self.used == 0
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.used += bytes;
    }

    pub fn release(&mut self, bytes: usize) {
        self.used -= bytes;
    }
}
