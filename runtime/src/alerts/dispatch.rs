//! Sends the alerts that are due to each destination, once over all replicas.
//!
//! While the store is down, each replica goes by its own memory, because one alert too many is
//! better than none.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    alert::{Alert, AlertState},
    channels::Poster,
    conditions::Conditions,
    ledger::{Ledger, Timing},
    round_interval,
    throttle::Throttle,
    within_time,
};
use crate::{
    config::{Channel, Config, Service},
    mail::{Mail, Mailer},
    model::{millis, now_ms},
    storage::store::{Store, StoredIncident},
    telemetry::metrics,
};

/// A problem is over once this many rounds have not seen it. One round proves nothing, because a
/// quorum queue with no leader reports 0.
const QUIET_ROUNDS: i64 = 3;
const MAX_SENDS_PER_ROUND: usize = 50;
/// Slack takes about one message a second.
const MAX_SLACK_SENDS_PER_ROUND: usize = 5;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
const MARK_PREFIX: &str = "incident:";

/// Where alerts go.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Mail,
    Channel(&'a Channel),
}

/// Sends alerts, and remembers which are open.
pub struct Dispatcher {
    store: Arc<Store>,
    mailer: Arc<Mailer>,
    poster: Poster,
    claims: Throttle,
    /// The key is a queue and a destination's id.
    ledgers: Mutex<HashMap<(String, String), Ledger>>,
    /// The destinations whose latest send failed, by their ids.
    failures: Mutex<HashMap<String, Failure>>,
}

struct Failure {
    /// The queue whose alert failed.
    queue: String,
    reason: String,
    at: Instant,
    retry_delay: Duration,
}

/// One destination's part in a round.
struct Round<'a> {
    config: &'a Config,
    /// This is empty for the broker.
    queue: &'a str,
    destination: Destination<'a>,
    id: String,
    began_at: i64,
    has_store: bool,
}

impl Destination<'_> {
    pub fn id(self) -> String {
        match self {
            Self::Mail => "mail".to_owned(),
            Self::Channel(channel) => channel.destination(),
        }
    }

    fn max_sends_per_round(self) -> usize {
        match self {
            Self::Channel(channel) if channel.service == Service::Slack => {
                MAX_SLACK_SENDS_PER_ROUND
            }
            _ => MAX_SENDS_PER_ROUND,
        }
    }
}

impl Dispatcher {
    pub fn new(store: Arc<Store>, mailer: Arc<Mailer>) -> Self {
        Self {
            claims: Throttle::new(store.clone()),
            poster: Poster::default(),
            ledgers: Mutex::default(),
            failures: Mutex::default(),
            store,
            mailer,
        }
    }

    /// Says why each channel's latest send failed, if it did.
    pub fn channel_failures(&self, config: &Config) -> Vec<String> {
        let failures = self.failures.lock();
        let describe = |channel: &Channel| {
            let failure = failures.get(&channel.destination())?;
            Some(format!(
                "an alert did not reach {}: {}",
                channel.name, failure.reason
            ))
        };
        config.alerts.channels.iter().filter_map(describe).collect()
    }

    /// Brings each destination up to date with its conditions on `queue`. No destination waits for
    /// another.
    pub async fn dispatch(
        &self,
        config: &Config,
        queue: &str,
        destinations: Vec<(Destination<'_>, Conditions)>,
    ) {
        let began_at = now_ms();
        self.claims
            .forget(MARK_PREFIX, began_at - millis(MAX_RETRY_DELAY));
        let stored = within_time(self.store.incidents(queue)).await;
        let stored = stored.as_deref();
        let rounds = destinations
            .into_iter()
            .map(async |(destination, conditions)| {
                let round = Round {
                    config,
                    queue,
                    destination,
                    id: destination.id(),
                    began_at,
                    has_store: stored.is_some(),
                };
                let key = (queue.to_owned(), round.id.clone());
                let mut ledger = self.ledgers.lock().remove(&key).unwrap_or_default();
                if let Some(stored) = stored {
                    ledger.merge(stored.iter().filter(|row| row.destination == round.id));
                }
                self.run_round(&round, &mut ledger, &conditions).await;
                if !ledger.is_empty() {
                    self.ledgers.lock().insert(key, ledger);
                }
            });
        join_all(rounds.collect::<Vec<_>>()).await;
    }

    async fn run_round(&self, round: &Round<'_>, ledger: &mut Ledger, conditions: &Conditions) {
        let timing = Timing {
            now: round.began_at,
            throttle: millis(round.config.alerts.throttle),
            quiet: (QUIET_ROUNDS - 1) * millis(round_interval(round.config)),
        };
        let due = ledger.update(conditions, timing);
        self.store_ledger(round, ledger).await;
        if due.is_empty() {
            // Another replica may have delivered the alert that failed here.
            let is_settled =
                |id: &String, failure: &Failure| *id == round.id && failure.queue == round.queue;
            self.failures
                .lock()
                .retain(|id, failure| !is_settled(id, failure));
        }
        for (alert, state) in due.iter().take(round.destination.max_sends_per_round()) {
            if self.is_backing_off(&round.id) {
                return;
            }
            // The claim fails if another replica has sent this since the incidents were read.
            let mark = format!("{MARK_PREFIX}{}:{}:{state}", round.id, alert.key);
            if round.has_store && !self.claims.claim(&mark, round.began_at - 1).await {
                ledger.incidents.remove(&alert.key);
                continue;
            }
            let is_sent = self.send(round, alert, *state).await;
            if is_sent {
                ledger.note_sent(&alert.key, *state, now_ms());
                self.store_incident(round, ledger, &alert.key).await;
            } else {
                ledger.note_failed(&alert.key, now_ms());
            }
            if round.has_store {
                self.claims.finish(&mark, is_sent).await;
            }
        }
    }

    /// Tells the other replicas which problems are still there, and of any alerts that were sent
    /// or resolved while the store was down.
    async fn store_ledger(&self, round: &Round<'_>, ledger: &mut Ledger) {
        let mut seen = Vec::new();
        let mut unstored = Vec::from_iter(ledger.ended.iter().cloned());
        for (key, incident) in &ledger.incidents {
            if incident.is_stored && incident.seen_at == round.began_at {
                seen.push(key.as_str());
            } else if !incident.is_stored && incident.sent_at.is_some() {
                unstored.push(key.clone());
            }
        }
        if round.has_store && !seen.is_empty() {
            let note =
                self.store
                    .note_incidents_seen(round.queue, &round.id, &seen, round.began_at);
            within_time(note).await;
        }
        for key in unstored {
            self.store_incident(round, ledger, &key).await;
        }
    }

    /// Makes the store's row match the ledger.
    async fn store_incident(&self, round: &Round<'_>, ledger: &mut Ledger, key: &str) {
        if !round.has_store {
            return;
        }
        if ledger.ended.contains(key) {
            let ended = within_time(self.store.end_incident(round.queue, &round.id, key)).await;
            ledger.ended.retain(|other| other != key || ended.is_none());
            return;
        }
        let Some(incident) = ledger.incidents.get_mut(key) else {
            return;
        };
        let row = StoredIncident {
            destination: round.id.clone(),
            key: key.to_owned(),
            alert: serde_json::to_string(&incident.alert).unwrap_or_default(),
            sent_at: incident.sent_at.unwrap_or_default(),
            seen_at: incident.seen_at,
        };
        incident.is_stored |= within_time(self.store.set_incident(round.queue, row))
            .await
            .is_some();
    }

    fn is_backing_off(&self, destination: &str) -> bool {
        let failures = self.failures.lock();
        let failure = failures.get(destination);
        failure.is_some_and(|failure| failure.at.elapsed() < failure.retry_delay)
    }

    /// Sends one alert, and returns whether the destination took it.
    async fn send(&self, round: &Round<'_>, alert: &Alert, state: AlertState) -> bool {
        let config = round.config;
        let subject = alert.subject(config, state);
        let (channel, result) = match round.destination {
            Destination::Mail => {
                let mail = Mail {
                    to: config.alerts.to.clone(),
                    subject: subject.clone(),
                    text: format!("{}\n\nDashboard: {}\n", alert.text(state), alert.link),
                    ..Mail::default()
                };
                let sent = self.mailer.send_to_any(mail).await;
                ("mail", sent.map_err(|error| error.to_string()))
            }
            Destination::Channel(channel) => {
                let posted = self.poster.post(config, channel, alert, state).await;
                (
                    &*channel.name,
                    posted.map(drop).map_err(|error| error.to_string()),
                )
            }
        };
        let queue = round.queue;
        let kind = match state {
            AlertState::Firing => alert.kind.to_string(),
            AlertState::Resolved => state.to_string(),
        };
        metrics::count_alert(queue, &kind, result.is_ok());
        let mut failures = self.failures.lock();
        let previous = failures.remove(&round.id);
        let Err(reason) = result else {
            tracing::info!(queue, channel, subject, "alert");
            return true;
        };
        tracing::error!(
            queue,
            channel,
            subject,
            error = reason,
            "cannot send an alert"
        );
        let retry_delay = previous.map_or(round_interval(config) / 2, |last| 2 * last.retry_delay);
        let failure = Failure {
            queue: queue.to_owned(),
            reason,
            at: Instant::now(),
            retry_delay: retry_delay.min(MAX_RETRY_DELAY),
        };
        failures.insert(round.id.clone(), failure);
        false
    }
}
