//! Pauses, which every replica obeys, and the breakers that each has open.

use super::{Store, StoreError};
use crate::storage::driver::{Row, sql};

/// A replica that has not spoken of its breakers for this long has gone.
const STALE_MS: i64 = 15_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Pause {
    pub queue: String,
    /// `None` is every one.
    pub route: Option<String>,
    pub partner: Option<String>,
    pub actor: String,
    pub reason: String,
    pub since: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OpenBreaker {
    pub queue: String,
    pub route: String,
    pub partner: Option<String>,
    /// Of the failure that opened it.
    pub reason: String,
    pub since: i64,
}

impl Pause {
    pub fn covers(&self, queue: &str, route: &str, partner: Option<&str>) -> bool {
        self.queue == queue
            && self.route.as_ref().is_none_or(|name| name == route)
            && self
                .partner
                .as_deref()
                .is_none_or(|name| Some(name) == partner)
    }
}

pub(super) fn unless_empty(row: &mut Row) -> Option<String> {
    Some(row.text()).filter(|name| !name.is_empty())
}

impl Store {
    pub async fn pauses(&self) -> Result<Vec<Pause>, StoreError> {
        let select = sql!(
            "SELECT queue, route, partner, actor, reason, since FROM wharfage_pauses ORDER BY since, 2, 3"
        );
        let read = |row: &mut Row| Pause {
            queue: row.text(),
            route: unless_empty(row),
            partner: unless_empty(row),
            actor: row.text(),
            reason: row.text(),
            since: row.int(),
        };
        Ok(self.db.query(select).await?.iter_mut().map(read).collect())
    }

    /// Says whether it is new.
    pub async fn pause(&self, pause: Pause) -> Result<bool, StoreError> {
        let Pause {
            queue,
            route,
            partner,
            actor,
            reason,
            since,
        } = pause;
        let insert =
            "INSERT INTO wharfage_pauses VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING";
        let insert = sql!(
            insert,
            queue,
            route.unwrap_or_default(),
            partner.unwrap_or_default(),
            actor,
            reason,
            since
        );
        Ok(self.db.execute([insert.lasting()]).await? == 1)
    }

    /// Ends just that pause, and says whether there was one.
    pub async fn resume(
        &self,
        queue: &str,
        route: Option<&str>,
        partner: Option<&str>,
    ) -> Result<bool, StoreError> {
        let delete = "DELETE FROM wharfage_pauses WHERE queue = $1 AND route = $2 AND partner = $3";
        let delete = sql!(
            delete,
            queue,
            route.unwrap_or_default(),
            partner.unwrap_or_default()
        );
        Ok(self.db.execute([delete.lasting()]).await? == 1)
    }

    /// Takes the place of all that `replica` has said before.
    pub async fn set_breakers(
        &self,
        replica: &str,
        open: Vec<OpenBreaker>,
        now: i64,
    ) -> Result<(), StoreError> {
        let clear = sql!(
            "DELETE FROM wharfage_breakers WHERE replica = $1 OR said_at < $2",
            replica,
            now - 4 * STALE_MS
        );
        let insert = |OpenBreaker {
                          queue,
                          route,
                          partner,
                          reason,
                          since,
                      }| {
            let text = "INSERT INTO wharfage_breakers VALUES ($1, $2, $3, $4, $5, $6, $7)";
            sql!(
                text,
                replica,
                queue,
                route,
                partner.unwrap_or_default(),
                reason,
                since,
                now
            )
        };
        self.db
            .execute(
                [clear]
                    .into_iter()
                    .chain(open.into_iter().map(insert))
                    .collect::<Vec<_>>(),
            )
            .await
            .map(drop)
    }

    /// Those that are open on any replica, oldest first.
    pub async fn breakers(
        &self,
        queue: &str,
        partner: Option<&str>,
        now: i64,
    ) -> Result<Vec<OpenBreaker>, StoreError> {
        let select = "SELECT route, partner, MAX(reason), MIN(since) FROM wharfage_breakers WHERE queue = $1 AND said_at > $2";
        let select = sql!(select, queue, now - STALE_MS)
            .and("AND partner = ?", partner)
            .then("GROUP BY 1, 2 ORDER BY 4, 1, 2");
        let read = |row: &mut Row| OpenBreaker {
            queue: queue.to_owned(),
            route: row.text(),
            partner: unless_empty(row),
            reason: row.text(),
            since: row.int(),
        };
        Ok(self.db.query(select).await?.iter_mut().map(read).collect())
    }
}
