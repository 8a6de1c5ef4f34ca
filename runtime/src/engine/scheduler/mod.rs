//! The scheduler owns everything that a task can wait for, and shares it out between lanes.
//!
//! A lane is one partner on one route. Its tasks get their slots in the order in which they joined
//! it. Between lanes there is no order: a lane that is slow or stuck must not hold up the others.
//!
//! | A task waits for | Which is limited by | File |
//! | --- | --- | --- |
//! | A slot of its plugin | the plugin's `concurrency` | `slots.rs` |
//! | A turn under its lane's rate limit | the route's `rate_limit` | `rate_limit.rs` |
//! | Memory for a large body | `limits.in_flight` | `memory.rs` |
//! | A database connection | the database's `connections` | `connections.rs` |
//! | A turn to decode a large body | the number of cores, or one for a huge body | `../decode.rs` |
//!
//! Tasks wait in memory, where each one takes a place in its queue's prefetch. If one lane's tasks
//! filled the prefetch, the broker would deliver nothing for the other lanes. The scheduler
//! therefore reviews the lanes several times a second (`review.rs`), and holds the excess of a lane
//! that is not moving. A held task goes to a wait queue, which frees its place.
//!
//! For example, partner A's API hangs, and A has 700 large compressed messages ahead of B's:
//!
//! 1. A's first tasks start. `fairness.rs` and `memory.rs` stop A before it has every slot or all
//!    of the memory. Its other tasks wait with only their compressed bodies, and fill the prefetch.
//! 2. Half a second later, the review sees that none of A's runs has ended. It marks A as stalled.
//! 3. A may now keep half of the prefetch. Its other tasks are held, and so is each new one.
//! 4. That frees places, so the broker delivers the rest of A's backlog, and then B's messages.
//!
//! `queues/consumer.rs` does the consumer's part. The bodies that it has received count against its
//! [`Scheduler::consumer_budget`] until their tasks start, and against the memory budget after
//! that. When messages are large, it lowers its prefetch to fit.
//!
//! Pauses and breakers (`breaker.rs`) hold a task at once. All of this state belongs to one
//! replica.

mod breaker;
mod connections;
mod fairness;
mod lane;
mod memory;
mod rate_limit;
mod review;
mod slots;
mod ticket;

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

pub use breaker::RunResult;
use connections::Connections;
use lane::{Lane, LaneId};
pub use lane::{LaneLimits, LaneName};
use parking_lot::{Mutex, RwLock};
use slots::Slots;
pub use ticket::Ticket;
use tokio::{
    sync::{Notify, Semaphore},
    time::Instant,
};

use crate::{
    config::Config,
    model::HoldReason,
    storage::store::{OpenBreaker, Pause},
};

/// Decides when each task of this replica may run.
pub struct Scheduler {
    /// Turns names into ids. It has a random seed, because partners' names come from messages.
    hasher: RandomState,
    slots: Mutex<Slots>,
    connections: Mutex<Connections>,
    pauses: RwLock<Vec<Pause>>,
    /// The breakers that have closed since [`Self::take_closed_breakers`] was last called.
    closed_breakers: Mutex<Vec<BreakerName>>,
    /// The bytes that each consumer may keep in messages whose tasks have not started.
    consumer_budget: AtomicUsize,
    /// Limits how many large bodies are decoded at once.
    pub(super) large_decodes: Arc<Semaphore>,
    /// Lets one huge body at a time inflate to `limits.decompressed_body` in order to be routed.
    pub(super) huge_decodes: Arc<Semaphore>,
}

/// A task that asks for a place in its lane.
pub struct Request<'a> {
    pub lane: LaneName<'a>,
    pub limits: LaneLimits,
    /// The memory that the task's body takes while it runs.
    pub body_bytes: usize,
    /// The size of the body as it was delivered, which is what the task keeps while it waits.
    pub delivered_bytes: usize,
    pub was_held_before: bool,
    /// The longest delay that the task can be held for in one step.
    pub longest_hold: Duration,
}

/// The decision that a task goes to a wait queue instead of running now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hold {
    pub reason: HoldReason,
    /// With `None`, the hold backs off: see [`super::retry::WaitQueues::hold`].
    pub duration: Option<Duration>,
}

/// What one partner has on one route of this replica.
#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[schema(as = Load)]
pub struct LaneLoad {
    pub route: String,
    pub partner: Option<String>,
    pub running: u32,
    /// How many tasks are waiting for a slot.
    pub waiting: usize,
    /// Whether its tasks beyond its share of the prefetch are being held.
    #[serde(rename = "slow")]
    pub is_congested: bool,
}

/// Names the breaker of one partner on one route.
pub struct BreakerName {
    pub queue: String,
    pub route: String,
    pub partner: Option<String>,
}

impl BreakerName {
    fn of(lane: &Lane) -> Self {
        Self {
            queue: lane.queue.clone(),
            route: lane.route.clone(),
            partner: lane.partner.clone(),
        }
    }
}

impl Hold {
    pub fn with_backoff(reason: HoldReason) -> Self {
        Self {
            reason,
            duration: None,
        }
    }

    pub fn lasting(duration: Duration, reason: HoldReason) -> Self {
        Self {
            reason,
            duration: Some(duration),
        }
    }
}

impl Scheduler {
    /// How often [`Self::review`] should be called.
    pub const REVIEW_INTERVAL: Duration = Duration::from_millis(100);

    pub fn new(config: &Config) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, Into::into);
        let scheduler = Self {
            hasher: RandomState::new(),
            slots: Mutex::new(Slots::new(&config.limits)),
            connections: Mutex::default(),
            pauses: RwLock::default(),
            closed_breakers: Mutex::default(),
            consumer_budget: AtomicUsize::new(0),
            large_decodes: Arc::new(Semaphore::new(cores)),
            huge_decodes: Arc::new(Semaphore::new(1)),
        };
        scheduler.reconfigure(config);
        Arc::new(scheduler)
    }

    /// Takes up a reloaded configuration. A lane's limits come with each of its tasks, and
    /// `[limits]` changes only with a restart, so little is left to do here.
    pub fn reconfigure(&self, config: &Config) {
        // Half of `limits.in_flight` is for running tasks, and the consumers share the other half.
        let consumers = config.queues.iter().filter(|queue| queue.consume).count();
        let budget = config.limits.in_flight / 2 / consumers.max(1);
        self.consumer_budget.store(budget, Relaxed);

        // No task would ever close a breaker whose route has lost it or is gone.
        for lane in self.slots.lock().lanes.values_mut() {
            let is_still_configured = config.queue(&lane.queue).is_some_and(|queue| {
                let mut routes = config.routes_of(queue);
                routes.any(|route| {
                    route.name == lane.route
                        && route.handler.plugin.name == lane.plugin
                        && route.breaker.is_some()
                })
            });
            if !is_still_configured {
                if lane.breaker.opening().is_some() {
                    self.note_breaker_closed(lane);
                }
                lane.breaker = Default::default();
                // Otherwise the runs that are still going on could open it again.
                lane.limits.breaker = None;
            }
        }
    }

    /// Gives a task its place in its lane, or holds it.
    ///
    /// `old_ticket` is that of a task which has been routed again after a reload. If its lane is
    /// still the same, it keeps that ticket and so its slot.
    pub(super) fn join(
        self: &Arc<Self>,
        request: &Request,
        old_ticket: Option<Ticket>,
    ) -> Result<Ticket, Hold> {
        self.check_pauses(&request.lane)?;
        let lane_id = LaneId(self.hasher.hash_one(request.lane));
        if let Some(ticket) = old_ticket.filter(|ticket| ticket.lane == lane_id) {
            self.slots.lock().lane(lane_id).limits = request.limits;
            return Ok(ticket);
        }
        let now = Instant::now();
        let mut slots = self.slots.lock();
        let new_lane = || Lane::new(&request.lane, request.limits, &self.hasher, now);
        slots.lanes.entry(lane_id).or_insert_with(new_lane);
        let place = slots.join(lane_id, request, now)?;
        Ok(Ticket::new(self.clone(), lane_id, place))
    }

    fn check_pauses(&self, lane: &LaneName) -> Result<(), Hold> {
        let covers_lane = |pause: &Pause| pause.covers(lane.queue, lane.route, lane.partner);
        if !lane.is_dry_run && self.pauses.read().iter().any(covers_lane) {
            return Err(Hold::with_backoff(HoldReason::Paused));
        }
        Ok(())
    }

    pub fn set_pauses(&self, pauses: Vec<Pause>) {
        *self.pauses.write() = pauses;
    }

    /// Returns the pauses that this replica obeys.
    pub fn pauses(&self) -> Vec<Pause> {
        self.pauses.read().clone()
    }

    /// Holds the excess of congested lanes, and forgets idle lanes.
    pub fn review(&self) {
        self.slots
            .lock()
            .review(self.consumer_budget(), Instant::now());
    }

    /// Returns how many bytes a consumer may keep in messages whose tasks have not started.
    pub fn consumer_budget(&self) -> usize {
        self.consumer_budget.load(Relaxed)
    }

    /// Returns a signal that fires when long-running tasks may be filling a queue's prefetch.
    ///
    /// For large messages a consumer lowers its prefetch, perhaps to one. At this signal it should
    /// ask the broker for more, so that the scheduler can see what is behind those tasks.
    pub fn prefetch_blocked(&self, queue: &str) -> Arc<Notify> {
        let queue_id = self.hasher.hash_one((queue, false));
        let mut slots = self.slots.lock();
        slots
            .queues
            .entry(queue_id)
            .or_default()
            .prefetch_blocked
            .clone()
    }

    /// Returns the lanes of a queue that have tasks now, in order of route and partner.
    pub fn loads(&self, queue: &str) -> Vec<LaneLoad> {
        let mut loads = self.read_lanes(|lane| {
            (lane.queue == queue && lane.has_tasks()).then(|| LaneLoad {
                route: lane.route.clone(),
                partner: lane.partner.clone(),
                running: lane.running,
                waiting: lane.waiters().len(),
                is_congested: lane.congestion.is_some(),
            })
        });
        loads.sort_by(|a, b| (&a.route, &a.partner).cmp(&(&b.route, &b.partner)));
        loads
    }

    /// Returns the partners that have had a task lately.
    pub fn recent_partners(&self) -> Vec<String> {
        self.read_lanes(|lane| lane.partner.clone())
    }

    pub fn open_breakers(&self) -> Vec<OpenBreaker> {
        self.read_lanes(|lane| {
            let opening = lane.breaker.opening()?;
            Some(OpenBreaker {
                queue: lane.queue.clone(),
                route: lane.route.clone(),
                partner: lane.partner.clone(),
                reason: opening.reason.clone(),
                since: opening.epoch_ms,
            })
        })
    }

    pub fn take_closed_breakers(&self) -> Vec<BreakerName> {
        std::mem::take(&mut self.closed_breakers.lock())
    }

    /// Returns the open breakers that have had no task to probe with.
    pub fn take_overdue_probes(&self) -> Vec<BreakerName> {
        let now = Instant::now();
        let mut slots = self.slots.lock();
        let real_lanes = slots.lanes.values_mut().filter(|lane| !lane.is_dry_run);
        let name_if_overdue = |lane: &mut Lane| {
            lane.breaker
                .take_overdue_probe(now)
                .then(|| BreakerName::of(lane))
        };
        real_lanes.filter_map(name_if_overdue).collect()
    }

    /// Makes the next task behind each chosen breaker a probe.
    pub fn probe_now(&self, is_chosen: impl Fn(&BreakerName) -> bool) {
        let now = Instant::now();
        for lane in self.slots.lock().lanes.values_mut() {
            if is_chosen(&BreakerName::of(lane)) {
                lane.breaker.probe_now(now);
            }
        }
    }

    fn note_breaker_closed(&self, lane: &Lane) {
        self.closed_breakers.lock().push(BreakerName::of(lane));
    }

    fn read_lanes<T>(&self, read: impl FnMut(&Lane) -> Option<T>) -> Vec<T> {
        let slots = self.slots.lock();
        let real_lanes = slots.lanes.values().filter(|lane| !lane.is_dry_run);
        real_lanes.filter_map(read).collect()
    }
}
