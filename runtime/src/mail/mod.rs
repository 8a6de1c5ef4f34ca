//! Sending mail over SMTP.

use std::time::Duration;

pub use lettre::message::{Mailbox, header::ContentType};
use lettre::{
    AsyncSmtpTransport, AsyncTransport, Tokio1Executor,
    message::{self, MultiPart, SinglePart},
};
use parking_lot::Mutex;

use crate::{config, message::text};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct Mail {
    /// What comes before the @ in its Message-ID. By default it is random.
    pub id: Option<String>,
    pub to: Vec<Mailbox>,
    pub reply_to: Option<Mailbox>,
    pub subject: String,
    pub text: String,
    pub html: Option<String>,
    pub attachments: Vec<Attachment>,
}

#[derive(Clone, Debug)]
pub struct Attachment {
    pub name: String,
    pub content_type: ContentType,
    pub body: Vec<u8>,
}

pub struct Mailer {
    /// `None` if mail is only logged.
    server: Option<(AsyncSmtpTransport<Tokio1Executor>, Mailbox)>,
    last_error: Mutex<Option<String>>,
}

impl Mailer {
    pub fn new(config: &config::Mail) -> Result<Self, String> {
        let connect = |(url, from): &(config::Secret, Mailbox)| match AsyncSmtpTransport::<Tokio1Executor>::from_url(
            url.expose(),
        ) {
            Ok(builder) => Ok((builder.build(), from.clone())),
            Err(error) => Err(format!("mail.smtp_url cannot be used: {}", text::causes(&error))),
        };
        Ok(Self {
            server: config.server.as_ref().filter(|_| !config.log_only).map(connect).transpose()?,
            last_error: Mutex::default(),
        })
    }

    pub fn only_logs(&self) -> bool {
        self.server.is_none()
    }

    /// Returns the server's answer, or `None` if the mail was only logged.
    pub async fn send(&self, mail: Mail) -> Result<Option<String>, String> {
        let Some((transport, from)) = self.server.as_ref().filter(|_| !mail.to.is_empty()) else {
            tracing::warn!(subject = mail.subject, text = mail.text, "mail is logged, not sent");
            return Ok(None);
        };
        let message = mail.into_message(from).map_err(|error| error.to_string())?;
        let sent = match tokio::time::timeout(TIMEOUT, transport.send(message)).await {
            Ok(Ok(answer)) => Ok(Some(format!("{} {}", answer.code(), answer.message().collect::<Vec<_>>().join(" ")))),
            Ok(Err(error)) => Err(text::causes(&error)),
            Err(_) => Err(format!("the mail server did not answer within {}", text::duration(TIMEOUT))),
        };
        *self.last_error.lock() = sent.clone().err();
        sent
    }

    /// One closed mailbox fails a mail for everyone. Then this sends each recipient one of its own, and succeeds if any takes it.
    pub async fn send_to_any(&self, mail: Mail) -> Result<(), String> {
        let Err(error) = self.send(mail.clone()).await else { return Ok(()) };
        let mut is_sent = false;
        if mail.to.len() > 1 && error.starts_with("permanent error") {
            for to in &mail.to {
                is_sent |= self.send(Mail { to: vec![to.clone()], ..mail.clone() }).await.is_ok();
            }
            *self.last_error.lock() = Some(error.clone());
        }
        if is_sent { Ok(()) } else { Err(error) }
    }

    /// Why the latest mail was not sent, if it was not.
    pub fn last_error(&self) -> Option<String> {
        self.last_error.lock().clone()
    }
}

impl Mail {
    fn into_message(self, from: &Mailbox) -> Result<lettre::Message, lettre::error::Error> {
        let id = self.id.map(|id| format!("<{id}@{}>", from.email.domain()));
        let builder =
            lettre::Message::builder().from(from.clone()).subject(text::printable(&self.subject)).message_id(id);
        let builder = self.to.into_iter().fold(builder, |builder, recipient| builder.to(recipient));
        let builder = self.reply_to.into_iter().fold(builder, |builder, address| builder.reply_to(address));
        let attach = |parts: MultiPart, file: Attachment| {
            parts.singlepart(message::Attachment::new(file.name).body(file.body, file.content_type))
        };
        let parts = match (self.html, self.attachments.is_empty()) {
            (None, true) => return builder.singlepart(SinglePart::plain(self.text)),
            (None, false) => MultiPart::mixed().singlepart(SinglePart::plain(self.text)),
            (Some(html), true) => MultiPart::alternative_plain_html(self.text, html),
            (Some(html), false) => MultiPart::mixed().multipart(MultiPart::alternative_plain_html(self.text, html)),
        };
        builder.multipart(self.attachments.into_iter().fold(parts, attach))
    }
}
