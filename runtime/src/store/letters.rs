//! The catalogue of dead letters, in order of failure time and then id.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{Page, Store, StoreError, containing};
use crate::{
    db::{Row, Statement, sql},
    message::{Value, View, fingerprint},
    policy::letter::Letter,
};

/// The catalogue is for finding and understanding letters. The queue has them whole.
const BODY_KEPT: usize = 64 << 10;
const COLUMNS: &str = "id, failed_at, auto_retried, retries, category, severity, task_type, partner, route, plugin, digest, code, \
                       reason, body_hash, body_size, body_kind, properties, headers, body";

/// A letter with as much of its message as the catalogue keeps.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub letter: Letter,
    pub body_hash: String,
    pub body_size: i64,
    /// `json`, `text`, or `base64`. A `json` body is whole; the others may be cut short.
    pub body_kind: String,
    /// JSON objects.
    pub properties: String,
    pub headers: String,
    pub body: String,
}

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

/// Letters of one queue that satisfy all that is set. `partner` is the scope of a query.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub queue: String,
    pub partner: Option<String>,
    pub id: Option<String>,
    pub category: Option<String>,
    pub severity: Option<String>,
    pub task_type: Option<String>,
    pub route: Option<String>,
    pub plugin: Option<String>,
    pub code: Option<String>,
    /// Failure times, inclusive.
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// Found in the reason, headers or body, in any letter case.
    pub text: Option<String>,
    /// Not yet in any mail, and catalogued before this time.
    pub unreported_before: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Oldest,
    Newest,
}

impl Entry {
    pub fn new(letter: Letter, view: &View) -> Self {
        let message = view.message;
        let bytes = view.body.as_ref().copied().unwrap_or(&message.body);
        let (body_kind, body) = match (&view.json, str::from_utf8(bytes)) {
            (Ok(json), _) if bytes.len() <= BODY_KEPT => ("json", json.get().to_owned()),
            (_, Ok(text)) if !text.contains('\0') => ("text", text[..text.floor_char_boundary(BODY_KEPT)].to_owned()),
            _ => ("base64", BASE64_STANDARD.encode(&bytes[..bytes.len().min(BODY_KEPT)])),
        };
        let mut headers = Value::table_to_json(&message.headers);
        headers.retain(|name, _| !crate::message::headers::DELIVERY_COUNTS.contains(&name.as_str()));
        Self {
            letter,
            body_hash: fingerprint(&[&message.body]),
            body_size: bytes.len() as i64,
            body_kind: body_kind.to_owned(),
            properties: serde_json::to_string(&message.properties).unwrap_or_default(),
            headers: serde_json::Value::Object(headers).to_string(),
            body,
        }
    }

    /// Roughly what it takes in memory.
    pub fn size(&self) -> usize {
        1024 + self.letter.reason.len() + self.headers.len() + self.body.len()
    }

    pub fn is_cut_short(&self) -> bool {
        self.body_size > BODY_KEPT as i64
    }

    fn upsert(self, queue: &str, seen_at: i64) -> Statement {
        let Self { letter, body_hash, body_size, body_kind, properties, headers, body } = self;
        let searched_body = if body_kind == "base64" { "" } else { &body };
        let search = [&letter.id, &letter.reason, &properties, &headers, searched_body].join("\n").to_lowercase();
        sql!(
            format!(
                "INSERT INTO wharfage_letters (queue, seen_at, search, {COLUMNS}) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11,
                 $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22) ON CONFLICT (queue, id) DO UPDATE SET seen_at = excluded.seen_at"
            ),
            queue, seen_at, search, letter.id, letter.failed_at, i64::from(letter.auto_retried), i64::from(letter.retries), letter.category,
            letter.severity, letter.task_type, letter.partner, letter.route, letter.plugin, letter.digest, letter.code, letter.reason,
            body_hash, body_size, body_kind, properties, headers, body,
        )
    }

    fn read(row: &mut Row) -> Self {
        let letter = Letter {
            id: row.text(),
            failed_at: row.int(),
            auto_retried: row.int() != 0,
            retries: row.int() as u32,
            category: row.text(),
            severity: row.text(),
            task_type: row.optional_text(),
            partner: row.optional_text(),
            route: row.optional_text(),
            plugin: row.optional_text(),
            digest: row.optional_text(),
            code: row.optional_text(),
            reason: row.text(),
        };
        Self {
            letter,
            body_hash: row.text(),
            body_size: row.int(),
            body_kind: row.text(),
            properties: row.text(),
            headers: row.text(),
            body: row.text(),
        }
    }
}

impl Filter {
    pub fn all(queue: &str) -> Self {
        Self { queue: queue.to_owned(), ..Self::default() }
    }

    /// `start` with this filter as its `WHERE` clause. The queue is `$1`.
    fn on(&self, start: &str) -> Statement {
        sql!(format!("{start} WHERE queue = $1"), &*self.queue)
            .and("AND partner = ?", self.partner.as_deref())
            .and("AND id = ?", self.id.as_deref())
            .and("AND category = ?", self.category.as_deref())
            .and("AND severity = ?", self.severity.as_deref())
            .and("AND task_type = ?", self.task_type.as_deref())
            .and("AND route = ?", self.route.as_deref())
            .and("AND plugin = ?", self.plugin.as_deref())
            .and("AND code = ?", self.code.as_deref())
            .and("AND failed_at >= ?", self.since)
            .and("AND failed_at <= ?", self.until)
            .and("AND reported = 0 AND seen_at < ?", self.unreported_before)
            .and("AND search LIKE ? ESCAPE '!'", self.text.as_ref().map(|text| containing(&text.to_lowercase())))
    }
}

impl Store {
    /// Adds each entry, or notes that it was seen again.
    pub async fn add_letters(&self, queue: &str, entries: Vec<Entry>, seen_at: i64) -> Result<(), StoreError> {
        self.db
            .execute(entries.into_iter().map(|entry| entry.upsert(queue, seen_at)).collect::<Vec<_>>())
            .await
            .map(drop)
    }

    pub async fn remove_letters(&self, queue: &str, ids: &[String]) -> Result<(), StoreError> {
        for ids in ids.chunks(1000) {
            let deletes: Vec<_> = ids
                .iter()
                .map(|id| sql!("DELETE FROM wharfage_letters WHERE queue = $1 AND id = $2", queue, &**id))
                .collect();
            self.db.execute(deletes).await?;
        }
        Ok(())
    }

    /// Removes what has not been seen since a scan or a purge began.
    pub async fn remove_unseen(&self, queue: &str, since: i64) -> Result<(), StoreError> {
        self.db
            .execute([sql!("DELETE FROM wharfage_letters WHERE queue = $1 AND seen_at < $2", queue, since)])
            .await
            .map(drop)
    }

    pub async fn count_letters(&self, filter: &Filter) -> Result<i64, StoreError> {
        self.db.number(filter.on("SELECT COUNT(*) FROM wharfage_letters")).await
    }

    pub async fn letters(&self, filter: &Filter, order: Order, page: Page) -> Result<Vec<Listed>, StoreError> {
        let positions = "SELECT id AS placed, ROW_NUMBER() OVER (ORDER BY failed_at, id) - 1 AS position FROM wharfage_letters WHERE queue = $1";
        let select = filter.on(&format!(
            "SELECT position, {COLUMNS} FROM ({positions}) AS positions JOIN wharfage_letters ON id = placed"
        ));
        let direction = if order == Order::Newest { "DESC" } else { "ASC" };
        let rows =
            self.db.query(page.of(select.then(&format!("ORDER BY failed_at {direction}, id {direction}")))).await?;
        Ok(rows.into_iter().map(|mut row| Listed { position: row.int(), entry: Entry::read(&mut row) }).collect())
    }

    /// Oldest first.
    pub async fn outlines(&self, filter: &Filter, page: Page) -> Result<Vec<Outline>, StoreError> {
        let select = filter
            .on("SELECT id, category, failed_at, auto_retried, body_hash FROM wharfage_letters")
            .then("ORDER BY failed_at, id");
        let read = |mut row: Row| Outline {
            id: row.text(),
            category: row.text(),
            failed_at: row.int(),
            auto_retried: row.int() != 0,
            body_hash: row.text(),
        };
        Ok(self.db.query(page.of(select)).await?.into_iter().map(read).collect())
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
            let select = filter
                .on("SELECT failed_at, id, headers FROM wharfage_letters")
                .and("AND (failed_at, id) > (?,", Some(after.0))
                .and("?)", Some(&*after.1));
            let rows = self.db.query(Page::first(500).of(select.then("ORDER BY failed_at, id"))).await?;
            if rows.is_empty() {
                break;
            }
            for mut row in rows {
                after = (row.int(), row.text());
                let headers: serde_json::Value = serde_json::from_str(&row.text()).unwrap_or_default();
                if headers.get(name).is_some_and(|found| crate::message::text::of_json(found) == value) {
                    ids.push(after.1.clone());
                }
            }
        }
        ids.truncate(limit);
        Ok(ids)
    }

    /// Each category with its count, largest first.
    pub async fn categories(&self, filter: &Filter) -> Result<Vec<(String, i64)>, StoreError> {
        let select =
            filter.on("SELECT category, COUNT(*) FROM wharfage_letters").then("GROUP BY category ORDER BY 2 DESC, 1");
        Ok(self.db.query(select).await?.into_iter().map(|mut row| (row.text(), row.int())).collect())
    }

    pub async fn set_reported(&self, filter: &Filter) -> Result<(), StoreError> {
        self.db.execute([filter.on("UPDATE wharfage_letters SET reported = 1")]).await.map(drop)
    }
}
