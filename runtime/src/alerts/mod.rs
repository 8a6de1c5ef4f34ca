//! Tells people about problems, by mail and through channels.
//!
//! A channel is sent each problem as an alert, which is resolved when the problem is over. Mail
//! gets such alerts about the broker and about stalled queues. About dead letters and breakers it
//! gets longer reports instead, which cover many at once.
//!
//! | Subject | File |
//! | --- | --- |
//! | Which problems there are | `conditions.rs`, `level.rs` |
//! | Which destination gets which | this file |
//! | What is due, and sending it once | `ledger.rs`, `dispatch.rs`, `throttle.rs` |
//! | An alert, and each service's payload | `alert.rs`, `channels/` |
//! | The mailed reports | `reports.rs`, `compose.rs` |

mod alert;
mod channels;
mod compose;
mod conditions;
mod dispatch;
mod ledger;
pub mod level;
mod reports;
mod throttle;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alert::AlertKind;
pub use alert::{Alert, AlertState};
pub use channels::{ChannelError, Poster};
pub use compose::test_mail;
pub use conditions::Movement;
use conditions::{Conditions, Outage, QueueObserver};
use dispatch::{Destination, Dispatcher};
use parking_lot::Mutex;
pub use reports::Reports;

use crate::{
    config::{Channel, Config, LiveConfig, Queue},
    dlq::Dlq,
    mail::Mailer,
    model::{now_ms, text},
    rabbitmq::Broker,
    storage::store::{OpenBreaker, Store},
};

const MAX_ROUND_INTERVAL: Duration = Duration::from_secs(5);
/// A round waits this long for an answer from the broker or the store.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(4);

/// The service that looks for problems, and has their alerts sent.
pub struct Alerts {
    config: LiveConfig,
    broker: Arc<Broker>,
    store: Arc<Store>,
    dlq: Arc<Dlq>,
    dispatcher: Dispatcher,
    /// When the broker's present outage began.
    outage_since: Mutex<Option<i64>>,
}

/// Returns the time between two rounds of looking for problems.
pub fn round_interval(config: &Config) -> Duration {
    config.alerts.interval.min(MAX_ROUND_INTERVAL)
}

/// Returns the answer, unless there is an error or it takes too long. A server that is down must
/// not hold back an alert.
async fn within_time<T, E>(request: impl Future<Output = Result<T, E>>) -> Option<T> {
    tokio::time::timeout(ANSWER_TIMEOUT, request)
        .await
        .ok()?
        .ok()
}

impl Alerts {
    pub fn new(
        config: LiveConfig,
        broker: Arc<Broker>,
        store: Arc<Store>,
        mailer: Arc<Mailer>,
        dlq: Arc<Dlq>,
    ) -> Self {
        Self {
            dispatcher: Dispatcher::new(store.clone(), mailer),
            outage_since: Mutex::default(),
            config,
            broker,
            store,
            dlq,
        }
    }

    /// Says why each channel's latest alert was not delivered, if it was not.
    pub fn channel_failures(&self) -> Vec<String> {
        self.dispatcher.channel_failures(&self.config.get())
    }

    /// Runs one round for the broker. A partner's channel is not told of the broker.
    pub async fn check_broker(&self) {
        let config = self.config.get();
        let outage = self.find_outage().await;
        let conditions = Conditions::of_broker(&config, outage.as_ref());
        let of_channel = |channel: &Channel| match channel.partners[..] {
            [] => conditions.clone(),
            _ => Conditions::default(),
        };
        let destinations = destinations(&config, conditions.clone(), of_channel);
        self.dispatcher.dispatch(&config, "", destinations).await;
    }

    /// Resolves the alerts of the queues that are no longer configured.
    pub async fn resolve_removed_queues(&self) {
        let config = self.config.get();
        let queues = within_time(self.store.queues_with_incidents()).await;
        for queue in queues.unwrap_or_default() {
            if config.queue_named(&queue).is_none() {
                let destinations =
                    destinations(&config, Conditions::default(), |_| Conditions::default());
                self.dispatcher
                    .dispatch(&config, &queue, destinations)
                    .await;
            }
        }
    }

    async fn find_outage(&self) -> Option<Outage> {
        let asked_at = now_ms();
        let (cause, is_blocked) =
            match tokio::time::timeout(ANSWER_TIMEOUT, self.broker.ping()).await {
                Ok(Ok(())) if !self.broker.is_blocked() => {
                    *self.outage_since.lock() = None;
                    return None;
                }
                Ok(Ok(())) => ("it is short of memory or disk".to_owned(), true),
                Ok(Err(error)) => (error.to_string(), false),
                Err(_) => (
                    format!("no answer within {}", text::duration(ANSWER_TIMEOUT)),
                    false,
                ),
            };
        Some(Outage {
            since: *self.outage_since.lock().get_or_insert(asked_at),
            cause,
            is_blocked,
        })
    }

    /// Runs one round for a queue. `own_breakers` are those that are open on this replica, which
    /// are known even while the store is down.
    pub async fn check_queue(
        &self,
        queue: &Queue,
        movement: Movement,
        own_breakers: Vec<OpenBreaker>,
    ) {
        let config = self.config.get();
        let observer = |partner| QueueObserver {
            config: &config,
            store: &self.store,
            queue,
            partner,
        };
        let stall = observer(None).stall(&movement);
        let mut by_partner = BTreeMap::new();
        let channels = config.alerts.channels.iter();
        for channel in channels.filter(|channel| channel.covers_queue(&queue.name)) {
            by_partner.extend(audience(channel).map(|partner| (partner, Conditions::default())));
        }
        if !by_partner.is_empty() {
            let stored = within_time(self.store.breakers(Some(&queue.name), None, now_ms())).await;
            let has_store = stored.is_some();
            let breakers = stored.unwrap_or(own_breakers);
            for (partner, conditions) in &mut by_partner {
                let observer = observer(*partner);
                *conditions = self.observe_letters(&observer, has_store).await;
                conditions.alerts.extend(observer.breakers(&breakers));
                conditions
                    .unknown
                    .extend((!has_store).then_some(AlertKind::Breaker));
                if partner.is_none() {
                    conditions.extend(stall.clone());
                }
            }
        }
        let of_channel = |channel: &Channel| {
            let mut conditions = Conditions::default();
            for partner in audience(channel).filter(|_| channel.covers_queue(&queue.name)) {
                conditions.extend(by_partner.get(&partner).cloned().unwrap_or_default());
            }
            conditions
        };
        let destinations = destinations(&config, stall.clone(), of_channel);
        self.dispatcher
            .dispatch(&config, &queue.name, destinations)
            .await;
    }

    /// The broker counts a whole queue's letters, and the catalogue counts a partner's.
    async fn observe_letters(&self, observer: &QueueObserver<'_>, has_store: bool) -> Conditions {
        let count = match observer.partner {
            None => within_time(self.dlq.depth(observer.queue))
                .await
                .map(|(letters, _)| letters.into()),
            Some(_) if has_store => within_time(observer.count_letters()).await,
            Some(_) => None,
        };
        let mut groups = None;
        let mut watched = None;
        if has_store {
            groups = within_time(observer.largest_groups(count.unwrap_or(0))).await;
            watched = within_time(observer.watched_letters()).await;
        }
        let mut conditions = match count {
            Some(count) => observer.depth(count, groups.unwrap_or_default()).into(),
            None => Conditions::unknown(&[AlertKind::DeadLetters]),
        };
        conditions.extend(watched.map_or(Conditions::unknown(&[AlertKind::Letters]), Into::into));
        conditions
    }
}

/// Returns the partners whose tasks a channel is told of. `None` stands for the whole queue.
fn audience(channel: &Channel) -> impl Iterator<Item = Option<&str>> {
    let partners = channel.partners.iter().map(|name| Some(name.as_str()));
    partners.chain(channel.partners.is_empty().then_some(None))
}

/// Pairs each destination with the conditions that it may be told of. Channels that post to the
/// same place are one destination, which gets what any of them would.
fn destinations(
    config: &Config,
    for_mail: Conditions,
    of_channel: impl Fn(&Channel) -> Conditions,
) -> Vec<(Destination<'_>, Conditions)> {
    let mut by_id = BTreeMap::from([(Destination::Mail.id(), (Destination::Mail, for_mail))]);
    for channel in &config.alerts.channels {
        let mut conditions = of_channel(channel);
        conditions
            .alerts
            .retain(|alert| alert.severity >= channel.severity);
        let destination = Destination::Channel(channel);
        let entry = by_id.entry(destination.id());
        entry
            .or_insert((destination, Conditions::default()))
            .1
            .extend(conditions);
    }
    by_id.into_values().collect()
}
