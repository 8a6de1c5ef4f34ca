//! Sharing each granted database's connections between lanes.
//!
//! A run asks for a connection at its first statement on a database, and keeps it until its
//! transaction ends. Lanes take turns, so one lane's backlog does not stand ahead of another lane.
//! A run can use several databases, so two runs can each wait for a connection that the other
//! has. The run that would complete such a cycle is held instead.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use futures_util::future::BoxFuture;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{
    Scheduler,
    fairness::{RecentLanes, Trust},
    lane::LaneId,
};
use crate::{
    config,
    model::HoldReason,
    plugins::{ConnectionBudget, ConnectionPermit},
};

/// Who has and who wants the connections of each database, by the database's name.
#[derive(Default)]
pub struct Connections(HashMap<String, Pool>);

#[derive(Default)]
struct Pool {
    size: u32,
    holders: Vec<User>,
    /// The waiting runs of each lane, oldest first. The lane whose turn is next comes first.
    waiting_lanes: VecDeque<(LaneId, VecDeque<Waiter>)>,
    recent_lanes: RecentLanes,
}

/// A run that has or wants a connection.
#[derive(Clone, Copy, PartialEq)]
struct User {
    lane: LaneId,
    ticket_id: u64,
}

struct Waiter {
    user: User,
    /// Limits how many connections the run's lane may have. With `None` it may have all of them.
    trust: Option<Trust>,
    granted: oneshot::Sender<()>,
}

/// One task's way to ask for connections.
pub struct TaskConnections {
    pub scheduler: Arc<Scheduler>,
    pub lane: LaneId,
    pub ticket_id: u64,
    pub deadline: Instant,
}

/// A run's place in line for a connection, and then the connection. Dropping it gives up either.
struct Permit {
    scheduler: Arc<Scheduler>,
    database: String,
    user: User,
}

impl ConnectionBudget for TaskConnections {
    fn deadline(&self) -> Instant {
        self.deadline
    }

    fn has_connection(&self) -> bool {
        self.scheduler.connections.lock().is_holder(User {
            lane: self.lane,
            ticket_id: self.ticket_id,
        })
    }

    fn acquire<'a>(
        &'a self,
        database: &'a config::Database,
    ) -> BoxFuture<'a, Result<ConnectionPermit, HoldReason>> {
        Box::pin(async move {
            let user = User {
                lane: self.lane,
                ticket_id: self.ticket_id,
            };
            let permit = Permit {
                scheduler: self.scheduler.clone(),
                database: database.name.clone(),
                user,
            };
            let granted = self.request(database, user)?;
            match timeout_at(self.deadline, granted).await {
                Ok(Ok(())) => Ok(Box::new(permit) as ConnectionPermit),
                _ => Err(HoldReason::NoConnection),
            }
        })
    }
}

impl TaskConnections {
    /// Puts the run in line. The receiver fires when it has its connection, which may be at once.
    fn request(
        &self,
        database: &config::Database,
        user: User,
    ) -> Result<oneshot::Receiver<()>, HoldReason> {
        let now = Instant::now();
        let mut slots = self.scheduler.slots.lock();
        let lane = slots.lane(self.lane);
        let mut connections = self.scheduler.connections.lock();
        let has_other_connection = connections.is_holder(user);

        let pool = connections.0.entry(database.name.clone()).or_default();
        pool.size = database.pool_size() as u32;
        if !lane.is_dry_run {
            pool.recent_lanes.record(self.lane, now);
        }
        // As with slots, a lane leaves some connections free for others. A run that has a
        // connection to another database is exempt, because others may be waiting for that one.
        let has_seen_others = pool.recent_lanes.has_other_than(self.lane, now);
        let must_leave_room =
            (has_seen_others || lane.limits.expects_other_partners) && !has_other_connection;
        let trust = must_leave_room.then(|| lane.history.trust(lane.running, has_seen_others, now));

        let (granted, receiver) = oneshot::channel();
        let waiter = Waiter {
            user,
            trust,
            granted,
        };
        pool.enqueue(waiter, has_other_connection);
        pool.serve();
        if has_other_connection && connections.is_deadlocked(user) {
            return Err(HoldReason::ConnectionDeadlock);
        }
        Ok(receiver)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(pool) = self.scheduler.connections.lock().0.get_mut(&self.database) {
            pool.remove(self.user);
            pool.serve();
        }
    }
}

impl Connections {
    fn is_holder(&self, user: User) -> bool {
        self.0.values().any(|pool| pool.holders.contains(&user))
    }

    fn pool_awaited_by(&self, user: User) -> Option<&Pool> {
        self.0.values().find(|pool| {
            let mut waiters = pool.waiting_lanes.iter().flat_map(|(_, waiters)| waiters);
            waiters.any(|waiter| waiter.user == user)
        })
    }

    /// Returns whether a run waits for connections whose holders all wait too, directly or
    /// through others, so that none of them will ever give one up.
    fn is_deadlocked(&self, user: User) -> bool {
        let mut seen = HashSet::from([user.ticket_id]);
        let mut to_check = vec![user];
        while let Some(user) = to_check.pop() {
            let Some(pool) = self.pool_awaited_by(user) else {
                return false;
            };
            let holders = pool.holders.iter();
            to_check.extend(holders.filter(|holder| seen.insert(holder.ticket_id)));
        }
        true
    }
}

impl Pool {
    /// A run that is urgent goes to the front of its lane, and any other run to the back.
    fn enqueue(&mut self, waiter: Waiter, is_urgent: bool) {
        let lane = waiter.user.lane;
        match self.waiting_lanes.iter_mut().find(|(id, _)| *id == lane) {
            Some((_, waiters)) if is_urgent => waiters.push_front(waiter),
            Some((_, waiters)) => waiters.push_back(waiter),
            None => self
                .waiting_lanes
                .push_back((lane, VecDeque::from([waiter]))),
        }
    }

    fn remove(&mut self, user: User) {
        let was_holder = self.holders.contains(&user);
        self.holders.retain(|holder| *holder != user);
        let Some(index) = self
            .waiting_lanes
            .iter()
            .position(|(id, _)| *id == user.lane)
        else {
            return;
        };
        if was_holder {
            // The lane has just had a turn.
            self.move_to_back(index);
        } else {
            let (_, waiters) = &mut self.waiting_lanes[index];
            waiters.retain(|waiter| waiter.user != user);
            self.waiting_lanes
                .retain(|(_, waiters)| !waiters.is_empty());
        }
    }

    /// Gives out free connections, one to each waiting lane in turn.
    fn serve(&mut self) {
        while let Some(index) = self.next_lane_to_serve()
            && let Some(waiter) = self.waiting_lanes[index].1.pop_front()
        {
            self.holders.push(waiter.user);
            // If the run has stopped waiting, its permit is about to give the connection up again.
            let _ = waiter.granted.send(());
            self.move_to_back(index);
        }
    }

    fn next_lane_to_serve(&self) -> Option<usize> {
        let free = self.size.saturating_sub(self.holders.len() as u32);
        if free == 0 {
            return None;
        }
        let now = Instant::now();
        self.waiting_lanes.iter().position(|(lane, waiters)| {
            let in_use = self.holders.iter().filter(|one| one.lane == *lane).count();
            let has_seen_others = self.recent_lanes.has_other_than(*lane, now);
            let trust = waiters.front().and_then(|waiter| waiter.trust);
            trust.is_none_or(|trust| trust.allows_one_more(in_use as u32, free, has_seen_others))
        })
    }

    /// Moves a lane to the end of the line, or out of it if it has no waiter left.
    fn move_to_back(&mut self, index: usize) {
        let entry = self.waiting_lanes.remove(index);
        self.waiting_lanes
            .extend(entry.filter(|(_, waiters)| !waiters.is_empty()));
    }
}
