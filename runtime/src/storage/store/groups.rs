//! Listing the catalogue's failure groups. A group is the letters that failed in the same way.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Entry, Filter, Order, Page, Store, StoreError};
use crate::{letters::group, model::HOUR_MS, storage::driver::sql};

/// How many hours [`Group::hourly`] covers.
const HOURS: usize = 24;
/// A group's reasons are counted over this many of its latest letters.
const MAX_SAMPLED_LETTERS: u32 = 200;

/// A summary of one failure group.
pub struct Group {
    pub id: String,
    pub count: i64,
    pub first_failed_at: i64,
    pub latest: Entry,
    /// How many of the group's letters failed in each of the last hours, ending with this hour.
    pub hourly: [i64; HOURS],
    /// The patterns of its latest letters' reasons, with the most common first. A group with a code
    /// can have many.
    pub reasons: Vec<(String, u64)>,
}

impl Store {
    /// Lists the groups of the matching letters, largest first.
    pub async fn groups(
        &self,
        filter: &Filter,
        page: Page,
        now: i64,
    ) -> Result<Vec<Group>, StoreError> {
        let select = self
            .count_query("failure_group,", filter)
            .append("GROUP BY failure_group ORDER BY total DESC, failure_group");
        let rows = self.db.read(page.apply(select)).await?;
        let counts: Vec<(String, i64)> =
            rows.convert(|row| Ok((row.get("failure_group")?, row.get("total")?)))?;

        let mut groups = Vec::new();
        for (id, count) in counts {
            let members = Filter {
                group: Some(id.clone()),
                ..filter.clone()
            };
            let mut newest = self
                .letters(&members, Order::Newest, Page::first(1))
                .await?;
            // The group's letters may have been removed since they were counted.
            let Some(latest) = newest.pop() else {
                continue;
            };
            let oldest = self.outlines(&members, Page::first(1)).await?;
            groups.push(Group {
                id,
                count,
                first_failed_at: oldest.first().map_or(0, |letter| letter.failed_at),
                reasons: self.count_reasons(&members).await?,
                latest: latest.entry,
                hourly: self.count_hourly(members, now).await?,
            });
        }
        Ok(groups)
    }

    pub async fn count_groups(&self, filter: &Filter) -> Result<i64, StoreError> {
        let count = "SELECT COUNT(DISTINCT failure_group) AS total";
        let select = if filter.selects_whole_groups() {
            filter.append_groups(sql!(count, &*filter.queue))
        } else {
            self.filtered(&format!("{count} FROM wharfage_letters"), filter)
        };
        self.read_total(select).await
    }

    async fn count_reasons(&self, filter: &Filter) -> Result<Vec<(String, u64)>, StoreError> {
        let select = self
            .filtered("SELECT reason FROM wharfage_letters", filter)
            .append("ORDER BY failed_at DESC, id DESC");
        let select = Page::first(MAX_SAMPLED_LETTERS).apply(select);
        let mut counts = BTreeMap::new();
        for reason in self.db.read(select).await?.column::<String>("reason")? {
            *counts.entry(group::pattern(&reason)).or_default() += 1;
        }
        let mut reasons: Vec<_> = counts.into_iter().collect();
        reasons.sort_by_key(|(_, count)| Reverse(*count));
        Ok(reasons)
    }

    async fn count_hourly(&self, mut filter: Filter, now: i64) -> Result<[i64; HOURS], StoreError> {
        let earliest = now - HOURS as i64 * HOUR_MS + 1;
        filter.since = filter.since.max(Some(earliest));
        let start = "WITH recent AS (SELECT failed_at FROM wharfage_letters";
        let end = format!(
            ") SELECT (? - failed_at) / {HOUR_MS} AS hours_ago, COUNT(*) AS total
             FROM recent GROUP BY 1"
        );
        let select = self.filtered(start, &filter).append_with(&end, now);
        let rows = self.db.read(select).await?;
        let counts: Vec<(i64, i64)> =
            rows.convert(|row| Ok((row.get("hours_ago")?, row.get("total")?)))?;

        let mut hourly = [0; HOURS];
        for (hours_ago, count) in counts {
            // A failure time in the future counts towards this hour.
            let hours_ago = hours_ago.clamp(0, HOURS as i64 - 1) as usize;
            hourly[HOURS - 1 - hours_ago] += count;
        }
        Ok(hourly)
    }
}
