//! Tracked routes. Each task of such a route has a row in the store, its tracker.
//!
//! A run claims the row first, which gives it a lease. The claim fails if the same task has
//! succeeded before or is running elsewhere. When the run ends, it writes its result to the row.

use std::{convert::Infallible, future::pending, time::Duration};

use tokio::sync::watch;

use super::{Disposition, RoutedMessage, scheduler::Hold};
use crate::{
    config::{Queue, Route},
    model::{
        Failure, HoldReason, Identity, Progress, Selector, View, category, code, millis, now_ms,
        text,
    },
    storage::store::{Claim, Lease, Report, State, Store, Tracker},
};

/// The limit on each value of a key, and on each label.
const MAX_VALUE_BYTES: usize = 1024;
/// A new lease lasts this much longer than the handler's timeout.
const LEASE_MARGIN: Duration = Duration::from_secs(5);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
/// A renewed lease lasts long enough to survive a few renewals that fail or are slow.
const RENEWED_LEASE: Duration = Duration::from_secs(15);

/// A run's claim on its task's row.
pub struct Tracking<'a> {
    store: &'a Store,
    pub lease: Lease,
}

/// Builds the row for a message, if its route is tracked. It fails if the key is incomplete.
pub fn read_tracker(
    queue: &Queue,
    route: &Route,
    view: &View,
    identity: &Identity,
    task_id: &str,
) -> Result<Option<Box<Tracker>>, Failure> {
    let Some(key_selectors) = &route.track else {
        return Ok(None);
    };
    let mut tracker = Tracker {
        queue: queue.name.clone(),
        task_type: identity.task_type.clone().unwrap_or_default(),
        partner: identity.partner.clone(),
        task_id: Some(task_id.to_owned()),
        attempts: 1,
        ..Tracker::default()
    };
    for selector in key_selectors {
        tracker.key.push(key_value(view, selector)?);
    }
    for (name, selector) in &queue.labels {
        if let Some(value) = view.select(selector) {
            let value = text::shorten(&value, MAX_VALUE_BYTES);
            tracker.labels.insert(name.clone(), value);
        }
    }
    Ok(Some(Box::new(tracker)))
}

fn key_value(view: &View, selector: &Selector) -> Result<String, Failure> {
    let problem = match view.select(selector) {
        Some(value) if value.len() <= MAX_VALUE_BYTES => return Ok(value),
        Some(_) => "is longer than 1 KiB",
        None => "is missing",
    };
    let reason = format!("the route is tracked by {selector}, which {problem}");
    Err(Failure::host(category::VALIDATION, code::BAD_KEY, reason))
}

/// Claims the task's row. The error is what becomes of the message if the claim fails.
pub async fn claim<'a>(
    store: &'a Store,
    routed: &RoutedMessage,
    route: &Route,
    tracker: &Tracker,
) -> Result<Tracking<'a>, Disposition> {
    let now = now_ms();
    let tracker = Tracker {
        created_at: now,
        updated_at: now,
        lease_until: now + millis(route.handler.plugin.timeout + LEASE_MARGIN),
        ..tracker.clone()
    };
    let hold = match store.claim(&tracker).await {
        Ok(Claim::Granted(lease)) => return Ok(Tracking { store, lease }),
        Ok(Claim::Duplicate) => return Err(Disposition::Duplicate),
        // A hold of no length takes the shortest wait queue.
        Ok(Claim::Busy) => Hold::lasting(Duration::ZERO, HoldReason::CopyRunning),
        Err(_) => Hold::with_backoff(HoldReason::StoreUnavailable),
    };
    Err(routed.hold(hold))
}

/// Keeps the lease alive for as long as it is polled. The first lease covers the handler's timeout,
/// but waiting for a database and committing effects can take longer.
pub async fn renew_lease(tracking: Option<&Tracking<'_>>, timeout: Duration) -> Infallible {
    let Some(Tracking { store, lease }) = tracking else {
        return pending().await;
    };
    let renew = async {
        tokio::time::sleep(timeout).await;
        loop {
            // The store logs its own failures, and the next renewal may succeed.
            let _ = store.renew(lease, now_ms() + millis(RENEWED_LEASE)).await;
            tokio::time::sleep(RENEWAL_INTERVAL).await;
        }
    };
    Box::pin(renew).await
}

/// Writes each stage to the row, for as long as it is polled. A stage is a word, such as
/// "downloaded", by which a plugin tells operators how far its task has got.
pub async fn write_stages(
    tracking: Option<&Tracking<'_>>,
    progress: Option<watch::Receiver<Progress>>,
) -> Infallible {
    if let Some((Tracking { store, lease }, mut progress)) = tracking.zip(progress) {
        while progress.changed().await.is_ok() {
            let report = progress_report(progress.borrow_and_update().clone());
            // A failure here loses nothing, because the run's final report repeats all of it.
            let _ = Box::pin(store.report(lease, &report, now_ms())).await;
        }
    }
    pending().await
}

/// Turns a run's progress into an update of its row.
pub fn progress_report(progress: Progress) -> Report {
    // A stage with the name of a state, such as "processed", would be counted as that state.
    let is_state_name = |stage: &String| stage.parse::<State>().is_ok();
    Report {
        stage: progress.stage.filter(|stage| !is_state_name(stage)),
        annotations: progress.annotations,
        ..Report::default()
    }
}
