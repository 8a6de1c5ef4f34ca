//! `outbox`: messages, replies and mail, which are sent only if the task succeeds.

mod grant;
mod mail;
mod message;
mod publish;
mod reply;

use std::{mem::take, time::Duration};

use futures_util::future::BoxFuture;
pub use grant::{
    MAIL_GRANT_KEY, PUBLISH_GRANT_KEY, PublishGrant, REPLY_GRANT_KEY, read_mail_grant,
    read_publish_grant, read_reply_grant,
};
pub(super) use mail::{mail_all, mail_record};
pub use publish::Outgoing;
pub(super) use publish::{message_record, publish_all};
pub(super) use reply::{reply_all, reply_record};

use super::Effect;
use crate::{
    config,
    mail::{Mail, MailError},
    model::{Fields, Message, text},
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

    /// Returns once the broker has confirmed the reply, or has said that its caller has gone.
    fn reply<'a>(&'a self, message: &'a Message) -> BoxFuture<'a, Result<(), String>>;

    fn mail<'a>(
        &'a self,
        plugin: &'a config::Plugin,
        mail: Mail,
    ) -> BoxFuture<'a, Result<(), MailError>>;
}

/// One run's outbox.
#[derive(Default)]
pub struct RunState {
    messages: Vec<Outgoing>,
    replies: Vec<Message>,
    mails: Vec<Mail>,
    /// How much of `limits.outbox` the run has used.
    used_bytes: usize,
}

impl wit::outbox::Host for State {
    async fn publish(&mut self, message: wit::outbox::Message) -> Result<(), HostError> {
        let delay = None;
        let call = publish::Publish { message, delay };
        dispatch(&self.run, &mut self.capabilities.outbox, call).await
    }

    async fn publish_delayed(
        &mut self,
        message: wit::outbox::Message,
        delay_ms: u64,
    ) -> Result<(), HostError> {
        let delay = Some(Duration::from_millis(delay_ms));
        let call = publish::Publish { message, delay };
        dispatch(&self.run, &mut self.capabilities.outbox, call).await
    }

    async fn reply(
        &mut self,
        properties: Fields,
        headers: Fields,
        body: Vec<u8>,
    ) -> Result<(), HostError> {
        let call = reply::Reply(wit::outbox::Message {
            exchange: String::new(),
            routing_key: self.run.reply_to.clone().unwrap_or_default(),
            properties,
            headers,
            body,
        });
        dispatch(&self.run, &mut self.capabilities.outbox, call).await
    }

    async fn mail(&mut self, email: wit::outbox::Email) -> Result<(), HostError> {
        dispatch(&self.run, &mut self.capabilities.outbox, email).await
    }
}

impl RunState {
    pub(super) fn add_effects(&mut self, effects: &mut Vec<Effect>) {
        if !self.messages.is_empty() {
            effects.push(Effect::Publish(take(&mut self.messages)));
        }
        if !self.mails.is_empty() {
            effects.push(Effect::Mail(take(&mut self.mails)));
        }
    }

    pub(super) fn add_replies(self, effects: &mut Vec<Effect>) {
        if !self.replies.is_empty() {
            effects.push(Effect::Replies(self.replies));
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
