//! The periods in which a queue's history is incomplete.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::storage::{
    driver::sql,
    store::{Page, Store, StoreError},
};

/// A worker that has not written for this long has stopped without warning, or cannot reach the
/// store.
const SILENT_AFTER_MS: i64 = 30_000;

const UPSERT: &str = "INSERT INTO wharfage_gaps VALUES ($1, $2, $3, $4, $5, $6)
    ON CONFLICT (queue, id) DO UPDATE SET began_at = $3, ended_at = $4, dropped = $5, cause = $6";

/// A period in which events of a queue's tasks were lost, or may have been.
#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub id: String,
    pub queue: String,
    pub since: i64,
    pub until: i64,
    /// How many events were lost, if that is known.
    pub dropped: Option<u64>,
    pub cause: GapCause,
}

/// Why history has a gap.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum GapCause {
    StoreUnavailable,
    StoreTooSlow,
    HostStopped,
}

impl Store {
    /// Adds each gap, or extends it.
    pub async fn set_gaps(&self, gaps: &[Gap]) -> Result<(), StoreError> {
        let upserts = gaps.iter().map(|gap| {
            sql!(
                UPSERT,
                &*gap.id,
                &*gap.queue,
                gap.since,
                gap.until,
                gap.dropped.map(|dropped| dropped as i64),
                <&str>::from(gap.cause),
            )
        });
        self.db.execute(upserts.collect::<Vec<_>>()).await.map(drop)
    }

    /// Notes that the process `writer` has stored all of its history of these queues up to `now`.
    /// It also makes a gap of the time since any other process fell silent.
    pub async fn note_writer(
        &self,
        writer: &str,
        queues: &[&str],
        now: i64,
    ) -> Result<(), StoreError> {
        let cause = <&str>::from(GapCause::HostStopped);
        let mut statements = vec![sql!("DELETE FROM wharfage_gaps WHERE id = $1", writer)];
        for queue in queues {
            let insert = "INSERT INTO wharfage_gaps VALUES ($1, $2, $3, NULL, NULL, $4)";
            statements.push(sql!(insert, writer, *queue, now, cause));
        }
        self.db.execute(statements).await?;
        let end_silent = sql!(
            "UPDATE wharfage_gaps SET ended_at = $1 WHERE ended_at IS NULL AND began_at < $2",
            now,
            now - SILENT_AFTER_MS,
        );
        self.db.execute([end_silent]).await.map(drop)
    }

    /// Lists the latest `limit` gaps that overlap a period, newest first.
    pub async fn gaps(
        &self,
        queue: &str,
        since: Option<i64>,
        until: Option<i64>,
        limit: u32,
    ) -> Result<Vec<Gap>, StoreError> {
        let select = "SELECT id, began_at, ended_at, dropped, cause FROM wharfage_gaps
            WHERE queue = $1 AND ended_at IS NOT NULL";
        let select = sql!(select, queue)
            .append_if("AND ended_at >= ?", since)
            .append_if("AND began_at <= ?", until)
            .append("ORDER BY began_at DESC, id");
        let rows = self.db.read(Page::first(limit).apply(select)).await?;
        rows.convert(|row| {
            Ok(Gap {
                id: row.get("id")?,
                queue: queue.to_owned(),
                since: row.get("began_at")?,
                until: row.get("ended_at")?,
                dropped: row.get("dropped")?,
                cause: row.parse("cause", "the cause of a gap")?,
            })
        })
    }
}
