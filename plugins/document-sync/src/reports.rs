//! Events on a report's progress.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use wharfage_sdk::{Id, Outcome, Result, context, outbox, params, sql};

use crate::{
    mirror, record,
    state::{Action, Change},
    tables::REPORT,
};

const ADD_TO_HISTORY: &str = "INSERT INTO REPORT_HISTORY (REPORT_ID, STATUS, STATUS_DTG) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    report_id: Id,
    status: Status,
    timestamp: Option<Box<RawValue>>,
    metadata: Option<Box<RawValue>>,
}

/// Of two at the same time, the later one here wins.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Status {
    Processing,
    Failed,
    Completed,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", tag = "type", rename = "REPORT_COMPLETED")]
struct Notice<'a> {
    report_id: &'a Id,
    completed_at: &'a str,
    report_type: Option<&'a RawValue>,
    parameters: Option<&'a RawValue>,
}

pub fn handle(
    database: &str,
    Event {
        report_id,
        status,
        timestamp,
        metadata,
    }: Event,
) -> Result<Outcome> {
    let given = record::time("timestamp", timestamp.as_deref())?;
    let time = given.map_or_else(
        || Timestamp::from_millisecond(context::now_ms().cast_signed()),
        Ok,
    )?;
    let (at, name, metadata) = (
        format!("{time:.3}"),
        format!("{status:?}").to_uppercase(),
        record::of("metadata", metadata.as_deref())?,
    );

    let mut fields = record::fields(&REPORT.columns[2..], &metadata)?;
    fields.extend([
        ("STATUS".to_owned(), Some(name.clone())),
        ("STATUS_DTG".to_owned(), Some(at.clone())),
    ]);
    let version = (time.as_millisecond(), status as u8);
    let change = Change {
        action: Action::Update,
        version,
        is_untimed: given.is_none(),
        fields,
    };
    mirror::apply(database, &REPORT, &[report_id.to_string()], change)?;

    if sql::execute(
        database,
        ADD_TO_HISTORY,
        params![&*report_id, name, sql::Value::Timestamp(at.clone())],
    )? == 0
    {
        return Ok(Outcome::Skipped("this event was applied before".into()));
    }
    if status == Status::Completed {
        let [report_type, parameters] =
            ["reportType", "parameters"].map(|name| metadata.get(name).map(|json| &**json));
        let notice = Notice {
            report_id: &report_id,
            completed_at: &at,
            report_type,
            parameters,
        };
        outbox::send(&context::required("notice_queue")?, &notice)?;
    }
    Ok(Outcome::Done)
}
