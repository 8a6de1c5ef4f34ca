//! Sends mail over SMTP, or logs it when there is no server to send it to.

mod pool;
mod smtp;

use std::sync::Arc;

use lettre::message::{self, MultiPart, SinglePart};
pub use lettre::message::{Mailbox, header::ContentType};
use parking_lot::Mutex;
use pool::Pool;
use smtp::Server;

use crate::{config, model::text};

/// The reason that a mail was not sent.
#[derive(Clone, Debug, thiserror::Error)]
pub enum MailError {
    /// The server will never take this mail.
    #[error("{0}")]
    Refused(String),
    /// The same mail may succeed later.
    #[error("{0}")]
    Failed(String),
}

/// A mail to send. Its sender comes from the configuration.
#[derive(Clone, Debug, Default)]
pub struct Mail {
    /// The part of the Message-ID that comes before the @. By default it is random.
    pub id: Option<String>,
    pub to: Vec<Mailbox>,
    pub reply_to: Option<Mailbox>,
    pub subject: String,
    pub text: String,
    pub html: Option<String>,
    pub attachments: Vec<Attachment>,
}

/// A file that is attached to a [`Mail`].
#[derive(Clone, Debug)]
pub struct Attachment {
    pub name: String,
    pub content_type: ContentType,
    pub body: Vec<u8>,
}

/// Sends mail through the configured server, and remembers whether the latest mail failed.
pub struct Mailer {
    /// This is `None` if mail is only logged.
    transport: Option<Transport>,
    last_error: Mutex<Option<MailError>>,
}

/// The connections to the mail server, and the address that mail is sent from.
struct Transport {
    pool: Arc<Pool>,
    from: Mailbox,
}

impl Mailer {
    /// Checks the server's URL and the TLS files. It does not connect yet.
    pub fn new(config: &config::Mail) -> Result<Self, String> {
        let mut transport = None;
        if let Some((url, from)) = &config.server
            && !config.log_only
        {
            let server = Server::new(url, &config.tls)
                .map_err(|why| format!("mail.smtp_url cannot be used: {why}"))?;
            transport = Some(Transport {
                pool: Pool::new(server, config.connections),
                from: from.clone(),
            });
        }
        Ok(Self {
            transport,
            last_error: Mutex::default(),
        })
    }

    pub fn only_logs(&self) -> bool {
        self.transport.is_none()
    }

    /// Sends `mail`, and returns the server's answer. If there is no server, or the mail has no
    /// recipient, this logs the mail and returns `None`.
    pub async fn send(&self, mail: Mail) -> Result<Option<String>, MailError> {
        let Some(transport) = self.transport.as_ref().filter(|_| !mail.to.is_empty()) else {
            tracing::warn!(
                subject = mail.subject,
                text = mail.text,
                "mail is logged, not sent"
            );
            return Ok(None);
        };
        let message = mail
            .into_message(&transport.from)
            .map_err(|error| MailError::Refused(error.to_string()))?;
        let sent = transport.pool.send(&message).await;
        *self.last_error.lock() = sent.as_ref().err().cloned();
        let reply = sent?;
        let lines: Vec<_> = reply.message().collect();
        Ok(Some(format!("{} {}", reply.code(), lines.join(" "))))
    }

    /// Sends `mail`, and succeeds if the server takes it for at least one recipient.
    ///
    /// One closed mailbox makes the server refuse a mail for all of its recipients. After a
    /// refusal, this therefore sends each recipient a separate copy.
    pub async fn send_to_any(&self, mail: Mail) -> Result<(), MailError> {
        let Err(error) = self.send(mail.clone()).await else {
            return Ok(());
        };
        let mut is_sent = false;
        if mail.to.len() > 1 && matches!(error, MailError::Refused(_)) {
            for recipient in &mail.to {
                let copy = Mail {
                    to: vec![recipient.clone()],
                    ..mail.clone()
                };
                is_sent |= self.send(copy).await.is_ok();
            }
            *self.last_error.lock() = Some(error.clone());
        }
        if is_sent { Ok(()) } else { Err(error) }
    }

    /// Returns the error of the latest mail, or `None` if that mail was sent.
    pub fn last_error(&self) -> Option<MailError> {
        self.last_error.lock().clone()
    }
}

impl Mail {
    fn into_message(self, from: &Mailbox) -> Result<lettre::Message, lettre::error::Error> {
        let id = self.id.map(|id| format!("<{id}@{}>", from.email.domain()));
        let mut builder = lettre::Message::builder()
            .from(from.clone())
            .subject(text::printable(&self.subject))
            .message_id(id);
        for recipient in self.to {
            builder = builder.to(recipient);
        }
        if let Some(address) = self.reply_to {
            builder = builder.reply_to(address);
        }
        let has_attachments = !self.attachments.is_empty();
        let mut parts = match self.html {
            Some(html) if has_attachments => {
                MultiPart::mixed().multipart(MultiPart::alternative_plain_html(self.text, html))
            }
            Some(html) => MultiPart::alternative_plain_html(self.text, html),
            None if has_attachments => MultiPart::mixed().singlepart(SinglePart::plain(self.text)),
            None => return builder.singlepart(SinglePart::plain(self.text)),
        };
        for file in self.attachments {
            let part = message::Attachment::new(file.name).body(file.body, file.content_type);
            parts = parts.singlepart(part);
        }
        builder.multipart(parts)
    }
}
