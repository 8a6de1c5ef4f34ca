//! Handles `SEND_NOTIFICATION` tasks, by sending a mail or by posting to a webhook.

use serde::Deserialize;
use serde_json::{json, value::RawValue};
use wharfage_sdk::{Context, Failure, Outcome, Result, Task, context, http, mail::Email};

/// The message's body. It must have exactly one of `to` and `webhook`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Notification {
    to: Option<Recipients>,
    /// Either a URL, or a NAME that stands for the URL in the secret `webhook_NAME`.
    webhook: Option<String>,
    subject: Option<String>,
    #[serde(alias = "message")]
    text: Option<String>,
    html: Option<String>,
    reply_to: Option<String>,
    /// The JSON to post to the webhook, in place of the subject and text.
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
        (Some(Recipients::One(to)), None) => send_mail(vec![to], notification),
        (Some(Recipients::Several(to)), None) => send_mail(to, notification),
        (None, Some(webhook)) => post_to_webhook(task, &webhook, notification),
        _ => Err(invalid_message("it needs `to` or `webhook`, and not both")),
    }
}

fn send_mail(to: Vec<String>, notification: Notification) -> Result<Outcome> {
    let Some((subject, text)) = notification.subject.zip(notification.text) else {
        return Err(invalid_message("a mail needs `subject` and `text`"));
    };
    let email = Email {
        to,
        reply_to: notification.reply_to,
        subject,
        text,
        html: notification.html,
        attachments: Vec::new(),
    };
    email.send()?;
    Ok(Outcome::Done)
}

fn post_to_webhook(task: &Task, webhook: &str, notification: Notification) -> Result<Outcome> {
    let url = if webhook.contains("://") {
        webhook.to_owned()
    } else {
        context::required(&format!("webhook_{webhook}"))?
    };
    // The key includes the partner, because two partners can give their notifications the same id.
    let key = match &task.partner {
        Some(partner) => format!("{partner}:{}", task.id),
        None => task.id.clone(),
    };
    let request = http::post(url).idempotency_key(&key);
    let request = match (notification.payload, notification.text) {
        (Some(payload), _) => request.json(&payload)?,
        (None, Some(text)) => match notification.subject {
            Some(subject) => request.json(&json!({"subject": subject, "text": text}))?,
            None => request.json(&json!({"text": text}))?,
        },
        (None, None) => return Err(invalid_message("a webhook needs `payload` or `text`")),
    };
    let response = request.send()?;
    if let Some(deferral) = response.deferral() {
        return Ok(deferral);
    }
    response.error_for_status().context("the webhook")?;
    Ok(Outcome::Done)
}

fn invalid_message(reason: &str) -> Failure {
    Failure::validation(format!("invalid message: {reason}")).with_code("invalid_message")
}
