//! Named times, by which replicas agree that something has been done and need not be done again.

use super::{Store, StoreError};
use crate::storage::driver::sql;

/// A claim lapses after this long, in case its holder has died.
const CLAIM_MS: i64 = 120_000;

impl Store {
    /// When the thing was last done, or 0.
    pub async fn mark(&self, name: &str) -> Result<i64, StoreError> {
        self.db
            .number(sql!("SELECT at FROM wharfage_marks WHERE name = $1", name))
            .await
    }

    /// Whether the caller is the one to do it: nobody has after `not_since`, and nobody is doing it now.
    pub async fn claim_mark(
        &self,
        name: &str,
        not_since: i64,
        now: i64,
    ) -> Result<bool, StoreError> {
        let claim = sql!(
            "INSERT INTO wharfage_marks VALUES ($1, 0, $2) ON CONFLICT (name) DO UPDATE SET claimed_until = $2
             WHERE wharfage_marks.at <= $3 AND wharfage_marks.claimed_until <= $4",
            name,
            now + CLAIM_MS,
            not_since.max(0),
            now,
        );
        Ok(self.db.execute([claim]).await? == 1)
    }

    /// Records that each thing was done `at`, or with 0 that it was not. Either way any claim ends.
    pub async fn set_marks(
        &self,
        names: impl IntoIterator<Item = String>,
        at: i64,
    ) -> Result<(), StoreError> {
        let set = |name: String| {
            sql!(
                "INSERT INTO wharfage_marks VALUES ($1, $2, 0) ON CONFLICT (name) DO UPDATE
                 SET claimed_until = 0, at = CASE WHEN excluded.at > wharfage_marks.at THEN excluded.at ELSE wharfage_marks.at END",
                name,
                at,
            )
        };
        self.db
            .execute(names.into_iter().map(set).collect::<Vec<_>>())
            .await
            .map(drop)
    }

    /// Deletes the marks whose names start with `prefix`, and which were last set before `time`.
    pub async fn forget_marks(&self, prefix: &str, time: i64) -> Result<(), StoreError> {
        let delete = sql!(
            "DELETE FROM wharfage_marks WHERE substr(name, 1, length($1)) = $1 AND at < $2",
            prefix,
            time
        );
        self.db.execute([delete]).await.map(drop)
    }
}
