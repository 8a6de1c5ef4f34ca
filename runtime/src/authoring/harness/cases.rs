//! Reading a file of test cases, such as `tests.toml`, and turning each into a [`TestCase`].
//!
//! docs/testing-plugins.md describes the format.

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::{
    Files, Harness, Incident, Overrides, Report, TestCase, expect,
    input::{self, MessageFile},
};
use crate::{
    model::{Failure, Message, parse_time, text},
    plugins::{
        capabilities::http::{Reply, ReplyAnswer},
        sandbox::Code,
    },
};

/// A file of test cases.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Suite {
    /// The configuration file to run the cases with.
    pub config: Option<PathBuf>,
    /// Variables for the configuration. They take precedence over the environment.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub cases: Vec<Case>,
    /// The folder that the file is in. Paths in the file are relative to this folder.
    #[serde(skip)]
    folder: PathBuf,
}

/// What runs the cases of a suite.
pub struct Runners {
    /// This is `None` if every case has a recording, and `recorded` is set.
    pub harness: Option<Harness>,
    /// The plugin for the cases that have a recording. With `None`, it is the configuration's
    /// plugin of the recorded name.
    pub recorded: Option<Arc<Code>>,
}

/// One of the `[[cases]]`, as it is written. [`TestCase`] explains most of the fields.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// A file that `plugin replay --save-case` wrote. It supplies the message and the answers.
    pub recording: Option<PathBuf>,
    queue: Option<String>,
    body: Option<Value>,
    body_file: Option<PathBuf>,
    headers: BTreeMap<String, Value>,
    properties: BTreeMap<String, Value>,
    attempt: Option<NonZeroU32>,
    now: Option<Value>,
    seed: Option<u64>,
    settings: BTreeMap<String, Value>,
    files: BTreeMap<String, Files>,
    keys: BTreeMap<String, Value>,
    sql: BTreeMap<String, Vec<String>>,
    earlier: Vec<Value>,
    failure: Option<GivenFailure>,
    http: Vec<CannedReply>,
    expect: BTreeMap<String, Value>,
}

/// Any TOML value, converted to JSON. The string [`expect::NULL`] becomes null.
#[derive(Deserialize)]
#[serde(from = "toml::Value")]
struct Value(Json);

/// A failure that takes the place of the handler's run, in order to test a classifier.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenFailure {
    reason: String,
    category: Option<String>,
    code: Option<String>,
    retry_after: Option<String>,
    #[serde(default)]
    details: BTreeMap<String, Value>,
}

/// The reply to one of the plugin's HTTP requests.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CannedReply {
    method: Option<String>,
    url: String,
    status: Option<u16>,
    #[serde(default)]
    headers: BTreeMap<String, Value>,
    body: Option<Value>,
    body_file: Option<PathBuf>,
    error: Option<RequestError>,
}

/// The ways in which a request can fail without a response.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum RequestError {
    Unavailable,
    TimedOut,
}

/// One of `expect.queries`: a query to run after the message, and the rows that it must return.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    database: Option<String>,
    sql: String,
    rows: Vec<Json>,
}

impl Suite {
    /// Reads a file of test cases. It must have at least one case, and each case must have a name.
    pub fn read(file: &Path) -> Result<Self> {
        let path = file.display();
        let bytes = read_file(file)?;
        let source = text::decode_file(&bytes).map_err(|cause| anyhow!("{path}: {cause}"))?;
        let mut suite = Self::parse(file, &source)?;
        ensure!(!suite.cases.is_empty(), "{path} has no [[cases]]");
        for (index, case) in suite.cases.iter().enumerate() {
            if case.name.trim().is_empty() {
                bail!("{path}: case {} has no `name`", index + 1);
            }
        }
        let folder = file.parent().unwrap_or(Path::new(""));
        suite.config = suite.config.map(|config| folder.join(config));
        suite.folder = folder.to_owned();
        Ok(suite)
    }

    /// Parses the text of `file`, and checks only its form.
    pub(super) fn parse(file: &Path, source: &str) -> Result<Self> {
        let source = text::with_line_feeds(source);
        toml::from_str(&source).map_err(|error| {
            let line = line_of(&error, &source);
            anyhow!("{}:{line}: {}", file.display(), error.message())
        })
    }

    /// Runs a case. Returns its report, and each way in which that differs from what it expects.
    pub async fn run(&self, runners: &Runners, case: &Case) -> Result<(Report, Vec<String>)> {
        let mut expected: Map<_, _> = case
            .expect
            .iter()
            .map(|(name, value)| (name.clone(), value.0.clone()))
            .collect();
        let harness = || runners.harness.as_ref().context("it needs a configuration");
        let report = if let Some(file) = &case.recording {
            let overrides = case.to_overrides(&self.folder)?;
            let incident = Incident::read(&self.folder.join(file))?;
            let code = match &runners.recorded {
                Some(code) => code.clone(),
                None => harness()?.code_named(&incident.recording.plugin.name)?,
            };
            incident.replay(code, overrides).await?.report
        } else {
            let mut test_case = case.to_test_case(&self.folder)?;
            if let Some(queries) = expected.get_mut("queries") {
                test_case.queries = take_queries(queries)?;
            }
            harness()?.run(test_case).await?
        };
        let differences = expect::differences(&report, &expected);
        Ok((report, differences))
    }
}

/// Returns the number of the line that an error is on, or 1 if that is not known.
fn line_of(error: &toml::de::Error, source: &str) -> usize {
    let before = error.span().and_then(|span| source.get(..span.start));
    before.unwrap_or_default().matches('\n').count() + 1
}

/// Takes the statements out of `expect.queries`, and leaves only the rows that each must return.
fn take_queries(expected: &mut Json) -> Result<Vec<super::Query>> {
    let written: Vec<Query> = serde_json::from_value(expected.take()).context("expect.queries")?;
    let mut queries = Vec::new();
    let mut results = Vec::new();
    for query in written {
        results.push(serde_json::json!({"rows": query.rows}));
        queries.push(super::Query {
            database: query.database,
            sql: query.sql,
        });
    }
    *expected = Json::Array(results);
    Ok(queries)
}

impl Case {
    fn to_test_case(&self, folder: &Path) -> Result<TestCase> {
        let message = self.message(folder)?;
        let earlier = self.earlier.iter().map(|body| Message {
            headers: message.headers.clone(),
            ..body.to_message()
        });
        let failure = self.failure.as_ref().map(GivenFailure::to_failure);
        Ok(TestCase {
            queue: self.queue.clone(),
            attempt: self.attempt.map(NonZeroU32::get),
            now: self.now.as_ref().map(Value::to_time).transpose()?,
            seed: self.seed,
            settings: text_entries(&self.settings).collect(),
            unset: self.unset_settings(),
            files: self.mounts(folder),
            keys: text_entries(&self.keys).collect(),
            sql: self.sql.clone(),
            earlier: earlier.collect(),
            failure: failure.transpose()?,
            replies: Some(self.replies(folder)?),
            queries: Vec::new(),
            message,
        })
    }

    /// Returns what a case that has a recording changes about it.
    fn to_overrides(&self, folder: &Path) -> Result<Overrides> {
        let unusable = [
            ("queue", self.queue.is_some()),
            ("body", self.body.is_some()),
            ("body_file", self.body_file.is_some()),
            ("headers", !self.headers.is_empty()),
            ("properties", !self.properties.is_empty()),
            ("attempt", self.attempt.is_some()),
            ("now", self.now.is_some()),
            ("seed", self.seed.is_some()),
            ("files", !self.files.is_empty()),
            ("keys", !self.keys.is_empty()),
            ("sql", !self.sql.is_empty()),
            ("earlier", !self.earlier.is_empty()),
            ("failure", self.failure.is_some()),
            ("expect.queries", self.expect.contains_key("queries")),
        ];
        if let Some((key, _)) = unusable.iter().find(|(_, is_given)| *is_given) {
            bail!(
                "a case with `recording` cannot have `{key}`, only `settings` and `http`; \
                 edit the recording instead"
            );
        }
        Ok(Overrides {
            settings: text_entries(&self.settings).collect(),
            unset: self.unset_settings(),
            replies: self.replies(folder)?,
        })
    }

    fn message(&self, folder: &Path) -> Result<Message> {
        let mut message = match (&self.body, &self.body_file) {
            (Some(body), None) => body.to_message(),
            (None, Some(file)) => {
                let path = folder.join(file);
                let parsed = MessageFile::parse_or_raw(&read_file(&path)?);
                parsed.with_context(|| path.display().to_string())?.message
            }
            _ => bail!("a case has one of `body` and `body_file`, or else a `recording`"),
        };
        for (name, value) in text_entries(&self.headers) {
            message.headers.insert(name, value.into());
        }
        for (name, value) in text_entries(&self.properties) {
            input::set_property(&mut message, &name, value)?;
        }
        Ok(message)
    }

    /// Returns the names of the settings that the case sets to null.
    fn unset_settings(&self) -> Vec<String> {
        self.settings
            .iter()
            .filter(|(_, value)| value.0.is_null())
            .map(|(name, _)| name.clone())
            .collect()
    }

    fn mounts(&self, folder: &Path) -> BTreeMap<String, Files> {
        let mut mounts = BTreeMap::new();
        for (name, files) in &self.files {
            let files = match files {
                Files::Folder(path) => Files::Folder(folder.join(path)),
                Files::Contents(contents) => Files::Contents(contents.clone()),
            };
            mounts.insert(name.clone(), files);
        }
        mounts
    }

    fn replies(&self, folder: &Path) -> Result<Vec<Reply>> {
        let mut replies = Vec::new();
        for canned in &self.http {
            let reply = canned.to_reply(folder);
            replies.push(reply.with_context(|| format!("the reply for {}", canned.url))?);
        }
        Ok(replies)
    }
}

impl GivenFailure {
    fn to_failure(&self) -> Result<Failure> {
        let retry_after = self.retry_after.as_deref().map(humantime::parse_duration);
        Ok(Failure {
            reason: self.reason.clone(),
            category: self.category.clone(),
            code: self.code.clone(),
            retry_after: retry_after.transpose().context("failure.retry_after")?,
            details: text_entries(&self.details).collect(),
        })
    }
}

impl CannedReply {
    fn to_reply(&self, folder: &Path) -> Result<Reply> {
        let body: Bytes = match (&self.body, &self.body_file) {
            (Some(_), Some(_)) => bail!("it has both `body` and `body_file`"),
            (Some(Value(body)), None) => text::of_json(body).into(),
            (None, Some(file)) => read_file(&folder.join(file))?.into(),
            (None, None) => Bytes::new(),
        };
        let mut response = http::Response::builder().status(self.status.unwrap_or(200));
        for (name, value) in text_entries(&self.headers) {
            response = response.header(name, value);
        }
        let mut response = response.body(body).map_err(Error::from)?;
        if self.body.as_ref().is_some_and(|body| !body.0.is_string()) {
            let json = http::HeaderValue::from_static("application/json");
            response
                .headers_mut()
                .entry(http::header::CONTENT_TYPE)
                .or_insert(json);
        }
        let answer = match self.error {
            None => ReplyAnswer::Response(response),
            Some(RequestError::Unavailable) => ReplyAnswer::Unavailable,
            Some(RequestError::TimedOut) => ReplyAnswer::TimedOut,
        };
        Ok(Reply {
            method: self.method.clone(),
            url: self.url.clone(),
            answer,
        })
    }
}

impl Value {
    /// Reads the value of `now`, as the time since the Unix epoch.
    fn to_time(&self) -> Result<Duration> {
        let written = text::of_json(&self.0);
        let epoch_ms = parse_time(written.trim()).and_then(|ms| u64::try_from(ms).ok());
        epoch_ms.map(Duration::from_millis).with_context(|| {
            format!("`now` is \"{written}\"; write a time after 1970, such as 2026-01-05T09:00:00Z")
        })
    }

    /// Returns a message with this value as its body. A string is used as it is, and any other
    /// value is written as JSON.
    fn to_message(&self) -> Message {
        let body = Bytes::from(text::of_json(&self.0));
        if self.0.is_string() {
            input::raw_message(body)
        } else {
            input::json_message(body)
        }
    }
}

impl From<toml::Value> for Value {
    fn from(value: toml::Value) -> Self {
        Self(toml_to_json(value))
    }
}

fn toml_to_json(value: toml::Value) -> Json {
    match value {
        toml::Value::String(text) if text == expect::NULL => Json::Null,
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(toml_to_json).collect(),
        toml::Value::Table(table) => table
            .into_iter()
            .map(|(name, value)| (name, toml_to_json(value)))
            .collect(),
    }
}

/// Returns a table's entries with their values as text, and leaves out those that are null.
fn text_entries(table: &BTreeMap<String, Value>) -> impl Iterator<Item = (String, String)> {
    table
        .iter()
        .filter(|(_, value)| !value.0.is_null())
        .map(|(name, Value(value))| (name.clone(), text::of_json(value)))
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
