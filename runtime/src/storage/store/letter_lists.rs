//! Listing, counting and searching the catalogue. Letters are ordered by failure time, and then id.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::{Entry, Filter, Page, Store, StoreError, entry::COLUMNS};
use crate::{
    model::{search::SearchMode, text},
    storage::driver::{Row, Statement, sql},
};

/// Pairs each letter of the table `page` with the letter before it on that page.
///
/// SQLite ends an index range at an id only if the id is not a bare column, hence `id || ''`.
/// Otherwise it reads on through every letter that has the same time.
const WITH_PREVIOUS: &str = "
    SELECT failed_at AS this_at, id || '' AS this_id,
        LAG(failed_at) OVER earlier AS previous_at, LAG(id) OVER earlier AS previous_id,
        failed_at - LAG(failed_at) OVER earlier < 256 AS is_near
    FROM page WINDOW earlier AS (ORDER BY failed_at, id)";

/// Two columns that give a letter's position in its queue, for each row of [`WITH_PREVIOUS`].
///
/// `wharfage_spans` counts the letters in each span of 65,536 ms and of 256 ms. The `distance` from
/// the start of the queue is the sum of the earlier spans, plus the earlier letters of the letter's
/// own span. If the letter failed soon after the previous one, counting from that letter is
/// quicker, and `is_relative` says so.
const POSITION: &str = "
    CASE WHEN is_near THEN 1 ELSE 0 END AS is_relative,
    CAST(CASE WHEN is_near THEN
        (SELECT COUNT(*) FROM wharfage_letters WHERE queue = $1
            AND (failed_at, id) > (previous_at, previous_id)
            AND (failed_at, id) <= (this_at, this_id))
    ELSE
        (SELECT COALESCE(SUM(letters), 0) FROM wharfage_spans WHERE queue = $1 AND width = 65536
            AND span < this_at / 65536)
        + (SELECT COALESCE(SUM(letters), 0) FROM wharfage_spans WHERE queue = $1 AND width = 256
            AND span >= this_at / 65536 * 256 AND span < this_at / 256)
        + (SELECT COUNT(*) FROM wharfage_letters WHERE queue = $1
            AND failed_at >= this_at / 256 * 256 AND (failed_at, id) < (this_at, this_id))
    END AS BIGINT) AS distance";

/// A search's text is common if more than one letter in this many has it.
const COMMON_TEXT_RATIO: i64 = 10;
/// Reading this many letters in order is quicker than asking the search index, however few match.
const MAX_LETTERS_ALWAYS_READ: i64 = 100;
/// How many letters one query reads in a search by header.
const HEADER_SEARCH_BATCH: u32 = 500;

/// A letter in a list.
pub struct ListedLetter {
    /// The letter's place among all of its queue's letters, from 0.
    pub position: i64,
    pub entry: Entry,
}

/// The few facts about a letter that `dlq process` decides by.
#[derive(Clone)]
pub struct Outline {
    pub id: String,
    pub category: String,
    pub failed_at: i64,
    pub auto_retried: bool,
    pub body_hash: String,
}

/// Which letters come first in a list.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Oldest,
    Newest,
}

/// How many letters a search has found, and the failure times of the first and the last.
struct Matches {
    total: i64,
    since: Option<i64>,
    until: Option<i64>,
}

/// A letter in a search by header.
struct HeaderCandidate {
    failed_at: i64,
    id: String,
    /// The values stay unparsed, because a producer can nest them deeper than the parser allows.
    headers: HashMap<String, Box<RawValue>>,
}

impl Outline {
    fn read(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            id: row.get("id")?,
            category: row.get("category")?,
            failed_at: row.get("failed_at")?,
            auto_retried: row.get("auto_retried")?,
            body_hash: row.get("body_hash")?,
        })
    }
}

impl Matches {
    fn read(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            total: row.get("total")?,
            since: row.get("first_at")?,
            until: row.get("last_at")?,
        })
    }
}

impl HeaderCandidate {
    fn read(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            failed_at: row.get("failed_at")?,
            id: row.get("id")?,
            headers: row.json("headers", "a JSON object")?,
        })
    }

    fn has_header(&self, name: &str, value: &str) -> bool {
        let Some(raw) = self.headers.get(name) else {
            return false;
        };
        serde_json::from_str::<serde_json::Value>(raw.get())
            .is_ok_and(|found| text::of_json(&found) == value)
    }
}

impl Store {
    /// Builds a query for `columns`, followed by the count of the matching letters as `total`.
    /// `columns` must be empty or end in a comma.
    pub(super) fn count_query(&self, columns: &str, filter: &Filter) -> Statement {
        if filter.selects_whole_groups() {
            let start =
                format!("SELECT {columns} CAST(COALESCE(SUM(letters), 0) AS BIGINT) AS total");
            filter.append_groups(sql!(start, &*filter.queue))
        } else {
            let start = format!("SELECT {columns} COUNT(*) AS total FROM wharfage_letters");
            self.filtered(&start, filter)
        }
    }

    pub async fn count_letters(&self, filter: &Filter) -> Result<i64, StoreError> {
        self.read_total(self.count_query("", filter)).await
    }

    /// Makes a search with several words look for each word, unless a letter has them as a phrase.
    pub async fn choose_search_mode(&self, filter: &mut Filter) -> Result<(), StoreError> {
        if self.has_sampled_match(filter).await? {
            return Ok(());
        }
        let select = self.filtered("SELECT id FROM wharfage_letters", filter);
        let rows = self.db.read(Page::first(1).apply(select)).await?;
        if rows.first::<String>("id")?.is_none() {
            filter.search_mode = SearchMode::Words;
        }
        Ok(())
    }

    pub(super) async fn read_total(&self, select: Statement) -> Result<i64, StoreError> {
        let total: Option<i64> = self.db.read(select).await?.first("total")?;
        Ok(total.unwrap_or(0))
    }

    /// Returns how many letters match, and one page of them.
    pub async fn page_of_letters(
        &self,
        mut filter: Filter,
        order: Order,
        page: Page,
    ) -> Result<(i64, Vec<ListedLetter>), StoreError> {
        let total = if filter.text.is_some() {
            self.count_and_narrow(&mut filter).await?
        } else {
            self.count_letters(&filter).await?
        };
        if total == 0 {
            return Ok((0, Vec::new()));
        }
        Ok((total, self.letters(&filter, order, page).await?))
    }

    /// Counts a search's matches, and narrows the filter to the period in which they failed.
    ///
    /// It also tells the filter whether the period has few letters, or many of them match. If so,
    /// reading them in order finds a page sooner than asking the search index again.
    async fn count_and_narrow(&self, filter: &mut Filter) -> Result<i64, StoreError> {
        let columns = "MIN(failed_at) AS first_at, MAX(failed_at) AS last_at,";
        let rows = self.db.read(self.count_query(columns, filter)).await?;
        let found = rows.convert(Matches::read)?.pop();
        let Some(matches) = found.filter(|matches| matches.total > 0) else {
            return Ok(0);
        };
        filter.since = matches.since;
        filter.until = matches.until;

        let period = Filter {
            since: matches.since,
            until: matches.until,
            ..Filter::all(&filter.queue)
        };
        let limit = MAX_LETTERS_ALWAYS_READ.max(COMMON_TEXT_RATIO * matches.total);
        let start = "SELECT COUNT(*) AS total FROM (SELECT 1 FROM wharfage_letters";
        let count_period = self
            .filtered(start, &period)
            .append_with("LIMIT ?) AS around", limit);
        filter.is_text_common = self.read_total(count_period).await? < limit;
        Ok(matches.total)
    }

    /// Lists one page of the matching letters, each with its position in the whole queue.
    pub async fn letters(
        &self,
        filter: &Filter,
        order: Order,
        page: Page,
    ) -> Result<Vec<ListedLetter>, StoreError> {
        let order_by = match order {
            Order::Oldest => "ORDER BY failed_at ASC, id ASC",
            Order::Newest => "ORDER BY failed_at DESC, id DESC",
        };
        let start = "WITH page AS (SELECT failed_at, id FROM wharfage_letters";
        let with_page = page.apply(self.filtered(start, filter).append(order_by));
        let select = with_page.append(&format!(
            ") SELECT {POSITION}, {COLUMNS}
             FROM ({WITH_PREVIOUS}) AS paired CROSS JOIN wharfage_letters
             WHERE queue = $1 AND id = this_id ORDER BY this_at, this_id"
        ));
        let rows = self.db.read(select).await?;

        let mut position = 0;
        let mut listed = rows.convert(|row| {
            let distance: i64 = row.get("distance")?;
            if row.get::<bool>("is_relative")? {
                position += distance;
            } else {
                position = distance;
            }
            let entry = Entry::read(row)?;
            Ok(ListedLetter { position, entry })
        })?;
        if order == Order::Newest {
            listed.reverse();
        }
        Ok(listed)
    }

    /// Lists the outlines of the matching letters, oldest first.
    pub async fn outlines(&self, filter: &Filter, page: Page) -> Result<Vec<Outline>, StoreError> {
        let start = "SELECT id, category, failed_at, auto_retried, body_hash FROM wharfage_letters";
        let select = self
            .filtered(start, filter)
            .append("ORDER BY failed_at, id");
        let rows = self.db.read(page.apply(select)).await?;
        rows.convert(Outline::read)
    }

    /// Returns the ids of up to `limit` letters, oldest first, whose header `name` reads as
    /// `value`.
    pub async fn letters_with_header(
        &self,
        filter: &Filter,
        name: &str,
        value: &str,
        limit: usize,
    ) -> Result<Vec<String>, StoreError> {
        let mut ids = Vec::new();
        let mut after_time = i64::MIN;
        let mut after_id = String::new();
        while ids.len() < limit {
            let select = self
                .filtered(
                    "SELECT failed_at, id, headers FROM wharfage_letters",
                    filter,
                )
                .append_with("AND (failed_at, id) > (?,", after_time)
                .append_with("?)", after_id.as_str())
                .append("ORDER BY failed_at, id");
            let select = Page::first(HEADER_SEARCH_BATCH).apply(select);
            let candidates = self.db.read(select).await?.convert(HeaderCandidate::read)?;
            if candidates.is_empty() {
                break;
            }
            for candidate in candidates {
                if candidate.has_header(name, value) {
                    ids.push(candidate.id.clone());
                }
                after_time = candidate.failed_at;
                after_id = candidate.id;
            }
        }
        ids.truncate(limit);
        Ok(ids)
    }

    /// Counts the matching letters by category, largest first.
    pub async fn categories(&self, filter: &Filter) -> Result<Vec<(String, i64)>, StoreError> {
        let select = self
            .count_query("category,", filter)
            .append("GROUP BY category ORDER BY total DESC, category");
        let rows = self.db.read(select).await?;
        rows.convert(|row| Ok((row.get("category")?, row.get("total")?)))
    }
}
