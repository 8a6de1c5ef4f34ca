//! The catalogue of dead letters, in order of failure time and then id.

use super::{Entry, Filter, Page, Store, StoreError, entry::COLUMNS};
use crate::storage::driver::{Row, Statement, sql};

/// Each of a page's letters, oldest first, with its position. One that failed soon after the letter before it has how far
/// on from that it is, since counting from there is quicker than summing spans.
const PLACED: &str = "
    SELECT CASE WHEN is_near THEN 1 ELSE 0 END, CAST(CASE WHEN is_near THEN
        (SELECT COUNT(*) FROM wharfage_letters WHERE queue = $1
            AND (failed_at, id) > (last_at, last_id) AND (failed_at, id) <= (placed_at, placed_id))
    ELSE
        (SELECT COALESCE(SUM(letters), 0) FROM wharfage_spans WHERE queue = $1 AND width = 65536 AND span < placed_at / 65536)
        + (SELECT COALESCE(SUM(letters), 0) FROM wharfage_spans WHERE queue = $1 AND width = 256
            AND span >= placed_at / 65536 * 256 AND span < placed_at / 256)
        + (SELECT COUNT(*) FROM wharfage_letters WHERE queue = $1
            AND failed_at >= placed_at / 256 * 256 AND (failed_at, id) < (placed_at, placed_id))
    END AS BIGINT)";
/// SQLite ends a range at an id only if that is not a bare column. Otherwise it reads on through every letter of the same time.
const LINKED: &str = "
    SELECT failed_at AS placed_at, id || '' AS placed_id, LAG(failed_at) OVER earlier AS last_at,
        LAG(id) OVER earlier AS last_id, failed_at - LAG(failed_at) OVER earlier < 256 AS is_near
    FROM page WINDOW earlier AS (ORDER BY failed_at, id)";
/// Letters in one transaction. Other work gets the store between them.
const AT_ONCE: usize = 1000;
/// How many letters one call adds to SQLite's search index.
const INDEXED_AT_ONCE: i64 = 100;

pub struct Listed {
    /// Its place among all of the queue's letters, from 0.
    pub position: i64,
    pub entry: Entry,
}

/// What `process` needs to know of a letter.
pub struct Outline {
    pub id: String,
    pub category: String,
    pub failed_at: i64,
    pub auto_retried: bool,
    pub body_hash: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Oldest,
    Newest,
}

impl Store {
    /// Adds each entry, or notes that it was seen again.
    pub async fn add_letters(
        &self,
        queue: &str,
        entries: Vec<Entry>,
        seen_at: i64,
    ) -> Result<(), StoreError> {
        let mut upserts = entries
            .into_iter()
            .map(|entry| entry.upsert(queue, seen_at))
            .peekable();
        while upserts.peek().is_some() {
            self.db
                .execute(upserts.by_ref().take(AT_ONCE).collect::<Vec<_>>())
                .await?;
        }
        Ok(())
    }

    pub async fn remove_letters(&self, queue: &str, ids: &[String]) -> Result<(), StoreError> {
        for ids in ids.chunks(AT_ONCE) {
            let deletes: Vec<_> = ids
                .iter()
                .map(|id| {
                    sql!(
                        "DELETE FROM wharfage_letters WHERE queue = $1 AND id = $2",
                        queue,
                        &**id
                    )
                })
                .collect();
            self.db.execute(deletes).await?;
        }
        Ok(())
    }

    /// Removes the rows that give another reason, time or kind of body than these entries for the same letters.
    pub async fn remove_misread(&self, queue: &str, entries: &[Entry]) -> Result<(), StoreError> {
        let delete = |Entry {
                          letter, body_kind, ..
                      }: &Entry| {
            sql!(
                "DELETE FROM wharfage_letters WHERE queue = $1 AND id = $2 AND (reason <> $3 OR failed_at <> $4 OR body_kind <> $5)",
                queue,
                &*letter.id,
                &*letter.reason,
                letter.failed_at,
                &**body_kind,
            )
        };
        for entries in entries.chunks(AT_ONCE) {
            self.db
                .execute(entries.iter().map(delete).collect::<Vec<_>>())
                .await?;
        }
        Ok(())
    }

    /// Removes what has not been seen since a scan or a purge began.
    pub async fn remove_unseen(&self, queue: &str, since: i64) -> Result<(), StoreError> {
        let unseen = sql!(
            "SELECT id FROM wharfage_letters WHERE queue = $1 AND seen_at < $2",
            queue,
            since
        );
        let ids: Vec<_> = self
            .db
            .query(unseen)
            .await?
            .iter_mut()
            .map(Row::text)
            .collect();
        self.remove_letters(queue, &ids).await
    }

    /// Adds some letters to SQLite's search index, and says whether there were any. This costs several times as much
    /// as adding them did, so it is left for a quiet moment. Until then a search reads them.
    pub async fn index_letters(&self) -> Result<bool, StoreError> {
        let next = "FROM wharfage_letters WHERE rowid > (SELECT last_row FROM wharfage_indexed) ORDER BY rowid LIMIT $1";
        let index =
            format!("INSERT INTO wharfage_search (rowid, search) SELECT rowid, search {next}");
        let advance = format!(
            "UPDATE wharfage_indexed SET last_row = (SELECT MAX(number) FROM (SELECT rowid AS number {next}))
             WHERE EXISTS (SELECT 1 {next})"
        );
        Ok(self.db.is_sqlite()
            && self
                .db
                .execute([index, advance].map(|text| sql!(text, INDEXED_AT_ONCE)))
                .await?
                > 0)
    }

    /// `columns`, and then the count of the letters that `filter` takes.
    pub(super) fn counting(&self, columns: &str, filter: &Filter) -> Statement {
        match filter.takes_whole_groups() {
            true => filter.in_groups(sql!(
                format!("SELECT {columns} CAST(SUM(letters) AS BIGINT)"),
                &*filter.queue
            )),
            false => self.filtered(
                &format!("SELECT {columns} COUNT(*) FROM wharfage_letters"),
                filter,
            ),
        }
    }

    pub async fn count_letters(&self, filter: &Filter) -> Result<i64, StoreError> {
        self.db.number(self.counting("", filter)).await
    }

    /// The count, and a page.
    pub async fn page_of_letters(
        &self,
        filter: Filter,
        order: Order,
        page: Page,
    ) -> Result<(i64, Vec<Listed>), StoreError> {
        let (total, filter) = match filter.text {
            Some(_) => self.narrowed(filter).await?,
            None => (self.count_letters(&filter).await?, filter),
        };
        Ok((
            total,
            if total == 0 {
                Vec::new()
            } else {
                self.letters(&filter, order, page).await?
            },
        ))
    }

    /// Counts a search, and confines it to the time of its matches. Where many letters of that time have the text, reading
    /// them in order finds a page sooner than asking the index again.
    async fn narrowed(&self, filter: Filter) -> Result<(i64, Filter), StoreError> {
        let found = self
            .db
            .query(self.counting("MIN(failed_at), MAX(failed_at),", &filter))
            .await?
            .pop();
        let [since, until, total] =
            found.map_or([0; 3], |mut row| [row.int(), row.int(), row.int()]);
        let time = Filter {
            since: Some(since),
            until: Some(until),
            ..Filter::all(&filter.queue)
        };
        let around = self.filtered(
            "SELECT COUNT(*) FROM (SELECT 1 FROM wharfage_letters",
            &time,
        );
        let around = self
            .db
            .number(around.and("LIMIT ?) AS around", Some(10 * total)))
            .await?;
        Ok((
            total,
            Filter {
                since: time.since,
                until: time.until,
                is_common: around < 10 * total,
                ..filter
            },
        ))
    }

    pub async fn letters(
        &self,
        filter: &Filter,
        order: Order,
        page: Page,
    ) -> Result<Vec<Listed>, StoreError> {
        let direction = if order == Order::Newest {
            "DESC"
        } else {
            "ASC"
        };
        let chosen = self.filtered(
            "WITH page AS (SELECT failed_at, id FROM wharfage_letters",
            filter,
        );
        let select = page
            .of(chosen.then(&format!("ORDER BY failed_at {direction}, id {direction}")))
            .then(&format!(
                ") {PLACED}, {COLUMNS} FROM ({LINKED}) AS linked CROSS JOIN wharfage_letters
             WHERE queue = $1 AND id = placed_id ORDER BY placed_at, placed_id"
            ));
        let (mut listed, mut position) = (Vec::new(), 0);
        for mut row in self.db.query(select).await? {
            position = row.int() * position + row.int();
            listed.push(Listed {
                position,
                entry: Entry::read(&mut row),
            });
        }
        if order == Order::Newest {
            listed.reverse();
        }
        Ok(listed)
    }

    /// Oldest first.
    pub async fn outlines(&self, filter: &Filter, page: Page) -> Result<Vec<Outline>, StoreError> {
        let select = self
            .filtered(
                "SELECT id, category, failed_at, auto_retried, body_hash FROM wharfage_letters",
                filter,
            )
            .then("ORDER BY failed_at, id");
        let read = |mut row: Row| Outline {
            id: row.text(),
            category: row.text(),
            failed_at: row.int(),
            auto_retried: row.int() != 0,
            body_hash: row.text(),
        };
        Ok(self
            .db
            .query(page.of(select))
            .await?
            .into_iter()
            .map(read)
            .collect())
    }

    /// The ids of up to `limit` letters, oldest first, whose header `name` reads as `value`.
    pub async fn letters_with_header(
        &self,
        filter: &Filter,
        name: &str,
        value: &str,
        limit: usize,
    ) -> Result<Vec<String>, StoreError> {
        let (mut ids, mut after) = (Vec::new(), (i64::MIN, String::new()));
        while ids.len() < limit {
            let select = self
                .filtered(
                    "SELECT failed_at, id, headers FROM wharfage_letters",
                    filter,
                )
                .and("AND (failed_at, id) > (?,", Some(after.0))
                .and("?)", Some(&*after.1));
            let rows = self
                .db
                .query(Page::first(500).of(select.then("ORDER BY failed_at, id")))
                .await?;
            if rows.is_empty() {
                break;
            }
            for mut row in rows {
                after = (row.int(), row.text());
                let headers: serde_json::Value =
                    serde_json::from_str(&row.text()).unwrap_or_default();
                if headers
                    .get(name)
                    .is_some_and(|found| crate::model::text::of_json(found) == value)
                {
                    ids.push(after.1.clone());
                }
            }
        }
        ids.truncate(limit);
        Ok(ids)
    }

    /// Each category with its count, largest first.
    pub async fn categories(&self, filter: &Filter) -> Result<Vec<(String, i64)>, StoreError> {
        let select = self
            .counting("category,", filter)
            .then("GROUP BY category ORDER BY 2 DESC, 1");
        Ok(self
            .db
            .query(select)
            .await?
            .into_iter()
            .map(|mut row| (row.text(), row.int()))
            .collect())
    }

    pub async fn set_reported(&self, filter: &Filter) -> Result<(), StoreError> {
        let start = "UPDATE wharfage_letters SET reported = 1 WHERE queue = $1 AND id IN (SELECT id FROM wharfage_letters";
        self.db
            .execute([self.filtered(start, filter).then(")")])
            .await
            .map(drop)
    }
}

#[tokio::test]
async fn a_position_is_counted_no_further_than_its_letter() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(&super::DatabaseUrl::Sqlite(folder.path().join("store.db"))).unwrap();
    let explain = format!(
        "EXPLAIN QUERY PLAN WITH page AS (SELECT * FROM wharfage_letters) {PLACED} FROM ({LINKED})"
    );

    let steps = store.db.query(sql!(explain, "q")).await.unwrap();

    let plan: Vec<_> = steps
        .into_iter()
        .map(|mut row| (row.int(), row.int(), row.int(), row.text()).3)
        .collect();
    assert_eq!(
        plan.iter()
            .filter(|step| step.contains("(failed_at,id)<(?,?)"))
            .count(),
        2,
        "{plan:#?}"
    );
}
