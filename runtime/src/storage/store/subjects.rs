//! What a change or a redrive concerned, so that lists can name it and be filtered by it.

use serde::{Deserialize, Serialize};

use super::Store;
use crate::storage::driver::Statement;

/// A change keeps at most this many subjects.
pub const MAX_SUBJECTS: usize = 1000;

/// A kind of task that was acted on.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub partner: Option<String>,
    pub task_type: Option<String>,
    pub route: Option<String>,
}

/// Selects the changes or redrives that match every field that is set.
#[derive(Clone, Debug, Default)]
pub struct SubjectFilter {
    pub partner: Option<String>,
    pub task_type: Option<String>,
    pub since: Option<i64>,
    pub until: Option<i64>,
}

impl Subject {
    pub fn of_partner(partner: Option<String>) -> Self {
        Self {
            partner,
            ..Self::default()
        }
    }
}

impl Store {
    /// Appends the filter's conditions to a query that has the column `about`, and has its time in
    /// `time_column`.
    pub(super) fn with_subject(
        &self,
        mut select: Statement,
        filter: &SubjectFilter,
        time_column: &str,
    ) -> Statement {
        let members = [
            ("partner", &filter.partner),
            ("taskType", &filter.task_type),
        ];
        for (name, value) in members {
            if let Some(value) = value {
                select = self.with_json_member(select, "about", name, value);
            }
        }
        select
            .append_if(&format!("AND {time_column} >= ?"), filter.since)
            .append_if(&format!("AND {time_column} <= ?"), filter.until)
    }
}

pub(super) fn to_json(subjects: &[Subject]) -> String {
    serde_json::to_string(&subjects[..subjects.len().min(MAX_SUBJECTS)]).unwrap_or_default()
}
