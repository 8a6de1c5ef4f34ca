//! `sql`: statements on a granted database.
//!
//! A run's first statement on a database takes a connection and begins a transaction. That
//! transaction is committed only if the task succeeds.

mod values;

use std::sync::Arc;

use serde_json::{Value as Json, json};
pub use values::value_to_json;

use super::Effect;
use crate::{
    config::{
        self,
        reading::{Key, Kind, Section},
    },
    model::{Failure, HoldReason, category, code},
    plugins::{
        ConnectionPermit, Record,
        host_call::{HostCall, dispatch, quoted},
        recording::{Answer, Question, Recordable},
        run_context::RunContext,
        sandbox::{
            State,
            wit::{self, ErrorKind, HostError},
        },
    },
    storage::databases::{Database, QueryResult, Session, Value},
};

pub const GRANT_KEY: Key = Key::new("sql", Kind::List(&Kind::Text))
    .description("The databases that the plugin may use: each is a `NAME` in `[databases.NAME]`.");

/// Reads `allow.sql`, and returns the databases' names in order.
pub fn read_grant(allow: &Section, databases: &config::Databases) -> Vec<String> {
    let mut names = allow.read_list("sql", |item| config::find_database(item, databases));
    names.sort();
    names.dedup();
    names
}

/// The transactions that the run has opened.
#[derive(Default)]
pub struct RunState {
    transactions: Vec<Transaction>,
}

/// A run's transaction on one database. Dropping it rolls it back.
pub struct Transaction {
    session: Session,
    _permit: ConnectionPermit,
}

impl wit::sql::Host for State {
    async fn execute(
        &mut self,
        database: String,
        statement: String,
        params: Vec<wit::sql::Value>,
    ) -> Result<u64, HostError> {
        let call = Statement::new(database, statement, params);
        let answer = dispatch(&self.run, &mut self.capabilities.sql, call).await?;
        Ok(answer.changed)
    }

    async fn query(
        &mut self,
        database: String,
        statement: String,
        params: Vec<wit::sql::Value>,
    ) -> Result<wit::sql::Rows, HostError> {
        let call = Statement {
            wants_rows: true,
            ..Statement::new(database, statement, params)
        };
        let answer = dispatch(&self.run, &mut self.capabilities.sql, call).await?;
        let convert = |row: Vec<Value>| row.into_iter().map(Into::into).collect();
        Ok(wit::sql::Rows {
            columns: answer.columns,
            rows: answer.rows.into_iter().map(convert).collect(),
        })
    }
}

#[derive(Clone)]
struct Statement {
    database: String,
    sql: String,
    params: Vec<Value>,
    wants_rows: bool,
}

impl Statement {
    fn new(database: String, sql: String, params: Vec<wit::sql::Value>) -> Self {
        Self {
            database,
            sql,
            params: params.into_iter().map(Into::into).collect(),
            wants_rows: false,
        }
    }
}

impl HostCall for Statement {
    type State = RunState;
    type Answer = QueryResult;

    fn authorize(&self, run: &RunContext) -> Result<(), HostError> {
        let is_granted = granted_database(run, &self.database).is_some();
        run.require_grant("sql", is_granted, || {
            format!("use the database {}", quoted(&self.database))
        })
    }

    fn question(&self, _: &RunState) -> Option<Question> {
        Some(Question::sql(
            &self.database,
            &self.sql,
            &self.params,
            self.wants_rows,
        ))
    }

    async fn perform(
        self,
        run: &RunContext,
        state: &mut RunState,
    ) -> Result<QueryResult, HostError> {
        let session = state.session(run, &self.database).await?;
        Ok(session.run(self.sql, self.params, self.wants_rows).await?)
    }

    fn record(&self, run: &RunContext, answer: &Result<QueryResult, HostError>) -> Option<Record> {
        // A statement without a grant never reached a database.
        let is_granted = granted_database(run, &self.database).is_some() || run.is_offline_replay();
        if !is_granted || !run.is_handler() {
            return None;
        }
        Some(Record::Item {
            field: "sql",
            value: json!({
                "database": self.database,
                "statement": self.sql,
                "params": self.params.iter().map(value_to_json).collect::<Json>(),
                "changed": answer.as_ref().ok().map(|answer| answer.changed),
                "error": answer.as_ref().err().map(|error| &error.message),
            }),
        })
    }
}

impl Recordable for QueryResult {
    fn size(&self) -> usize {
        self.bytes
    }

    fn to_answer(&self) -> Answer {
        Answer::Rows {
            columns: self.columns.clone(),
            rows: self.rows.clone(),
            changed: self.changed,
        }
    }

    fn from_answer(answer: Answer) -> Option<Self> {
        match answer {
            Answer::Rows {
                columns,
                rows,
                changed,
            } => Some(Self {
                columns,
                rows,
                changed,
                bytes: 0,
            }),
            _ => None,
        }
    }
}

impl RunState {
    /// Fails if a transaction was lost, because the handler then has not done what it believes.
    pub(super) fn add_effects(mut self, effects: &mut Vec<Effect>) -> Result<(), Failure> {
        let mut sessions = self.transactions.iter().map(|open| &open.session);
        if let Some(error) = sessions.find_map(Session::lost) {
            let reason =
                format!("the handler succeeded, but its transaction had been rolled back: {error}");
            return Err(Failure::host(category::INFRASTRUCTURE, code::SQL, reason));
        }
        self.transactions.retain(|open| open.session.has_begun());
        // The manual promises that databases are committed in the order of their names.
        self.transactions
            .sort_by(|a, b| a.session.name().cmp(b.session.name()));
        if !self.transactions.is_empty() {
            effects.push(Effect::Transactions(self.transactions));
        }
        Ok(())
    }

    /// Returns the run's session on a database, and opens one if this is its first statement there.
    async fn session(&mut self, run: &RunContext, name: &str) -> Result<&mut Session, HostError> {
        let open = &mut self.transactions;
        let index = match open.iter().position(|open| open.session.name() == name) {
            Some(index) => index,
            None => {
                open.push(run.deadline.paused_during(connect(run, name)).await?);
                open.len() - 1
            }
        };
        Ok(&mut open[index].session)
    }
}

/// Waits for a connection. If the scheduler ends the wait, the task is held when the run returns.
async fn connect(run: &RunContext, name: &str) -> Result<Transaction, HostError> {
    let unavailable = || {
        let message = format!("database {name} has no connection for this run");
        HostError::new(ErrorKind::Unavailable, message)
    };
    let database = granted_database(run, name).ok_or_else(unavailable)?;
    if run.hold.get().is_some() {
        return Err(unavailable());
    }
    let transaction = async {
        let permit = run.connections.acquire(&database.config).await?;
        // The database may still be running its migrations.
        let reserve = database.reserve(run.plugin.timeout);
        let session = tokio::time::timeout_at(run.connections.deadline(), reserve).await;
        Ok(Transaction {
            session: session.map_err(|_| HoldReason::NoConnection)?,
            _permit: permit,
        })
    };
    transaction.await.map_err(|reason| {
        run.hold.get_or_init(|| reason);
        unavailable()
    })
}

pub(super) async fn commit_all(transactions: Vec<Transaction>) -> Result<(), Failure> {
    for transaction in transactions {
        if let Err(error) = transaction.session.commit().await {
            let reason = format!("its transaction was not committed: {error}");
            return Err(Failure::host(category::INFRASTRUCTURE, code::SQL, reason));
        }
    }
    Ok(())
}

fn granted_database<'a>(run: &'a RunContext, name: &str) -> Option<&'a Arc<Database>> {
    let databases = &run.backends.databases;
    databases.iter().find(|one| one.config.name == name)
}
