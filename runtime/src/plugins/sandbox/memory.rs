//! The memory limit, summed over all of an instance's memories and tables.

use wasmtime::{ResourceLimiter, Result};

use super::engine::TABLE_ELEMENTS;

/// Ends the run. Refusing to grow would leave the guest to abort with no word of why.
#[derive(Debug, thiserror::Error)]
#[error("over the memory limit")]
pub struct OverMemory;

pub struct Memory {
    limit: usize,
    pub used: usize,
}

impl Memory {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
    }

    fn grow(&mut self, bytes: usize, fits_its_type: bool) -> Result<bool> {
        let used = self.used.saturating_add(bytes);
        if used > self.limit {
            return Err(OverMemory.into());
        }
        if fits_its_type {
            self.used = used;
        }
        Ok(fits_its_type)
    }
}

impl ResourceLimiter for Memory {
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
            desired <= maximum.unwrap_or(TABLE_ELEMENTS).min(TABLE_ELEMENTS),
        )
    }
}
