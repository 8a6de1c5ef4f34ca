//! Sending mail over SMTP.

mod pool;
mod smtp;

use std::sync::Arc;

use lettre::message::{self, MultiPart, SinglePart};
pub use lettre::message::{Mailbox, header::ContentType};
use parking_lot::Mutex;
use pool::Pool;
use smtp::Server;

use crate::{config, model::text};

#[derive(Clone, Debug, thiserror::Error)]
pub enum MailError {
    /// The server will never take this mail.
    #[error("{0}")]
    Refused(String),
    /// The same mail may be sent later.
    #[error("{0}")]
    Failed(String),
}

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
    server: Option<(Arc<Pool>, Mailbox)>,
    last_error: Mutex<Option<MailError>>,
}

impl Mailer {
    pub fn new(config: &config::Mail) -> Result<Self, String> {
        let connect = |(url, from): &(config::Secret, Mailbox)| match Server::new(url, &config.tls)
        {
            Ok(server) => Ok((Pool::new(server, config.connections), from.clone())),
            Err(why) => Err(format!("mail.smtp_url cannot be used: {why}")),
        };
        Ok(Self {
            server: config
                .server
                .as_ref()
                .filter(|_| !config.log_only)
                .map(connect)
                .transpose()?,
            last_error: Mutex::default(),
        })
    }

    pub fn only_logs(&self) -> bool {
        self.server.is_none()
    }

    /// Returns the server's answer, or `None` if the mail was only logged.
    pub async fn send(&self, mail: Mail) -> Result<Option<String>, MailError> {
        let Some((pool, from)) = self.server.as_ref().filter(|_| !mail.to.is_empty()) else {
            tracing::warn!(
                subject = mail.subject,
                text = mail.text,
                "mail is logged, not sent"
            );
            return Ok(None);
        };
        let message = mail
            .into_message(from)
            .map_err(|error| MailError::Refused(error.to_string()))?;
        let sent = pool.send(&message).await;
        *self.last_error.lock() = sent.as_ref().err().cloned();
        sent.map(|reply| {
            Some(format!(
                "{} {}",
                reply.code(),
                reply.message().collect::<Vec<_>>().join(" ")
            ))
        })
    }

    /// One closed mailbox fails a mail for everyone. Then this sends each recipient one of its own, and succeeds if any takes it.
    pub async fn send_to_any(&self, mail: Mail) -> Result<(), MailError> {
        let Err(error) = self.send(mail.clone()).await else {
            return Ok(());
        };
        let mut is_sent = false;
        if mail.to.len() > 1 && matches!(error, MailError::Refused(_)) {
            for to in &mail.to {
                is_sent |= self
                    .send(Mail {
                        to: vec![to.clone()],
                        ..mail.clone()
                    })
                    .await
                    .is_ok();
            }
            *self.last_error.lock() = Some(error.clone());
        }
        if is_sent { Ok(()) } else { Err(error) }
    }

    /// Why the latest mail was not sent, if it was not.
    pub fn last_error(&self) -> Option<MailError> {
        self.last_error.lock().clone()
    }
}

impl Mail {
    fn into_message(self, from: &Mailbox) -> Result<lettre::Message, lettre::error::Error> {
        let id = self.id.map(|id| format!("<{id}@{}>", from.email.domain()));
        let builder = lettre::Message::builder()
            .from(from.clone())
            .subject(text::printable(&self.subject))
            .message_id(id);
        let builder = self
            .to
            .into_iter()
            .fold(builder, |builder, recipient| builder.to(recipient));
        let builder = self
            .reply_to
            .into_iter()
            .fold(builder, |builder, address| builder.reply_to(address));
        let attach = |parts: MultiPart, file: Attachment| {
            parts.singlepart(message::Attachment::new(file.name).body(file.body, file.content_type))
        };
        let parts = match (self.html, self.attachments.is_empty()) {
            (None, true) => return builder.singlepart(SinglePart::plain(self.text)),
            (None, false) => MultiPart::mixed().singlepart(SinglePart::plain(self.text)),
            (Some(html), true) => MultiPart::alternative_plain_html(self.text, html),
            (Some(html), false) => {
                MultiPart::mixed().multipart(MultiPart::alternative_plain_html(self.text, html))
            }
        };
        builder.multipart(self.attachments.into_iter().fold(parts, attach))
    }
}
