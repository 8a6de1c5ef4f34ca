//! Turns a request's choice of dead letters into a filter for the store.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{
    ApiError,
    types::{Caller, Selection},
};
use crate::{
    config::Queue,
    dlq::{Preview, ScanCondition},
    host::Host,
    letters::{Letter, group},
    model::{
        now_ms,
        search::{self, SearchMode},
        text,
    },
    storage::store::{Filter, Order, Page},
};

const MAX_DESCRIPTION_BYTES: usize = 500;
const MAX_SEARCH_BYTES: usize = 16 << 10;

impl Selection {
    /// Returns the filter for letters that the user is shown. If no letter has the whole text of
    /// a search, the filter chooses those that have each of its words.
    pub async fn to_shown_filter(
        &self,
        host: &Host,
        queue: &Arc<Queue>,
        caller: &Caller,
    ) -> Result<Filter, ApiError> {
        let mut filter = self.to_filter(queue, caller)?;
        if filter
            .text
            .as_deref()
            .is_some_and(search::has_several_words)
        {
            host.dlq
                .refresh_catalogue(queue, ScanCondition::IfSmall)
                .await?;
            host.store.choose_search_mode(&mut filter).await?;
        }
        Ok(filter)
    }

    /// Returns the filter for an action. Only a preview makes it safe to look for single words.
    /// Without one, repeating the action would go on to letters that it was never meant for.
    pub async fn to_action_filter(
        &self,
        host: &Host,
        queue: &Arc<Queue>,
        caller: &Caller,
        preview: Option<&Preview>,
    ) -> Result<Filter, ApiError> {
        match preview {
            Some(_) => self.to_shown_filter(host, queue, caller).await,
            None => self.to_filter(queue, caller),
        }
    }

    /// Returns the filter for the chosen letters of `queue`. A partner gets only its own letters.
    pub fn to_filter(&self, queue: &Queue, caller: &Caller) -> Result<Filter, ApiError> {
        check_labels(queue, &self.labels)?;
        let (since, until) = parse_period(self.since.as_deref(), self.until.as_deref())?;
        Ok(Filter {
            partner: caller.partner_scope(self.partner.clone())?,
            since,
            until,
            group: self.group.clone(),
            text: check_search(self.search.clone())?,
            labels: self.labels.clone(),
            category: self.category.clone(),
            severity: self.severity.clone(),
            task_type: self.task_type.clone(),
            route: self.route.clone(),
            plugin: self.plugin.clone(),
            code: self.code.clone(),
            ..Filter::all(&queue.name)
        })
    }

    /// Describes the selection in words, such as `category timeout, partner acme`. A failure group
    /// is named by what its letters have in common.
    pub async fn describe(&self, host: &Host, filter: &Filter) -> String {
        let mut named = self.clone();
        if let Some(letter) = letter_of_group(host, filter).await {
            named.group = Some(format!("\"{}\"", group::name(&letter)));
        }
        if filter.search_mode == SearchMode::Words {
            named.search = named
                .search
                .map(|words| format!("for each word of \"{words}\""));
        }
        describe(&named).unwrap_or_else(|| "every letter".to_owned())
    }
}

/// Returns a letter of the failure group that `filter` names, if it names one.
pub async fn letter_of_group(host: &Host, filter: &Filter) -> Option<Letter> {
    let members = Filter {
        group: Some(filter.group.clone()?),
        partner: filter.partner.clone(),
        ..Filter::all(&filter.queue)
    };
    let latest = host.store.letters(&members, Order::Newest, Page::first(1));
    Some(latest.await.ok()?.pop()?.entry.letter)
}

/// Refuses a label that the queue does not have.
pub fn check_labels(queue: &Queue, labels: &BTreeMap<String, String>) -> Result<(), ApiError> {
    let names: Vec<_> = queue.labels.iter().map(|(name, _)| name.as_str()).collect();
    let Some(unknown) = labels.keys().find(|name| !names.contains(&name.as_str())) else {
        return Ok(());
    };
    let others = match &names[..] {
        [] => "and no other label".to_owned(),
        _ => format!("only {}", names.join(", ")),
    };
    let message = format!("{} has no label \"{unknown}\", {others}", queue.name);
    Err(ApiError::invalid(message))
}

/// Returns the text to search for, unless it is too long.
pub fn check_search(search: Option<String>) -> Result<Option<String>, ApiError> {
    if search
        .as_ref()
        .is_some_and(|text| text.len() > MAX_SEARCH_BYTES)
    {
        let limit = text::size(MAX_SEARCH_BYTES);
        return Err(ApiError::invalid(format!("`search` is over {limit}")));
    }
    Ok(search)
}

pub fn parse_preview(preview: Option<&str>) -> Result<Option<Preview>, ApiError> {
    preview
        .map(str::parse)
        .transpose()
        .map_err(ApiError::invalid)
}

/// Describes the fields of a selection that are given, or returns `None` if none is.
pub fn describe(selection: &impl Serialize) -> Option<String> {
    let mut conditions = Vec::new();
    for (name, value) in serde_json::to_value(selection).ok()?.as_object()? {
        if let Some(labels) = value.as_object() {
            let condition = |(label, value)| format!("{label} {}", text::of_json(value));
            conditions.extend(labels.iter().map(condition));
        } else if name == "partner" && value == "" {
            conditions.push("no partner".to_owned());
        } else if !value.is_null() {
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
