//! Finds out which problems there are now, and writes an alert for each.

use super::alert::{Alert, AlertKind, Topic};
use crate::{
    config::{AlertSeverity, Config, Queue},
    letters::group,
    model::{millis, now_ms, text},
    storage::store::{Filter, OpenBreaker, Order, Page, Store, StoreError},
};

/// An alert about dead letters names this many failure groups.
const MAX_GROUPS: u32 = 3;
const MAX_NAME_BYTES: usize = 300;

/// The problems that one round has found.
#[derive(Clone, Default)]
pub struct Conditions {
    pub alerts: Vec<Alert>,
    /// The kinds that could not be observed. An open alert of such a kind is not resolved.
    pub unknown: Vec<AlertKind>,
}

/// What is known of whether a work queue's messages are moving.
pub enum Movement {
    Unknown,
    Moving,
    Stalled {
        since: i64,
        ready: u32,
        cause: &'static str,
        advice: &'static str,
    },
}

/// The broker does not answer, or blocks publishers.
pub struct Outage {
    pub since: i64,
    pub cause: String,
    pub is_blocked: bool,
}

/// Observes one queue, or one partner's tasks on it.
pub struct QueueObserver<'a> {
    pub config: &'a Config,
    pub store: &'a Store,
    pub queue: &'a Queue,
    pub partner: Option<&'a str>,
}

impl Conditions {
    pub fn unknown(kinds: &[AlertKind]) -> Self {
        Self {
            alerts: Vec::new(),
            unknown: kinds.to_vec(),
        }
    }

    pub fn extend(&mut self, other: Self) {
        self.alerts.extend(other.alerts);
        self.unknown.extend(other.unknown);
    }

    /// An outage that has not lasted for `alerts.broker_outage` is neither reported nor over.
    pub fn of_broker(config: &Config, outage: Option<&Outage>) -> Self {
        let Some(outage) = outage else {
            return Self::default();
        };
        if now_ms() - outage.since < millis(config.alerts.broker_outage) {
            return Self::unknown(&[AlertKind::Broker]);
        }
        let (title, advice) = if outage.is_blocked {
            (
                "The broker is blocking publishers",
                "Give it memory or disk.",
            )
        } else {
            (
                "The broker is unreachable",
                "Check RabbitMQ and the network.",
            )
        };
        let alert = Alert {
            title: title.to_owned(),
            details: vec![
                format!("Cause: {}", outage.cause),
                "Tasks cannot finish meanwhile. None is lost, and the host goes on by itself."
                    .to_owned(),
                advice.to_owned(),
            ],
            since: Some(outage.since),
            ..Alert::new(
                config,
                AlertKind::Broker,
                AlertSeverity::Critical,
                Topic::default(),
            )
        };
        vec![alert].into()
    }
}

impl From<Vec<Alert>> for Conditions {
    fn from(alerts: Vec<Alert>) -> Self {
        Self {
            alerts,
            unknown: Vec::new(),
        }
    }
}

impl QueueObserver<'_> {
    fn topic(&self) -> Topic<'_> {
        Topic {
            queue: Some(&self.queue.name),
            partner: self.partner,
            ..Topic::default()
        }
    }

    fn letters(&self) -> Filter {
        Filter {
            partner: self.partner.map(str::to_owned),
            ..Filter::all(&self.queue.name)
        }
    }

    /// Names what is observed, such as `of ACME on orders`.
    fn place(&self) -> String {
        match self.partner {
            Some(partner) => format!("of {partner} on {}", self.queue.name),
            None => format!("on {}", self.queue.name),
        }
    }

    pub fn stall(&self, movement: &Movement) -> Conditions {
        let (since, ready, cause, advice) = match *movement {
            Movement::Unknown => return Conditions::unknown(&[AlertKind::Stalled]),
            Movement::Moving => return Conditions::default(),
            Movement::Stalled {
                since,
                ready,
                cause,
                advice,
            } => (since, ready, cause, advice),
        };
        let waiting = text::count(ready, "message is", "messages are");
        let alert = Alert {
            title: format!("The queue {} has stalled", self.queue.name),
            details: vec![
                format!("{waiting} waiting, and {cause}."),
                format!("What to do: {advice}."),
            ],
            count: Some(ready.into()),
            since: Some(since),
            ..Alert::new(
                self.config,
                AlertKind::Stalled,
                AlertSeverity::Critical,
                self.topic(),
            )
        };
        vec![alert].into()
    }

    pub fn breakers(&self, open: &[OpenBreaker]) -> Vec<Alert> {
        let mut alerts = Vec::new();
        for breaker in open {
            if self.partner.is_some() && self.partner != breaker.partner.as_deref() {
                continue;
            }
            let topic = Topic {
                route: Some(&breaker.route),
                partner: breaker.partner.as_deref(),
                ..self.topic()
            };
            let max_hold = text::duration(self.queue.max_hold);
            alerts.push(Alert {
                title: format!("Breaker open: {}", breaker.name()),
                details: vec![
                    format!("Cause: {}", text::shorten(&breaker.reason, MAX_NAME_BYTES)),
                    format!(
                        "Its tasks on {} are held, and spend no attempts. They go on once a probe \
                         succeeds, and become dead letters after {max_hold}.",
                        self.queue.name
                    ),
                ],
                since: Some(breaker.since),
                ..Alert::new(
                    self.config,
                    AlertKind::Breaker,
                    AlertSeverity::Warning,
                    topic,
                )
            });
        }
        alerts
    }

    pub async fn count_letters(&self) -> Result<u64, StoreError> {
        Ok(self.store.count_letters(&self.letters()).await? as u64)
    }

    /// Names the largest failure groups, if this many letters cause an alert.
    pub async fn largest_groups(&self, count: u64) -> Result<Vec<String>, StoreError> {
        if count < self.config.thresholds(self.queue).warning.into() {
            return Ok(Vec::new());
        }
        let page = Page::first(MAX_GROUPS);
        let groups = self.store.groups(&self.letters(), page, now_ms()).await?;
        let lines = groups.iter().map(|one| {
            let name = text::shorten(&group::name(&one.latest.letter), MAX_NAME_BYTES);
            format!("{} × {name}", one.count)
        });
        Ok(lines.collect())
    }

    /// Each threshold has an alert of its own, because PagerDuty does not page again when an open
    /// alert becomes more severe.
    pub fn depth(&self, count: u64, mut details: Vec<String>) -> Vec<Alert> {
        let thresholds = self.config.thresholds(self.queue);
        let is_critical = count >= thresholds.critical.into();
        let letters = text::count(count, "dead letter", "dead letters");
        details.insert(0, format!("That is {letters} now."));
        details.push("Read the failure groups, mend the cause, and then redrive them.".to_owned());
        let levels = [
            (AlertSeverity::Critical, thresholds.critical),
            (AlertSeverity::Warning, thresholds.warning),
        ];
        let reached = levels
            .into_iter()
            .filter(|(_, from)| count >= u64::from(*from));
        let alert = |(severity, from): (_, u32)| Alert {
            title: format!("{from} or more dead letters {}", self.place()),
            details: details.clone(),
            count: Some(count),
            is_superseded: is_critical && severity == AlertSeverity::Warning,
            ..Alert::new(self.config, AlertKind::DeadLetters, severity, self.topic())
        };
        reached.map(alert).collect()
    }

    /// Writes an alert for each category in `alerts.on_categories`, and each route with
    /// `notify_on_dead_letter`, that has any dead letters.
    pub async fn watched_letters(&self) -> Result<Vec<Alert>, StoreError> {
        let mut alerts = Vec::new();
        for category in &self.config.alerts.on_categories {
            let topic = Topic {
                category: Some(category),
                ..self.topic()
            };
            alerts.extend(
                self.letters_of(topic, format!("in category {category}"))
                    .await?,
            );
        }
        let routes = self.config.routes_of(self.queue);
        for route in routes.filter(|route| route.notify_on_dead_letter) {
            let topic = Topic {
                route: Some(&route.name),
                ..self.topic()
            };
            alerts.extend(
                self.letters_of(topic, format!("from route {}", route.name))
                    .await?,
            );
        }
        Ok(alerts)
    }

    async fn letters_of(
        &self,
        topic: Topic<'_>,
        source: String,
    ) -> Result<Option<Alert>, StoreError> {
        let filter = Filter {
            category: topic.category.map(str::to_owned),
            route: topic.route.map(str::to_owned),
            ..self.letters()
        };
        let (count, mut newest) = self
            .store
            .page_of_letters(filter, Order::Newest, Page::first(1))
            .await?;
        Ok(newest.pop().map(|latest| {
            let letter = latest.entry.letter;
            let name = text::shorten(&group::name(&letter), MAX_NAME_BYTES);
            let letters = text::count(count as u64, "such letter", "such letters");
            Alert {
                title: format!("Dead letters {} {source}", self.place()),
                details: vec![format!("That is {letters}. The latest is {name}")],
                count: Some(count as u64),
                changed_at: letter.failed_at,
                ..Alert::new(
                    self.config,
                    AlertKind::Letters,
                    AlertSeverity::Notice,
                    topic,
                )
            }
        }))
    }
}
