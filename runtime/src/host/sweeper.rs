//! The service that deletes the store's expired rows.

use std::{sync::Arc, time::Duration};

use super::Host;
use crate::{
    model::{millis, now_ms},
    storage::store::{SWEEP_BATCH, StoreError},
};

const INTERVAL: Duration = Duration::from_secs(600);

/// Sweeps at the start, after each reload, and at every [`INTERVAL`] in between.
pub(super) async fn run(host: &Host) {
    loop {
        let mut rows = 0;
        // The store logs its own failures, and the next sweep deletes what this one has left.
        let _ = sweep(host, &mut rows).await;
        if rows > 0 {
            tracing::info!(rows, "deleted expired rows from the store");
        }
        let _ = tokio::time::timeout(INTERVAL, host.reloader.has_reloaded.notified()).await;
    }
}

/// Deletes expired rows in batches, and adds their number to `rows`.
async fn sweep(host: &Host, rows: &mut u64) -> Result<(), StoreError> {
    let config = host.config.get();
    let queues: Vec<_> = config
        .queues
        .iter()
        .map(|queue| queue.name.clone())
        .collect();
    // This comes first, or the sweep could take a configured queue for one that was removed.
    host.store.note_configured_queues(&queues, now_ms()).await?;
    // A reload ends the sweep, so that a retention that was corrected deletes nothing more.
    while Arc::ptr_eq(&config, &host.config.get()) {
        let deleted = host.store.sweep(&config.retention, now_ms()).await?;
        *rows += deleted;
        if deleted < SWEEP_BATCH {
            break;
        }
    }
    for queue in &config.queues {
        while let Some(keep) = queue.history.keep
            && Arc::ptr_eq(&config, &host.config.get())
        {
            let time = now_ms().saturating_sub(millis(keep));
            let deleted = host.store.sweep_history(&queue.name, time).await?;
            *rows += deleted;
            if deleted < SWEEP_BATCH {
                break;
            }
        }
    }
    *rows += host.store.sweep_recordings(now_ms()).await?;
    Ok(())
}
