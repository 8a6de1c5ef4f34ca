//! Sends mail about deep dead-letter queues, about new letters that need a person, and about open
//! circuit breakers.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    compose::{self, Digest},
    level::{self, Notice, RecoveryCounter, Status},
    throttle::Throttle,
};
use crate::{
    config::{Config, LiveConfig, Queue},
    dlq::{Dlq, ScanCondition},
    mail::{Mail, Mailer},
    model::{millis, now_ms},
    rabbitmq::topology::Topology,
    storage::store::{Filter, Order, Page, Store, StoreError},
    telemetry::metrics,
};

/// A digest shows this many letters for its route, or for each of its categories.
const MAX_EXAMPLES: u32 = 5;
/// A mail about a queue's depth shows this many failure groups.
const MAX_GROUPS: u32 = 5;

/// The service that decides which mailed reports are due, and sends them.
pub struct Reports {
    config: LiveConfig,
    topology: Arc<Topology>,
    store: Arc<Store>,
    mailer: Arc<Mailer>,
    dlq: Arc<Dlq>,
    throttle: Throttle,
    /// The key is the name of the work queue.
    recovery_counters: Mutex<HashMap<String, RecoveryCounter>>,
}

impl Reports {
    pub fn new(
        config: LiveConfig,
        topology: Arc<Topology>,
        store: Arc<Store>,
        mailer: Arc<Mailer>,
        dlq: Arc<Dlq>,
    ) -> Self {
        Self {
            throttle: Throttle::new(store.clone()),
            recovery_counters: Mutex::default(),
            config,
            topology,
            store,
            mailer,
            dlq,
        }
    }

    /// Sends one queue's alerts until `stop` is cancelled. A change of `urgent` starts an extra
    /// round at once, which does not check the depth.
    ///
    /// A round is never cut short, because a mail that was sent but not recorded would be sent
    /// again.
    pub async fn watch_queue(
        &self,
        name: &str,
        mut urgent: watch::Receiver<()>,
        stop: &CancellationToken,
    ) {
        let mut interval = tokio::time::interval(self.config.get().alerts.interval);
        interval.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let is_regular_round = tokio::select! {
                biased;
                () = stop.cancelled() => return,
                _ = interval.tick() => true,
                _ = urgent.changed() => false,
            };
            let config = self.config.get();
            let Some(queue) = config.queue_named(name) else {
                return;
            };
            if is_regular_round {
                self.check_depth(queue, stop).await;
            }
            // The store reports its own failure, and the letters stay unreported until it is back.
            let _ = self.send_digests(queue).await;
            let _ = self.report_breakers(queue).await;
        }
    }

    /// Sends a mail if the dead-letter queue is over a threshold, or has recovered.
    async fn check_depth(&self, queue: &Arc<Queue>, stop: &CancellationToken) {
        let config = self.config.get();
        let reading = self.read_depth(&config, queue);
        let Some(letters) = stop.run_until_cancelled(reading).await.flatten() else {
            return;
        };
        let status = level::status(&config.thresholds(queue), letters);
        let Some(notice) = self.record_reading(queue, status) else {
            return;
        };
        let cutoff = match notice {
            Notice::Warning | Notice::Critical => throttle_cutoff(&config),
            Notice::Recovered => {
                // A recovery is reported only after an alert, and only once since that alert.
                let Some(alerted_at) = self.last_depth_alert_at(queue).await else {
                    return;
                };
                alerted_at - 1
            }
        };
        let mark = depth_mark(queue, notice);
        if !self.throttle.claim(&mark, cutoff).await {
            return;
        }
        let all = Filter::all(&queue.name);
        let categories = self.store.categories(&all).await.unwrap_or_default();
        let groups = self
            .store
            .groups(&all, Page::first(MAX_GROUPS), now_ms())
            .await
            .unwrap_or_default();
        let mail = compose::depth_mail(&config, queue, notice, letters, &categories, &groups);
        self.send(&[mark], &notice.to_string(), queue, mail).await;
    }

    /// Returns the number of dead letters, or `None` if the broker cannot tell.
    async fn read_depth(&self, config: &Config, queue: &Arc<Queue>) -> Option<u32> {
        if !self.topology.is_declared(&queue.dead_letter_queue) {
            self.topology.declare(config, queue).await.ok()?;
        }
        // Without the catalogue the mail has no breakdown, but it is still sent.
        let _ = self
            .dlq
            .refresh_catalogue(queue, ScanCondition::IfSmall)
            .await;
        let (letters, _) = self.dlq.depth(queue).await.ok()?;
        Some(letters)
    }

    fn record_reading(&self, queue: &Queue, status: Status) -> Option<Notice> {
        let mut counters = self.recovery_counters.lock();
        counters
            .entry(queue.name.clone())
            .or_default()
            .record(status)
    }

    /// Returns when the latest warning or critical alert about the queue's depth was sent.
    async fn last_depth_alert_at(&self, queue: &Queue) -> Option<i64> {
        let warning = depth_mark(queue, Notice::Warning);
        let critical = depth_mark(queue, Notice::Critical);
        let warning_at = self.throttle.last_sent_at(&warning).await;
        let critical_at = self.throttle.last_sent_at(&critical).await;
        Some(warning_at.max(critical_at)).filter(|time| *time != 0)
    }

    /// Sends a digest for each route that asks for one, and then a digest for the categories in
    /// `alerts.on_categories`.
    async fn send_digests(&self, queue: &Queue) -> Result<(), StoreError> {
        let config = self.config.get();
        let unreported = Filter {
            unreported_before: Some(now_ms() + 1),
            ..Filter::all(&queue.name)
        };
        for route in config.routes_of(queue) {
            if route.notify_on_dead_letter {
                let filter = Filter {
                    route: Some(route.name.clone()),
                    ..unreported.clone()
                };
                self.send_digest(queue, Some(&route.name), vec![filter])
                    .await?;
            }
        }
        let mut filters = Vec::new();
        for category in &config.alerts.on_categories {
            filters.push(Filter {
                category: Some(category.clone()),
                ..unreported.clone()
            });
        }
        self.send_digest(queue, None, filters).await
    }

    /// Sends one mail about the letters that match any of `filters`, and marks them as reported.
    async fn send_digest(
        &self,
        queue: &Queue,
        route: Option<&str>,
        filters: Vec<Filter>,
    ) -> Result<(), StoreError> {
        let config = self.config.get();
        let mark = format!("digest:{}:{}", queue.name, route.unwrap_or_default());
        let cutoff = throttle_cutoff(&config);
        if self.throttle.last_sent_at(&mark).await > cutoff {
            return Ok(());
        }
        let mut digest = Digest {
            route,
            categories: Vec::new(),
            examples: Vec::new(),
        };
        for filter in &filters {
            let categories = self.store.categories(filter).await?;
            if categories.is_empty() {
                continue;
            }
            digest.categories.extend(categories);
            let page = Page::first(MAX_EXAMPLES);
            for listed in self.store.letters(filter, Order::Newest, page).await? {
                digest.examples.push(listed.entry.letter);
            }
        }
        if digest.categories.is_empty() || !self.throttle.claim(&mark, cutoff).await {
            return Ok(());
        }
        let mail = compose::digest_mail(&config, queue, &digest);
        if self.send(&[mark], "digest", queue, mail).await {
            for filter in &filters {
                self.store.set_reported(filter).await?;
            }
        }
        Ok(())
    }

    /// Sends one mail about all the open breakers. It leaves out each breaker that has been
    /// reported within `alerts.throttle`.
    async fn report_breakers(&self, queue: &Queue) -> Result<(), StoreError> {
        let config = self.config.get();
        // Each partner has a mark of its own, so the old ones must not pile up in memory.
        self.throttle.forget("breaker:", throttle_cutoff(&config));
        let mut marks = Vec::new();
        let mut breakers = Vec::new();
        for breaker in self
            .store
            .breakers(Some(&queue.name), None, now_ms())
            .await?
        {
            let mark = format!(
                "breaker:{}:{}:{}",
                queue.name,
                breaker.route,
                breaker.partner.as_deref().unwrap_or_default()
            );
            if self.throttle.claim(&mark, throttle_cutoff(&config)).await {
                marks.push(mark);
                breakers.push(breaker);
            }
        }
        if !breakers.is_empty() {
            let mail = compose::breaker_mail(&config, queue, &breakers);
            self.send(&marks, "breaker", queue, mail).await;
        }
        Ok(())
    }

    /// Sends a mail, ends the claims on `marks`, and returns whether the mail was sent. A mail that
    /// fails is tried again in the next round.
    async fn send(&self, marks: &[String], kind: &str, queue: &Queue, mail: Mail) -> bool {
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
        metrics::count_alert(&queue.name, kind, sent.is_ok());
        for mark in marks {
            self.throttle.finish(mark, sent.is_ok()).await;
        }
        sent.is_ok()
    }
}

/// Returns the name of the mark that records when this notice was last sent.
fn depth_mark(queue: &Queue, notice: Notice) -> String {
    format!("alert:{}:{notice}", queue.name)
}

/// Returns the start of the throttle period. An alert that was sent after it is not repeated yet.
fn throttle_cutoff(config: &Config) -> i64 {
    now_ms() - millis(config.alerts.throttle)
}
