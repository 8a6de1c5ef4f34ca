//! Handles `PROCESS_PARTNER_LOG` tasks, by summarising a flight log and publishing the summary.
//!
//! The log is downloaded from the setting `download_url` if that is set, and is otherwise read from
//! the mount `logs`. The summary goes to the queue in the setting `summary_queue`, or by default to
//! `flight_summaries`.
//!
//! A log is read in one pass, through these modules:
//!
//! 1. `lines` splits it into lines, and `log` recognises its format.
//! 2. `igc` or `nmea` parses the lines into *fixes*. A fix is one reading of the time and position.
//! 3. `track` rejects the fixes that have a wrong time or a wrong position.
//! 4. `flight` adds up the remaining fixes.

mod clock;
mod digits;
mod flight;
mod igc;
mod lines;
mod log;
mod nmea;
mod position;
mod speed;
mod track;

use serde::{Deserialize, Serialize};
use wharfage_sdk::{Context, Failure, Id, Outcome, Result, Task, context, files, http, outbox};

/// The message's body.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    customer_id: Id,
    partner_code: Id,
    aircraft_id: Id,
    log_id: Id,
    log_file_name: Id,
}

/// The message to publish. It has the fields of the request and of the summary, side by side.
#[derive(Serialize)]
struct Reply<'a> {
    #[serde(flatten)]
    request: &'a Request,
    #[serde(flatten)]
    summary: &'a log::Summary,
}

wharfage_sdk::handler!(handle);

fn handle(_: &Task, request: Request) -> Result<Outcome> {
    let name = &request.log_file_name;
    let summary = match context::setting("download_url").filter(|url| !url.is_empty()) {
        None => log::summarise(files::open("logs", name)?),
        Some(template) => {
            let response = http::get(request.download_url(&template)?)
                .bearer_from("api_key")
                .send()?;
            if let Some(deferral) = response.deferral() {
                return Ok(deferral);
            }
            let log = log_in_response(response).context(format_args!("downloading {name}"))?;
            context::stage("downloaded");
            log::summarise(&log[..])
        }
    };
    let summary = summary.context(name)?;
    context::annotate("fixes", &summary.statistics.fixes.to_string());
    context::info(format!("{name}: {summary}"));
    let queue = context::setting("summary_queue").unwrap_or_else(|| "flight_summaries".to_owned());
    let reply = Reply {
        request: &request,
        summary: &summary,
    };
    outbox::send(&queue, &reply)?;
    Ok(Outcome::Done)
}

/// Returns the downloaded log. A log that the partner does not have yet is a `transient` failure.
fn log_in_response(response: http::Response) -> Result<Vec<u8>> {
    match response.status {
        202 | 404 => {
            Err(Failure::transient("the partner does not have it yet").with_code("not_found"))
        }
        _ => Ok(response.error_for_status()?.body),
    }
}

impl Request {
    fn download_url(&self, template: &str) -> Result<String> {
        let values = [
            ("customerId", &*self.customer_id),
            ("partnerCode", &self.partner_code),
            ("aircraftId", &self.aircraft_id),
            ("logId", &self.log_id),
            ("logFileName", &self.log_file_name),
        ];
        http::url(template, &values)
    }
}
