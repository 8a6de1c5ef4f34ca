//! Sending mail over SMTP.

use std::time::Duration;

use lettre::{
    AsyncSmtpTransport, AsyncTransport, Tokio1Executor,
    message::{Mailbox, header::ContentType},
};
use parking_lot::Mutex;

use crate::{config, message::text};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Mail {
    pub subject: String,
    pub text: String,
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

    /// Returns the server's answer, or `None` if the mail was only logged.
    pub async fn send(&self, to: &[Mailbox], mail: &Mail) -> Result<Option<String>, String> {
        let Some((transport, from)) = self.server.as_ref().filter(|_| !to.is_empty()) else {
            tracing::warn!(subject = mail.subject, text = mail.text, "mail is logged, not sent");
            return Ok(None);
        };
        let builder =
            lettre::Message::builder().from(from.clone()).subject(text::printable(&mail.subject)).message_id(None);
        let builder = to.iter().fold(builder, |builder, recipient| builder.to(recipient.clone()));
        let message =
            builder.header(ContentType::TEXT_PLAIN).body(mail.text.clone()).map_err(|error| error.to_string())?;
        let sent = match tokio::time::timeout(TIMEOUT, transport.send(message)).await {
            Ok(Ok(answer)) => Ok(Some(format!("{} {}", answer.code(), answer.message().collect::<Vec<_>>().join(" ")))),
            Ok(Err(error)) => Err(text::causes(&error)),
            Err(_) => Err(format!("the mail server did not answer within {}", text::duration(TIMEOUT))),
        };
        *self.last_error.lock() = sent.clone().err();
        sent
    }

    /// Why the latest mail was not sent, if it was not.
    pub fn last_error(&self) -> Option<String> {
        self.last_error.lock().clone()
    }
}
