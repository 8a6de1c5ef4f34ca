//! Sharing the cores between guests that compute for a long time.
//!
//! A guest that has used up its time slice must wait for a free core before it goes on. However
//! many guests spin, any other task therefore waits at most one slice for its next poll.
//!
//! Each plugin can queue for only as many slices as there are cores, and so can each partner
//! within a plugin. The cores are thus shared between plugins first and between partners second,
//! however many instances each of them has.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, LazyLock, Weak},
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Hands out time slices to the instances of one plugin.
#[derive(Clone)]
pub struct CpuScheduler {
    /// Is shared by all plugins.
    cores: Arc<Semaphore>,
    plugin_quota: Arc<Semaphore>,
    /// Has an entry for each partner that is running or waiting for a slice.
    partner_quotas: Arc<Mutex<HashMap<Option<String>, Weak<Semaphore>>>>,
}

/// An instance's share of CPU time. Long-running instances take turns in slices of one epoch.
#[derive(Clone)]
pub struct CpuShare(Arc<ShareState>);

struct ShareState {
    scheduler: CpuScheduler,
    partner: Option<String>,
    /// The permits of the slice that the instance is running in.
    permits: Mutex<Vec<OwnedSemaphorePermit>>,
}

fn one_permit_per_core() -> Arc<Semaphore> {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, Into::into));
    Arc::new(Semaphore::new(*CORES))
}

impl CpuScheduler {
    pub fn new() -> Self {
        Self {
            cores: one_permit_per_core(),
            plugin_quota: one_permit_per_core(),
            partner_quotas: Arc::default(),
        }
    }

    /// Returns a scheduler with quotas of its own, on the same cores.
    pub fn for_another_plugin(&self) -> Self {
        Self {
            cores: self.cores.clone(),
            ..Self::new()
        }
    }

    pub fn share_for(&self, partner: Option<String>) -> CpuShare {
        CpuShare(Arc::new(ShareState {
            scheduler: self.clone(),
            partner,
            permits: Mutex::default(),
        }))
    }

    fn partner_quota(&self, partner: &Option<String>) -> Arc<Semaphore> {
        let mut quotas = self.partner_quotas.lock();
        if let Some(quota) = quotas.get(partner).and_then(Weak::upgrade) {
            return quota;
        }
        let quota = one_permit_per_core();
        quotas.retain(|_, quota| quota.strong_count() > 0);
        quotas.insert(partner.clone(), Arc::downgrade(&quota));
        quota
    }
}

impl CpuShare {
    /// Waits until the instance may run for another slice.
    pub fn next_slice(&self) -> BoxFuture<'static, ()> {
        let share = self.0.clone();
        Box::pin(async move {
            let scheduler = &share.scheduler;
            let mut permits = Vec::new();
            for semaphore in [
                scheduler.partner_quota(&share.partner),
                scheduler.plugin_quota.clone(),
                scheduler.cores.clone(),
            ] {
                permits.extend(semaphore.acquire_owned().await.ok());
            }
            // tokio resumes this task only after it has polled its sockets and its other tasks.
            tokio::task::yield_now().await;
            *share.permits.lock() = permits;
        })
    }

    /// Drives a call into the guest. A slice ends whenever the guest stops, for whatever reason.
    pub async fn drive<T>(&self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        std::future::poll_fn(|cx| {
            let polled = call.as_mut().poll(cx);
            self.0.permits.lock().clear();
            polled
        })
        .await
    }
}
