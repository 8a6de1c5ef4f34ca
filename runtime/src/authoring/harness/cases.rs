//! A file of test cases.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::{Files, Harness, Report, TestCase, expect, input};
use crate::{
    model::{Failure, Message, text},
    plugins::capabilities::http::{Reply, ReplyAnswer},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Suite {
    pub config: Option<PathBuf>,
    /// For the configuration, over the environment.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub cases: Vec<Case>,
    #[serde(skip)]
    folder: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    pub name: String,
    queue: Option<String>,
    body: Option<Value>,
    body_file: Option<PathBuf>,
    headers: BTreeMap<String, Value>,
    attempt: Option<std::num::NonZeroU32>,
    settings: BTreeMap<String, Value>,
    files: BTreeMap<String, Files>,
    keys: BTreeMap<String, Value>,
    sql: BTreeMap<String, Vec<String>>,
    earlier: Vec<Value>,
    failure: Option<GivenFailure>,
    http: Vec<CannedReply>,
    expect: BTreeMap<String, Value>,
}

/// Any TOML value, as JSON.
#[derive(Deserialize)]
#[serde(from = "toml::Value")]
struct Value(Json);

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
    error: Option<NoAnswer>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum NoAnswer {
    Unavailable,
    TimedOut,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    database: Option<String>,
    sql: String,
    rows: Vec<Json>,
}

impl Suite {
    pub fn read(file: &Path) -> Result<Self> {
        let bytes =
            std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let source =
            text::decode_file(&bytes).map_err(|why| anyhow!("{}: {why}", file.display()))?;
        let source = text::with_line_feeds(&source);
        let suite: Self = toml::from_str(&source).map_err(|error| {
            let line = error
                .span()
                .and_then(|span| source.get(..span.start))
                .map(|before| before.matches('\n').count() + 1);
            anyhow!(
                "{}:{}: {}",
                file.display(),
                line.unwrap_or(1),
                error.message()
            )
        })?;
        ensure!(
            !suite.cases.is_empty(),
            "{} has no [[cases]]",
            file.display()
        );
        if let Some(place) = suite
            .cases
            .iter()
            .position(|case| case.name.trim().is_empty())
        {
            bail!("{}: case {} has no `name`", file.display(), place + 1);
        }
        let folder = file.parent().unwrap_or(Path::new("")).to_owned();
        Ok(Self {
            config: suite.config.map(|config| folder.join(config)),
            folder,
            ..suite
        })
    }

    /// The case's report, and each way in which that is not what it expects.
    pub async fn run(&self, harness: &Harness, case: &Case) -> Result<(Report, Vec<String>)> {
        let mut expected: Map<_, _> = case
            .expect
            .iter()
            .map(|(name, value)| (name.clone(), value.0.clone()))
            .collect();
        let mut test_case = case.test_case(&self.folder)?;
        if let Some(queries) = expected.get_mut("queries") {
            let asked: Vec<Query> =
                serde_json::from_value(queries.take()).context("expect.queries")?;
            *queries = asked
                .iter()
                .map(|query| serde_json::json!({"rows": query.rows}))
                .collect();
            test_case.queries = asked
                .into_iter()
                .map(|query| super::Query {
                    database: query.database,
                    sql: query.sql,
                })
                .collect();
        }
        let report = harness.run(test_case).await?;
        let differences = expect::differences(&report, &expected);
        Ok((report, differences))
    }
}

impl Case {
    fn test_case(&self, folder: &Path) -> Result<TestCase> {
        let mut message = match (&self.body, &self.body_file) {
            (Some(body), None) => body.message(),
            (None, Some(file)) => {
                let path = folder.join(file);
                input::any_message(&read(&path)?).with_context(|| path.display().to_string())?
            }
            _ => bail!("a case has one of `body` and `body_file`"),
        };
        message
            .headers
            .extend(texts(&self.headers).map(|(name, value)| (name, value.into())));
        let files = self.files.iter().map(|(name, files)| {
            let files = match files {
                Files::Folder(path) => Files::Folder(folder.join(path)),
                Files::Contents(contents) => Files::Contents(contents.clone()),
            };
            (name.clone(), files)
        });
        let earlier = self.earlier.iter().map(|body| Message {
            headers: message.headers.clone(),
            ..body.message()
        });
        let reply = |canned: &CannedReply| {
            canned
                .reply(folder)
                .with_context(|| format!("the reply for {}", canned.url))
        };
        Ok(TestCase {
            queue: self.queue.clone(),
            attempt: self.attempt.map(Into::into),
            settings: texts(&self.settings).collect(),
            unset: self
                .settings
                .iter()
                .filter(|(_, value)| value.0.is_null())
                .map(|(name, _)| name.clone())
                .collect(),
            files: files.collect(),
            keys: texts(&self.keys).collect(),
            sql: self.sql.clone(),
            earlier: earlier.collect(),
            failure: self
                .failure
                .as_ref()
                .map(GivenFailure::failure)
                .transpose()?,
            replies: Some(self.http.iter().map(reply).collect::<Result<_>>()?),
            queries: Vec::new(),
            message,
        })
    }
}

impl GivenFailure {
    fn failure(&self) -> Result<Failure> {
        let retry_after: Option<Duration> = self
            .retry_after
            .as_deref()
            .map(humantime::parse_duration)
            .transpose()
            .context("failure.retry_after")?;
        let Self {
            reason,
            category,
            code,
            details,
            ..
        } = self;
        let (reason, category, code) = (reason.clone(), category.clone(), code.clone());
        Ok(Failure {
            reason,
            category,
            code,
            retry_after,
            details: texts(details).collect(),
        })
    }
}

impl CannedReply {
    fn reply(&self, folder: &Path) -> Result<Reply> {
        let body: Bytes = match (&self.body, &self.body_file) {
            (Some(_), Some(_)) => bail!("it has both `body` and `body_file`"),
            (Some(Value(body)), None) => text::of_json(body).into(),
            (None, Some(file)) => read(&folder.join(file))?.into(),
            (None, None) => Bytes::new(),
        };
        let mut response = http::Response::builder().status(self.status.unwrap_or(200));
        for (name, value) in texts(&self.headers) {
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
            Some(NoAnswer::Unavailable) => ReplyAnswer::Unavailable,
            Some(NoAnswer::TimedOut) => ReplyAnswer::TimedOut,
        };
        Ok(Reply {
            method: self.method.clone(),
            url: self.url.clone(),
            answer,
        })
    }
}

impl Value {
    /// A string is the body as it stands.
    fn message(&self) -> Message {
        input::plain(text::of_json(&self.0).into(), !self.0.is_string())
    }
}

impl From<toml::Value> for Value {
    fn from(value: toml::Value) -> Self {
        let json = |value| Self::from(value).0;
        Self(match value {
            toml::Value::String(text) if text == expect::NULL => Json::Null,
            toml::Value::String(text) => text.into(),
            toml::Value::Integer(number) => number.into(),
            toml::Value::Float(number) => number.into(),
            toml::Value::Boolean(flag) => flag.into(),
            toml::Value::Datetime(time) => time.to_string().into(),
            toml::Value::Array(items) => items.into_iter().map(json).collect(),
            toml::Value::Table(table) => table
                .into_iter()
                .map(|(name, value)| (name, json(value)))
                .collect(),
        })
    }
}

fn texts(table: &BTreeMap<String, Value>) -> impl Iterator<Item = (String, String)> {
    table
        .iter()
        .filter(|(_, value)| !value.0.is_null())
        .map(|(name, Value(value))| (name.clone(), text::of_json(value)))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
