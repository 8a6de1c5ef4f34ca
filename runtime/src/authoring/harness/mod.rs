//! Running one message with no broker, for `plugin run`, `plugin test` and `plugin replay`.
//!
//! The message goes through the same engine as it would in the worker. Its messages and mail are
//! reported but not sent, and its keys and rows go to temporary databases.

mod cases;
mod difference;
mod expect;
mod fixtures;
pub mod input;
mod plugins;
mod replay;
mod report;
mod run;
mod save;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, bail};
pub use cases::{Case, Runners, Suite};
pub use difference::Difference;
use fixtures::Fixtures;
use parking_lot::Mutex;
pub use replay::{Incident, Overrides, Replay};
pub use report::Report;
pub use save::SavedCase;

use crate::{
    config::{self, Config, Settings},
    model::{Failure, Message},
    plugins::{
        capabilities::http::Reply,
        sandbox::{Code, Sandbox},
    },
};

/// A configuration to run test cases with. Each of its plugins is compiled when it is first needed.
pub struct Harness {
    pub config: Arc<Config>,
    /// Whether to use the configured databases and roll back, instead of empty SQLite files.
    pub live_databases: bool,
    /// The configuration's report, which can locate a plugin's errors in the file.
    config_report: config::Report,
    sandbox: Arc<Sandbox>,
    compiled: Mutex<BTreeMap<String, Arc<Code>>>,
    /// A file from the command line. It runs in place of the route's handler or classifier.
    override_plugin: Option<Arc<Code>>,
}

/// A message, and the world that it meets.
#[derive(Default)]
pub struct TestCase {
    /// With `None`, the first queue that has a route for the message is used.
    pub queue: Option<String>,
    /// A dead letter is run as a retry would send it.
    pub message: Message,
    pub attempt: Option<u32>,
    /// The time since the Unix epoch at which the plugin's clock stands still.
    pub now: Option<Duration>,
    /// The number from which the plugin's random bytes come.
    pub seed: Option<u64>,
    /// These take precedence over the route's and the plugin's settings.
    pub settings: Settings,
    /// The names of settings and secrets that the plugin must do without.
    pub unset: Vec<String>,
    /// What each mount holds, in place of its configured folder.
    pub files: BTreeMap<String, Files>,
    pub keys: BTreeMap<String, String>,
    /// The statements that run first on each database.
    pub sql: BTreeMap<String, Vec<String>>,
    /// Messages that are handled first, for the rows and keys that they leave.
    pub earlier: Vec<Message>,
    /// If this is set, the handler does not run, and is taken to have failed in this way.
    pub failure: Option<Failure>,
    /// If this is set, no HTTP request is sent, and each is answered from these replies.
    pub replies: Option<Vec<Reply>>,
    /// Queries that run afterwards, whose rows go into the report.
    pub queries: Vec<Query>,
}

/// The contents of a mount in a test case.
#[derive(serde::Deserialize)]
#[serde(
    untagged,
    expecting = "a folder, or a table of file names and their contents"
)]
pub enum Files {
    Folder(PathBuf),
    Contents(BTreeMap<String, String>),
}

pub struct Query {
    /// May be `None` if the configuration has only one database.
    pub database: Option<String>,
    pub sql: String,
}

impl Harness {
    /// Runs a test case. An error means that the case or the configuration is wrong. Whatever the
    /// plugin does wrong is in the report.
    pub async fn run(&self, mut case: TestCase) -> Result<Report> {
        let mut replies = case.replies.take();
        let mut fixtures = Fixtures::new(self, &case).await?;

        for (message, number) in case.earlier.iter().zip(1..) {
            let report = run::earlier(&case, message, &mut fixtures, &mut replies).await?;
            if !report.succeeded() {
                let summary = report.summary();
                bail!("earlier message {number} did not succeed: {summary}");
            }
            if let Some(fault) = report.faults.first() {
                bail!("in earlier message {number}, {}", report.redact(fault));
            }
        }

        let mut report = run::main(&case, &mut fixtures, &mut replies).await?;
        for unused in replies.into_iter().flatten() {
            let fault = format!("no request took the reply for {}", unused.url);
            report.faults.push(fault);
        }
        for query in &case.queries {
            report.add_rows(
                fixtures
                    .query(query.database.as_deref(), &query.sql)
                    .await?,
            );
        }
        Ok(report)
    }
}
