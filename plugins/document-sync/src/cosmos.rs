//! Reads one document from Azure Cosmos DB, with a request that is signed by the account's key.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::Sha256;
use wharfage_sdk::{Failure, Result, context, http};

use crate::{
    bad_setting, invalid_message,
    lookup::{Found, Request, TIMEOUT},
};

const API_VERSION: &str = "2020-07-15";
/// The wait after a 429 that does not say how long to wait.
const DEFAULT_WAIT: Duration = Duration::from_secs(1);

/// A Cosmos DB account, as its connection string describes it.
pub struct Account {
    endpoint: String,
    key: Vec<u8>,
}

/// A setting that has one value for all collections, or one for each.
#[derive(Deserialize)]
#[serde(untagged)]
enum PerCollection {
    All(String),
    Each(BTreeMap<String, String>),
}

impl Account {
    /// Reads the secret `cosmos_connection_string`. Returns `None` if it is not set.
    pub fn from_settings() -> Result<Option<Self>> {
        let written = context::setting("cosmos_connection_string").unwrap_or_default();
        if written.trim().is_empty() {
            return Ok(None);
        }
        let part = |wanted: &str| {
            let mut pairs = written.split(';').filter_map(|pair| pair.split_once('='));
            let found = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted));
            let missing = || bad_setting(format!("cosmos_connection_string has no {wanted}"));
            found.map(|(_, value)| value.trim()).ok_or_else(missing)
        };
        let key = BASE64_STANDARD.decode(part("AccountKey")?);
        Ok(Some(Self {
            endpoint: part("AccountEndpoint")?.trim_end_matches('/').to_owned(),
            key: key.map_err(|_| bad_setting("the AccountKey is not Base64"))?,
        }))
    }

    /// Prepares a point read. Returns `None` if the event does not say which document to read.
    pub fn point_read(&self, request: &Request) -> Result<Option<http::Request>> {
        let id = request.record_id.as_str();
        // Cosmos DB allows none of these characters in an id, so there can be no such document.
        if id.contains(['/', '\\', '?', '#']) {
            return Err(invalid_message(format_args!(
                "the recordid \"{id}\" cannot be the id of a document in Cosmos DB"
            )));
        }
        let database = context::required("cosmos_database")?;
        let container = setting_for("cosmos_container", request.collection)?;
        let container = container.as_deref().unwrap_or(request.collection);
        let Some(partition_key) = partition_key(request)? else {
            return Ok(None);
        };

        let template = format!(
            "{}/dbs/{{database}}/colls/{{container}}/docs/{{id}}",
            self.endpoint
        );
        let values = [
            ("database", &*database),
            ("container", container),
            ("id", id),
        ];
        let link = format!("dbs/{database}/colls/{container}/docs/{id}");
        let date = httpdate::fmt_http_date(context::now());
        let read = http::get(http::url(&template, &values)?)
            .header("authorization", self.authorization(&link, &date)?)
            .header("x-ms-date", date)
            .header("x-ms-version", API_VERSION)
            .header("x-ms-documentdb-partitionkey", partition_key)
            .header("accept", "application/json")
            .timeout(TIMEOUT);
        Ok(Some(read))
    }

    /// Signs a read of the document at `link`, whose parts are not percent-encoded.
    fn authorization(&self, link: &str, date: &str) -> Result<String> {
        let mut mac = Hmac::<Sha256>::new_from_slice(&self.key).map_err(bad_setting)?;
        mac.update(format!("get\ndocs\n{link}\n{}\n\n", date.to_lowercase()).as_bytes());
        let signature = BASE64_STANDARD.encode(mac.finalize().into_bytes());
        let token = format!("type=master&ver=1.0&sig={signature}");
        http::url("{token}", &[("token", &token)])
    }
}

/// Reads the answer to a point read.
pub fn interpret(response: http::Response) -> Result<Found> {
    let substatus = response.header("x-ms-substatus").unwrap_or("0").trim();
    match (response.status, substatus) {
        (404, "0") => Ok(Found::Nothing),
        // Every document would seem to be missing, and the rows would quietly lack their fields.
        (404, "1003") => Err(Failure::partner_api(
            "Cosmos DB has no such database or container; see the settings cosmos_database and \
             cosmos_container",
        )
        .with_code("cosmos_no_container")),
        // The other substatuses of 404, and 410 and 449, pass when a replica has caught up.
        (404 | 410 | 449, _) => Err(Failure::transient(format!(
            "Cosmos DB is not ready: HTTP {}, substatus {substatus}",
            response.status
        ))
        .with_code(format!("http_{}", response.status))),
        (429, _) => {
            let wait_ms = response.header("x-ms-retry-after-ms").unwrap_or_default();
            let wait_ms: Option<f64> = wait_ms.trim().parse().ok();
            let wait = wait_ms.and_then(|ms| Duration::try_from_secs_f64(ms / 1000.0).ok());
            Ok(Found::Throttled(wait.unwrap_or(DEFAULT_WAIT)))
        }
        _ => Ok(Found::Document(response.error_for_status()?.json()?)),
    }
}

fn setting_for(name: &str, collection: &str) -> Result<Option<String>> {
    let value = match context::setting_as(name)? {
        Some(PerCollection::All(value)) => Some(value),
        Some(PerCollection::Each(mut values)) => values.remove(collection),
        None => None,
    };
    Ok(value.filter(|value| !value.is_empty()))
}

/// Returns the header that names the document's partition, or `None` if the event lacks the value.
fn partition_key(request: &Request) -> Result<Option<String>> {
    let path = setting_for("cosmos_partition_key", request.collection)?;
    let path = path.as_deref().unwrap_or("/id").trim_start_matches('/');
    if path == "id" {
        return Ok(Some(header_for(&serde_json::to_string(
            &request.record_id,
        )?)));
    }
    let mut values = request
        .records
        .iter()
        .filter_map(|record| value_at(record, path));
    let Some(value) = values.next() else {
        context::warn(format_args!(
            "the event has no {path}, which is the partition key, so the fields that it lacks \
             are not looked up"
        ));
        return Ok(None);
    };
    Ok(Some(header_for(value.get())))
}

/// Follows a path such as `address/country`. The value keeps its JSON type, because the number 7
/// and the text "7" are different partitions.
fn value_at<'a>(mut json: &'a RawValue, path: &str) -> Option<&'a RawValue> {
    for name in path.split('/') {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json.get()).ok()?;
        json = fields.get(name)?;
    }
    (!json.get().starts_with(['{', '['])).then_some(json)
}

/// A header is ASCII, so every other character is written as a JSON escape.
fn header_for(json: &str) -> String {
    let mut header = String::from("[");
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(ascii @ b' '..=b'~') => header.push(ascii.into()),
            _ => header += &format!("\\u{unit:04x}"),
        }
    }
    header + "]"
}
