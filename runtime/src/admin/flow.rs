//! What keeps messages from flowing: open breakers, pauses and stalled queues.

use super::{
    health::with_timeout,
    types::{Component, Trouble},
};
use crate::{
    alerts::level::Status,
    config::{Config, Queue},
    host::Host,
    model::{now_ms, text},
    storage::store::{OpenBreaker, Pause, StoreError},
};

/// Health names at most this many stalled queues, this many breakers and this many pauses.
const MAX_NAMED: usize = 5;

const STALLED: Trouble = Trouble {
    impact: "messages are piling up, and are not being run",
    advice: "check that each stalled queue has a consumer, and read that consumer's log",
};
const BREAKER_OPEN: Trouble = Trouble {
    impact: "the tasks behind an open breaker are held, and spend no attempts",
    advice: "read the reason with `wharfage holds`, and mend it; the tasks then go on by themselves",
};
const NO_BROKER: Trouble = Trouble {
    impact: "no task runs on this replica",
    advice: "see the component `broker`",
};
const UNREAD: Trouble = Trouble {
    impact: "a queue may have stalled without this being shown",
    advice: "if this lasts, check the queue in RabbitMQ",
};
const NO_STORE: Trouble = Trouble {
    impact: "tasks may be held without this being shown",
    advice: "see the component `store`",
};

/// The pauses, and the breakers that are open on any replica.
#[derive(Default)]
pub struct Holds {
    pub pauses: Vec<Pause>,
    pub breakers: Vec<OpenBreaker>,
    /// If this is set, the holds are only those that this replica knows of.
    pub store_error: Option<String>,
}

impl Holds {
    /// Reads the holds of every queue, in under a second.
    pub async fn read(host: &Host) -> Self {
        let scheduler = host.worker.get().map(|worker| &worker.scheduler);
        let mut holds = match with_timeout(Self::read_store(host)).await {
            Ok(stored) => stored,
            Err(error) => Self {
                pauses: scheduler
                    .map(|scheduler| scheduler.pauses())
                    .unwrap_or_default(),
                breakers: Vec::new(),
                store_error: Some(error),
            },
        };
        // The store learns of a breaker about a second after it opens.
        for own in scheduler
            .iter()
            .flat_map(|scheduler| scheduler.open_breakers())
        {
            if !holds.breakers.iter().any(|stored| stored.is_same(&own)) {
                holds.breakers.push(own);
            }
        }
        let config = host.config.get();
        holds
            .pauses
            .retain(|pause| config.queue_named(&pause.queue).is_some());
        holds
    }

    /// Reads the holds of every queue as the store has them.
    pub async fn read_store(host: &Host) -> Result<Self, StoreError> {
        let (pauses, breakers) = tokio::try_join!(
            host.store.pauses(),
            host.store.breakers(None, None, now_ms())
        )?;
        Ok(Self {
            pauses,
            breakers,
            store_error: None,
        })
    }

    /// Returns the holds of one queue, as far as `partner` may see them.
    pub fn visible_on(&self, config: &Config, queue: &Queue, partner: Option<&str>) -> Self {
        let mut visible = Self::default();
        for pause in self.pauses.iter().filter(|pause| pause.queue == queue.name) {
            if partner.is_none() {
                visible.pauses.push(pause.clone());
            } else if affects_partner(pause, config, queue, partner) {
                let mut pause = pause.clone();
                // The reason for pausing every partner may be about another partner.
                if pause.partner.is_none() {
                    pause.reason.clear();
                }
                visible.pauses.push(pause);
            }
        }
        for breaker in &self.breakers {
            let is_own = partner.is_none() || breaker.partner.as_deref() == partner;
            if breaker.queue == queue.name && is_own {
                visible.breakers.push(breaker.clone());
            }
        }
        visible
    }

    /// Names each hold that applies to any task of this route and partner. `None` stands for any,
    /// and empty text for no partner.
    pub fn overlapping(&self, route: Option<&str>, partner: Option<&str>) -> Vec<String> {
        let overlaps = |held: Option<&str>, asked: Option<&str>| {
            held.is_none() || asked.is_none() || held == asked
        };
        let mut names = Vec::new();
        for pause in &self.pauses {
            if overlaps(pause.route.as_deref(), route)
                && overlaps(pause.partner.as_deref(), partner)
            {
                names.push(format!("{}'s pause of {}", pause.actor, pause.target()));
            }
        }
        for breaker in &self.breakers {
            let own = breaker.partner.as_deref().unwrap_or_default();
            let is_partners = overlaps(Some(own), partner);
            if overlaps(Some(&breaker.route), route) && is_partners {
                names.push(format!("the open breaker of {}", breaker.name()));
            }
        }
        names
    }
}

/// Whether the pause holds the partner's messages on any route that serves the partner.
fn affects_partner(pause: &Pause, config: &Config, queue: &Queue, partner: Option<&str>) -> bool {
    config.routes_of(queue).any(|route| {
        pause.covers(&queue.name, &route.name, partner) && route.handler.plugin.serves(partner)
    })
}

/// Returns the component `flow`. A pause is named, but is someone's choice and so degrades nothing.
pub fn health(host: &Host, holds: &Holds, is_broker_reachable: bool) -> Component {
    let mut stalls = Vec::new();
    let mut unread = Vec::new();
    for queue in &host.config.get().queues {
        if is_broker_reachable && host.monitor.unreadable_since(queue).is_some() {
            unread.push(format!("the depth of {} could not be read", queue.name));
        }
        if let Some(flow) = host.monitor.latest(queue)
            && flow.stalled_since.is_some()
        {
            let ready = text::count(flow.ready, "message", "messages");
            let cause = flow.stall_cause();
            stalls.push(format!("{} has stalled with {ready}: {cause}", queue.name));
        }
    }
    let trouble = if !is_broker_reachable {
        Some(NO_BROKER)
    } else if !stalls.is_empty() {
        Some(STALLED)
    } else if !holds.breakers.is_empty() {
        Some(BREAKER_OPEN)
    } else if !unread.is_empty() {
        Some(UNREAD)
    } else {
        holds.store_error.as_ref().map(|_| NO_STORE)
    };

    let mut parts = Vec::new();
    if !is_broker_reachable {
        parts.push("nothing flows while the broker is unreachable".to_owned());
    }
    let breakers = holds.breakers.iter();
    let breakers = breakers.map(|open| format!("the breaker of {} is open", open.name()));
    let pauses = holds.pauses.iter();
    let pauses = pauses.map(|pause| format!("{} is paused by {}", pause.target(), pause.actor));
    for list in [stalls, breakers.collect(), pauses.collect(), unread] {
        parts.extend(first_few(list));
    }
    if holds.store_error.is_some() {
        parts.push("the store does not answer, so other replicas' holds are not known".to_owned());
    }
    if parts.is_empty() {
        parts.push("no breaker is open, and no queue is stalled or paused".to_owned());
    }
    match trouble {
        Some(trouble) => Component::troubled(Status::Degraded, parts.join("; "), trouble),
        None => Component::healthy(parts.join("; ")),
    }
}

/// Keeps the start of a list, and says how many more it had.
pub fn first_few(mut list: Vec<String>) -> Vec<String> {
    if list.len() > MAX_NAMED {
        let more = list.len() - MAX_NAMED;
        list.truncate(MAX_NAMED);
        list.push(format!("and {more} more"));
    }
    list
}
