//! The audit log: who changed what, how much of it, and when.

use super::{Page, Store, StoreError};
use crate::{
    model::{now_ms, text},
    storage::driver::sql,
};

const LONGEST_DETAIL: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub actor: String,
    pub action: String,
    pub queue: Option<String>,
    pub count: u64,
    pub detail: String,
}

impl Store {
    /// The change has happened, so this cannot refuse it. The host's log has it even if the store is down.
    /// Returns whether it was stored.
    pub async fn audit(&self, change: Change) -> bool {
        let Change {
            actor,
            action,
            queue,
            count,
            detail,
        } = change;
        let detail = text::shorten(&detail, LONGEST_DETAIL);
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

    /// Newest first, each with its time.
    pub async fn changes(
        &self,
        queue: Option<&str>,
        page: Page,
    ) -> Result<Vec<(i64, Change)>, StoreError> {
        let select = sql!("SELECT at, actor, action, queue, count, detail FROM wharfage_audit")
            .and("WHERE queue = ?", queue);
        let rows = self
            .db
            .query(page.of(select.then("ORDER BY at DESC, id DESC")))
            .await?;
        let read = |mut row: crate::storage::driver::Row| {
            (
                row.int(),
                Change {
                    actor: row.text(),
                    action: row.text(),
                    queue: row.optional_text(),
                    count: row.int() as u64,
                    detail: row.text(),
                },
            )
        };
        Ok(rows.into_iter().map(read).collect())
    }
}
