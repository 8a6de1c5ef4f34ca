//! Mail to the addresses that `allow.mail` grants. It is sent only once the handler has succeeded.

pub use crate::bindings::wharfage::plugin::outbox::{Attachment, Email};
use crate::{HostError, bindings::wharfage::plugin::outbox};

impl Email {
    /// A plain-text mail to one address. Its fields can add others, HTML and a `reply_to`.
    pub fn new(to: impl Into<String>, subject: impl Into<String>, text: impl Into<String>) -> Self {
        let (subject, text) = (subject.into(), text.into());
        Self {
            to: vec![to.into()],
            reply_to: None,
            subject,
            text,
            html: None,
            attachments: Vec::new(),
        }
    }

    /// Attaches a file.
    pub fn attach(mut self, name: &str, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        self.attachments.push(Attachment {
            name: name.to_owned(),
            content_type: content_type.to_owned(),
            body: body.into(),
        });
        self
    }

    /// Puts the mail in the outbox.
    pub fn send(&self) -> Result<(), HostError> {
        outbox::mail(self)
    }
}
