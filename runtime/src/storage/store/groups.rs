//! The catalogue's failure groups.

use super::{Entry, Filter, Order, Page, Store, StoreError};

const HOUR: i64 = 3_600_000;
const HOURS: usize = 24;

pub struct Group {
    pub id: String,
    pub count: i64,
    pub first_failed_at: i64,
    pub latest: Entry,
    /// How many of its letters failed in each of the last hours, the latest last.
    pub hourly: [i64; HOURS],
}

impl Store {
    /// Of the letters that `filter` takes, largest first.
    pub async fn groups(
        &self,
        filter: &Filter,
        page: Page,
        now: i64,
    ) -> Result<Vec<Group>, StoreError> {
        let counts = self
            .counting("failure_group,", filter)
            .then("GROUP BY 1 ORDER BY 2 DESC, 1");
        let mut groups = Vec::new();
        for mut row in self.db.query(page.of(counts)).await? {
            let (id, count) = (row.text(), row.int());
            let own = Filter {
                group: Some(id.clone()),
                ..filter.clone()
            };
            let Some(latest) = self
                .letters(&own, Order::Newest, Page::first(1))
                .await?
                .pop()
            else {
                continue;
            };
            let first_failed_at = self
                .outlines(&own, Page::first(1))
                .await?
                .pop()
                .map_or(0, |first| first.failed_at);
            groups.push(Group {
                id,
                count,
                first_failed_at,
                latest: latest.entry,
                hourly: self.hourly(own, now).await?,
            });
        }
        Ok(groups)
    }

    async fn hourly(&self, filter: Filter, now: i64) -> Result<[i64; HOURS], StoreError> {
        let filter = Filter {
            since: filter.since.max(Some(now - HOURS as i64 * HOUR + 1)),
            ..filter
        };
        let recent = self.filtered(
            "WITH recent AS (SELECT failed_at FROM wharfage_letters",
            &filter,
        );
        let select = recent.and(
            &format!(") SELECT (? - failed_at) / {HOUR}, COUNT(*) FROM recent GROUP BY 1"),
            Some(now),
        );
        let mut hourly = [0; HOURS];
        for mut row in self.db.query(select).await? {
            let (ago, count) = (row.int().clamp(0, HOURS as i64 - 1), row.int());
            hourly[HOURS - 1 - ago as usize] += count;
        }
        Ok(hourly)
    }
}
