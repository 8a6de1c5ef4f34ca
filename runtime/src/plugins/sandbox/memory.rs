//! The limit on an instance's memory, which covers the sum of all its memories and tables.

use wasmtime::{ResourceLimiter, Result};

use super::engine::MAX_TABLE_ELEMENTS;

/// The error that ends a run which goes over its memory limit. If the host only refused to grow the
/// memory, the guest would abort without saying why.
#[derive(Debug, thiserror::Error)]
#[error("over the memory limit")]
pub struct MemoryLimitExceeded;

/// Counts the bytes that an instance uses, and enforces its limit.
pub struct MemoryLimiter {
    limit: usize,
    pub used: usize,
}

impl MemoryLimiter {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
    }

    /// Accounts for `bytes` more, and returns whether the growth is allowed.
    ///
    /// Going over the limit ends the run. Going over the maximum size of one memory or table only
    /// refuses the growth, and the guest continues.
    fn grow(&mut self, bytes: usize, is_within_maximum: bool) -> Result<bool> {
        let used = self.used.saturating_add(bytes);
        if used > self.limit {
            return Err(MemoryLimitExceeded.into());
        }
        if is_within_maximum {
            self.used = used;
        }
        Ok(is_within_maximum)
    }
}

impl ResourceLimiter for MemoryLimiter {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> Result<bool> {
        self.grow(
            desired.saturating_sub(current),
            maximum.is_none_or(|maximum| desired <= maximum),
        )
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> Result<bool> {
        let bytes = desired
            .saturating_sub(current)
            .saturating_mul(size_of::<usize>());
        self.grow(
            bytes,
            desired
                <= maximum
                    .unwrap_or(MAX_TABLE_ELEMENTS)
                    .min(MAX_TABLE_ELEMENTS),
        )
    }
}
