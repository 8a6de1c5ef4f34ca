//! Pauses, which every replica obeys, and the breakers that each replica has open.

use super::{HeldTasks, Store, StoreError, optional_name};
use crate::{
    model::{WaitReason, text},
    storage::driver::{Row, sql},
};

/// A replica that has not written its breakers for this long counts as gone.
const BREAKER_STALE_MS: i64 = 15_000;
/// The rows of such a replica are deleted once they are this old.
pub(super) const BREAKER_RETENTION_MS: i64 = 4 * BREAKER_STALE_MS;
const MAX_PARTNER_LENGTH: usize = 60;

/// An operator's order to hold the tasks of a queue, or of one of its routes or partners.
#[derive(Clone, Debug, PartialEq)]
pub struct Pause {
    pub queue: String,
    /// With `None`, the pause covers every route.
    pub route: Option<String>,
    /// With `None`, the pause covers every partner.
    pub partner: Option<String>,
    pub actor: String,
    pub reason: String,
    pub since: i64,
}

/// A circuit breaker that is open for one route and partner.
#[derive(Clone, Debug, PartialEq)]
pub struct OpenBreaker {
    pub queue: String,
    pub route: String,
    pub partner: Option<String>,
    /// The reason of the failure that opened the breaker.
    pub reason: String,
    pub since: i64,
}

impl Pause {
    /// Whether the pause holds a task of this queue, route and partner.
    pub fn covers(&self, queue: &str, route: &str, partner: Option<&str>) -> bool {
        self.queue == queue
            && self.route.as_ref().is_none_or(|name| name == route)
            && self
                .partner
                .as_deref()
                .is_none_or(|name| Some(name) == partner)
    }

    /// Names what is paused, such as `partner acme on route invoices`.
    pub fn target(&self) -> String {
        let scope = match &self.route {
            Some(route) => format!("route {route}"),
            None => format!("queue {}", self.queue),
        };
        match &self.partner {
            Some(partner) => format!("partner {partner} on {scope}"),
            None => scope,
        }
    }

    /// Counts this pause's share of its queue's held tasks. A task can be held by two pauses.
    pub fn count_held(&self, held: &[HeldTasks]) -> u64 {
        let is_covered =
            |tasks: &&HeldTasks| self.covers(&self.queue, &tasks.route, tasks.partner.as_deref());
        let paused = held
            .iter()
            .filter(|tasks| tasks.reason == WaitReason::Paused);
        paused.filter(is_covered).map(|tasks| tasks.count).sum()
    }

    fn read(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            queue: row.get("queue")?,
            route: optional_name(row, "route")?,
            partner: optional_name(row, "partner")?,
            actor: row.get("actor")?,
            reason: row.get("reason")?,
            since: row.get("since")?,
        })
    }
}

impl OpenBreaker {
    /// Names the breaker on one line, such as `acme on route invoices`.
    pub fn name(&self) -> String {
        let partner = match &self.partner {
            Some(partner) => format!("{} on ", text::shorten(partner, MAX_PARTNER_LENGTH)),
            None => String::new(),
        };
        text::printable(&format!("{partner}route {}", self.route))
    }

    /// Whether both are for the same queue, route and partner.
    pub fn is_same(&self, other: &Self) -> bool {
        self.queue == other.queue && self.route == other.route && self.partner == other.partner
    }

    /// Counts this breaker's share of its queue's held tasks.
    pub fn count_held(&self, held: &[HeldTasks]) -> u64 {
        let is_own = |tasks: &&HeldTasks| {
            tasks.reason == WaitReason::BreakerOpen
                && tasks.route == self.route
                && tasks.partner == self.partner
        };
        held.iter().filter(is_own).map(|tasks| tasks.count).sum()
    }
}

impl Store {
    /// Lists every pause, oldest first.
    pub async fn pauses(&self) -> Result<Vec<Pause>, StoreError> {
        let select = sql!(
            "SELECT queue, route, partner, actor, reason, since FROM wharfage_pauses
             ORDER BY since, route, partner"
        );
        self.db.query(select).await?.convert(Pause::read)
    }

    /// Adds a pause, and returns whether it is new.
    pub async fn pause(&self, pause: Pause) -> Result<bool, StoreError> {
        let insert = sql!(
            "INSERT INTO wharfage_pauses VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
            pause.queue,
            pause.route.unwrap_or_default(),
            pause.partner.unwrap_or_default(),
            pause.actor,
            pause.reason,
            pause.since,
        );
        Ok(self.db.execute([insert.durable()]).await? == 1)
    }

    /// Ends the pause with exactly this queue, route and partner, and returns whether it existed.
    pub async fn resume(
        &self,
        queue: &str,
        route: Option<&str>,
        partner: Option<&str>,
    ) -> Result<bool, StoreError> {
        let delete = sql!(
            "DELETE FROM wharfage_pauses WHERE queue = $1 AND route = $2 AND partner = $3",
            queue,
            route.unwrap_or_default(),
            partner.unwrap_or_default(),
        );
        Ok(self.db.execute([delete.durable()]).await? == 1)
    }

    /// Replaces the list of the breakers that `replica` has open.
    pub async fn set_breakers(
        &self,
        replica: &str,
        open: Vec<OpenBreaker>,
        now: i64,
    ) -> Result<(), StoreError> {
        let mut statements = vec![sql!(
            "DELETE FROM wharfage_breakers WHERE replica = $1 OR said_at < $2",
            replica,
            now - BREAKER_RETENTION_MS,
        )];
        for breaker in open {
            statements.push(sql!(
                "INSERT INTO wharfage_breakers VALUES ($1, $2, $3, $4, $5, $6, $7)",
                replica,
                breaker.queue,
                breaker.route,
                breaker.partner.unwrap_or_default(),
                breaker.reason,
                breaker.since,
                now,
            ));
        }
        self.db.execute(statements).await?;
        Ok(())
    }

    /// Lists the breakers that are open on any replica, oldest first.
    pub async fn breakers(
        &self,
        queue: Option<&str>,
        partner: Option<&str>,
        now: i64,
    ) -> Result<Vec<OpenBreaker>, StoreError> {
        let select = "SELECT queue, route, partner, MAX(reason) AS any_reason,
                          MIN(since) AS opened_at
                      FROM wharfage_breakers WHERE said_at > $1";
        let select = sql!(select, now - BREAKER_STALE_MS)
            .append_if("AND queue = ?", queue)
            .append_if("AND partner = ?", partner)
            .append("GROUP BY queue, route, partner ORDER BY opened_at, route, partner");
        self.db.query(select).await?.convert(|row| {
            Ok(OpenBreaker {
                queue: row.get("queue")?,
                route: row.get("route")?,
                partner: optional_name(row, "partner")?,
                reason: row.get("any_reason")?,
                since: row.get("opened_at")?,
            })
        })
    }
}
