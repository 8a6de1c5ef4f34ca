//! Whether a routed message runs now, or goes to a wait queue at no cost in attempts.

use super::job::Job;
use crate::{config::Route, sandbox::Slot};

pub enum Admission<'a> {
    Run(Slot<'a>),
    /// With the reason, in words that follow a colon.
    Hold(&'static str),
    GiveBack,
}

impl<'a> Job<'a> {
    /// A brief wait for a free slot stays in memory. A long one would run into the broker's
    /// `consumer_timeout`, so it becomes a hold.
    pub(super) async fn admit(&self, route: &Route) -> Admission<'a> {
        let slot = self.generation.plugin(&route.handler.plugin).slot();
        let admission = tokio::select! {
            biased;
            slot = slot => Admission::Run(slot),
            () = self.worker.stop.cancelled() => Admission::GiveBack,
            () = self.receipt.lost() => Admission::GiveBack,
            () = tokio::time::sleep(self.generation.config.limits.slot_wait) => Admission::Hold("its plugin had no free slot (limits.slot_wait)"),
        };
        if self.worker.stop.is_cancelled() || !self.receipt.is_live() { Admission::GiveBack } else { admission }
    }
}
