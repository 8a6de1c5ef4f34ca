//! Choosing letters of the catalogue, in ways that its indexes can answer.

use super::{Store, containing};
use crate::storage::driver::{Statement, sql};

/// More runs of three characters than this narrow a search no further.
const TRIGRAMS: usize = 16;

/// Letters of one queue that satisfy all that is set. `partner` is the scope of a query.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub queue: String,
    pub partner: Option<String>,
    pub id: Option<String>,
    pub group: Option<String>,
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
    /// A hint that many letters have `text`.
    pub is_common: bool,
    /// Not yet in any mail, and catalogued before this time.
    pub unreported_before: Option<i64>,
}

impl Filter {
    pub fn all(queue: &str) -> Self {
        Self {
            queue: queue.to_owned(),
            ..Self::default()
        }
    }

    /// What the letters of a failure group have in common.
    fn of_groups(&self) -> [(&str, &Option<String>); 6] {
        [
            ("AND failure_group = ?", &self.group),
            ("AND partner = ?", &self.partner),
            ("AND category = ?", &self.category),
            ("AND task_type = ?", &self.task_type),
            ("AND plugin = ?", &self.plugin),
            ("AND code = ?", &self.code),
        ]
    }

    /// Whether it takes each failure group whole or not at all, so that their counts will do.
    pub(super) fn takes_whole_groups(&self) -> bool {
        [&self.id, &self.severity, &self.route, &self.text]
            .iter()
            .all(|text| text.is_none())
            && [self.since, self.until, self.unreported_before]
                .iter()
                .all(Option::is_none)
    }

    /// `statement`, whose `$1` is the queue, and then the groups that can have its letters.
    pub(super) fn in_groups(&self, statement: Statement) -> Statement {
        let from = statement.then("FROM wharfage_groups WHERE queue = $1");
        self.of_groups()
            .into_iter()
            .fold(from, |statement, (sql, value)| {
                statement.and(sql, value.as_deref())
            })
    }

    /// A query for SQLite's search index, if the text is long enough for one.
    fn trigrams(&self) -> Option<String> {
        let letters: Vec<_> = self.text.as_ref()?.to_lowercase().chars().collect();
        let spread = letters
            .windows(3)
            .step_by(letters.len().div_ceil(TRIGRAMS).max(1));
        let quoted: Vec<_> = spread
            .map(|run| format!("\"{}\"", String::from_iter(run).replace('"', "\"\"")))
            .collect();
        (!quoted.is_empty()).then(|| quoted.join(" "))
    }
}

impl Store {
    /// `start`, which ends in the name of the catalogue's table, with `filter` as its `WHERE` clause. The queue is `$1`.
    pub(super) fn filtered(&self, start: &str, filter: &Filter) -> Statement {
        let by_group = filter.of_groups().iter().any(|(_, value)| value.is_some());
        let trigrams = filter
            .trigrams()
            .filter(|_| self.db.is_sqlite() && !filter.is_common);
        // SQLite has no statistics to choose by.
        let index = match () {
            () if !self.db.is_sqlite() || filter.id.is_some() => "",
            () if trigrams.is_some() => "NOT INDEXED",
            () if by_group => "INDEXED BY wharfage_letters_by_group",
            () => "",
        };
        let mut statement = sql!(format!("{start} {index} WHERE queue = $1"), &*filter.queue);
        if by_group {
            statement = filter
                .in_groups(statement.then("AND failure_group IN (SELECT failure_group"))
                .then(")");
        }
        let candidates = "AND rowid IN (SELECT rowid FROM wharfage_search WHERE wharfage_search MATCH ?
            UNION ALL SELECT rowid FROM wharfage_letters WHERE rowid > (SELECT last_row FROM wharfage_indexed))";
        statement
            .and("AND id = ?", filter.id.as_deref())
            .and("AND severity = ?", filter.severity.as_deref())
            .and("AND route = ?", filter.route.as_deref())
            .and("AND failed_at >= ?", filter.since)
            .and("AND failed_at <= ?", filter.until)
            .and("AND reported = 0 AND seen_at < ?", filter.unreported_before)
            .and(candidates, trigrams)
            .and(
                "AND search LIKE ? ESCAPE '!'",
                filter
                    .text
                    .as_ref()
                    .map(|text| containing(&text.to_lowercase())),
            )
    }
}
