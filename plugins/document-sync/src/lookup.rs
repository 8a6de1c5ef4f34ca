//! Fetches a document from the document store, to fill in the fields that an event lacks.

use std::time::Duration;

use serde_json::value::RawValue;
use wharfage_sdk::{Context, Failure, Result, category, context, http};

use crate::{bad_setting, cosmos, record::Record, tables::Table};

pub const TIMEOUT: Duration = Duration::from_secs(10);

/// What an event says about the document to fetch.
pub struct Request<'a> {
    pub collection: &'a str,
    /// This is empty if the event has no `recordid`.
    pub record_id: String,
    pub table: &'a Table,
    pub key: &'a [String],
    /// The objects that may have the partition key, in the order in which they are tried.
    pub records: Vec<&'a RawValue>,
}

/// The result of a lookup.
pub enum Found {
    Document(Record),
    /// No store is configured, the event does not identify a document, or the store has none.
    Nothing,
    /// The store asks for this long a wait.
    Throttled(Duration),
}

/// Returns the document as the store has it now.
pub fn find(request: &Request) -> Result<Found> {
    let has_no_id = request.record_id.is_empty();
    let found = match (cosmos::Account::from_settings()?, url_template()) {
        (Some(_), Some(_)) => {
            return Err(bad_setting(
                "set lookup_url or cosmos_connection_string, and not both",
            ));
        }
        (None, None) => return Ok(Found::Nothing),
        (Some(_), None) if has_no_id => return Ok(warn_of_missing_id()),
        (None, Some(template)) if has_no_id && template.contains("{recordid}") => {
            return Ok(warn_of_missing_id());
        }
        (Some(account), None) => match account.point_read(request)? {
            Some(read) => read.send().map_err(Into::into).and_then(cosmos::interpret),
            None => Ok(Found::Nothing),
        },
        (None, Some(template)) => fetch(&template, request),
    };
    found
        .map_err(recategorise)
        .context("looking up the document")
}

fn warn_of_missing_id() -> Found {
    context::warn("the event has no recordid, so the fields that it lacks are not looked up");
    Found::Nothing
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

fn fetch(template: &str, request: &Request) -> Result<Found> {
    let mut values = vec![
        ("collection", request.collection),
        ("recordid", &request.record_id),
    ];
    for (column, value) in request.table.keys.iter().zip(request.key) {
        values.push((column.field, value.as_str()));
    }
    let response = http::get(http::url(template, &values)?)
        .bearer_from("lookup_token")
        .timeout(TIMEOUT)
        .send()?;
    if matches!(response.status, 404 | 410) {
        return Ok(Found::Nothing);
    }
    Ok(Found::Document(response.error_for_status()?.json()?))
}

/// Changes the category of a failed lookup. The document store is one of the platform's own
/// services, so nothing that goes wrong there is the fault of a partner or of the event.
pub fn recategorise(failure: Failure) -> Failure {
    match failure.category.as_deref() {
        Some(category::TRANSIENT | category::PARTNER_API) => {
            failure.with_category(category::INFRASTRUCTURE)
        }
        _ => failure.with_category(category::PROCESSING),
    }
}
