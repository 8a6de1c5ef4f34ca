//! One destination's incidents about one queue, and the rules for what to send next.
//!
//! An incident is *unsent* from when its problem is first seen, and *open* once its alert has been
//! sent. It ends when the alert has been resolved. An unsent incident is sent even if its problem
//! is over by then, so an outage that also cuts off the channel is still reported.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    alert::{Alert, AlertState},
    conditions::Conditions,
};
use crate::{model::DAY_MS, storage::store::StoredIncident};

/// An alert that could not be sent is given up on this long after its problem was last seen.
const MAX_UNSENT_AGE_MS: i64 = DAY_MS;

/// The incidents, by their alerts' keys.
#[derive(Default)]
pub struct Ledger {
    pub incidents: BTreeMap<String, Incident>,
    /// The keys of resolved incidents whose rows may still be in the store.
    pub ended: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Incident {
    pub alert: Alert,
    pub sent_at: Option<i64>,
    /// When any replica last saw the problem.
    pub seen_at: i64,
    /// Whether the store has had the incident. If so, its absence there means that it has ended.
    pub is_stored: bool,
    /// The first of this replica's rounds in a row that have seen the problem to be gone.
    clear_since: Option<i64>,
    /// When sending it last failed.
    failed_at: Option<i64>,
}

/// The times that the rules depend on, in milliseconds.
#[derive(Clone, Copy)]
pub struct Timing {
    pub now: i64,
    /// An open alert is repeated at most this often.
    pub throttle: i64,
    /// A problem is over once no replica has seen it for this long.
    pub quiet: i64,
}

impl Ledger {
    /// Takes in what all replicas have stored.
    pub fn merge<'a>(&mut self, stored: impl Iterator<Item = &'a StoredIncident>) {
        let mut own = std::mem::take(&mut self.incidents);
        for row in stored.filter(|row| !self.ended.contains(&row.key)) {
            // Only a newer host can have written an alert that does not parse.
            let Ok(alert) = serde_json::from_str(&row.alert) else {
                continue;
            };
            let known = own.remove(&row.key);
            let known = known.as_ref();
            let incident = Incident {
                alert,
                sent_at: known.and_then(|known| known.sent_at).max(Some(row.sent_at)),
                seen_at: known.map_or(0, |known| known.seen_at).max(row.seen_at),
                is_stored: true,
                clear_since: known.and_then(|known| known.clear_since),
                failed_at: known.and_then(|known| known.failed_at),
            };
            self.incidents.insert(row.key.clone(), incident);
        }
        own.retain(|_, incident| !incident.is_stored);
        self.incidents.extend(own);
    }

    /// Notes the problems that there are now, and returns what to send, with the worst first.
    /// Alerts that have failed come last, so that one that is always refused holds up no other.
    pub fn update(&mut self, conditions: &Conditions, timing: Timing) -> Vec<(Alert, AlertState)> {
        let Timing {
            now,
            throttle,
            quiet,
        } = timing;
        for alert in &conditions.alerts {
            if let Some(incident) = self.incidents.get_mut(&alert.key) {
                incident.alert = alert.clone();
                incident.seen_at = now;
            } else if !alert.is_superseded {
                let incident = Incident {
                    alert: alert.clone(),
                    sent_at: None,
                    seen_at: now,
                    is_stored: false,
                    clear_since: None,
                    failed_at: None,
                };
                self.incidents.insert(alert.key.clone(), incident);
            }
        }
        self.incidents.retain(|_, incident| {
            incident.sent_at.is_some() || now - incident.seen_at < MAX_UNSENT_AGE_MS
        });

        let mut due = Vec::new();
        for incident in self.incidents.values_mut() {
            let alert = &incident.alert;
            let is_seen = incident.seen_at == now;
            let is_clear = !is_seen && !conditions.unknown.contains(&alert.kind);
            incident.clear_since = is_clear.then(|| incident.clear_since.unwrap_or(now));
            let quiet_since = incident.clear_since.map(|at| at.max(incident.seen_at));
            let has_news = |sent_at| is_seen && alert.changed_at > sent_at && !alert.is_superseded;
            let state = match incident.sent_at {
                None => AlertState::Firing,
                Some(at) if now - at >= throttle && has_news(at) => AlertState::Firing,
                Some(_) if quiet_since.is_some_and(|at| now - at >= quiet) => AlertState::Resolved,
                Some(_) => continue,
            };
            due.push((incident.failed_at, alert.clone(), state));
        }
        due.sort_by_key(|(failed_at, alert, _)| (*failed_at, Reverse(alert.severity)));
        due.into_iter()
            .map(|(_, alert, state)| (alert, state))
            .collect()
    }

    pub fn note_failed(&mut self, key: &str, now: i64) {
        if let Some(incident) = self.incidents.get_mut(key) {
            incident.failed_at = Some(now);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.incidents.is_empty() && self.ended.is_empty()
    }

    /// Notes that an alert has been sent in this state.
    pub fn note_sent(&mut self, key: &str, state: AlertState, now: i64) {
        if state == AlertState::Resolved {
            self.incidents.remove(key);
            self.ended.insert(key.to_owned());
        } else if let Some(incident) = self.incidents.get_mut(key) {
            incident.sent_at = Some(now);
            incident.failed_at = None;
            self.ended.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{AlertState::*, *};
    use crate::{
        alerts::alert::AlertKind,
        config::{AlertSeverity, tests::config},
    };

    fn firing(changed_at: i64) -> Conditions {
        let alert = Alert::test(&config("queues.q = {}"));
        vec![Alert {
            changed_at,
            ..alert
        }]
        .into()
    }

    /// Runs one round, in which every send succeeds if `is_channel_up`.
    fn round(
        ledger: &mut Ledger,
        now: i64,
        conditions: Conditions,
        is_channel_up: bool,
    ) -> Vec<AlertState> {
        let timing = Timing {
            now,
            throttle: 100,
            quiet: 15,
        };
        let due = ledger.update(&conditions, timing);
        for (alert, state) in due.iter().filter(|_| is_channel_up) {
            ledger.note_sent(&alert.key, *state, now);
        }
        due.into_iter().map(|(_, state)| state).collect()
    }

    #[test]
    fn an_alert_is_repeated_only_with_news_and_is_resolved_only_when_seen_to_be_over() {
        let ledger = &mut Ledger::default();
        let clear = Conditions::default;
        assert_eq!(round(ledger, 1, firing(1), true), [Firing]);
        assert_eq!(round(ledger, 50, firing(50), true), []);
        assert_eq!(round(ledger, 101, firing(50), true), [Firing]);
        assert_eq!(round(ledger, 300, firing(50), true), []);
        assert_eq!(round(ledger, 310, clear(), true), []);
        assert_eq!(
            round(ledger, 320, Conditions::unknown(&[AlertKind::Test]), true),
            []
        );
        assert_eq!(round(ledger, 330, clear(), true), []);
        assert_eq!(round(ledger, 345, clear(), true), [Resolved]);
        assert_eq!(round(ledger, 346, firing(50), true), [Firing]);
    }

    #[test]
    fn a_problem_that_ended_while_its_channel_was_down_is_still_reported() {
        let ledger = &mut Ledger::default();
        assert_eq!(round(ledger, 1, firing(1), false), [Firing]);
        assert_eq!(round(ledger, 60, Conditions::default(), true), [Firing]);
        assert_eq!(round(ledger, 75, Conditions::default(), true), [Resolved]);
        assert!(ledger.incidents.is_empty());
    }

    #[test]
    fn a_problem_that_another_replica_sees_is_not_resolved_and_one_that_it_resolved_is_forgotten() {
        let alert = firing(1).alerts.remove(0);
        let row = StoredIncident {
            destination: String::new(),
            alert: serde_json::to_string(&alert).unwrap(),
            key: alert.key,
            sent_at: 1,
            seen_at: 495,
        };
        let ledger = &mut Ledger::default();
        ledger.merge([&row].into_iter());
        assert_eq!(round(ledger, 400, Conditions::default(), true), []);
        assert_eq!(round(ledger, 500, Conditions::default(), true), []);
        ledger.merge([].iter());
        assert_eq!(round(ledger, 900, Conditions::default(), true), []);

        // A row that outlives its resolution, as it does while the store is down, is ignored.
        for (now, expected) in [
            (901, vec![]),
            (920, vec![Resolved]),
            (930, vec![]),
            (990, vec![]),
        ] {
            ledger.merge([&row].into_iter());
            assert_eq!(round(ledger, now, Conditions::default(), true), expected);
        }
    }

    #[test]
    fn an_alert_that_was_refused_holds_up_no_other() {
        let mut conditions = firing(1);
        let refused = Alert {
            key: "refused".to_owned(),
            severity: AlertSeverity::Critical,
            ..conditions.alerts[0].clone()
        };
        conditions.alerts.push(refused);
        let timing = Timing {
            now: 1,
            throttle: 100,
            quiet: 15,
        };
        let ledger = &mut Ledger::default();
        assert_eq!(ledger.update(&conditions, timing)[0].0.key, "refused");
        ledger.note_failed("refused", 1);
        assert_eq!(ledger.update(&conditions, timing)[1].0.key, "refused");
    }
}
