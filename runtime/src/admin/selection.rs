//! Turns a request's choice of dead letters into a filter for the store.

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
        let mut conditions = Vec::new();
        if let Ok(serde_json::Value::Object(fields)) = serde_json::to_value(self) {
            for (name, value) in fields {
                if let Some(value) = value.as_str() {
                    conditions.push(format!("{name} {value}"));
                }
            }
        }
        if conditions.is_empty() {
            return "every letter".to_owned();
        }
        text::shorten(&conditions.join(", "), MAX_DESCRIPTION_BYTES)
    }
}

fn parse_time(time: Option<&str>) -> Result<Option<i64>, ApiError> {
    time.map(|time| text::parse_time(time, now_ms()))
        .transpose()
        .map_err(ApiError::invalid)
}
