//! Handles UPLOAD_PARTNER_JOB: posts a job to the setting `upload_url`, with an idempotency key.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use wharfage_sdk::{Context, Failure, Id, Outcome, Result, Task, category, context, http};

type Object = BTreeMap<String, Box<RawValue>>;

wharfage_sdk::handler!(handle);

fn handle(task: &Task, mut message: Object) -> Result<Outcome> {
    let (ids, id_field) = (
        ids_in(&message),
        context::setting("id_field").unwrap_or_else(|| "jobId".to_owned()),
    );
    let template = context::required("upload_url")?;
    let mut needed = template
        .split('{')
        .skip(1)
        .filter_map(|rest| Some(rest.split_once('}')?.0))
        .chain([&*id_field]);
    if let Some(name) = needed.find(|name| !ids.contains_key(*name)) {
        let reason =
            format!("invalid message: field `{name}` is missing, or is not text or a number");
        return Err(Failure::validation(reason).with_code("invalid_message"));
    }
    let values: Vec<_> = ids.iter().map(|(name, id)| (&**name, &**id)).collect();
    let (url, job_id) = (http::url(&template, &values)?, &ids[&id_field]);
    let job = message
        .remove("job")
        .filter(|job| job.get() != "null")
        .map_or_else(|| task.json(), Ok)?;

    // The task's own id can change if the host dies, unless the queue takes it from the job's.
    let digest = Sha256::digest(job.get());
    let contents: String = digest[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let key = if task.id == **job_id {
        task.id.clone()
    } else {
        format!("{job_id}-{contents}")
    };
    let response = http::post(url)
        .bearer_from("api_key")
        .idempotency_key(&key)
        .json(&job)?
        .send()?;
    if let Some(deferral) = response.deferral() {
        return Ok(deferral);
    }
    let (status, answer) = (
        response.status,
        ids_in(&response.json().unwrap_or_default()),
    );
    if let Err(mut failure) = response.error_for_status() {
        // With an idempotency key, this says that an earlier attempt is still being worked on.
        if status == 409 {
            failure = failure.with_category(category::TRANSIENT);
        }
        failure.details.extend(
            answer
                .get("code")
                .map(|code| ("partner_code".to_owned(), code.to_string())),
        );
        return Err(failure).context(format_args!("uploading {job_id}"));
    }
    context::stage("uploaded");
    answer
        .get("id")
        .inspect(|id| context::annotate("partnerJobId", id));
    context::info(format!("{job_id} was accepted with HTTP {status}"));
    Ok(Outcome::Done)
}

/// The fields that are text or numbers.
fn ids_in(object: &Object) -> BTreeMap<String, Id> {
    object
        .iter()
        .filter_map(|(name, json)| Some((name.clone(), serde_json::from_str(json.get()).ok()?)))
        .collect()
}
