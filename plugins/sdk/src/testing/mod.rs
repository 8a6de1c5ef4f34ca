//! A fake host, with which `cargo test` can run a handler. It needs no WebAssembly build.
//!
//! ```
//! use serde_json::json;
//! use wharfage_sdk::{Result, Task, http, outbox, testing::{self, FakeHost}};
//!
//! fn handle(_: &Task, sku: String) -> Result {
//!     let url = http::url("https://api.example.com/prices/{sku}", &[("sku", &sku)])?;
//!     let price: f64 = http::get(url).send()?.error_for_status()?.json()?;
//!     outbox::send("prices", &price)
//! }
//!
//! let mut host = FakeHost::new();
//! host.respond("GET", "https://api.example.com/prices/A1", testing::response(200, "9.5"));
//!
//! host.run(handle, &testing::task(&json!("A1"))).unwrap();
//!
//! assert_eq!(host.published[0].json(), json!(9.5));
//! ```
//!
//! The fake host checks no grant and no limit, and runs no SQL. `wharfage plugin test` does those.

pub(crate) mod calls;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    time::{Duration, SystemTime},
};

use serde::Serialize;

use crate::{
    HostError, Input, Outcome, Result, Task,
    http::{Request, Response},
    mail::Email,
    outbox::Message,
    sql::{Rows, Value},
};

thread_local! {
    /// The host of the run that is under way on this thread.
    static CURRENT: RefCell<Option<FakeHost>> = const { RefCell::new(None) };
}

/// The world that a handler meets in a unit test. Set its fields, run the handler, and then look at
/// what it did. As on the real host, a run that fails or is deferred leaves no effects.
#[derive(Default)]
pub struct FakeHost {
    /// The plugin's settings and secrets.
    pub settings: BTreeMap<String, String>,
    /// The time at which the clock stands still. With `None`, it is the real time.
    pub now: Option<SystemTime>,
    /// The contents of each file, by its mount and its path, as in `texts/receipt.txt`.
    pub files: BTreeMap<String, Vec<u8>>,
    /// The keys, which a run can read and change.
    pub keys: BTreeMap<String, Vec<u8>>,
    /// The HTTP requests that were sent.
    pub requests: Vec<Request>,
    /// The SQL statements that were run.
    pub statements: Vec<Statement>,
    /// The messages that were published.
    pub published: Vec<Published>,
    /// The replies to the task's caller.
    pub replies: Vec<Published>,
    /// The mail that was sent.
    pub mail: Vec<Email>,
    /// The lines of the log.
    pub logs: Vec<String>,
    /// The stage that was named last.
    pub stage: Option<String>,
    /// The annotations for the task's tracker.
    pub annotations: BTreeMap<String, String>,
    responses: Vec<(String, String, Result<Response, HostError>)>,
    sql_answers: Vec<(String, Result<Rows, HostError>)>,
    /// What `keys` goes back to if the run does not succeed.
    committed_keys: BTreeMap<String, Vec<u8>>,
    reply_to: Option<String>,
    random_draws: u64,
}

/// A message or a reply that a handler sent.
#[derive(Clone, Debug)]
pub struct Published {
    /// The message as the handler gave it.
    pub message: Message,
    /// The delay of a message that has one.
    pub delay: Option<Duration>,
}

/// A SQL statement that a handler ran.
#[derive(Clone, Debug)]
pub struct Statement {
    /// The name of the database.
    pub database: String,
    /// The statement's text.
    pub sql: String,
    /// Its parameters. Compare them with [`params!`](crate::params).
    pub params: Vec<Value>,
}

/// Returns the first attempt at a task whose body is `body` as JSON. A test can change any field.
pub fn task(body: &impl Serialize) -> Task {
    let json = serde_json::to_value(body).expect("the body can be written as JSON");
    Task {
        id: "task-1".to_owned(),
        task_type: json["type"].as_str().unwrap_or_default().to_owned(),
        queue: "tasks".to_owned(),
        partner: None,
        attempt: 1,
        max_attempts: 5,
        timeout_ms: 30_000,
        properties: Vec::new(),
        headers: Vec::new(),
        body: json.to_string().into_bytes(),
    }
}

/// Returns an HTTP response with no headers.
pub fn response(status: u16, body: impl Into<Vec<u8>>) -> Response {
    Response {
        status,
        headers: Vec::new(),
        body: body.into(),
    }
}

impl Response {
    /// Adds a header to a response for the fake host.
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }
}

impl Published {
    /// Returns the body, parsed as JSON. It panics if the body is not JSON.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.message.body).expect("the body is JSON")
    }
}

impl FakeHost {
    /// Makes a host with no settings, files, keys or answers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a setting or a secret.
    pub fn with_setting(mut self, name: &str, value: &str) -> Self {
        self.settings.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Gives `response` to one request. A `url` that ends in `*` fits any URL that starts with the
    /// rest. A request that has no response makes the test panic.
    pub fn respond(&mut self, method: &str, url: &str, response: Response) {
        self.responses
            .push((method.to_owned(), url.to_owned(), Ok(response)));
    }

    /// Makes one request fail without a response.
    pub fn fail_request(&mut self, method: &str, url: &str, error: HostError) {
        self.responses
            .push((method.to_owned(), url.to_owned(), Err(error)));
    }

    /// Gives these rows to one statement that contains `sql`. For `execute`, their number is the
    /// number of rows changed. With no answer, `execute` changes one row, and `query` panics.
    pub fn answer_sql(&mut self, sql: &str, columns: &[&str], rows: &[&[Value]]) {
        let rows = Rows {
            columns: columns.iter().map(ToString::to_string).collect(),
            rows: rows.iter().map(|row| row.to_vec()).collect(),
        };
        self.sql_answers.push((sql.to_owned(), Ok(rows)));
    }

    /// Makes one statement that contains `sql` fail.
    pub fn fail_sql(&mut self, sql: &str, error: HostError) {
        self.sql_answers.push((sql.to_owned(), Err(error)));
    }

    /// Parses the task's body and runs a handler on it, as the real host would.
    pub fn run<T: Input, O: Into<Outcome>>(
        &mut self,
        handler: impl FnOnce(&Task, T) -> Result<O>,
        task: &Task,
    ) -> Result<Outcome> {
        self.committed_keys = self.keys.clone();
        self.reply_to = task.property("reply-to").map(str::to_owned);
        let statements = self.statements.len();
        let published = self.published.len();
        let replies = self.replies.len();
        let mail = self.mail.len();

        let result = self.call(|| Ok(handler(task, T::from_task(task)?)?.into()));

        if !matches!(result, Ok(Outcome::Done | Outcome::Skipped(_))) {
            self.keys = std::mem::take(&mut self.committed_keys);
            self.statements.truncate(statements);
            self.published.truncate(published);
            self.replies.truncate(replies);
            self.mail.truncate(mail);
        }
        result
    }

    /// Runs any function that calls the host, such as a classifier or one step of a handler.
    pub fn call<T>(&mut self, function: impl FnOnce() -> T) -> T {
        crate::export::set_up_logging();
        CURRENT.set(Some(std::mem::take(self)));
        let result = catch_unwind(AssertUnwindSafe(function));
        *self = CURRENT.take().unwrap_or_default();
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

#[cfg(test)]
mod tests;
