//! The alert loop: mail about deep dead-letter queues, and about letters that need a person.

mod compose;
pub mod level;
mod throttle;

use std::{collections::HashMap, sync::Arc};

use compose::Digest;
pub use compose::test_mail;
use parking_lot::Mutex;
use throttle::Throttle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    alerts::level::{Notice, Watch},
    config::{LiveConfig, Queue},
    dlq::{Dlq, Rescan},
    mail::{Mail, Mailer},
    model::{millis, now_ms},
    rabbitmq::topology::Topology,
    storage::store::{Filter, Order, Page, Store, StoreError},
    telemetry::metrics,
};

const EXAMPLES: u32 = 5;
const GROUPS: u32 = 5;

pub struct Alerts {
    config: LiveConfig,
    topology: Arc<Topology>,
    store: Arc<Store>,
    mailer: Arc<Mailer>,
    dlq: Arc<Dlq>,
    throttle: Throttle,
    watches: Mutex<HashMap<String, Watch>>,
}

impl Alerts {
    pub fn new(
        config: LiveConfig,
        topology: Arc<Topology>,
        store: Arc<Store>,
        mailer: Arc<Mailer>,
        dlq: Arc<Dlq>,
    ) -> Self {
        Self {
            throttle: Throttle::new(store.clone()),
            watches: Mutex::default(),
            config,
            topology,
            store,
            mailer,
            dlq,
        }
    }

    /// Sends one queue's alerts until `stop` is cancelled. `urgent` starts a round at once.
    /// A round is never cut short: a mail that was sent but not recorded would be sent again.
    pub async fn watch_queue(
        &self,
        name: &str,
        mut urgent: watch::Receiver<()>,
        stop: &CancellationToken,
    ) {
        let mut interval = tokio::time::interval(self.config.get().alerts.interval);
        interval.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let is_regular = tokio::select! {
                biased;
                () = stop.cancelled() => return,
                _ = interval.tick() => true,
                _ = urgent.changed() => false,
            };
            let config = self.config.get();
            let Some(queue) = config.queue_named(name) else {
                return;
            };
            if is_regular {
                self.check_depth(queue, stop).await;
            }
            // The store reports its own failure, and the letters stay unreported until it is back.
            let _ = self.send_digests(queue).await;
            let _ = self.report_breakers(queue).await;
        }
    }

    async fn check_depth(&self, queue: &Arc<Queue>, stop: &CancellationToken) {
        let store = &self.store;
        let topology = &self.topology;
        let config = &self.config.get();
        let reading = async {
            if !topology.holds(&queue.dead_letter_queue, |_| true) {
                topology.declare(config, queue).await.ok()?;
            }
            // Without the catalogue there is no breakdown, but there is still an alert.
            let _ = self.dlq.standing(queue, Rescan::IfSmall).await;
            self.dlq.depth(queue).await.ok()
        };
        let Some((letters, _)) = stop.run_until_cancelled(reading).await.flatten() else {
            return;
        };
        let Some(notice) = self
            .watches
            .lock()
            .entry(queue.name.clone())
            .or_default()
            .read(level::status(&config.alerts, letters))
        else {
            return;
        };
        let name = |notice: Notice| format!("alert:{}:{notice}", queue.name);
        let not_since = match notice {
            Notice::Warning | Notice::Critical => now_ms() - millis(config.alerts.throttle),
            Notice::Recovered => match self
                .throttle
                .last(&name(Notice::Warning))
                .await
                .max(self.throttle.last(&name(Notice::Critical)).await)
            {
                0 => return,
                alerted => alerted - 1,
            },
        };
        if self.throttle.claim(&name(notice), not_since).await {
            let categories = store
                .categories(&Filter::all(&queue.name))
                .await
                .unwrap_or_default();
            let groups = store
                .groups(&Filter::all(&queue.name), Page::first(GROUPS), now_ms())
                .await
                .unwrap_or_default();
            let mail = compose::depth(config, queue, notice, letters, &categories, &groups);
            self.send(&[name(notice)], &notice.to_string(), queue, mail)
                .await;
        }
    }

    async fn send_digests(&self, queue: &Queue) -> Result<(), StoreError> {
        let config = &self.config.get();
        let new = Filter {
            unreported_before: Some(now_ms() + 1),
            ..Filter::all(&queue.name)
        };
        for route in config
            .routes_of(queue)
            .filter(|route| route.notify_on_dead_letter)
        {
            self.send_digest(
                queue,
                Some(&route.name),
                vec![Filter {
                    route: Some(route.name.clone()),
                    ..new.clone()
                }],
            )
            .await?;
        }
        let of_category = |name: &String| Filter {
            category: Some(name.clone()),
            ..new.clone()
        };
        self.send_digest(
            queue,
            None,
            config
                .alerts
                .on_categories
                .iter()
                .map(of_category)
                .collect(),
        )
        .await
    }

    async fn send_digest(
        &self,
        queue: &Queue,
        route: Option<&str>,
        filters: Vec<Filter>,
    ) -> Result<(), StoreError> {
        let store = &self.store;
        let config = &self.config.get();
        let name = format!("digest:{}:{}", queue.name, route.unwrap_or_default());
        let not_since = now_ms() - millis(config.alerts.throttle);
        if self.throttle.last(&name).await > not_since {
            return Ok(());
        }
        let mut digest = Digest {
            route,
            categories: Vec::new(),
            examples: Vec::new(),
        };
        for filter in &filters {
            let found = store.categories(filter).await?;
            if !found.is_empty() {
                digest.categories.extend(found);
                digest.examples.extend(
                    store
                        .letters(filter, Order::Newest, Page::first(EXAMPLES))
                        .await?
                        .into_iter()
                        .map(|found| found.entry.letter),
                );
            }
        }
        if !digest.categories.is_empty()
            && self.throttle.claim(&name, not_since).await
            && self
                .send(
                    &[name],
                    "digest",
                    queue,
                    compose::digest(config, queue, &digest),
                )
                .await
        {
            for filter in &filters {
                store.set_reported(filter).await?;
            }
        }
        Ok(())
    }

    /// One mail for all that have opened, and none about the same breaker within the throttle.
    async fn report_breakers(&self, queue: &Queue) -> Result<(), StoreError> {
        let (config, mut names, mut opened) = (&self.config.get(), Vec::new(), Vec::new());
        for breaker in self.store.breakers(&queue.name, None, now_ms()).await? {
            let name = format!(
                "breaker:{}:{}:{}",
                queue.name,
                breaker.route,
                breaker.partner.as_deref().unwrap_or_default()
            );
            if self
                .throttle
                .claim(&name, now_ms() - millis(config.alerts.throttle))
                .await
            {
                names.push(name);
                opened.push(breaker);
            }
        }
        if !opened.is_empty() {
            self.send(
                &names,
                "breaker",
                queue,
                compose::breakers(config, queue, &opened),
            )
            .await;
        }
        Ok(())
    }

    /// Ends the claims on `names`. A mail that fails does not count, and is tried again in the next round.
    async fn send(&self, names: &[String], kind: &str, queue: &Queue, mail: Mail) -> bool {
        let subject = mail.subject.clone();
        let sent = self.mailer.send_to_any(mail).await;
        match &sent {
            Ok(_) => tracing::info!(queue = queue.name, subject, "alert"),
            Err(error) => {
                tracing::error!(
                    queue = queue.name,
                    subject,
                    error = error.to_string(),
                    "cannot send an alert"
                )
            }
        }
        metrics::alerted(&queue.name, kind, sent.is_ok());
        for name in names {
            self.throttle.finish(name, sent.is_ok()).await;
        }
        sent.is_ok()
    }
}
