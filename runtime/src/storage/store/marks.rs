//! Marks. A mark is a name with the time at which something was last done, such as sending a mail.
//! Replicas use marks to agree that the thing need not be done again.

use super::{Store, StoreError};
use crate::storage::driver::sql;

/// A claim lapses after this long, in case its holder has died.
const CLAIM_MS: i64 = 120_000;

const CLAIM: &str = "
    INSERT INTO wharfage_marks VALUES ($1, 0, $2)
    ON CONFLICT (name) DO UPDATE SET claimed_until = $2
    WHERE wharfage_marks.at <= $3 AND wharfage_marks.claimed_until <= $4";
/// A mark's time never goes back.
const SET: &str = "
    INSERT INTO wharfage_marks VALUES ($1, $2, 0)
    ON CONFLICT (name) DO UPDATE SET claimed_until = 0,
        at = CASE WHEN excluded.at > wharfage_marks.at THEN excluded.at ELSE wharfage_marks.at END";

impl Store {
    /// Returns when the thing was last done, or 0 if it never was.
    pub async fn mark(&self, name: &str) -> Result<i64, StoreError> {
        let select = sql!("SELECT at FROM wharfage_marks WHERE name = $1", name);
        let at: Option<i64> = self.db.query(select).await?.first("at")?;
        Ok(at.unwrap_or(0))
    }

    /// Gives a mark its first time. If another replica has just done so, that time stays.
    pub async fn start_mark(&self, name: &str, at: i64) -> Result<(), StoreError> {
        let insert = "INSERT INTO wharfage_marks VALUES ($1, $2, 0) ON CONFLICT DO NOTHING";
        self.db.execute([sql!(insert, name, at)]).await.map(drop)
    }

    /// Claims the right to do the thing, and returns whether the caller got it. The claim fails if
    /// the thing was done after `not_since`, or if someone else is doing it now.
    pub async fn claim_mark(
        &self,
        name: &str,
        not_since: i64,
        now: i64,
    ) -> Result<bool, StoreError> {
        let claim = sql!(CLAIM, name, now + CLAIM_MS, not_since.max(0), now);
        Ok(self.db.execute([claim]).await? == 1)
    }

    /// Records that each thing was done at the time `at`, and ends any claim on it. An `at` of 0
    /// only ends the claim.
    pub async fn set_marks(
        &self,
        names: impl IntoIterator<Item = String>,
        at: i64,
    ) -> Result<(), StoreError> {
        let upserts: Vec<_> = names.into_iter().map(|name| sql!(SET, name, at)).collect();
        self.db.execute(upserts).await?;
        Ok(())
    }

    /// Deletes the marks whose names start with `prefix`, and which were last set before `time`.
    pub async fn forget_marks(&self, prefix: &str, time: i64) -> Result<(), StoreError> {
        let delete = sql!(
            "DELETE FROM wharfage_marks WHERE substr(name, 1, length($1)) = $1 AND at < $2",
            prefix,
            time
        );
        self.db.execute([delete]).await?;
        Ok(())
    }
}
