//! Send mail to the addresses that the plugin's `allow.mail` setting grants.
//!
//! The host keeps the mail until the handler has succeeded. If the handler fails, nothing is sent.

pub use crate::bindings::wharfage::plugin::outbox::{Attachment, Email};
use crate::{HostError, host::outbox};

impl Email {
    /// Makes a plain-text mail to one address.
    ///
    /// For more recipients, an HTML body or a reply address, change the fields `to`, `html` or
    /// `reply_to`.
    pub fn new(to: impl Into<String>, subject: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            to: vec![to.into()],
            reply_to: None,
            subject: subject.into(),
            text: text.into(),
            html: None,
            attachments: Vec::new(),
        }
    }

    /// Attaches `body` as a file that is called `name`.
    pub fn attach(mut self, name: &str, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        self.attachments.push(Attachment {
            name: name.to_owned(),
            content_type: content_type.to_owned(),
            body: body.into(),
        });
        self
    }

    /// Hands the mail to the host, which sends it once the handler has succeeded.
    pub fn send(&self) -> Result<(), HostError> {
        outbox::mail(self)
    }
}
