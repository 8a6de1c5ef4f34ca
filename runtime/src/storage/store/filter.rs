//! Selecting letters of the catalogue, in ways that its indexes can answer.

use std::collections::BTreeMap;

use super::{Store, TaskRow, text_search::with_terms};
use crate::{
    model::search::{self, SearchMode, Term},
    storage::driver::{Statement, sql},
};

/// A trigram is a run of three characters. More of them than this narrow a search no further.
const MAX_TRIGRAMS: usize = 16;
/// A search on SQLite reads the letters that its index suggests, and those not yet indexed.
const IS_SEARCH_CANDIDATE: &str = "AND rowid IN (
    SELECT rowid FROM wharfage_search WHERE wharfage_search MATCH ?
    UNION ALL
    SELECT rowid FROM wharfage_letters WHERE rowid > (SELECT last_row FROM wharfage_indexed))";

/// Selects the letters of one queue that match every field that is set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub queue: String,
    /// This also confines a partner's token to that partner's letters.
    pub partner: Option<String>,
    pub id: Option<String>,
    pub group: Option<String>,
    pub category: Option<String>,
    pub severity: Option<String>,
    pub task_type: Option<String>,
    pub route: Option<String>,
    pub plugin: Option<String>,
    pub code: Option<String>,
    /// The earliest failure time, inclusive.
    pub since: Option<i64>,
    /// The latest failure time, inclusive.
    pub until: Option<i64>,
    /// Text to find in the reason, headers or body, in upper or lower case.
    pub text: Option<String>,
    pub search_mode: SearchMode,
    pub labels: BTreeMap<String, String>,
    /// A hint that many letters have `text`, so that the search index would not help.
    pub is_text_common: bool,
    /// Selects letters that were catalogued before this time, and that no mail has reported.
    pub unreported_before: Option<i64>,
}

impl Filter {
    /// Selects every letter of `queue`.
    pub fn all(queue: &str) -> Self {
        Self {
            queue: queue.to_owned(),
            ..Self::default()
        }
    }

    /// Returns the conditions on what a failure group's letters have in common, with their values.
    fn group_conditions(&self) -> [(&str, &Option<String>); 6] {
        [
            ("AND failure_group = ?", &self.group),
            ("AND partner = ?", &self.partner),
            ("AND category = ?", &self.category),
            ("AND task_type = ?", &self.task_type),
            ("AND plugin = ?", &self.plugin),
            ("AND code = ?", &self.code),
        ]
    }

    /// Whether the filter leaves out some failure groups.
    pub(super) fn is_by_group(&self) -> bool {
        self.group_conditions()
            .iter()
            .any(|(_, value)| value.is_some())
    }

    /// Selects every letter of the failure groups that can have matching letters.
    pub(super) fn whole_groups(&self) -> Self {
        Self {
            group: self.group.clone(),
            partner: self.partner.clone(),
            category: self.category.clone(),
            task_type: self.task_type.clone(),
            plugin: self.plugin.clone(),
            code: self.code.clone(),
            ..Self::all(&self.queue)
        }
    }

    /// Whether the filter selects each failure group whole or not at all. If so, the groups'
    /// running counts can stand in for a count of the letters.
    pub(super) fn selects_whole_groups(&self) -> bool {
        self.id.is_none()
            && self.severity.is_none()
            && self.route.is_none()
            && self.text.is_none()
            && self.labels.is_empty()
            && self.since.is_none()
            && self.until.is_none()
            && self.unreported_before.is_none()
    }

    /// Appends a `FROM` and a `WHERE` clause for the failure groups that can have matching letters.
    /// The statement's `$1` must be the queue.
    pub(super) fn append_groups(&self, statement: Statement) -> Statement {
        let mut statement = statement.append("FROM wharfage_groups WHERE queue = $1");
        for (condition, value) in self.group_conditions() {
            statement = statement.append_if(condition, value.as_deref());
        }
        statement
    }

    /// Appends the condition that a letter is in a failure group that can have matching letters.
    /// The statement's `$1` must be the queue.
    pub(super) fn append_group_condition(&self, statement: Statement) -> Statement {
        if !self.is_by_group() {
            return statement;
        }
        let statement = statement.append("AND failure_group IN (SELECT failure_group");
        self.append_groups(statement).append(")")
    }

    pub(super) fn is_in_period(&self, failed_at: i64) -> bool {
        self.since.is_none_or(|since| failed_at >= since)
            && self.until.is_none_or(|until| failed_at <= until)
    }

    /// Whether finding the letters may take reading all of them.
    pub(super) fn is_search(&self) -> bool {
        self.text.is_some() || !self.labels.is_empty()
    }

    fn terms(&self) -> Vec<Term> {
        let text = self.text.as_deref();
        text.map_or(Vec::new(), |text| search::terms(text, self.search_mode))
    }

    /// Returns a query for SQLite's search index, if the text is long enough to have a trigram.
    fn trigram_query(&self) -> Option<String> {
        let mut trigrams = Vec::new();
        for piece in self.terms().into_iter().flat_map(|term| term.pieces) {
            let characters: Vec<char> = piece.chars().collect();
            trigrams.extend(characters.windows(3).map(String::from_iter));
        }
        let step = trigrams.len().div_ceil(MAX_TRIGRAMS).max(1);
        let quote = |trigram: &String| format!("\"{}\"", trigram.replace('"', "\"\""));
        let quoted: Vec<_> = trigrams.iter().step_by(step).map(quote).collect();
        (!quoted.is_empty()).then(|| quoted.join(" "))
    }
}

impl Store {
    /// Builds a statement from `start`, with `filter` as its `WHERE` clause. `start` must end in
    /// the name of the catalogue's table. The queue becomes `$1`.
    pub(super) fn filtered(&self, start: &str, filter: &Filter) -> Statement {
        let is_sqlite = self.db.is_sqlite();
        let trigram_query = if is_sqlite && !filter.is_text_common {
            filter.trigram_query()
        } else {
            None
        };
        // SQLite has no statistics to choose an index by.
        let index_hint = if !is_sqlite || filter.id.is_some() {
            ""
        } else if trigram_query.is_some() {
            "NOT INDEXED"
        } else if filter.is_by_group() {
            "INDEXED BY wharfage_letters_by_group"
        } else {
            ""
        };

        let text = format!("{start} {index_hint} WHERE queue = $1");
        let statement = filter
            .append_group_condition(sql!(text, &*filter.queue))
            .append_if(IS_SEARCH_CANDIDATE, trigram_query);
        self.with_letter_conditions(statement, filter)
    }

    /// Appends the conditions in which the letters of one failure group can differ.
    pub(super) fn with_letter_conditions(
        &self,
        mut statement: Statement,
        filter: &Filter,
    ) -> Statement {
        for (name, value) in &filter.labels {
            let value = TaskRow::storable_label(value);
            statement = self.with_json_member(statement, "COALESCE(labels, headers)", name, &value);
        }
        let statement = statement
            .append_if("AND id = ?", filter.id.as_deref())
            .append_if("AND severity = ?", filter.severity.as_deref())
            .append_if("AND route = ?", filter.route.as_deref())
            .append_if("AND failed_at >= ?", filter.since)
            .append_if("AND failed_at <= ?", filter.until)
            .append_if("AND reported = 0 AND seen_at < ?", filter.unreported_before);
        if filter.is_text_common && !self.db.is_sqlite() {
            // PostgreSQL cannot use its search index for a `CASE`, and expects half of the rows to
            // pass one. It therefore reads in order, and stops when the page is full.
            let statement = statement.append("AND CASE WHEN TRUE");
            return with_terms(statement, "search", &filter.terms())
                .append("THEN TRUE ELSE FALSE END");
        }
        with_terms(statement, "search", &filter.terms())
    }
}
