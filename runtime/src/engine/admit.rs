//! Admitting an accepted task: waiting for its slot, and the last checks before its handler runs.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::{
    Accepted, DeliveryState, Disposition, Origin, Ports, RoutedMessage,
    accept::{NextStep, join_lane, lane_name},
    scheduler::{Hold, Ticket},
    track::{self, Tracking},
};
use crate::{
    config::Route,
    model::{Failure, HoldReason, category},
    plugins::ConnectionBudget,
};

/// A task that has everything it needs to run.
pub struct Admitted<'a> {
    pub routed: &'a RoutedMessage,
    pub route: &'a Route,
    pub body: Bytes,
    pub origin: Origin,
    pub started_at: Instant,
    /// The task's slot.
    pub ticket: &'a Ticket,
    pub connections: Arc<dyn ConnectionBudget>,
    /// The lease on the task's row, if its route is tracked.
    pub tracking: Option<Tracking<'a>>,
}

/// Waits until the task may run. The error is what becomes of the message instead.
pub async fn admit<'a>(
    accepted: &'a mut Accepted,
    ports: &'a impl Ports,
) -> Result<Admitted<'a>, Disposition> {
    if let NextStep::WaitUntilDue(due_at) = accepted.next {
        Box::pin(join_lane_when_due(accepted, due_at, ports)).await?;
    }
    let routed = &*accepted.routed;
    let (ticket, route) = match (&mut accepted.next, routed.route()) {
        (NextStep::Decided(disposition), _) => return Err(disposition.clone()),
        (NextStep::InLane(ticket), Some(route)) => (ticket, route),
        _ => unreachable!("a message that is not decided has a route, and is in its lane by now"),
    };

    if !ticket.can_start_now() {
        let wait = wait_or_hold(ticket.wait(), accepted.wait_deadline, routed, ports);
        Box::pin(wait).await?;
        // A pause may have begun during the wait, or the breaker may have opened.
        let lane = lane_name(routed, route, accepted.origin);
        ticket
            .check_gates(&lane)
            .map_err(|hold| routed.hold(hold))?;
    }
    if ports.delivery_state() != DeliveryState::Live {
        return Err(Disposition::Requeue);
    }
    if ports.is_outdated() {
        return Err(Disposition::Reroute);
    }
    if let Ok(timing) = &routed.facts.timing {
        timing
            .check_expiry()
            .map_err(|failure| routed.refuse(failure))?;
    }
    let body = accepted
        .body
        .restore(&routed.config.limits, &routed.message)
        .await;
    let body = body.map_err(|error| {
        routed.refuse(Failure::host(
            category::VALIDATION,
            error.code(),
            error.to_string(),
        ))
    })?;

    // The tracker is claimed last, so that its lease need not cover the wait for a slot.
    let tracking = match (routed.tracker(), ports.commit_target()) {
        (Some(tracker), Some(target)) => {
            Some(Box::pin(track::claim(target.store, routed, route, tracker)).await?)
        }
        _ => None,
    };
    Ok(Admitted {
        routed,
        route,
        body,
        origin: accepted.origin,
        started_at: Instant::now(),
        connections: ticket.connection_budget(accepted.wait_deadline),
        ticket,
        tracking,
    })
}

async fn join_lane_when_due(
    accepted: &mut Accepted,
    due_at: Instant,
    ports: &impl Ports,
) -> Result<(), Disposition> {
    let routed = &accepted.routed;
    let until_due = async {
        sleep_until(due_at).await;
        Ok(())
    };
    wait_or_hold(until_due, accepted.wait_deadline, routed, ports).await?;
    if let Some(route) = routed.route() {
        accepted.next = join_lane(
            &accepted.scheduler,
            routed,
            route,
            &accepted.body,
            accepted.origin,
            None,
        );
    }
    Ok(())
}

/// Waits in memory. The wait ends early if the consumer stops, and becomes a hold at the deadline.
async fn wait_or_hold(
    wait: impl Future<Output = Result<(), Hold>>,
    deadline: Instant,
    routed: &RoutedMessage,
    ports: &impl Ports,
) -> Result<(), Disposition> {
    tokio::select! {
        biased;
        () = ports.draining() => Err(Disposition::Requeue),
        () = ports.delivery_lost() => Err(Disposition::Requeue),
        result = wait => result.map_err(|hold| routed.hold(hold)),
        () = sleep_until(deadline) => Err(routed.hold(Hold::with_backoff(HoldReason::NoSlot))),
    }
}
