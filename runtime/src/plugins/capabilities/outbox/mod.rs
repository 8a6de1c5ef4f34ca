//! `outbox`: messages and mail, which are sent only if the task succeeds.

mod grant;
mod mail;
mod publish;

use futures_util::future::BoxFuture;
pub use grant::{
    MAIL_GRANT_KEY, PUBLISH_GRANT_KEY, PublishGrant, read_mail_grant, read_publish_grant,
};
pub(super) use mail::{mail_all, mail_record};
pub(super) use publish::{message_record, publish_all};

use super::Effect;
use crate::{
    config,
    mail::{Mail, MailError},
    model::{Message, text},
    plugins::{
        host_call::{dispatch, over_limit},
        run_context::RunContext,
        sandbox::{
            State,
            wit::{self, HostError},
        },
    },
};

/// Each item counts for this much more than its contents, so that empty ones are not free.
const ITEM_OVERHEAD_BYTES: usize = 1024;

/// Sends what is in an outbox. The worker's sender uses the broker and the mail server, and the
/// test harness's sender sends nothing.
pub trait Sender: Sync {
    /// Returns once the broker has confirmed the message.
    fn publish<'a>(&'a self, message: &'a Message) -> BoxFuture<'a, Result<(), String>>;

    fn mail<'a>(
        &'a self,
        plugin: &'a config::Plugin,
        mail: Mail,
    ) -> BoxFuture<'a, Result<(), MailError>>;
}

/// One run's outbox.
#[derive(Default)]
pub struct RunState {
    messages: Vec<Message>,
    mails: Vec<Mail>,
    /// How much of `limits.outbox` the run has used.
    used_bytes: usize,
}

impl wit::outbox::Host for State {
    async fn publish(&mut self, message: wit::outbox::Message) -> Result<(), HostError> {
        dispatch(&self.run, &mut self.capabilities.outbox, message).await
    }

    async fn mail(&mut self, email: wit::outbox::Email) -> Result<(), HostError> {
        dispatch(&self.run, &mut self.capabilities.outbox, email).await
    }
}

impl RunState {
    pub(super) fn add_effects(self, effects: &mut Vec<Effect>) {
        if !self.messages.is_empty() {
            effects.push(Effect::Publish(self.messages));
        }
        if !self.mails.is_empty() {
            effects.push(Effect::Mail(self.mails));
        }
    }

    /// Counts a message or a mail against `limits.outbox`.
    fn charge(&mut self, run: &RunContext, bytes: usize) -> Result<(), HostError> {
        let total = self.used_bytes + bytes + ITEM_OVERHEAD_BYTES;
        if total > run.limits.outbox {
            let limit = text::size(run.limits.outbox);
            return Err(over_limit(format!(
                "the outbox would hold more than {limit} (limits.outbox)"
            )));
        }
        self.used_bytes = total;
        Ok(())
    }
}
