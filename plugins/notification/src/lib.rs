//! Handles SEND_NOTIFICATION: sends a mail to `to`, or posts to a `webhook`.

use serde::Deserialize;
use serde_json::{json, value::RawValue};
use wharfage_sdk::{Context, Failure, Outcome, Result, Task, context, http, mail::Email};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Notification {
    to: Option<Recipients>,
    /// A URL, or NAME for the one in the secret `webhook_NAME`.
    webhook: Option<String>,
    subject: Option<String>,
    #[serde(alias = "message")]
    text: Option<String>,
    html: Option<String>,
    reply_to: Option<String>,
    /// What a webhook is sent in place of the subject and text.
    payload: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "an address, or an array of addresses")]
enum Recipients {
    One(String),
    Several(Vec<String>),
}

wharfage_sdk::handler!(handle);

fn handle(task: &Task, mut notification: Notification) -> Result<Outcome> {
    match (notification.to.take(), notification.webhook.take()) {
        (Some(Recipients::One(to)), None) => mail(vec![to], notification),
        (Some(Recipients::Several(to)), None) => mail(to, notification),
        (None, Some(webhook)) => post(task, &webhook, notification),
        _ => Err(invalid("it needs `to` or `webhook`, and not both")),
    }
}

fn mail(
    to: Vec<String>,
    Notification {
        subject,
        text,
        html,
        reply_to,
        ..
    }: Notification,
) -> Result<Outcome> {
    let (subject, text) = subject
        .zip(text)
        .ok_or_else(|| invalid("a mail needs `subject` and `text`"))?;
    Email {
        to,
        reply_to,
        subject,
        text,
        html,
        attachments: Vec::new(),
    }
    .send()?;
    Ok(Outcome::Done)
}

fn post(
    task: &Task,
    webhook: &str,
    Notification {
        subject,
        text,
        payload,
        ..
    }: Notification,
) -> Result<Outcome> {
    let url = if webhook.contains("://") {
        webhook.to_owned()
    } else {
        context::required(&format!("webhook_{webhook}"))?
    };
    // Two partners can give their notifications the same id.
    let key = task.partner.as_ref().map_or_else(
        || task.id.clone(),
        |partner| format!("{partner}:{}", task.id),
    );
    let request = http::post(url).idempotency_key(&key);
    let request = match (payload, text) {
        (Some(payload), _) => request.json(&payload),
        (None, Some(text)) if subject.is_some() => {
            request.json(&json!({"subject": subject, "text": text}))
        }
        (None, Some(text)) => request.json(&json!({"text": text})),
        (None, None) => Err(invalid("a webhook needs `payload` or `text`")),
    };
    let response = request?.send()?;
    match response.deferral() {
        Some(deferral) => Ok(deferral),
        None => response
            .error_for_status()
            .map(|_| Outcome::Done)
            .context("the webhook"),
    }
}

fn invalid(why: &str) -> Failure {
    Failure::validation(format!("invalid message: {why}")).with_code("invalid_message")
}
