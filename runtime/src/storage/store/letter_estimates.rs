//! Estimating how many letters a search matches, from a sample of a deep queue.
//!
//! A letter's id is random or a hash, in hexadecimal. The letters with the lowest ids are therefore
//! a fair sample, however the failures are spread in time. The sample is taken from the failure
//! groups that the filter selects, and is scaled by those groups' running counts. Another partner's
//! letters thus have no effect on a partner's estimate.

use super::{Filter, ListedLetter, Order, Page, Store, StoreError};
use crate::storage::driver::{Row, Statement, sql};

/// A search among this many letters or fewer is always counted exactly.
const MAX_ALWAYS_COUNTED: i64 = 1000;
/// How many letters a sample has on average.
const SAMPLE_SIZE: usize = 500;
/// Chance all but never takes a sample's size this far from the average. Identical letters can,
/// because their ids start alike. Such a sample is not fair.
const SAMPLE_SIZE_TOLERANCE: usize = 100;
/// Fewer matches than this in a sample give too rough an estimate.
const MIN_SAMPLED_MATCHES: usize = 50;
/// A page's period takes in this many more sampled matches than the page is expected to need.
const SPARE_SAMPLED_MATCHES: usize = 3;
/// Groups that have at least one in this many of the queue's letters are sampled in order of id.
const LARGE_SHARE_RATIO: i64 = 4;
/// This is SQLite's name for the index on the queue and the id.
const PRIMARY_KEY_INDEX: &str = "sqlite_autoindex_wharfage_letters_1";

/// How many letters match a filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Total {
    Exact(i64),
    /// More letters follow the page, and this number is large enough to show that.
    Estimate(i64),
}

/// The letters that a sample is taken from, which are those of the filter's failure groups.
struct Population {
    letters: i64,
    /// The index by which SQLite finds the sample soonest. It has no effect on the result.
    index: &'static str,
}

/// A fair sample in which a search has many matches.
struct Sample {
    /// The sampled letters, in the order of the list.
    letters: Vec<SampledLetter>,
    /// How many letters the sample stands for.
    population: i64,
}

struct SampledLetter {
    failed_at: i64,
    is_match: bool,
}

impl SampledLetter {
    fn read(row: &mut Row) -> Result<Self, StoreError> {
        Ok(Self {
            failed_at: row.get("failed_at")?,
            is_match: row.get("is_match")?,
        })
    }
}

impl Sample {
    fn matches(&self) -> impl Iterator<Item = &SampledLetter> {
        self.letters.iter().filter(|letter| letter.is_match)
    }

    fn estimate(&self) -> i64 {
        self.population * self.matches().count() as i64 / self.letters.len() as i64
    }

    /// Returns how many sampled matches are expected among the list's first `count` letters.
    fn matches_among_first(&self, count: i64) -> usize {
        (count * self.letters.len() as i64 / self.population) as usize
    }

    /// Whether reading in order finds the list's first `count` letters sooner than the search index
    /// does. The index leads to every match, and reading in order passes every miss on the way.
    fn is_quicker_in_order(&self, filter: &Filter, count: i64) -> bool {
        let mut matches_to_pass = self.matches_among_first(count);
        let mut misses = 0;
        for letter in &self.letters {
            if letter.is_match {
                if matches_to_pass == 0 {
                    break;
                }
                matches_to_pass -= 1;
            } else if filter.is_in_period(letter.failed_at) {
                misses += 1;
            }
        }
        misses <= self.matches().count()
    }

    /// Returns a failure time that the list's first `count` letters very likely do not go beyond.
    fn likely_end(&self, count: i64) -> Option<i64> {
        let index = 2 * self.matches_among_first(count) + SPARE_SAMPLED_MATCHES;
        self.matches().nth(index).map(|letter| letter.failed_at)
    }
}

impl Store {
    /// Returns the same letters as [`Store::page_of_letters`]. The total is an estimate if a search
    /// matches a large share of a deep queue, and the page is not the last.
    pub async fn page_with_estimate(
        &self,
        filter: Filter,
        order: Order,
        page: Page,
    ) -> Result<(Total, Vec<ListedLetter>), StoreError> {
        if let Some(sample) = self.sample(&filter, order).await? {
            // One more letter shows whether the page is the last.
            let longer_page = Page {
                limit: page.limit.saturating_add(1),
                ..page
            };
            let mut letters = self
                .letters_guided_by(&sample, filter.clone(), order, longer_page)
                .await?;
            let proven = i64::from(page.offset) + letters.len() as i64;
            if letters.len() > page.limit as usize {
                letters.pop();
                return Ok((Total::Estimate(sample.estimate().max(proven)), letters));
            }
            // An empty page lies beyond the end, and does not show where the end is.
            if !letters.is_empty() {
                return Ok((Total::Exact(proven), letters));
            }
        }
        let (total, letters) = self.page_of_letters(filter, order, page).await?;
        Ok((Total::Exact(total), letters))
    }

    /// Whether a deep queue's sample has a match. It stops at the first, whereas the search index
    /// lists all of its candidates before any is read.
    pub(super) async fn has_sampled_match(&self, filter: &Filter) -> Result<bool, StoreError> {
        let Some(population) = self.population(filter).await? else {
            return Ok(false);
        };
        let select = self
            .sample_query("SELECT is_match FROM (", filter, &population)
            .append(") AS sampled WHERE is_match = 1 LIMIT 1");
        let rows = self.db.read(select).await?;
        Ok(rows.first::<bool>("is_match")?.is_some())
    }

    /// Takes a sample, unless the matches should be counted exactly.
    async fn sample(&self, filter: &Filter, order: Order) -> Result<Option<Sample>, StoreError> {
        let Some(population) = self.population(filter).await? else {
            return Ok(None);
        };
        let select = self.sample_query("", filter, &population);
        let mut letters = self.db.read(select).await?.convert(SampledLetter::read)?;
        letters.sort_by_key(|letter| letter.failed_at);
        if order == Order::Newest {
            letters.reverse();
        }
        let is_fair = letters.len().abs_diff(SAMPLE_SIZE) < SAMPLE_SIZE_TOLERANCE;
        let sample = Sample {
            letters,
            population: population.letters,
        };
        let has_many_matches = sample.matches().count() >= MIN_SAMPLED_MATCHES;
        Ok((is_fair && has_many_matches).then_some(sample))
    }

    /// Returns what to sample, if the filter is a search among many letters.
    async fn population(&self, filter: &Filter) -> Result<Option<Population>, StoreError> {
        if !filter.is_search() {
            return Ok(None);
        }
        let letters = self.count_letters(&filter.whole_groups()).await?;
        if letters <= MAX_ALWAYS_COUNTED {
            return Ok(None);
        }
        // In order of id, the letters of other groups are read and passed over. By group, no other
        // letter is read, but every index entry of the groups is.
        let is_small_share = self.db.is_sqlite()
            && filter.is_by_group()
            && letters * LARGE_SHARE_RATIO
                < self.count_letters(&Filter::all(&filter.queue)).await?;
        let index = if is_small_share {
            "wharfage_letters_by_group"
        } else {
            PRIMARY_KEY_INDEX
        };
        Ok(Some(Population { letters, index }))
    }

    /// Builds a statement from `start`, and a query for the `failed_at` and `is_match` of each
    /// sampled letter. The search is not in the `WHERE` clause, so no search index is asked.
    fn sample_query(&self, start: &str, filter: &Filter, population: &Population) -> Statement {
        // The ids below this bound are the share of all possible ids that the sample should have.
        let id_bound = format!("{:08x}", ((SAMPLE_SIZE as i64) << 32) / population.letters);
        let hint = self.index_hint(population.index);

        let text = format!("{start} SELECT failed_at, CAST(CASE WHEN TRUE");
        let select = self
            .with_letter_conditions(sql!(text, &*filter.queue), filter)
            .append("THEN 1 ELSE 0 END AS BIGINT) AS is_match")
            .append(&format!("FROM wharfage_letters {hint} WHERE queue = $1"));
        filter
            .append_group_condition(select)
            .append_with("AND id < ?", id_bound)
            .append_with("LIMIT ?", (SAMPLE_SIZE + SAMPLE_SIZE_TOLERANCE) as i64)
    }

    /// Lists the same letters as [`Store::letters`], in the way that the sample says is quickest.
    async fn letters_guided_by(
        &self,
        sample: &Sample,
        mut filter: Filter,
        order: Order,
        page: Page,
    ) -> Result<Vec<ListedLetter>, StoreError> {
        let count = i64::from(page.offset) + i64::from(page.limit);
        filter.is_text_common = sample.is_quicker_in_order(&filter, count);

        // A shorter period keeps the query from reading all of a group that has no match. Only the
        // far end of the list is cut off, so a page that is full is also right.
        if let Some(end) = sample.likely_end(count) {
            let mut shortened = filter.clone();
            match order {
                Order::Oldest => shortened.until = Some(end),
                Order::Newest => shortened.since = Some(end),
            }
            let letters = self.letters(&shortened, order, page).await?;
            if letters.len() == page.limit as usize {
                return Ok(letters);
            }
        }
        self.letters(&filter, order, page).await
    }
}
