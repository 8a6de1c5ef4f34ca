//! Handles `UPLOAD_PARTNER_JOB` tasks, by posting the job to the URL in the setting `upload_url`.
//!
//! Each request has an idempotency key, so that the partner can recognise a retry.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use wharfage_sdk::{Context, Failure, Id, Outcome, Result, Task, category, context, http};

/// A JSON object whose values are not parsed, so that they are passed on exactly as they arrived.
type Object = BTreeMap<String, Box<RawValue>>;

/// The fields of an [`Object`] whose values are text or numbers.
type Ids = BTreeMap<String, Id>;

wharfage_sdk::handler!(handle);

fn handle(task: &Task, mut message: Object) -> Result<Outcome> {
    let ids = ids_in(&message);
    let id_field = context::setting("id_field").unwrap_or_else(|| "jobId".to_owned());
    let template = context::required("upload_url")?;
    for name in placeholders(&template) {
        required_id(&ids, name)?;
    }
    let job_id = required_id(&ids, &id_field)?;
    let url_values: Vec<_> = ids
        .iter()
        .map(|(name, id)| (name.as_str(), &**id))
        .collect();
    let url = http::url(&template, &url_values)?;
    // If the message has no `job` field, the whole message is the job.
    let job: Box<RawValue> = match message.remove("job") {
        Some(job) if job.get() != "null" => job,
        _ => task.json()?,
    };

    let response = http::post(url)
        .bearer_from("api_key")
        .idempotency_key(&idempotency_key(task, job_id, &job))
        .json(&job)?
        .send()?;
    if let Some(deferral) = response.deferral() {
        return Ok(deferral);
    }
    let status = response.status;
    let reply = ids_in(&response.json::<Object>().unwrap_or_default());
    if let Err(mut failure) = response.error_for_status() {
        // With an idempotency key, 409 means that an earlier attempt is still being worked on.
        if status == 409 {
            failure = failure.with_category(category::TRANSIENT);
        }
        if let Some(code) = reply.get("code") {
            failure = failure.with_detail("partner_code", code);
        }
        return Err(failure).context(format_args!("uploading {job_id}"));
    }
    context::stage("uploaded");
    if let Some(partner_job_id) = reply.get("id") {
        context::annotate("partnerJobId", partner_job_id);
    }
    context::info(format!("{job_id} was accepted with HTTP {status}"));
    Ok(Outcome::Done)
}

/// Returns a key that is the same on every attempt to upload this job.
///
/// If the queue takes the task's id from the job's id, that id is the key. Any other task id can
/// change when the host dies. The key is then the job's id with a hash of the job, so that a
/// changed job is a new request.
fn idempotency_key(task: &Task, job_id: &str, job: &RawValue) -> String {
    if task.id == job_id {
        return task.id.clone();
    }
    let digest = Sha256::digest(job.get());
    let hash: String = digest[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("{job_id}-{hash}")
}

/// Lists the name inside each `{name}` of a URL template.
fn placeholders(template: &str) -> impl Iterator<Item = &str> {
    template
        .split('{')
        .skip(1)
        .filter_map(|rest| rest.split_once('}'))
        .map(|(name, _)| name)
}

fn required_id<'a>(ids: &'a Ids, name: &str) -> Result<&'a Id> {
    ids.get(name).ok_or_else(|| {
        let reason =
            format!("invalid message: field `{name}` is missing, or is not text or a number");
        Failure::validation(reason).with_code("invalid_message")
    })
}

fn ids_in(object: &Object) -> Ids {
    let mut ids = Ids::new();
    for (name, json) in object {
        if let Ok(id) = serde_json::from_str::<Id>(json.get()) {
            ids.insert(name.clone(), id);
        }
    }
    ids
}
