//! The limit on an instance's memory, which covers the sum of all its memories and tables.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};
use wasmtime::{ResourceLimiterAsync, Result, bail};

use super::{
    Code,
    engine::MAX_TABLE_ELEMENTS,
    idle::IdleInstances,
    memory_pool::{Lease, Refusal},
};
use crate::{model::HoldReason, plugins::run_context::RunContext};

/// A run that has a database connection waits no longer than this for memory, because the runs that
/// have the memory may be waiting for that connection.
const MAX_WAIT_WITH_CONNECTION: Duration = Duration::from_secs(3);

/// The error that ends a run which goes over its memory limit. If the host only refused to grow the
/// memory, the guest would abort without saying why.
#[derive(Debug, thiserror::Error)]
#[error("over the memory limit")]
pub enum MemoryLimitExceeded {
    /// The limit is the plugin's own `memory`.
    OfPlugin,
    /// The instance alone needs more than `limits.plugin_memory`, which is this many bytes.
    OfHost(usize),
}

/// Counts the bytes that an instance uses, takes them from the pool, and enforces its limit.
pub struct MemoryLimiter {
    pub used: usize,
    pub(super) lease: Lease,
    pub(super) run: Arc<RunContext>,
    idle: Arc<IdleInstances>,
}

impl MemoryLimiter {
    pub fn new(code: &Code, run: Arc<RunContext>) -> Self {
        Self {
            used: 0,
            lease: code.memory.lease(&run.plugin.name, run.partner.as_deref()),
            run,
            idle: code.idle.clone(),
        }
    }

    /// Waits until the pool lets the instance have `bytes` in all. The wait is not the plugin's
    /// fault, so it does not count towards the timeout, and if it fails, the task is held.
    pub(super) async fn reserve(&mut self, bytes: usize) -> Result<()> {
        if self.lease.try_grow_to(bytes) {
            return Ok(());
        }
        self.idle.drop_all();
        let turn = self.lease.grow_to(bytes);
        // An instance may have become idle before this run was in line.
        self.idle.drop_all();
        let mut deadline = self.run.connections.deadline();
        if self.run.connections.has_connection() {
            deadline = deadline.min(Instant::now() + MAX_WAIT_WITH_CONNECTION);
        }
        let wait = timeout_at(deadline, turn);
        match Box::pin(self.run.deadline.paused_during(wait)).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(Refusal::OverCapacity(capacity))) => {
                Err(MemoryLimitExceeded::OfHost(capacity).into())
            }
            Ok(Err(Refusal::GaveWay)) | Err(_) => {
                let reason = self.run.hold.get_or_init(|| HoldReason::NoPluginMemory);
                bail!("{reason}")
            }
        }
    }

    /// Accounts for `bytes` more, and returns whether the growth is allowed.
    ///
    /// Going over the limit ends the run. Going over the maximum size of one memory or table only
    /// refuses the growth, and the guest continues.
    async fn grow(&mut self, bytes: usize, is_within_maximum: bool) -> Result<bool> {
        let used = self.used.saturating_add(bytes);
        if used > self.run.plugin.memory {
            return Err(MemoryLimitExceeded::OfPlugin.into());
        }
        if is_within_maximum {
            self.reserve(used).await?;
            self.used = used;
        }
        Ok(is_within_maximum)
    }
}

#[async_trait::async_trait]
impl ResourceLimiterAsync for MemoryLimiter {
    async fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> Result<bool> {
        self.grow(
            desired.saturating_sub(current),
            maximum.is_none_or(|maximum| desired <= maximum),
        )
        .await
    }

    async fn table_growing(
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
        .await
    }
}
