//! The calls that a test's script can make to the host's capabilities.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use wharfage_sdk::{Failure, Result, context, http, kv, mail::Email, sql};

/// One call to a capability. In JSON, the values of a tuple variant are an array.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// Sends a request, and answers with the response's status and body.
    Http {
        url: String,
        method: Option<String>,
        #[serde(default)]
        headers: Vec<(String, String)>,
        timeout_ms: Option<u64>,
    },
    /// Sends a GET to a URL, and fails unless the response's status is a success.
    Fetch(String),
    /// `[url, headers]` sends a GET and follows its redirects. It answers with the last response's
    /// status, headers and size, and the start of its body.
    Follow(String, Vec<(String, String)>),
    /// Answers with the time in milliseconds, and this many random bytes.
    Draw(usize),
    /// Reads a key.
    Get(String),
    /// `[key, value, ttl_ms]` sets a key.
    Set(String, String, Option<u64>),
    /// Adds one to the number in a key, through the SDK's JSON helpers.
    Count(String),
    /// `[database, statement]` answers whether the database refuses the statement as a conflict.
    Conflicts(String, String),
    /// Deletes a key.
    Delete(String),
    /// `[key, expected, value]` sets a key if it holds the expected value.
    Swap(String, Option<String>, String),
    /// `[database, statement, parameters]` answers with the number of rows changed. See
    /// [`to_sql_value`] for how to write a parameter.
    Execute(String, String, Vec<Value>),
    /// `[database, statement, parameters]` answers with the rows.
    Query(String, String, Vec<Value>),
    /// `[address, subject]` sends a mail, with an attachment that is named after the subject.
    Mail(String, String),
    /// Makes another call. If that call fails, the answer is the failure's category, code and
    /// reason, and the script goes on.
    Try(Box<Call>),
}

impl Call {
    /// Makes the call, and returns its answer as JSON.
    pub fn run(self) -> Result<Value> {
        Ok(match self {
            Self::Http {
                url,
                method,
                headers,
                timeout_ms,
            } => {
                let mut request = http::Request::new(method.as_deref().unwrap_or("GET"), url);
                request.headers = headers;
                request.timeout_ms = timeout_ms;
                let response = request.send()?;
                json!([response.status, response.text()])
            }
            Self::Fetch(url) => json!(http::get(url).send()?.error_for_status()?.status),
            Self::Follow(url, headers) => {
                let response = http::Request {
                    headers,
                    ..http::get(url)
                }
                .follow_redirects()?;
                json!({
                    "status": response.status,
                    "headers": crate::to_object(&response.headers),
                    "size": response.body.len(),
                    "start": String::from_iter(response.text().chars().take(100)),
                })
            }
            Self::Draw(count) => json!([context::now_ms(), context::random_bytes(count)]),
            Self::Get(key) => json!(kv::get(&key)?.map(String::from_utf8).transpose()?),
            Self::Set(key, value, ttl_ms) => {
                kv::set(&key, value, ttl_ms.map(Duration::from_millis))?;
                Value::Null
            }
            Self::Count(key) => {
                let count = kv::get_json::<u32>(&key)?.unwrap_or(0) + 1;
                kv::set_json(&key, &count, None)?;
                json!(count)
            }
            Self::Conflicts(database, statement) => {
                let result = sql::execute(&database, &statement, &[]);
                json!(result.is_err_and(|error| error.is_conflict()))
            }
            Self::Delete(key) => {
                kv::delete(&key)?;
                Value::Null
            }
            Self::Swap(key, expected, value) => {
                let expected = expected.as_deref().map(str::as_bytes);
                json!(kv::swap(&key, expected, value, None)?)
            }
            Self::Execute(database, statement, params) => {
                let params: Vec<_> = params.into_iter().map(to_sql_value).collect();
                json!(sql::execute(&database, &statement, &params)?)
            }
            Self::Query(database, statement, params) => {
                let params: Vec<_> = params.into_iter().map(to_sql_value).collect();
                json!(sql::query(&database, &statement, &params)?.tuples::<Value>()?)
            }
            Self::Mail(to, subject) => {
                Email::new(to, &subject, "Text.")
                    .attach(&subject, "text/csv", "a,b")
                    .send()?;
                Value::Null
            }
            Self::Try(call) => call.run().unwrap_or_else(describe_failure),
        })
    }
}

fn describe_failure(failure: Failure) -> Value {
    let category = failure.category.unwrap_or_default();
    let code = failure.code.unwrap_or_default();
    Value::String(format!("{category} {code}: {}", failure.reason))
}

/// Converts a statement's parameter. A SQL type that JSON lacks is written as an object that names
/// the type, such as `{"decimal": "1.50"}`.
fn to_sql_value(param: Value) -> sql::Value {
    if let Some(integer) = param.as_i64() {
        sql::Value::Integer(integer)
    } else if let Some(real) = param.as_f64() {
        sql::Value::Real(real)
    } else if let Some(boolean) = param.as_bool() {
        sql::Value::Boolean(boolean)
    } else if let Some(text) = tagged_text(&param, "timestamp") {
        sql::Value::Timestamp(text)
    } else if let Some(text) = tagged_text(&param, "decimal") {
        sql::Value::Decimal(text)
    } else if let Some(text) = tagged_text(&param, "uuid") {
        sql::Value::Uuid(text)
    } else if let Some(text) = tagged_text(&param, "json") {
        sql::Value::Json(text)
    } else if let Some(text) = tagged_text(&param, "blob") {
        sql::Value::Blob(text.into_bytes())
    } else {
        // A string becomes text, and anything else becomes null.
        sql::Value::from(param.as_str())
    }
}

fn tagged_text(param: &Value, tag: &str) -> Option<String> {
    param.get(tag)?.as_str().map(str::to_owned)
}
