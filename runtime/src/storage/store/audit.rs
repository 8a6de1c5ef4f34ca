//! The audit log: who changed what, how much of it, and when.

use super::{Page, Store, StoreError, Subject, SubjectFilter, subjects, text_search::with_words};
use crate::{
    model::{now_ms, text},
    storage::driver::{Row, sql},
};

const MAX_DETAIL_LENGTH: usize = 4096;

/// One entry of the audit log.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    pub actor: String,
    pub action: String,
    pub queue: Option<String>,
    /// How many things the action changed.
    pub count: u64,
    pub detail: String,
    /// The change in words, with names in place of ids. It is empty if the action and the count
    /// say it all.
    pub summary: String,
    pub about: Vec<Subject>,
}

/// Selects the changes that match every field that is set.
#[derive(Default)]
pub struct AuditFilter {
    pub queue: Option<String>,
    pub subject: SubjectFilter,
    /// Words to find in the actor, action, summary or detail.
    pub text: Option<String>,
}

impl Change {
    fn read(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            actor: row.get("actor")?,
            action: row.get("action")?,
            queue: row.get("queue")?,
            count: row.get("count")?,
            detail: row.get("detail")?,
            summary: row.get("summary")?,
            about: row.json("about", "a list of subjects")?,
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
            summary,
            about,
        } = change;
        let detail = text::shorten(&detail, MAX_DETAIL_LENGTH);
        // Version 7 ids keep the order of entries within one millisecond.
        let id = uuid::Uuid::now_v7().simple().to_string();
        let insert = sql!(
            "INSERT INTO wharfage_audit VALUES ($1, $2, $3, $4, $5, $6, $7)",
            &*id,
            now_ms(),
            &*actor,
            &*action,
            queue.as_deref(),
            count as i64,
            &*detail,
        );
        let insert_subjects = sql!(
            "INSERT INTO wharfage_audit_subjects VALUES ($1, $2, $3)",
            id,
            text::shorten(&summary, MAX_DETAIL_LENGTH),
            subjects::to_json(&about),
        );
        let stored = self.db.execute([insert, insert_subjects]).await.is_ok();
        tracing::info!(actor, action, queue, count, detail, stored, "audit");
        stored
    }

    /// Lists changes with their times, newest first.
    pub async fn changes(
        &self,
        filter: &AuditFilter,
        page: Page,
    ) -> Result<Vec<(i64, Change)>, StoreError> {
        let select = sql!(
            "SELECT at, actor, action, queue, count, detail, COALESCE(summary, '') AS summary,
                 COALESCE(about, '[]') AS about
             FROM wharfage_audit LEFT JOIN wharfage_audit_subjects ON entry = id WHERE true"
        )
        .append_if("AND queue = ?", filter.queue.as_deref());
        let select = self.with_subject(select, &filter.subject, "at");
        let columns = ["actor", "action", "summary", "detail"];
        let select = with_words(select, &columns, filter.text.as_deref())
            .append("ORDER BY at DESC, id DESC");
        let rows = self.db.read(page.apply(select)).await?;
        rows.convert(|row| Ok((row.get("at")?, Change::read(row)?)))
    }
}
