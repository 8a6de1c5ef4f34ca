//! Sharing each plugin's slots and each queue's prefetch between lanes. All of it is this replica's own.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::lane::{Answer, Lane, Terms, Waiter};
use crate::{
    config::Route,
    engine::{
        pace::Pace,
        share::{Company, Crowding, Record},
    },
    model::text,
};

/// With more lanes than this, idle ones are forgotten at once.
const MANY: usize = 1024;
/// With more than this, so are those that have nothing in flight: first those whose breaker is closed, and from twice as many all.
const MOST: usize = 16 * 1024;
const IDLE_KEPT: Duration = Duration::from_secs(60);
/// Longer than any wait between two probes, unless nothing is held any more.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);
const LONGEST_NAME: usize = 256;

#[derive(Default)]
pub struct Lanes {
    keys: RandomState,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lanes: HashMap<u64, Lane>,
    pools: HashMap<u64, Pool>,
    /// By the queue's place.
    queues: Vec<Queue>,
}

#[derive(Default)]
struct Queue {
    running: u32,
    company: Company,
}

#[derive(Default)]
struct Pool {
    running: u32,
    /// The lanes that have waiters, the one that was served longest ago first.
    waiting: Vec<u64>,
    company: Company,
}

/// A delivery's place in its lane: at first only there, then perhaps waiting, then perhaps running.
pub struct Place<'a> {
    lanes: &'a Lanes,
    key: u64,
    answer: Option<oneshot::Receiver<Answer>>,
    is_running: bool,
}

impl Lanes {
    pub fn enter(
        &self,
        route: &Route,
        partner: Option<&str>,
        terms: Terms,
        now: Instant,
    ) -> Place<'_> {
        let plugin = &route.handler.plugin.name;
        let key = self.keys.hash_one((&route.name, plugin, partner));
        let State {
            lanes,
            pools,
            queues,
        } = &mut *self.state.lock();
        let lane = lanes.entry(key).or_insert_with(|| Lane {
            route: route.name.clone(),
            partner: partner.map(|name| text::shorten(name, LONGEST_NAME)),
            pool: self.keys.hash_one(plugin),
            terms,
            record: Record::new(now),
            waiters: Default::default(),
            crowding: None,
            breaker: Default::default(),
            opened: None,
            pace: Pace::new(now),
            members: 0,
            seen_at: now,
        });
        (lane.terms, lane.seen_at, lane.members) = (terms, now, lane.members + 1);
        pools.entry(lane.pool).or_default().company.see(key, now);
        queues.resize_with(queues.len().max(terms.queue + 1), Queue::default);
        queues[terms.queue].company.see(key, now);
        Place {
            lanes: self,
            key,
            answer: None,
            is_running: false,
        }
    }

    /// Holds the overflow of lanes that crowd their queues, and forgets idle ones.
    pub fn review(&self, now: Instant) {
        let State { lanes, queues, .. } = &mut *self.state.lock();
        let count = lanes.len();
        let idle_kept = if count > MANY {
            Duration::ZERO
        } else {
            IDLE_KEPT
        };
        lanes.retain(|_, lane| {
            let unseen = now.saturating_duration_since(lane.seen_at);
            let is_one_too_many = count
                > if lane.breaker.is_open() {
                    2 * MOST
                } else {
                    MOST
                };
            !(lane.is_idle(now) && unseen >= idle_kept
                || lane.members == 0 && (unseen > ABANDONED || is_one_too_many))
        });
        let mut crowds = vec![0; queues.len()];
        for lane in lanes.values_mut() {
            let Terms {
                queue,
                prefetch,
                shortest_hold,
                shares_queue,
                ..
            } = lane.terms;
            let crowding = lane.record.crowding(prefetch / 2, shortest_hold, now);
            let matters =
                |crowding: &Crowding| *crowding == Crowding::Stalled || !lane.waiters.is_empty();
            lane.crowding = crowding
                .filter(|crowding| shares_queue && matters(crowding))
                .map(|crowding| (crowding, 0));
            crowds[queue] += u32::from(lane.crowding.is_some());
        }
        for (key, lane) in lanes {
            if let Some((_, keep)) = &mut lane.crowding {
                *keep = (lane.terms.prefetch / (crowds[lane.terms.queue] + 1)).max(1);
                lane.shed(queues[lane.terms.queue].company.has_other_than(*key, now));
            }
        }
    }

    pub fn read<T>(&self, read: impl FnMut(&mut Lane) -> Option<T>) -> Vec<T> {
        self.state
            .lock()
            .lanes
            .values_mut()
            .filter_map(read)
            .collect()
    }
}

impl State {
    fn may_start(&self, key: u64, now: Instant) -> bool {
        let (lane @ Lane { terms, record, .. }, pools) = (&self.lanes[&key], &self.pools);
        let (pool, queue) = (&pools[&lane.pool], &self.queues[terms.queue]);
        // With no run of its own, nothing would wake it when another plugin's ends.
        let room = terms
            .prefetch
            .saturating_sub(queue.running)
            .max((record.running == 0).into());
        let free = terms.concurrency.saturating_sub(pool.running);
        let leaves_enough = |company: &Company, expects_company: bool, free| {
            let has_company = company.has_other_than(key, now);
            !(has_company || expects_company) || record.may_take(free, has_company, now)
        };
        free > 0
            && leaves_enough(&pool.company, terms.has_partner && !terms.has_owner, free)
            && leaves_enough(&queue.company, terms.has_partner, room)
    }

    fn start(&mut self, key: u64, now: Instant) {
        if let Some(lane) = self.lanes.get_mut(&key) {
            lane.record.start(now);
            self.queues[lane.terms.queue].running += 1;
            self.pools.entry(lane.pool).or_default().running += 1;
        }
    }

    /// Each free slot goes to the waiting lane that has the fewest.
    fn serve(&mut self, pool: u64, now: Instant) {
        loop {
            let Some(waiting) = self.pools.get_mut(&pool).map(|pool| &mut pool.waiting) else {
                return;
            };
            waiting.retain(|key| {
                self.lanes
                    .get(key)
                    .is_some_and(|lane| !lane.waiters.is_empty())
            });
            let ready = self.pools[&pool]
                .waiting
                .iter()
                .enumerate()
                .filter(|(_, key)| self.may_start(**key, now));
            let Some((place, &key)) = ready.min_by_key(|(_, key)| self.lanes[key].record.running)
            else {
                return;
            };
            self.pools.entry(pool).or_default().waiting[place..].rotate_left(1);
            let waiter = self
                .lanes
                .get_mut(&key)
                .and_then(|lane| lane.waiters.pop_front());
            if waiter.is_some_and(|waiter| waiter.answer.send(Answer::Run).is_ok()) {
                self.start(key, now);
            }
        }
    }
}

impl Place<'_> {
    /// `act` is also told whether another lane has been seen on the queue lately.
    pub fn with_lane<T: Default>(&self, act: impl FnOnce(&mut Lane, bool) -> T) -> T {
        let State { lanes, queues, .. } = &mut *self.lanes.state.lock();
        lanes.get_mut(&self.key).map_or_else(T::default, |lane| {
            let has_company = queues[lane.terms.queue]
                .company
                .has_other_than(self.key, lane.seen_at);
            act(lane, has_company)
        })
    }

    /// Waits until the lane may run one more, unless it must make room in the prefetch instead.
    pub async fn turn(&mut self, was_held: bool) -> Result<(), Crowding> {
        if let Some(answer) = self.ask(was_held)? {
            let answer = self.answer.insert(answer).await;
            self.answer = None;
            if let Answer::Overflow(crowding) =
                answer.unwrap_or(Answer::Overflow(Crowding::Stalled))
            {
                return Err(crowding);
            }
        }
        self.is_running = true;
        Ok(())
    }

    /// `None` if it may run at once.
    fn ask(&self, was_held: bool) -> Result<Option<oneshot::Receiver<Answer>>, Crowding> {
        let (mut state, now) = (self.lanes.state.lock(), Instant::now());
        if state.lanes[&self.key].waiters.is_empty() && state.may_start(self.key, now) {
            state.start(self.key, now);
            return Ok(None);
        }
        let State {
            lanes,
            pools,
            queues,
        } = &mut *state;
        let lane = lanes.get_mut(&self.key).ok_or(Crowding::Stalled)?;
        let has_company = queues[lane.terms.queue]
            .company
            .has_other_than(self.key, now);
        lane.overflow(lane.waiters.len(), was_held, has_company)
            .map_or(Ok(()), Err)?;
        let ((answer, receiver), waiting) = (
            oneshot::channel(),
            &mut pools.entry(lane.pool).or_default().waiting,
        );
        lane.waiters.push_back(Waiter { answer, was_held });
        if !waiting.contains(&self.key) {
            waiting.push(self.key);
        }
        Ok(Some(receiver))
    }

    /// Gives up the slot after a run, unless it has already.
    pub fn ran(&mut self, took: Duration, timeout: Duration) {
        if !self.is_running {
            return;
        }
        let took = Some(took).filter(|took| *took < timeout);
        let (mut state, now) = (self.lanes.state.lock(), Instant::now());
        if let Some(lane) = state.lanes.get_mut(&self.key) {
            lane.record.ran(took, now);
            lane.crowding
                .take_if(|(crowding, _)| *crowding == Crowding::Stalled && took.is_some());
        }
        self.stop_running(&mut state, now);
    }

    fn stop_running(&mut self, state: &mut State, now: Instant) {
        if let Some(lane) = state
            .lanes
            .get_mut(&self.key)
            .filter(|_| std::mem::take(&mut self.is_running))
        {
            let pool = lane.pool;
            lane.record.running -= 1;
            state.queues[lane.terms.queue].running -= 1;
            state.pools.entry(pool).or_default().running -= 1;
            state.serve(pool, now);
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = self.lanes.state.lock();
        let unread = self.answer.take().map(|mut answer| answer.try_recv());
        self.is_running |= matches!(unread, Some(Ok(Answer::Run)));
        if let Some(lane) = state.lanes.get_mut(&self.key) {
            lane.members -= 1;
            if unread.is_some() {
                lane.waiters.retain(|waiter| !waiter.answer.is_closed());
            }
        }
        if self.is_running {
            self.stop_running(&mut state, Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::config::tests::config;

    #[test]
    fn a_lane_that_hangs_leaves_slots_and_prefetch_to_the_others() {
        let config = config(
            "queues.q = {}\nplugins.p.path = 'p'\nroutes = [{ queue = 'q', task_type = '*', handler = 'p' }]",
        );
        let (lanes, now, shortest_hold) =
            (Lanes::default(), Instant::now(), Duration::from_secs(5));
        let terms = Terms {
            queue: 0,
            prefetch: 16,
            concurrency: 8,
            shortest_hold,
            has_partner: true,
            has_owner: false,
            shares_queue: true,
        };
        let enter = |partner| {
            let mut place = lanes.enter(&config.routes[0], Some(partner), terms, now);
            async move { place.turn(false).await.map(|()| place) }.boxed()
        };
        let mut waiting: Vec<_> = (0..16).map(|_| enter("A")).collect();
        let mut answered = || {
            let mut answers = Vec::new();
            waiting.retain_mut(|turn| {
                turn.now_or_never()
                    .map(|answer| answers.push(answer))
                    .is_none()
            });
            answers
        };

        let mut running = answered();
        assert_eq!(running.iter().flatten().count(), 4);
        lanes.review(now + Duration::from_secs(1));
        assert_eq!(
            answered()
                .into_iter()
                .filter_map(Result::err)
                .collect::<Vec<_>>(),
            [Crowding::Stalled; 8]
        );
        assert!(enter("A").now_or_never().unwrap().is_err());
        assert!(enter("B").now_or_never().unwrap().is_ok());

        running
            .pop()
            .unwrap()
            .unwrap()
            .ran(Duration::from_millis(1), Duration::MAX);
        let more = answered();
        assert_eq!(more.len(), 3);
        drop((running, more, waiting));
        assert_eq!(
            lanes.read(|lane| Some(lane.members + lane.record.running)),
            [0, 0]
        );
    }
}
