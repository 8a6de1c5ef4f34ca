//! Whether a routed message runs now, or goes to a wait queue at no cost in attempts.

use std::{sync::Arc, time::Duration};

use super::job::Job;
use crate::{
    config::Route,
    message::Failure,
    sandbox::Slot,
    store::{Claim, Lease},
};

pub enum Admission<'a> {
    /// A tracked task comes with the lease on its row.
    Run(Slot<'a>, Option<Lease>),
    /// For so long, or else backing off; with the reason, in words that follow a colon.
    Hold(Option<Duration>, &'static str),
    Duplicate,
    Refuse(Failure),
    GiveBack,
    /// There has been a reload since it was routed.
    Outdated,
}

impl<'a> Job<'a> {
    pub(super) async fn admit(&self, route: &Route) -> Admission<'a> {
        let tracker = match route.track.as_ref().map(|key| self.tracker(key)).transpose() {
            Ok(tracker) => tracker,
            Err(failure) => return Admission::Refuse(failure),
        };
        // The slot comes first, so that the lease need not cover the wait for it.
        match (self.wait_for_slot(route).await, tracker) {
            (Admission::Run(slot, _), Some(tracker)) => match Box::pin(self.claim(route, tracker)).await {
                Ok(Claim::Granted(lease)) => Admission::Run(slot, Some(lease)),
                Ok(Claim::Duplicate) => Admission::Duplicate,
                Ok(Claim::Busy) => Admission::Hold(Some(Duration::ZERO), "another copy of it is running"),
                Err(_) => Admission::Hold(None, "it is tracked, and the store is unavailable"),
            },
            (admission, _) => admission,
        }
    }

    /// A brief wait for a free slot stays in memory. A long one would run into the broker's
    /// `consumer_timeout`, so it becomes a hold.
    async fn wait_for_slot(&self, route: &Route) -> Admission<'a> {
        let (slot, stop) = (self.generation.plugin(&route.handler.plugin).slot(), &self.worker.services.stop);
        let admission = tokio::select! {
            biased;
            slot = slot => match Arc::ptr_eq(self.generation, &self.worker.generation.borrow()) {
                true => Admission::Run(slot, None),
                false => Admission::Outdated,
            },
            () = stop.cancelled() => Admission::GiveBack,
            () = self.receipt.lost() => Admission::GiveBack,
            () = tokio::time::sleep_until(self.arrived + self.generation.config.limits.slot_wait) => {
                Admission::Hold(None, "its plugin had no free slot (limits.slot_wait)")
            }
        };
        if stop.is_cancelled() || !self.receipt.is_live() { Admission::GiveBack } else { admission }
    }
}
