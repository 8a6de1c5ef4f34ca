//! The audit log: who changed what, how much of it, and when.

use super::{Page, Store, StoreError};
use crate::{
    model::{now_ms, text},
    storage::driver::{Row, sql},
};

const MAX_DETAIL_LENGTH: usize = 4096;

/// One entry of the audit log.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub actor: String,
    pub action: String,
    pub queue: Option<String>,
    /// How many things the action changed.
    pub count: u64,
    pub detail: String,
}

impl Change {
    fn read(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            actor: row.get("actor")?,
            action: row.get("action")?,
            queue: row.get("queue")?,
            count: row.get("count")?,
            detail: row.get("detail")?,
        })
    }
}

impl Store {
    /// Records a change, and returns whether it was stored. The change has already happened, so a
    /// failure here cannot refuse it. The host's log has the entry even if the store is down.
    pub async fn audit(&self, change: Change) -> bool {
        let Change {
            actor,
            action,
            queue,
            count,
            detail,
        } = change;
        let detail = text::shorten(&detail, MAX_DETAIL_LENGTH);
        // Version 7 ids keep the order of entries within one millisecond.
        let insert = sql!(
            "INSERT INTO wharfage_audit VALUES ($1, $2, $3, $4, $5, $6, $7)",
            uuid::Uuid::now_v7().simple().to_string(),
            now_ms(),
            &*actor,
            &*action,
            queue.as_deref(),
            count as i64,
            &*detail,
        );
        let stored = self.db.execute([insert]).await.is_ok();
        tracing::info!(actor, action, queue, count, detail, stored, "audit");
        stored
    }

    /// Lists changes with their times, newest first.
    pub async fn changes(
        &self,
        queue: Option<&str>,
        page: Page,
    ) -> Result<Vec<(i64, Change)>, StoreError> {
        let select = sql!("SELECT at, actor, action, queue, count, detail FROM wharfage_audit")
            .append_if("WHERE queue = ?", queue)
            .append("ORDER BY at DESC, id DESC");
        let rows = self.db.read(page.apply(select)).await?;
        rows.convert(|row| Ok((row.get("at")?, Change::read(row)?)))
    }
}
