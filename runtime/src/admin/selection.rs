//! Turns a request's choice of dead letters into a filter for the store.

use serde::Serialize;

use super::{
    ApiError,
    types::{Caller, Selection},
};
use crate::{
    config::Queue,
    model::{now_ms, text},
    storage::store::Filter,
};

const MAX_DESCRIPTION_BYTES: usize = 500;

impl Selection {
    /// Returns the filter for the chosen letters of `queue`. A partner gets only its own letters.
    pub fn to_filter(&self, queue: &Queue, caller: &Caller) -> Result<Filter, ApiError> {
        Ok(Filter {
            partner: caller.partner_scope(self.partner.clone())?,
            since: parse_time(self.since.as_deref())?,
            until: parse_time(self.until.as_deref())?,
            group: self.group.clone(),
            text: self.search.clone(),
            category: self.category.clone(),
            severity: self.severity.clone(),
            task_type: self.task_type.clone(),
            route: self.route.clone(),
            plugin: self.plugin.clone(),
            code: self.code.clone(),
            ..Filter::all(&queue.name)
        })
    }

    /// Describes the selection in words, such as `category timeout, partner acme`.
    pub fn describe(&self) -> String {
        describe(self).unwrap_or_else(|| "every letter".to_owned())
    }
}

/// Describes the fields of a selection that are given, or returns `None` if none is.
pub fn describe(selection: &impl Serialize) -> Option<String> {
    let mut conditions = Vec::new();
    for (name, value) in serde_json::to_value(selection).ok()?.as_object()? {
        if !value.is_null() {
            conditions.push(format!("{name} {}", text::of_json(value)));
        }
    }
    (!conditions.is_empty()).then(|| text::shorten(&conditions.join(", "), MAX_DESCRIPTION_BYTES))
}

/// Reads a time that a request gives, as epoch milliseconds.
fn parse_time(time: Option<&str>) -> Result<Option<i64>, ApiError> {
    time.map(|time| text::parse_time(time, now_ms()))
        .transpose()
        .map_err(ApiError::invalid)
}

/// Reads the start and the end of a period, and refuses a period that ends before it starts.
pub fn parse_period(
    since: Option<&str>,
    until: Option<&str>,
) -> Result<(Option<i64>, Option<i64>), ApiError> {
    let period = (parse_time(since)?, parse_time(until)?);
    match period {
        (Some(since), Some(until)) if since > until => Err(ApiError::invalid(format!(
            "`since` is {}, which is after `until`, {}",
            text::time(since),
            text::time(until)
        ))),
        _ => Ok(period),
    }
}
