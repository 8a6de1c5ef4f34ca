//! Handles the events that report a change in a report's status.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use wharfage_sdk::{Id, Outcome, Result, context, outbox, params, sql};

use crate::{
    database::{Database, Dialect},
    mirror, record,
    state::{Action, Change, Version},
    tables::{REPORT, REPORT_METADATA_COLUMNS},
};

const ADD_TO_HISTORY: &str = "INSERT INTO REPORT_HISTORY (REPORT_ID, STATUS, STATUS_DTG) \
    VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
/// This needs no lock of its own, because the task holds the lock on the report's state.
const ADD_TO_HISTORY_ON_SQL_SERVER: &str = "\
    INSERT INTO REPORT_HISTORY (REPORT_ID, STATUS, STATUS_DTG) \
    SELECT $1, $2, $3 WHERE NOT EXISTS \
    (SELECT 1 FROM REPORT_HISTORY WHERE REPORT_ID = $1 AND STATUS = $2 AND STATUS_DTG = $3)";

/// A report's new status, as its producer reports it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    report_id: Id,
    status: Status,
    timestamp: Option<Box<RawValue>>,
    metadata: Option<Box<RawValue>>,
}

/// A report's status. Of two statuses with the same time, the one that is later in this list wins.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Status {
    Processing,
    Failed,
    Completed,
}

impl Status {
    /// Returns the status as the tables hold it.
    fn name(self) -> &'static str {
        match self {
            Self::Processing => "PROCESSING",
            Self::Failed => "FAILED",
            Self::Completed => "COMPLETED",
        }
    }

    /// Returns the number that breaks a tie between events. It is stored, so it must not change.
    fn rank(self) -> u8 {
        self as u8
    }
}

/// The message that announces a completed report.
#[derive(Serialize)]
#[serde(rename_all = "camelCase", tag = "type", rename = "REPORT_COMPLETED")]
struct Notice<'a> {
    report_id: &'a Id,
    completed_at: &'a str,
    report_type: Option<&'a RawValue>,
    parameters: Option<&'a RawValue>,
}

/// Updates the report's row, adds the status to the report's history, and announces a completion.
pub fn handle(database: &Database, event: Event) -> Result<Outcome> {
    let report_id = &event.report_id;
    let status = event.status;
    let event_time = record::time("timestamp", event.timestamp.as_deref())?;
    let time = match event_time {
        Some(time) => time,
        None => Timestamp::from_millisecond(context::now_ms().cast_signed())?,
    };
    let time_text = format!("{time:.3}");
    let metadata = record::parse("metadata", event.metadata.as_deref())?;

    let mut fields = record::fields(REPORT_METADATA_COLUMNS, &metadata)?;
    fields.insert("STATUS".to_owned(), Some(status.name().to_owned()));
    fields.insert("STATUS_DTG".to_owned(), Some(time_text.clone()));
    let change = Change {
        action: Action::Update,
        version: Version::new(time.as_millisecond(), status.rank()),
        is_untimed: event_time.is_none(),
        fields,
    };
    mirror::apply(database, &REPORT, &[report_id.to_string()], change)?;

    let status_time = sql::Value::Timestamp(time_text.clone());
    let add_to_history = match database.dialect {
        Dialect::Standard => ADD_TO_HISTORY,
        Dialect::SqlServer => ADD_TO_HISTORY_ON_SQL_SERVER,
    };
    let rows_added = database.execute(
        add_to_history,
        params![report_id.to_string(), status.name(), status_time],
    )?;
    if rows_added == 0 {
        return Ok(Outcome::Skipped("this event was applied before".into()));
    }
    if status == Status::Completed {
        let notice = Notice {
            report_id,
            completed_at: &time_text,
            report_type: metadata.get("reportType").map(|json| &**json),
            parameters: metadata.get("parameters").map(|json| &**json),
        };
        outbox::send(&context::required("notice_queue")?, &notice)?;
    }
    Ok(Outcome::Done)
}
