//! `limits.plugin_memory`: the memory that all instances share.
//!
//! An instance takes memory as it grows, and waits if there is none. Runs that are all half grown
//! could wait for each other for ever, so a part of the pool is a reserve. One waiting run at a
//! time gets the reserve, which lets it finish. The rest of the pool is the common part.
//!
//! Memory is shared between users. A user is one partner on one plugin.
//!
//! - A user leaves as much of the common part free as it has, up to an eighth of that part. A small
//!   task therefore finds room beside any number of large ones.
//! - Freed memory goes to the user that has least, and within a user to the oldest run.
//! - A user that has more than an equal share gets nothing while a user under its share waits.
//! - The users take turns with the reserve.
//!
//! The scheduler sees a waiting run as a stalled one, and holds the excess of its lane.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use super::engine::MAX_INSTANCES;

/// A user leaves up to one in this many bytes of the common part to users that have less.
const HEADROOM_DIVISOR: usize = 8;
/// The capacity of a pool that has not been given one, as in `wharfage plugin test`.
const UNLIMITED: usize = usize::MAX / 4;

/// The memory of all instances.
pub struct MemoryPool {
    /// Turns names into ids. It has a random seed, because partners' names come from messages.
    hasher: RandomState,
    state: Mutex<State>,
}

/// One instance's part of the pool, which it gives back when it is dropped.
pub struct Lease {
    pool: Arc<MemoryPool>,
    user: u64,
    id: u64,
}

/// Why a run cannot have the memory that it asked for.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// The instance alone would need more than the pool's capacity, which is this many bytes.
    OverCapacity(usize),
    /// The holder of the reserve needs this run's memory in order to finish.
    GaveWay,
}

/// The state of the pool, for health and the metrics.
pub struct MemoryUse {
    pub capacity: usize,
    pub used: usize,
    pub waiting_runs: usize,
    pub longest_wait: Duration,
}

#[derive(Default)]
struct State {
    capacity: usize,
    reserve: usize,
    used: usize,
    /// The lease that may use the reserve.
    reserve_holder: Option<u64>,
    /// The bytes that each lease has, by its id. A lower id is an older lease.
    leases: HashMap<u64, usize>,
    users: HashMap<u64, User>,
    waiting_runs: usize,
    /// Counts up, to give out ids and turns.
    sequence: u64,
}

struct User {
    used: usize,
    lease_count: usize,
    /// The waiting runs, by the ids of their leases.
    waiters: BTreeMap<u64, Waiter>,
    /// When the user last got the reserve, or else when it first came.
    last_turn: u64,
}

struct Waiter {
    /// How many bytes more the run needs.
    wanted: usize,
    since: Instant,
    answer: oneshot::Sender<Result<(), Refusal>>,
}

/// A request for more memory.
#[derive(Clone, Copy)]
struct Request {
    user: u64,
    lease: u64,
    wanted: usize,
}

impl MemoryPool {
    pub fn new() -> Self {
        Self {
            hasher: RandomState::new(),
            state: Mutex::new(State {
                capacity: UNLIMITED,
                ..State::default()
            }),
        }
    }

    /// Sets the pool's size. `largest_instance` is the highest `memory` of any plugin.
    pub fn configure(&self, capacity: usize, largest_instance: usize) {
        let mut state = self.state.lock();
        state.capacity = capacity;
        state.reserve = largest_instance.min(capacity / 2);
        state.serve();
    }

    /// Returns an empty lease.
    pub(super) fn lease(self: &Arc<Self>, plugin: &str, partner: Option<&str>) -> Lease {
        let user = self.hasher.hash_one((plugin, partner));
        let mut state = self.state.lock();
        state.sequence += 1;
        let id = state.sequence;
        state.leases.insert(id, 0);
        let new_user = || User {
            used: 0,
            lease_count: 0,
            waiters: BTreeMap::new(),
            last_turn: id,
        };
        state.users.entry(user).or_insert_with(new_user).lease_count += 1;
        Lease {
            pool: self.clone(),
            user,
            id,
        }
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.state.lock().waiting_runs > 0
    }

    pub fn current_use(&self) -> MemoryUse {
        let state = self.state.lock();
        let waiters = state.users.values().flat_map(|user| user.waiters.values());
        MemoryUse {
            capacity: state.capacity,
            used: state.used,
            waiting_runs: state.waiting_runs,
            longest_wait: waiters
                .map(|waiter| waiter.since.elapsed())
                .max()
                .unwrap_or_default(),
        }
    }
}

impl Lease {
    /// Makes the lease cover `bytes`, and returns true, unless that needs a wait.
    pub fn try_grow_to(&self, bytes: usize) -> bool {
        let mut state = self.pool.state.lock();
        let request = state.request(self, bytes);
        let is_granted = request.wanted == 0 || (state.waiting_runs == 0 && state.fits(request));
        if is_granted {
            state.grant(request);
        }
        is_granted
    }

    /// Puts the run in line at once, and returns its wait. If the caller gives up the wait, it must
    /// drop the lease.
    pub fn grow_to(&self, bytes: usize) -> impl Future<Output = Result<(), Refusal>> + use<> {
        let (answer, receiver) = oneshot::channel();
        let mut state = self.pool.state.lock();
        if bytes > state.capacity {
            let _ = answer.send(Err(Refusal::OverCapacity(state.capacity)));
        } else {
            let wanted = state.request(self, bytes).wanted;
            let waiter = Waiter {
                wanted,
                since: Instant::now(),
                answer,
            };
            state.user(self.user).waiters.insert(self.id, waiter);
            state.waiting_runs += 1;
            state.serve();
        }
        async { receiver.await.unwrap_or(Err(Refusal::GaveWay)) }
    }

    pub fn has_reserve(&self) -> bool {
        self.pool.state.lock().reserve_holder == Some(self.id)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.take_waiter(self.user, self.id);
        state.reserve_holder.take_if(|holder| *holder == self.id);
        let bytes = state.leases.remove(&self.id).unwrap_or_default();
        state.used -= bytes;
        let user = state.user(self.user);
        user.used -= bytes;
        user.lease_count -= 1;
        if user.lease_count == 0 {
            state.users.remove(&self.user);
        }
        state.serve();
    }
}

impl State {
    fn user(&mut self, id: u64) -> &mut User {
        self.users
            .get_mut(&id)
            .expect("a user is kept for as long as it has a lease")
    }

    /// An instance counts as at least one part in [`MAX_INSTANCES`] of the pool. The engine's pool
    /// of instances can then never run out.
    fn request(&self, lease: &Lease, bytes: usize) -> Request {
        let bytes = bytes.max(self.capacity.div_ceil(MAX_INSTANCES as usize));
        Request {
            user: lease.user,
            lease: lease.id,
            wanted: bytes.saturating_sub(self.leases[&lease.id]),
        }
    }

    fn common_capacity(&self) -> usize {
        self.capacity - self.reserve
    }

    fn fits(&self, request: Request) -> bool {
        if self.reserve_holder == Some(request.lease) {
            return self.used + request.wanted <= self.capacity;
        }
        let in_reserve = self
            .reserve_holder
            .map_or(0, |holder| self.leases[&holder].min(self.reserve));
        let headroom = self.users[&request.user]
            .used
            .min(self.common_capacity() / HEADROOM_DIVISOR);
        self.used - in_reserve + request.wanted + headroom <= self.common_capacity()
    }

    fn grant(&mut self, request: Request) {
        self.used += request.wanted;
        self.user(request.user).used += request.wanted;
        *self.leases.entry(request.lease).or_default() += request.wanted;
    }

    fn take_waiter(&mut self, user: u64, lease: u64) -> Option<Waiter> {
        let waiter = self.user(user).waiters.remove(&lease)?;
        self.waiting_runs -= 1;
        Some(waiter)
    }

    fn answer(&mut self, request: Request, answer: Result<(), Refusal>) {
        if let Some(waiter) = self.take_waiter(request.user, request.lease) {
            // A run that has stopped waiting is about to drop its lease.
            let _ = waiter.answer.send(answer);
        }
    }

    fn requests(&self) -> impl Iterator<Item = Request> {
        self.users.iter().flat_map(|(id, user)| user.requests(*id))
    }

    /// Returns the request of each user's oldest waiting run.
    fn first_requests(&self) -> impl Iterator<Item = Request> {
        self.users
            .iter()
            .filter_map(|(id, user)| user.requests(*id).next())
    }

    /// Grants every request that can be granted now.
    fn serve(&mut self) {
        while self.waiting_runs > 0 {
            let of_holder = self
                .requests()
                .find(|request| self.reserve_holder == Some(request.lease));
            let next = match of_holder {
                Some(request) if !self.fits(request) => return self.make_way(),
                Some(request) => Some(request),
                None => self.next_for_common_part(),
            };
            if let Some(request) = next {
                self.grant(request);
                self.answer(request, Ok(()));
            } else if !self.pass_on_reserve() {
                return;
            }
        }
    }

    fn next_for_common_part(&self) -> Option<Request> {
        let share = self.common_capacity() / self.users.len();
        let used_by = |request: &Request| self.users[&request.user].used;
        let is_within_share = |request: &Request| used_by(request) + request.wanted <= share;
        let is_anyone_short = self
            .first_requests()
            .any(|request| is_within_share(&request));
        self.first_requests()
            .filter(|request| self.fits(*request) && (is_within_share(request) || !is_anyone_short))
            .min_by_key(|request| (used_by(request), request.lease))
    }

    /// Gives the reserve to the user whose turn it is. Returns false if the reserve is in use.
    fn pass_on_reserve(&mut self) -> bool {
        let next = self
            .first_requests()
            .min_by_key(|request| self.users[&request.user].last_turn);
        let (None, Some(next)) = (self.reserve_holder, next) else {
            return false;
        };
        self.reserve_holder = Some(next.lease);
        self.sequence += 1;
        self.user(next.user).last_turn = self.sequence;
        true
    }

    /// The holder of the reserve needs more than is free, which takes a plugin whose `memory` is
    /// over half of the pool. If every run that has memory is waiting too, the youngest must give
    /// way.
    fn make_way(&mut self) {
        let waiting: Vec<_> = self
            .requests()
            .filter(|request| self.leases[&request.lease] > 0)
            .collect();
        let used_by_waiting: usize = waiting
            .iter()
            .map(|request| self.leases[&request.lease])
            .sum();
        let others = waiting
            .into_iter()
            .filter(|request| self.reserve_holder != Some(request.lease));
        if used_by_waiting == self.used
            && let Some(youngest) = others.max_by_key(|request| request.lease)
        {
            self.answer(youngest, Err(Refusal::GaveWay));
        }
    }
}

impl User {
    fn requests(&self, user: u64) -> impl Iterator<Item = Request> {
        self.waiters.iter().map(move |(lease, waiter)| Request {
            user,
            lease: *lease,
            wanted: waiter.wanted,
        })
    }
}

#[cfg(test)]
mod tests;
