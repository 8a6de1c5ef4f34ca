//! `outbox.mail`: mail to granted addresses, held until the task succeeds.

use super::{invalid, quoted};
use crate::{
    mail::{Attachment, ContentType, Mail, Mailbox},
    model::{fingerprint, text},
    plugins::sandbox::{
        state::State,
        wit::{HostError, outbox},
    },
};

/// What SMTP obliges a server to take.
const RECIPIENTS: usize = 100;
const LONGEST_FIELD: usize = 900;
/// What an attachment costs beside its contents.
const PART_COST: usize = 2 * LONGEST_FIELD;

impl State {
    pub(super) fn hold_mail(&mut self, email: outbox::Email) -> Result<(), HostError> {
        let outbox::Email {
            to,
            reply_to,
            subject,
            text,
            html,
            attachments,
        } = email;
        if !(1..=RECIPIENTS).contains(&to.len()) {
            return Err(invalid(format!(
                "a mail has 1 to {RECIPIENTS} recipients, not {}",
                to.len()
            )));
        }
        let to: Vec<_> = to
            .iter()
            .map(|address| self.recipient(address))
            .collect::<Result<_, _>>()?;
        let files: usize = attachments
            .iter()
            .map(|file| file.body.len() + PART_COST)
            .sum();
        let size =
            to.len() * LONGEST_FIELD + text.len() + html.as_ref().map_or(0, String::len) + files;
        let place = (self.call.effects.mails.len() + 1).to_string();
        let partner = self.call.partner.as_deref().unwrap_or_default();
        let mail = Mail {
            // Mail programs hide a second mail with the same id, so the contents count too.
            id: Some(fingerprint(
                &[
                    &*self.plugin.name,
                    partner,
                    &self.call.task_id,
                    &place,
                    &subject,
                    &text,
                ]
                .map(str::as_bytes),
            )),
            to,
            reply_to: reply_to.as_deref().map(mailbox).transpose()?,
            subject: text::shorten(&subject, LONGEST_FIELD),
            text,
            html,
            attachments: attachments
                .into_iter()
                .map(attachment)
                .collect::<Result<_, _>>()?,
        };
        self.reserve_outbox(size)?;
        self.call.effects.mails.push(mail);
        Ok(())
    }

    fn recipient(&self, written: &str) -> Result<Mailbox, HostError> {
        let mailbox = mailbox(written)?;
        let address = mailbox.email.to_string().to_lowercase();
        let grant = self
            .plugin
            .allow
            .mail
            .iter()
            .find(|pattern| pattern.matches(&address));
        self.granted(
            grant,
            || format!("send mail to {}", quoted(&address)),
            "mail",
        )?;
        Ok(mailbox)
    }
}

/// Some servers relay `user%elsewhere@granted` and its like to elsewhere.
fn mailbox(written: &str) -> Result<Mailbox, HostError> {
    let mailbox = Some(written)
        .filter(|text| text.len() <= LONGEST_FIELD && !text.contains(char::is_control));
    let mailbox = mailbox.and_then(|text| text.trim().parse::<Mailbox>().ok());
    let mailbox = mailbox.filter(|mailbox| !mailbox.email.user().contains(['%', '!', '@', '"']));
    mailbox.ok_or_else(|| invalid(format!("{} is not one plain mail address", quoted(written))))
}

fn attachment(
    outbox::Attachment {
        name,
        content_type,
        body,
    }: outbox::Attachment,
) -> Result<Attachment, HostError> {
    let parsed = Some(&content_type)
        .filter(|text| text.len() <= LONGEST_FIELD)
        .and_then(|text| ContentType::parse(text).ok());
    Ok(Attachment {
        name: text::printable(&text::shorten(&name, 200)).replace(['/', '\\'], "_"),
        content_type: parsed
            .ok_or_else(|| invalid(format!("{} is not a content type", quoted(&content_type))))?,
        body,
    })
}
