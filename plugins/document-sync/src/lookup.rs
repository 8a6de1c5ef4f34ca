//! Fetches a document from the document store, to fill in the fields that an event lacks.

use std::time::Duration;

use serde_json::value::RawValue;
use wharfage_sdk::{Context, Failure, Result, category, context, http};

use crate::{
    record::{self, Record},
    state::Fields,
    tables::Table,
};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Returns the document's fields as the store has them now.
///
/// The result is empty if the setting `lookup_url` is not set, if the URL needs a record id that
/// the event lacks, or if the store has no such document.
pub fn fields(
    collection: &str,
    record_id: Option<&RawValue>,
    table: &Table,
    key: &[String],
) -> Result<Fields> {
    let Some(template) = url_template() else {
        return Ok(Fields::new());
    };
    let record_id = record_id.and_then(record::text).unwrap_or_default();
    if record_id.is_empty() && template.contains("{recordid}") {
        context::warn("the event has no recordid, so the fields that it lacks are not looked up");
        return Ok(Fields::new());
    }
    let mut url_values = vec![("collection", collection), ("recordid", record_id.as_str())];
    for (column, value) in table.keys.iter().zip(key) {
        url_values.push((column.field, value.as_str()));
    }
    fetch(&template, &url_values, table)
        .map_err(recategorise)
        .context("looking up the document")
}

/// Reads the setting `lookup_url`. A URL with no placeholders gets the default path appended.
fn url_template() -> Option<String> {
    let url = context::setting("lookup_url").filter(|url| !url.is_empty())?;
    if url.contains('{') {
        return Some(url);
    }
    let base = url.trim_end_matches('/');
    Some(format!("{base}/{{collection}}/{{recordid}}"))
}

fn fetch(template: &str, url_values: &[(&str, &str)], table: &Table) -> Result<Fields> {
    let response = http::get(http::url(template, url_values)?)
        .bearer_from("lookup_token")
        .timeout(TIMEOUT)
        .send()?;
    if matches!(response.status, 404 | 410) {
        return Ok(Fields::new());
    }
    let document: Record = response.error_for_status()?.json()?;
    record::fields(table.columns, &document)
}

/// Changes the category of a failed lookup. The document store is one of the platform's own
/// services, so nothing that goes wrong there is the fault of a partner or of the event.
fn recategorise(failure: Failure) -> Failure {
    match failure.category.as_deref() {
        Some(category::TRANSIENT | category::PARTNER_API) => {
            failure.with_category(category::INFRASTRUCTURE)
        }
        _ => failure.with_category(category::PROCESSING),
    }
}
