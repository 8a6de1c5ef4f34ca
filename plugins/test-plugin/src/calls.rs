//! Calls to the capabilities, each with its answer as JSON.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use wharfage_sdk::{Result, http, kv, mail::Email, sql};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Http {
        url: String,
        method: Option<String>,
        #[serde(default)]
        headers: Vec<(String, String)>,
        timeout_ms: Option<u64>,
    },
    /// A GET that fails unless its status is a success.
    Fetch(String),
    Get(String),
    /// A key, its value, and milliseconds to live.
    Set(String, String, Option<u64>),
    /// Adds one to a key's number, through the SDK's JSON helpers.
    Count(String),
    /// Whether a database refuses a statement as a conflict.
    Conflicts(String, String),
    Delete(String),
    Swap(String, Option<String>, String),
    /// A database, a statement and its parameters, of which an object is tagged with its type.
    Execute(String, String, Vec<Value>),
    Query(String, String, Vec<Value>),
    /// An address and a subject, which also names an attachment.
    Mail(String, String),
    /// Answers with the failure's category, code and reason.
    Try(Box<Call>),
}

impl Call {
    pub fn make(self) -> Result<Value> {
        Ok(match self {
            Self::Http {
                url,
                method,
                headers,
                timeout_ms,
            } => {
                let request = http::Request::new(method.as_deref().unwrap_or("GET"), url);
                let response = http::Request {
                    headers,
                    timeout_ms,
                    ..request
                }
                .send()?;
                json!([response.status, response.text()])
            }
            Self::Fetch(url) => json!(http::get(url).send()?.error_for_status()?.status),
            Self::Get(key) => json!(kv::get(&key)?.map(String::from_utf8).transpose()?),
            Self::Set(key, value, ttl) => {
                json!(kv::set(&key, value, ttl.map(Duration::from_millis))?)
            }
            Self::Count(key) => {
                let count = kv::get_json::<u32>(&key)?.unwrap_or(0) + 1;
                kv::set_json(&key, &count, None).map(|()| json!(count))?
            }
            Self::Conflicts(database, statement) => {
                json!(
                    sql::execute(&database, &statement, &[])
                        .is_err_and(|error| error.is_conflict())
                )
            }
            Self::Delete(key) => json!(kv::delete(&key)?),
            Self::Swap(key, expected, value) => {
                json!(kv::swap(
                    &key,
                    expected.as_deref().map(str::as_bytes),
                    value,
                    None
                )?)
            }
            Self::Execute(database, statement, params) => {
                json!(sql::execute(&database, &statement, &values(params))?)
            }
            Self::Query(database, statement, params) => {
                json!(sql::query(&database, &statement, &values(params))?.tuples::<Value>()?)
            }
            Self::Mail(to, subject) => {
                json!(
                    Email::new(to, &subject, "Text.")
                        .attach(&subject, "text/csv", "a,b")
                        .send()?
                )
            }
            Self::Try(call) => call.make().unwrap_or_else(|failure| {
                json!(format!(
                    "{} {}: {}",
                    failure.category.unwrap_or_default(),
                    failure.code.unwrap_or_default(),
                    failure.reason
                ))
            }),
        })
    }
}

fn values(params: Vec<Value>) -> Vec<sql::Value> {
    let value = |param: Value| {
        let tagged = |tag: &str| param.get(tag)?.as_str().map(str::to_owned);
        (param.as_i64().map(sql::Value::Integer))
            .or(param.as_f64().map(sql::Value::Real))
            .or(param.as_bool().map(sql::Value::Boolean))
            .or(tagged("timestamp").map(sql::Value::Timestamp))
            .or(tagged("decimal").map(sql::Value::Decimal))
            .or(tagged("uuid").map(sql::Value::Uuid))
            .or(tagged("json").map(sql::Value::Json))
            .or(tagged("blob").map(|text| sql::Value::Blob(text.into())))
            .unwrap_or(param.as_str().into())
    };
    params.into_iter().map(value).collect()
}
