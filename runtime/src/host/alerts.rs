//! Runs the rounds of alerts, and tells them what only the host knows.

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::Host;
use crate::{
    alerts::{Movement, round_interval},
    config::Queue,
    queues::stall::Flow,
};

const REMOVED_QUEUES_INTERVAL: Duration = Duration::from_secs(30);

impl Host {
    /// Starts the rounds that belong to no one queue.
    pub(super) fn start_alerts(self: &Arc<Self>) {
        let services = &self.supervisor;
        services.spawn("the broker's alerts", self, |host, stop| async move {
            while host.wait_for_round(&stop).await {
                host.alerts.check_broker().await;
            }
        });
        let name = "the alerts of removed queues";
        services.repeat(name, REMOVED_QUEUES_INTERVAL, self, |host| async move {
            host.alerts.resolve_removed_queues().await;
        });
    }

    /// Waits until the next round is due, and returns false if `stop` comes first. A round itself is
    /// never cut short, because an alert that was sent but not recorded would be sent again.
    pub(super) async fn wait_for_round(&self, stop: &CancellationToken) -> bool {
        let pause = tokio::time::sleep(round_interval(&self.config.get()));
        stop.run_until_cancelled(pause).await.is_some()
    }

    pub(super) async fn check_queue_for_alerts(&self, queue: &Queue) {
        let movement = match self.monitor.latest(queue) {
            Some(flow) => movement(
                flow,
                queue,
                self.config.get().thresholds(queue).stall.is_some(),
            ),
            None => Movement::Unknown,
        };
        let worker = self.worker.get();
        let mut breakers = worker
            .map(|worker| worker.scheduler.open_breakers())
            .unwrap_or_default();
        breakers.retain(|breaker| breaker.queue == queue.name);
        self.alerts.check_queue(queue, movement, breakers).await;
    }
}

/// A queue that has stood still since the host started may have been stalled for long, so it is not
/// said to be moving.
fn movement(flow: Flow, queue: &Queue, can_stall: bool) -> Movement {
    match flow.stalled_since {
        Some(since) => Movement::Stalled {
            since,
            ready: flow.ready,
            cause: flow.stall_cause(),
            advice: flow.stall_advice(queue),
        },
        None if flow.has_ever_moved || !can_stall => Movement::Moving,
        None => Movement::Unknown,
    }
}
