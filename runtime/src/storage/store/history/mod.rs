//! The tables of task history. `history/` at the top of the source decides what goes into them.
//!
//! | Subject | File |
//! | --- | --- |
//! | A task's row and its events | `rows.rs` |
//! | Writing those in batches | `write.rs` |
//! | Finding tasks, and reading a timeline | `lists.rs` |
//! | The log lines of failed runs | `lines.rs` |
//! | Counts by minute | `counts.rs` |
//! | Periods in which history is incomplete | `gaps.rs` |
//! | Recordings of dead letters | `recordings.rs` |

mod counts;
mod gaps;
mod lines;
mod lists;
mod recordings;
mod rows;
mod write;

pub use counts::{CountFilter, CountGrouping, MinuteCount, OutcomeCounts};
pub use gaps::{Gap, GapCause};
pub use lines::{KeptLine, LineFilter, RunLine};
pub use lists::{HeldTasks, TaskFilter, WaitingGroup};
pub use recordings::StoredRecording;
pub use rows::{EventDetail, EventKind, TaskEvent, TaskRow, TaskUpdate};

use crate::storage::driver::{Param, Statement};

/// One statement writes this many rows, which spreads its cost over them.
const ROWS_PER_STATEMENT: usize = 64;

/// Builds statements of the form `before VALUES (...), (...) after` that cover all of `rows`.
///
/// Rows that do not fill a statement get one each, so that SQLite has only two texts to prepare.
fn statements_for_rows<const N: usize>(
    before: &str,
    rows: Vec<[Param; N]>,
    after: &str,
) -> Vec<Statement> {
    let text = |row_count: usize| {
        let row = |row: usize| {
            let numbers: Vec<_> = (1..=N).map(|n| format!("${}", row * N + n)).collect();
            format!("({})", numbers.join(","))
        };
        let rows: Vec<_> = (0..row_count).map(row).collect();
        format!("{before} VALUES {} {after}", rows.join(","))
    };
    let mut statements = Vec::new();
    let mut rows = rows.into_iter();
    for row_count in [ROWS_PER_STATEMENT, 1] {
        let text = std::cell::LazyCell::new(|| text(row_count));
        while rows.len() >= row_count {
            let mut params = Vec::with_capacity(row_count * N);
            params.extend(rows.by_ref().take(row_count).flatten());
            statements.push(Statement::new(text.clone(), params));
        }
    }
    statements
}
