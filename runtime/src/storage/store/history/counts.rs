//! How many deliveries had each outcome, by minute, route and partner.

use serde::{Deserialize, Serialize};
use strum::VariantNames;
use utoipa::ToSchema;

use super::statements_for_rows;
use crate::{
    storage::{
        driver::{Param, sql},
        store::{Page, Store, StoreError, optional_name},
    },
    telemetry::metrics::DeliveryOutcome,
};

const ROWS_PER_TRANSACTION: usize = 2048;

/// A count for each [`DeliveryOutcome`], in the order of its cases. The table's columns have the
/// same names and order.
pub type OutcomeCounts = [u64; DeliveryOutcome::VARIANTS.len()];

/// The counts of one minute.
#[derive(Clone, Debug, PartialEq)]
pub struct MinuteCount {
    pub queue: String,
    /// When the minute began.
    pub at: i64,
    pub route: Option<String>,
    pub partner: Option<String>,
    pub counts: OutcomeCounts,
}

/// What a minute's counts are split by.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CountGrouping {
    Partner,
    Route,
}

/// Selects the counts of the minutes that begin from `since` to `until`.
pub struct CountFilter<'a> {
    pub queue: &'a str,
    pub since: i64,
    pub until: i64,
    pub partner: Option<&'a str>,
    pub route: Option<&'a str>,
    pub by: Option<CountGrouping>,
}

impl Store {
    /// Stores the totals that the process `writer` has reached, in place of its earlier totals.
    pub async fn set_counts(&self, writer: &str, totals: &[MinuteCount]) -> Result<(), StoreError> {
        let assign = |outcome| format!("{outcome} = excluded.{outcome}");
        let assignments: Vec<_> = DeliveryOutcome::VARIANTS.iter().map(assign).collect();
        let replace = format!(
            "ON CONFLICT (queue, minute_at, route, partner, writer) DO UPDATE SET {}",
            assignments.join(", ")
        );
        for batch in totals.chunks(ROWS_PER_TRANSACTION) {
            let rows = batch.iter().map(|minute| count_params(writer, minute));
            let upserts =
                statements_for_rows("INSERT INTO wharfage_counts", rows.collect(), &replace);
            self.db.execute(upserts).await?;
        }
        Ok(())
    }

    /// Returns whether any delivery of this partner is counted on the queue.
    pub async fn has_counts(&self, queue: &str, partner: &str) -> Result<bool, StoreError> {
        let select =
            "SELECT minute_at FROM wharfage_counts WHERE partner = $1 AND queue = $2 LIMIT 1";
        let rows = self.db.read(sql!(select, partner, queue)).await?;
        Ok(rows.first::<i64>("minute_at")?.is_some())
    }

    /// Returns up to `limit` sums over all processes, oldest first. A minute in which nothing
    /// happened is left out.
    pub async fn counts(
        &self,
        filter: &CountFilter<'_>,
        limit: u32,
    ) -> Result<Vec<MinuteCount>, StoreError> {
        let sum = |outcome| format!("CAST(SUM({outcome}) AS BIGINT) AS {outcome}");
        let sums: Vec<_> = DeliveryOutcome::VARIANTS.iter().map(sum).collect();
        let groups = match filter.by {
            None => "minute_at",
            Some(CountGrouping::Partner) => "minute_at, partner",
            Some(CountGrouping::Route) => "minute_at, route",
        };
        let text = format!(
            "SELECT {groups}, {} FROM wharfage_counts
             WHERE queue = $1 AND minute_at >= $2 AND minute_at <= $3",
            sums.join(", ")
        );
        let select = sql!(text, filter.queue, filter.since, filter.until)
            .search()
            .append_if("AND partner = ?", filter.partner)
            .append_if("AND route = ?", filter.route)
            .append(&format!("GROUP BY {groups} ORDER BY {groups}"));
        let rows = self.db.read(Page::first(limit).apply(select)).await?;
        rows.convert(|row| {
            let mut minute = MinuteCount {
                queue: filter.queue.to_owned(),
                at: row.get("minute_at")?,
                route: None,
                partner: None,
                counts: OutcomeCounts::default(),
            };
            match filter.by {
                None => {}
                Some(CountGrouping::Partner) => minute.partner = optional_name(row, "partner")?,
                Some(CountGrouping::Route) => minute.route = optional_name(row, "route")?,
            }
            for (count, outcome) in minute.counts.iter_mut().zip(DeliveryOutcome::VARIANTS) {
                *count = row.get(outcome)?;
            }
            Ok(minute)
        })
    }
}

fn count_params(
    writer: &str,
    minute: &MinuteCount,
) -> [Param; 5 + DeliveryOutcome::VARIANTS.len()] {
    std::array::from_fn(|column| match column {
        0 => minute.queue.as_str().into(),
        1 => minute.at.into(),
        2 => minute.route.as_deref().unwrap_or_default().into(),
        3 => minute.partner.as_deref().unwrap_or_default().into(),
        4 => writer.into(),
        _ => (minute.counts[column - 5] as i64).into(),
    })
}
