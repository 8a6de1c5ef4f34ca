//! The first step for every message: decoding it, routing it, and putting it in line for a slot.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Disposition, RoutedMessage, Scheduler,
    decode::{self, Body, Decoded},
    route::Routing,
    scheduler::{Hold, LaneLimits, LaneName, Request, Ticket},
};
use crate::{
    config::{Config, Queue, Route},
    model::{HoldReason, Message, View},
};

/// Where a message comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// A consumer delivered it, and can have `prefetch` unacknowledged messages at once. That is
    /// less than the configured prefetch if this message is large.
    Consumer { prefetch: u16 },
    /// A test or a trial is running it. Pauses, breakers and rate limits do not apply to it, and
    /// its outcome does not count towards a breaker.
    DryRun,
}

/// A message that is ready for [`super::execute`]. The memory of a task's body stays reserved for
/// as long as this value lives, so the caller keeps it until the disposition has been carried out.
pub struct Accepted {
    pub(super) routed: Arc<RoutedMessage>,
    pub(super) body: Body,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) origin: Origin,
    /// When the message has been in memory for `limits.slot_wait`. Any wait then becomes a hold,
    /// because the broker closes a channel that keeps a delivery for too long.
    pub(super) wait_deadline: Instant,
    pub(super) next: NextStep,
}

pub(super) enum NextStep {
    /// The message does not run now, and this becomes of it instead.
    Decided(Disposition),
    /// The task is due at this time. It waits in memory, and joins its lane only then.
    WaitUntilDue(Instant),
    /// The task is in its lane.
    InLane(Ticket),
}

/// Routes a message and gives it its place in line.
///
/// It never waits for a handler, but it does wait for the body to be decoded. The partner is known
/// only then, so a large body delays the messages behind it by its decoding time, whoever sent it.
///
/// Tasks of one lane get their slots in the order of these calls. A consumer must therefore await
/// each call before it makes the next one.
pub async fn accept(
    scheduler: &Arc<Scheduler>,
    config: &Arc<Config>,
    queue: &Arc<Queue>,
    message: Message,
    origin: Origin,
) -> Accepted {
    let (mut accepted, _decode_permit) = read(scheduler, config, queue, message, origin).await;
    accepted.join_lane();
    accepted
}

/// Routes a message, but gives it no place yet. This is for a task that must first wait for its
/// key. Before it executes the task, the caller calls [`Accepted::join_lane`],
/// [`Accepted::hold_for_at_most`] or [`Accepted::drop_as_duplicate`].
pub async fn accept_without_lane(
    scheduler: &Arc<Scheduler>,
    config: &Arc<Config>,
    queue: &Arc<Queue>,
    message: Message,
    origin: Origin,
) -> Accepted {
    let (mut accepted, _decode_permit) = read(scheduler, config, queue, message, origin).await;
    accepted.body.drop_if_inflated();
    accepted
}

/// Decodes and routes a message. The second value keeps other large bodies from being inflated.
async fn read(
    scheduler: &Arc<Scheduler>,
    config: &Arc<Config>,
    queue: &Arc<Queue>,
    message: Message,
    origin: Origin,
) -> (Accepted, Decoded) {
    let wait_deadline = Instant::now() + config.limits.slot_wait;
    let decoded = decode::decode(scheduler, &config.limits, &message).await;
    let routed = RoutedMessage::new(config, queue, message, &decoded.body).await;
    let accepted = Accepted {
        body: Body::new(&routed.message, decoded.body.clone()),
        routed,
        scheduler: scheduler.clone(),
        origin,
        wait_deadline,
        next: NextStep::Decided(Disposition::Requeue),
    };
    (accepted, decoded)
}

impl Accepted {
    /// Puts the task in line for a slot, unless something decides its fate first.
    pub fn join_lane(&mut self) {
        self.join_lane_with(None);
    }

    fn join_lane_with(&mut self, old_ticket: Option<Ticket>) {
        self.next = next_step(
            &self.scheduler,
            &self.routed,
            &self.body,
            self.origin,
            old_ticket,
        );
        // A waiting task keeps only its compressed body. Otherwise the backlog of one stalled lane
        // could fill the host's memory with inflated bodies.
        if !self.next.has_slot() {
            self.body.drop_if_inflated();
        }
    }

    /// Decides that the task goes through the longest wait queue whose delay fits in `time`.
    pub fn hold_for_at_most(&mut self, time: Duration, reason: HoldReason) {
        let routed = &self.routed;
        let hold_time_left = routed
            .queue
            .max_hold
            .saturating_sub(routed.retry_state.held);
        let delay = routed
            .wait_queues()
            .longest_within(time.min(hold_time_left));
        self.next = NextStep::Decided(routed.hold(Hold::lasting(delay, reason)));
    }

    /// Decides that the message is a second copy of a task, and needs no run.
    pub fn drop_as_duplicate(&mut self) {
        self.next = NextStep::Decided(Disposition::Duplicate);
    }

    pub fn routed(&self) -> Arc<RoutedMessage> {
        self.routed.clone()
    }

    /// Routes the message again, after [`Disposition::Reroute`]. If it stays in the same lane it
    /// keeps its slot, so a reload does not change the order of tasks.
    pub async fn reroute(&mut self, config: &Arc<Config>, queue: &Arc<Queue>) {
        let message = self.routed.message.clone();
        let decoded = self
            .body
            .get(&self.scheduler, &config.limits, &message)
            .await;
        self.routed = RoutedMessage::new(config, queue, message, &decoded.body).await;
        let placeholder = NextStep::Decided(Disposition::Requeue);
        let old_ticket = match std::mem::replace(&mut self.next, placeholder) {
            NextStep::InLane(ticket) => Some(ticket),
            NextStep::Decided(_) | NextStep::WaitUntilDue(_) => None,
        };
        self.join_lane_with(old_ticket);
    }

    /// Passes `read` a parsed view of `message`, which is this message or a copy with its body.
    pub async fn read_body<T: Send + 'static>(
        &self,
        message: &Message,
        read: impl FnOnce(&View) -> T + Send + 'static,
    ) -> T {
        let limits = &self.routed.config.limits;
        let decoded = self
            .body
            .get(&self.scheduler, limits, &self.routed.message)
            .await;
        decode::parse(message, &decoded.body, limits.json_depth, read).await
    }

    /// Returns the route whose handler is going to run, unless the message's fate is decided
    /// already.
    pub fn route_to_run(&self) -> Option<&Arc<Route>> {
        let is_decided = matches!(self.next, NextStep::Decided(_));
        self.routed.route().filter(|_| !is_decided)
    }
}

impl NextStep {
    fn has_slot(&self) -> bool {
        matches!(self, Self::InLane(ticket) if ticket.has_slot())
    }
}

/// Checks, in order, each thing that can keep a message from joining its lane.
fn next_step(
    scheduler: &Arc<Scheduler>,
    routed: &RoutedMessage,
    body: &Body,
    origin: Origin,
    old_ticket: Option<Ticket>,
) -> NextStep {
    let refuse = |failure| NextStep::Decided(routed.refuse(Clone::clone(failure)));
    let route = match &routed.facts.routing {
        Routing::Route(route) => Some(route),
        Routing::Hold => None,
        Routing::Forward(queue) => return NextStep::Decided(Disposition::Forward(queue.clone())),
        Routing::Refuse(failure) => return refuse(failure),
    };
    let timing = match &routed.facts.timing {
        Ok(timing) => timing,
        Err(failure) => return refuse(failure),
    };

    let wait_queues = routed.wait_queues();
    if let Some(due_at) = timing.due_at {
        let now = Instant::now();
        let wait = wait_queues.until_due(due_at - now, routed.retry_state);
        // Even the shortest wait queue can return a task too late if it expires soon after it is
        // due. Such a task waits in memory instead. The margin of one more delay is for the time
        // that the message then spends in the work queue.
        let could_miss_expiry = now + wait.delay > due_at
            && timing
                .expiry
                .is_some_and(|expiry| expiry.at < now + 2 * wait.delay);
        if !could_miss_expiry {
            return NextStep::Decided(Disposition::Hold(wait, HoldReason::NotDue));
        }
    }
    if let Some(wait) = wait_queues.next_leg(routed.retry_state) {
        return NextStep::Decided(Disposition::Hold(wait, HoldReason::WaitNotOver));
    }
    let Some(route) = route else {
        return NextStep::Decided(routed.hold(Hold::with_backoff(HoldReason::UnusableFile)));
    };
    if let Err(failure) = &routed.facts.tracker {
        return refuse(failure);
    }
    match timing.due_at {
        Some(due_at) if origin != Origin::DryRun => NextStep::WaitUntilDue(due_at),
        _ => join_lane(scheduler, routed, route, body, origin, old_ticket),
    }
}

/// Asks the scheduler for a place in the task's lane. The scheduler may hold the task instead.
pub(super) fn join_lane(
    scheduler: &Arc<Scheduler>,
    routed: &RoutedMessage,
    route: &Route,
    body: &Body,
    origin: Origin,
    old_ticket: Option<Ticket>,
) -> NextStep {
    let wait_queues = routed.wait_queues();
    let hold_time_left = routed
        .queue
        .max_hold
        .saturating_sub(routed.retry_state.held);
    let request = Request {
        lane: lane_name(routed, route, origin),
        limits: lane_limits(routed, route, origin),
        body_bytes: body.total_bytes(),
        delivered_bytes: routed.message.body.len(),
        was_held_before: routed.retry_state.holds > 0,
        longest_hold: wait_queues.longest_within(hold_time_left),
    };
    match scheduler.join(&request, old_ticket) {
        Ok(ticket) => NextStep::InLane(ticket),
        Err(hold) => NextStep::Decided(routed.hold(hold)),
    }
}

pub(super) fn lane_name<'a>(
    routed: &'a RoutedMessage,
    route: &'a Route,
    origin: Origin,
) -> LaneName<'a> {
    LaneName {
        queue: &routed.queue.name,
        route: &route.name,
        plugin: &route.handler.plugin.name,
        partner: routed.partner(),
        is_dry_run: origin == Origin::DryRun,
    }
}

fn lane_limits(routed: &RoutedMessage, route: &Route, origin: Origin) -> LaneLimits {
    let plugin = &route.handler.plugin;
    let expects_other_partners = routed.partner().is_some();
    let has_other_routes = routed.config.routes_of(&routed.queue).nth(1).is_some();
    let mut limits = LaneLimits {
        concurrency: plugin.concurrency,
        prefetch: routed.queue.prefetch.into(),
        shortest_hold: routed.wait_queues().shortest(),
        breaker: None,
        rate_interval: None,
        may_share_plugin: expects_other_partners && plugin.owner.is_none(),
        expects_other_partners,
        may_share_queue: false,
    };
    if let Origin::Consumer { prefetch } = origin {
        limits.prefetch = prefetch.into();
        limits.breaker = route.breaker;
        limits.rate_interval = route.rate_limit.map(|rate| rate.interval());
        limits.may_share_queue = expects_other_partners || has_other_routes;
    }
    limits
}
