//! `outbox.reply`: the answer to the caller that a task's `reply-to` property names.

use super::{RunState, Sender, message};
use crate::{
    config::Config,
    model::{Failure, Message, category, code},
    plugins::{
        Record,
        host_call::{HostCall, invalid, quoted},
        recording::Question,
        run_context::RunContext,
        sandbox::wit::{self, HostError},
    },
};

/// A plugin's call to reply. The routing key is the task's `reply-to`, or empty if it has none.
#[derive(Clone)]
pub struct Reply(pub wit::outbox::Message);

impl HostCall for Reply {
    type State = RunState;
    type Answer = ();

    fn authorize(&self, run: &RunContext) -> Result<(), HostError> {
        run.require_grant("reply", run.plugin.allow.reply, || "reply".to_owned())?;
        // Any producer can write `reply-to`, so it must not open a way into the host's own queues.
        let target = &self.0.routing_key;
        if is_hosts_queue(&run.config, target) {
            message::require_publish_grant(run, "", target, || {
                format!("reply to {}, one of the host's own queues", quoted(target))
            })?;
        }
        message::authorize_reply_to(&self.0, run)
    }

    fn question(&self, _: &RunState) -> Option<Question> {
        Some(message::question(&self.0))
    }

    async fn perform(self, run: &RunContext, outbox: &mut RunState) -> Result<(), HostError> {
        if self.0.routing_key.is_empty() {
            let why = "the message has no reply-to property, so there is no caller to reply to";
            return Err(invalid(why));
        }
        let mut reply = message::prepare(self.0, run, outbox)?;
        if reply.properties.correlation_id.is_none() {
            reply.properties.correlation_id = run.correlation_id.clone();
        }
        outbox.replies.push(reply);
        Ok(())
    }
}

/// Returns whether the host uses this queue itself, or declares it for some plugin's messages.
fn is_hosts_queue(config: &Config, name: &str) -> bool {
    let plugins = config.plugins.values();
    let mut grants = plugins.flat_map(|plugin| &plugin.allow.publish);
    config.queues.iter().any(|queue| queue.owns(name))
        || grants.any(|grant| grant.queue() == Some(name))
}

/// Sends a run's replies in their order.
pub async fn reply_all(replies: &[Message], sender: &dyn Sender) -> Result<(), Failure> {
    for reply in replies {
        sender.reply(reply).await.map_err(|error| {
            let caller = quoted(&reply.routing_key);
            let reason = format!("its reply to {caller} was not confirmed: {error}");
            Failure::host(category::INFRASTRUCTURE, code::OUTBOX, reason)
        })?;
    }
    Ok(())
}

pub fn reply_record(reply: &Message) -> Record {
    Record::Item {
        field: "replies",
        value: message::to_json(reply),
    }
}
