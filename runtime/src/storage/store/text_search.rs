//! The conditions that find text in a column, on either engine.

use std::cmp::Reverse;

use super::{Store, like_containing};
use crate::{
    model::search::{self, IGNORED, Term},
    storage::driver::Statement,
};

/// This many of a term's pieces rule out nearly every row before the costly exact comparison.
const MAX_PIECES_CHECKED: usize = 4;

impl Store {
    /// Appends the condition that `column`, which is compact JSON, has the text `value` under
    /// `name`.
    pub(super) fn with_json_member(
        &self,
        select: Statement,
        column: &str,
        name: &str,
        value: &str,
    ) -> Statement {
        let function = if self.db.is_sqlite() {
            "instr"
        } else {
            "strpos"
        };
        let member = format!("{}:{}", serde_json::json!(name), serde_json::json!(value));
        select
            .search()
            .append_with(&format!("AND {function}({column}, ?) > 0"), member)
    }
}

/// Appends the conditions that `column`, which is in lower case, has each term.
pub(super) fn with_terms(mut select: Statement, column: &str, terms: &[Term]) -> Statement {
    let like = |column: &str| format!("AND {column} LIKE ? ESCAPE '!'");
    for term in terms {
        select = select.search();
        let mut longest: Vec<_> = term.pieces.iter().collect();
        longest.sort_by_key(|piece| Reverse(piece.len()));
        for piece in longest.into_iter().take(MAX_PIECES_CHECKED) {
            select = select.append_with(&like(column), like_containing(piece));
        }
        if term.pieces.len() > 1 {
            let compact = IGNORED.iter().fold(column.to_owned(), |inner, ignored| {
                format!("replace({inner}, '{ignored}', '')")
            });
            select = select.append_with(&like(&compact), like_containing(&term.pieces.concat()));
        }
    }
    select
}

/// Appends the conditions that each word of `text` is in one of `columns`. Letter case is ignored as
/// far as the engine's `lower` goes, which in SQLite is only for ASCII.
pub(super) fn with_words(mut select: Statement, columns: &[&str], text: Option<&str>) -> Statement {
    let Some(text) = text else {
        return select;
    };
    let present: Vec<_> = columns
        .iter()
        .map(|column| format!("COALESCE({column}, '')"))
        .collect();
    let condition = format!(
        "AND lower({}) LIKE lower(?) ESCAPE '!'",
        present.join(" || ' ' || ")
    );
    for word in search::words_as_typed(text) {
        select = select.append_with(&condition, like_containing(word));
    }
    select.search()
}
