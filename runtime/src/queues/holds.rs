//! Keeping this replica's pauses and breakers in step with the store, and its lanes in order.

use std::time::{Duration, Instant};

use super::Worker;
use crate::{
    model::{now_ms, random_id},
    storage::store::OpenBreaker,
    telemetry::metrics,
};

const REVIEW_EVERY: Duration = Duration::from_millis(100);
const SYNC_EVERY: Duration = Duration::from_secs(1);

/// What one partner has on one route of this replica.
#[derive(serde::Serialize, utoipa::ToSchema)]
pub struct Load {
    pub route: String,
    pub partner: Option<String>,
    running: u32,
    /// For a slot.
    waiting: usize,
    /// Whether what it has beyond its share of the prefetch is being held.
    slow: bool,
}

impl Worker {
    pub(super) async fn keep_holds(&self) {
        let (services, replica, mut said) = (&self.services, random_id(), Vec::new());
        let share_breakers = async {
            loop {
                tokio::time::sleep(SYNC_EVERY).await;
                self.load_pauses().await;
                let open = self.open_breakers();
                if !(open.is_empty() && said.is_empty())
                    && services
                        .store
                        .set_breakers(&replica, open.clone(), now_ms())
                        .await
                        .is_ok()
                {
                    if open.iter().any(|breaker| !said.contains(breaker)) {
                        services.recorder.urgent.notify_one();
                    }
                    said = open;
                }
            }
        };
        tokio::join!(
            services.repeat(REVIEW_EVERY, || async { self.lanes.review(Instant::now()) }),
            services.stop.run_until_cancelled(share_breakers)
        );
    }

    /// While the store is down, the last that were read stand.
    pub async fn load_pauses(&self) {
        // Or an earlier reading could replace a later one.
        let _one_at_a_time = self.loading_pauses.lock().await;
        if let Ok(pauses) = self.services.store.pauses().await {
            *self.pauses.write() = pauses;
        }
    }

    fn open_breakers(&self) -> Vec<OpenBreaker> {
        let config = self.generation().config.clone();
        let open = self.lanes.read(|lane| {
            // A reload may have taken its breaker away.
            if lane.opened.is_some()
                && !config
                    .routes
                    .iter()
                    .any(|route| route.name == lane.route && route.breaker.is_some())
            {
                (lane.breaker, lane.opened) = Default::default();
            }
            let ((since, reason), queue) = (
                lane.opened.clone()?,
                config.queues[lane.terms.queue].name.clone(),
            );
            Some(OpenBreaker {
                queue,
                route: lane.route.clone(),
                partner: lane.partner.clone(),
                reason,
                since,
            })
        });
        for queue in &config.queues {
            for route in config
                .routes_of(queue)
                .filter(|route| route.breaker.is_some())
            {
                metrics::open_breakers(
                    &queue.name,
                    &route.name,
                    open.iter().filter(|one| one.route == route.name).count(),
                );
            }
        }
        open
    }

    /// The lanes of a queue that have deliveries now.
    pub fn loads(&self, queue: &str) -> Vec<Load> {
        let config = self.generation().config.clone();
        let mut loads = self.lanes.read(|lane| {
            (lane.members > 0 && config.queues[lane.terms.queue].name == queue).then(|| Load {
                route: lane.route.clone(),
                partner: lane.partner.clone(),
                running: lane.record.running,
                waiting: lane.waiters.len(),
                slow: lane.crowding.is_some(),
            })
        });
        loads.sort_by(|a, b| (&a.route, &a.partner).cmp(&(&b.route, &b.partner)));
        loads
    }

    /// Those that have had a message lately.
    pub fn partners(&self) -> Vec<String> {
        self.lanes.read(|lane| lane.partner.clone())
    }
}
