//! Handles PROCESS_PARTNER_LOG: reads a flight log from the mount `logs`, or downloads it from the setting
//! `download_url`, and publishes its summary to the queue `flight_summaries`, or to the one in `summary_queue`.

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

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    customer_id: Id,
    partner_code: Id,
    aircraft_id: Id,
    log_id: Id,
    log_file_name: Id,
}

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
            let response = http::get(request.url(&template)?)
                .bearer_from("api_key")
                .send()?;
            if let Some(deferral) = response.deferral() {
                return Ok(deferral);
            }
            let log = downloaded(response).context(format_args!("downloading {name}"))?;
            context::stage("downloaded");
            log::summarise(&log[..])
        }
    };
    let summary = summary.context(name)?;
    context::annotate("fixes", &summary.figures.fixes.to_string());
    context::info(format!("{name}: {summary}"));
    let queue = context::setting("summary_queue").unwrap_or_else(|| "flight_summaries".to_owned());
    outbox::send(
        &queue,
        &Reply {
            request: &request,
            summary: &summary,
        },
    )
    .map(Into::into)
}

fn downloaded(response: http::Response) -> Result<Vec<u8>> {
    match response.status {
        202 | 404 => {
            Err(Failure::transient("the partner does not have it yet").with_code("not_found"))
        }
        _ => Ok(response.error_for_status()?.body),
    }
}

impl Request {
    fn url(&self, template: &str) -> Result<String> {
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
