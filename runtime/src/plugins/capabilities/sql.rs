//! `sql`: statements in the run's transaction on a granted database.

use super::quoted;
use crate::{
    plugins::sandbox::{
        observer::Executed,
        state::State,
        wit::{
            ErrorKind, HostError,
            sql::{Host, Rows, Value},
        },
    },
    storage::{
        databases,
        databases::{Answer, Kind, SqlError},
    },
};

impl Host for State {
    async fn execute(
        &mut self,
        database: String,
        statement: String,
        params: Vec<Value>,
    ) -> Result<u64, HostError> {
        Ok(self
            .run_statement(database, statement, params, false)
            .await?
            .changed)
    }

    async fn query(
        &mut self,
        database: String,
        statement: String,
        params: Vec<Value>,
    ) -> Result<Rows, HostError> {
        let Answer { columns, rows, .. } = self
            .run_statement(database, statement, params, true)
            .await?;
        Ok(Rows {
            columns,
            rows: rows
                .into_iter()
                .map(|row| row.into_iter().map(Into::into).collect())
                .collect(),
        })
    }
}

impl State {
    async fn run_statement(
        &mut self,
        database: String,
        sql: String,
        params: Vec<Value>,
        wants_rows: bool,
    ) -> Result<Answer, HostError> {
        let place = self
            .call
            .effects
            .sessions
            .iter()
            .position(|session| session.name() == database);
        let place = self.granted(
            place,
            || format!("use the database {}", quoted(&database)),
            "sql",
        )?;
        let params: Vec<databases::Value> = params.into_iter().map(Into::into).collect();
        let observed = self
            .call
            .observer
            .clone()
            .map(|observer| (observer, sql.clone(), params.clone()));
        let answer = self.call.effects.sessions[place]
            .run(sql, params, wants_rows)
            .await;
        if let Some((observer, sql, params)) = observed {
            let changed = answer
                .as_ref()
                .map(|answer| answer.changed)
                .map_err(ToString::to_string);
            observer.transcript.lock().statements.push(Executed {
                database,
                sql,
                params,
                changed,
            });
        }
        Ok(answer?)
    }
}

impl From<SqlError> for HostError {
    fn from(
        SqlError {
            kind,
            code,
            message,
        }: SqlError,
    ) -> Self {
        let kind = match kind {
            Kind::Denied => ErrorKind::Denied,
            Kind::Invalid => ErrorKind::Invalid,
            Kind::Conflict => ErrorKind::Conflict,
            Kind::Unavailable => ErrorKind::Unavailable,
            Kind::TimedOut => ErrorKind::TimedOut,
            Kind::OverLimit => ErrorKind::OverLimit,
            Kind::Other => ErrorKind::Other,
        };
        Self {
            kind,
            code,
            message,
        }
    }
}

macro_rules! convert {
    ($from:ty => $to:ty) => {
        convert!($from => $to: Boolean, Integer, Real, Text, Blob, Timestamp, Decimal, Uuid, Json);
    };
    ($from:ty => $to:ty: $($case:ident),+) => {
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                type Other = $from;
                match value {
                    Other::Null => Self::Null,
                    $(Other::$case(inner) => Self::$case(inner),)+
                }
            }
        }
    };
}
convert!(Value => databases::Value);
convert!(databases::Value => Value);
