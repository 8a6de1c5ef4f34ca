//! Listing, counting and exporting trackers.

use std::collections::BTreeMap;

use super::{
    Page, State, Store, StoreError, Tracker, like_containing,
    trackers::{COLUMNS, read_state, status, to_json},
};
use crate::storage::driver::{Statement, sql};

const BY_ID: &str = "sqlite_autoindex_wharfage_trackers_1";
const BY_STATE: &str = "wharfage_trackers_by_state";
const BY_TIME: &str = "wharfage_trackers_by_time";
/// A queue with fewer trackers than this is small enough to be read whole and sorted.
pub(super) const SMALL_QUEUE: i64 = 10_000;

/// The second condition is [`status`] in SQL. The first adds nothing to its meaning, but lets the
/// database use [`BY_STATE`].
const HAS_STATUS: &str = "AND state IN (?, 'processing')
    AND CASE WHEN state = 'processing' AND stage IS NOT NULL THEN stage ELSE state END = ?";
/// Only a tracker that is processing has a lease. Saying so lets the database use [`BY_STATE`].
const IS_STUCK: &str = "AND state = 'processing' AND lease_until > 0 AND lease_until <= ?";

/// Selects the trackers that match every field that is set.
#[derive(Clone, Debug, Default)]
pub struct TrackerFilter {
    pub queue: Option<String>,
    pub partner: Option<String>,
    pub task_type: Option<String>,
    pub status: Option<String>,
    /// One of the key's values.
    pub key: Option<String>,
    pub id: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Selects trackers that last changed at or after this time.
    pub since: Option<i64>,
    /// Selects trackers that were created at or before this time.
    pub until: Option<i64>,
    /// Selects trackers whose lease had run out by this time.
    pub stuck_at: Option<i64>,
    /// Selects the ids after this one. The list is then in the order of ids, which does not change
    /// when trackers are updated.
    pub after: Option<String>,
}

impl Store {
    /// Lists trackers with their ids, the most recently updated first.
    pub async fn trackers(
        &self,
        filter: &TrackerFilter,
        page: Page,
    ) -> Result<Vec<(String, Tracker)>, StoreError> {
        let (index, order) = match filter.after {
            Some(_) => (BY_ID, "ORDER BY id"),
            None => (BY_TIME, "ORDER BY updated_at DESC, id"),
        };
        let index = self.unless_queue_is_small(index, filter).await?;
        let select = self.select_trackers(COLUMNS, index, filter).append(order);
        let rows = self.db.read(page.apply(select)).await?;
        rows.convert(|row| Ok((row.get("id")?, Tracker::read(row)?)))
    }

    /// Counts trackers by status. Every state is listed, even with a count of 0.
    pub async fn count_trackers(
        &self,
        filter: &TrackerFilter,
    ) -> Result<BTreeMap<String, i64>, StoreError> {
        let needs_other_columns = filter.partner.is_some()
            || filter.task_type.is_some()
            || filter.key.is_some()
            || !filter.labels.is_empty()
            || filter.since.is_some()
            || filter.until.is_some();
        let index = if needs_other_columns {
            self.unless_queue_is_small(BY_TIME, filter).await?
        } else {
            BY_STATE
        };
        // These groups are in the order of `BY_STATE`, so counting along that index needs no sort.
        let select = self
            .select_trackers("state, stage, COUNT(*) AS total", index, filter)
            .append("GROUP BY queue, state, stage");
        let groups = self.db.read(select).await?.convert(|row| {
            let stage: Option<String> = row.get("stage")?;
            let total: i64 = row.get("total")?;
            Ok((status(read_state(row)?, stage.as_deref()), total))
        })?;

        let mut counts = BTreeMap::new();
        for state in <State as strum::VariantNames>::VARIANTS {
            counts.insert(state.to_string(), 0);
        }
        for (status, total) in groups {
            *counts.entry(status).or_insert(0) += total;
        }
        Ok(counts)
    }

    /// Returns `index`, or [`BY_STATE`] if the filter names a small queue. Only that index starts
    /// with the queue, so the others would read every other queue's trackers to find its few.
    async fn unless_queue_is_small(
        &self,
        index: &'static str,
        filter: &TrackerFilter,
    ) -> Result<&'static str, StoreError> {
        let Some(queue) = filter.queue.as_deref().filter(|_| self.db.is_sqlite()) else {
            return Ok(index);
        };
        let text = format!(
            "SELECT COUNT(*) AS total FROM
             (SELECT 1 FROM wharfage_trackers INDEXED BY {BY_STATE} WHERE queue = $1 LIMIT $2)"
        );
        let rows = self.db.read(sql!(text, queue, SMALL_QUEUE)).await?;
        let totals: Vec<i64> = rows.column("total")?;
        let is_small = totals.iter().all(|total| *total < SMALL_QUEUE);
        Ok(if is_small { BY_STATE } else { index })
    }

    /// SQLite has no statistics to choose an index by, so the query names `sqlite_index`.
    fn select_trackers(
        &self,
        columns: &str,
        sqlite_index: &str,
        filter: &TrackerFilter,
    ) -> Statement {
        let hint = self.index_hint(filter.id.as_ref().map_or(sqlite_index, |_| BY_ID));
        let text = format!("SELECT {columns} FROM wharfage_trackers {hint} WHERE 1 = 1");
        let mut select = sql!(text).search();
        // SQLite's `LIKE` would ignore letter case.
        for (name, value) in &filter.labels {
            let entry = format!("{}:{}", to_json(name), to_json(value));
            select = select.append_with("AND replace(labels, ?, '') <> labels", entry);
        }
        let key_pattern = filter
            .key
            .as_ref()
            .map(|key| like_containing(&to_json(key)));
        select
            .append_if("AND id = ?", filter.id.as_deref())
            .append_if("AND updated_at >= ?", filter.since)
            .append_if("AND created_at <= ?", filter.until)
            .append_if("AND queue = ?", filter.queue.as_deref())
            .append_if("AND partner = ?", filter.partner.as_deref())
            .append_if("AND task_type = ?", filter.task_type.as_deref())
            .append_if(HAS_STATUS, filter.status.as_deref())
            .append_if("AND key_values LIKE ? ESCAPE '!'", key_pattern)
            .append_if(IS_STUCK, filter.stuck_at)
            .append_if("AND id > ?", filter.after.as_deref())
    }
}
