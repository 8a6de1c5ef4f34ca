//! `outbox.mail`: checking a plugin's mail, and sending it once the task has succeeded.

use serde_json::{Value as Json, json};

use super::{RunState, Sender};
use crate::{
    config,
    mail::{Attachment, ContentType, Mail, MailError, Mailbox},
    model::{Failure, category, code, fingerprint, text},
    plugins::{
        Record,
        host_call::{HostCall, invalid, quoted},
        recording::{Question, excerpt},
        run_context::RunContext,
        sandbox::wit::{self, HostError},
    },
};

/// SMTP obliges a server to accept this many recipients.
const MAX_RECIPIENTS: usize = 100;
const MAX_FIELD_BYTES: usize = 900;
const ATTACHMENT_OVERHEAD_BYTES: usize = 2 * MAX_FIELD_BYTES;

impl HostCall for wit::outbox::Email {
    type State = RunState;
    type Answer = ();

    fn authorize(&self, run: &RunContext) -> Result<(), HostError> {
        let count = self.to.len();
        if !(1..=MAX_RECIPIENTS).contains(&count) {
            return Err(invalid(format!(
                "a mail has 1 to {MAX_RECIPIENTS} recipients, not {count}"
            )));
        }
        for recipient in &self.to {
            let address = mailbox(recipient)?.email.to_string().to_lowercase();
            let patterns = &run.plugin.allow.mail;
            let is_granted = patterns.iter().any(|pattern| pattern.matches(&address));
            run.require_grant("mail", is_granted, || {
                format!("send mail to {}", quoted(&address))
            })?;
        }
        Ok(())
    }

    fn question(&self, _: &RunState) -> Option<Question> {
        let recipients = self.to.iter().take(MAX_RECIPIENTS + 1);
        Some(Question::Mail {
            to: recipients.map(|to| excerpt(to.as_bytes())).collect(),
            subject: excerpt(self.subject.as_bytes()),
            text: excerpt(self.text.as_bytes()),
        })
    }

    async fn perform(self, run: &RunContext, outbox: &mut RunState) -> Result<(), HostError> {
        let bytes = size(&self);
        let number = (outbox.mails.len() + 1).to_string();
        let partner = run.partner.as_deref().unwrap_or_default();
        // Mail programs hide a second mail with the same id, so the id depends on the contents too.
        let id_parts = [
            &*run.plugin.name,
            partner,
            &run.task_id,
            &number,
            &self.subject,
            &self.text,
        ];
        let recipients = self.to.iter().map(|address| mailbox(address));
        let attachments = self.attachments.into_iter().map(attachment);
        let mail = Mail {
            id: Some(fingerprint(&id_parts.map(str::as_bytes))),
            to: recipients.collect::<Result<_, _>>()?,
            reply_to: self.reply_to.as_deref().map(mailbox).transpose()?,
            subject: text::shorten(&self.subject, MAX_FIELD_BYTES),
            text: self.text,
            html: self.html,
            attachments: attachments.collect::<Result<_, _>>()?,
        };
        outbox.charge(run, bytes)?;
        outbox.mails.push(mail);
        Ok(())
    }
}

/// Sends a run's mails one after another, and stops at the first that fails.
pub async fn mail_all(
    mails: Vec<Mail>,
    plugin: &config::Plugin,
    sender: &dyn Sender,
) -> Result<(), Failure> {
    for mail in mails {
        let recipients = addresses(&mail).join(", ");
        let (category, cause) = match sender.mail(plugin, mail).await {
            Ok(()) => continue,
            Err(MailError::Refused(cause)) => {
                (category::VALIDATION, format!("{cause} (to {recipients})"))
            }
            Err(MailError::Failed(cause)) => (category::INFRASTRUCTURE, cause),
        };
        let reason = format!("its mail was not sent: {cause}");
        return Err(Failure::host(category, code::OUTBOX, reason));
    }
    Ok(())
}

pub fn mail_record(mail: &Mail) -> Record {
    let attachments = mail.attachments.iter().map(|file| {
        let text = str::from_utf8(&file.body).ok();
        json!({"name": file.name, "size": file.body.len(), "text": text})
    });
    Record::Item {
        field: "mail",
        value: json!({
            "to": addresses(mail),
            "replyTo": mail.reply_to.as_ref().map(|mailbox| mailbox.email.to_string()),
            "subject": mail.subject,
            "text": mail.text,
            "html": mail.html,
            "attachments": attachments.collect::<Json>(),
        }),
    }
}

fn addresses(mail: &Mail) -> Vec<String> {
    let address = |mailbox: &Mailbox| mailbox.email.to_string();
    mail.to.iter().map(address).collect()
}

/// Returns what a mail counts for against `limits.outbox`.
fn size(email: &wit::outbox::Email) -> usize {
    let mut bytes = email.to.len() * MAX_FIELD_BYTES + email.text.len();
    bytes += email.html.as_ref().map_or(0, String::len);
    for attachment in &email.attachments {
        bytes += attachment.body.len() + ATTACHMENT_OVERHEAD_BYTES;
    }
    bytes
}

fn mailbox(written: &str) -> Result<Mailbox, HostError> {
    let refusal = || invalid(format!("{} is not one plain mail address", quoted(written)));
    if written.len() > MAX_FIELD_BYTES || written.contains(char::is_control) {
        return Err(refusal());
    }
    let mailbox: Mailbox = written.trim().parse().map_err(|_| refusal())?;
    // Some servers relay an address such as `user%elsewhere@granted` to the other domain.
    if mailbox.email.user().contains(['%', '!', '@', '"']) {
        return Err(refusal());
    }
    Ok(mailbox)
}

fn attachment(given: wit::outbox::Attachment) -> Result<Attachment, HostError> {
    let written = &given.content_type;
    let refusal = || invalid(format!("{} is not a content type", quoted(written)));
    if written.len() > MAX_FIELD_BYTES {
        return Err(refusal());
    }
    Ok(Attachment {
        name: text::printable(&text::shorten(&given.name, 200)).replace(['/', '\\'], "_"),
        content_type: ContentType::parse(written).map_err(|_| refusal())?,
        body: given.body,
    })
}
