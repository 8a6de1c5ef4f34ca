//! Handles PROCESS_PARTNER_LOG: reads a flight log from the mount `logs`, and publishes its
//! summary to the queue `flight_summaries`, or to the one in the setting `summary_queue`.

mod clock;
mod digits;
mod igc;
mod lines;
mod log;
mod nmea;
mod track;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use wharfage_sdk::{Context, Failure, Result, Task, context, files, outbox};

/// Ids are text or numbers, and go on exactly as they came.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    customer_id: Box<RawValue>,
    partner_code: Box<RawValue>,
    aircraft_id: Box<RawValue>,
    log_id: Box<RawValue>,
    log_file_name: String,
}

#[derive(Serialize)]
struct Reply<'a> {
    #[serde(flatten)]
    request: &'a Request,
    #[serde(flatten)]
    summary: &'a log::Summary,
}

wharfage_sdk::handler!(handle);

fn handle(_: &Task, request: Request) -> Result {
    request.check()?;
    let name = &request.log_file_name;
    let summary = log::summarise(files::open("logs", name)?).context(name)?;
    context::annotate("fixes", &summary.figures.fixes.to_string());
    context::info(format!("{name}: {summary}"));
    let queue = context::setting("summary_queue").unwrap_or_else(|| "flight_summaries".to_owned());
    outbox::send(&queue, &Reply { request: &request, summary: &summary })
}

impl Request {
    fn check(&self) -> Result {
        let is_id =
            |json: &str| json != "\"\"" && json.starts_with(|c: char| c == '"' || c == '-' || c.is_ascii_digit());
        let fields = [
            ("customerId", is_id(self.customer_id.get())),
            ("partnerCode", is_id(self.partner_code.get())),
            ("aircraftId", is_id(self.aircraft_id.get())),
            ("logId", is_id(self.log_id.get())),
            ("logFileName", !self.log_file_name.is_empty()),
        ];
        match fields.iter().find(|(_, is_given)| !is_given) {
            Some((name, _)) => Err(Failure::validation(format!(
                "invalid message: field `{name}` is empty, or is not text or a number"
            ))
            .with_code("invalid_message")),
            None => Ok(()),
        }
    }
}
