//! `outbox.publish` and `outbox.publish-delayed`: messages that leave once the task has succeeded.

use std::time::Duration;

use futures_util::future::join_all;

use super::{RunState, Sender, message};
use crate::{
    model::{Failure, Message, Selector, View, category, code, headers, millis, text},
    plugins::{
        Record,
        capabilities::wasi::wall_time_unrecorded,
        host_call::{HostCall, invalid, over_limit, quoted},
        recording::Question,
        run_context::RunContext,
        sandbox::wit::{self, HostError},
    },
};

/// A plugin's call to publish a message.
#[derive(Clone)]
pub struct Publish {
    pub message: wit::outbox::Message,
    /// How long the message's task must wait before it starts.
    pub delay: Option<Duration>,
}

/// A message in the outbox.
pub struct Outgoing {
    pub message: Message,
    /// The message's own header is what makes it wait. This is for the report of a test.
    pub delay: Option<Duration>,
}

impl HostCall for Publish {
    type State = RunState;
    type Answer = ();

    fn authorize(&self, run: &RunContext) -> Result<(), HostError> {
        let exchange = &self.message.exchange;
        let routing_key = &self.message.routing_key;
        message::require_publish_grant(run, exchange, routing_key, || {
            let exchange = quoted(exchange);
            let routing_key = quoted(routing_key);
            format!("publish to exchange {exchange} with routing key {routing_key}")
        })?;
        message::authorize_reply_to(&self.message, run)
    }

    fn question(&self, _: &RunState) -> Option<Question> {
        Some(message::question(&self.message))
    }

    async fn perform(self, run: &RunContext, outbox: &mut RunState) -> Result<(), HostError> {
        // A replay does not have the configuration, and its recording has any refusal.
        if let Some(delay) = self.delay.filter(|_| !run.is_offline_replay()) {
            check_delay(&self.message, delay, run)?;
        }
        let mut message = message::prepare(self.message, run, outbox)?;
        if let Some(delay) = self.delay {
            let due_at = wall_time_unrecorded(run).saturating_add(delay);
            message.set_header(headers::NOT_BEFORE, millis(due_at));
            check_names_owner(&message, run)?;
        }
        outbox.messages.push(Outgoing {
            message,
            delay: self.delay,
        });
        Ok(())
    }
}

/// The host that consumes a message is what makes it wait, so no other consumer can get a delay.
fn check_delay(
    message: &wit::outbox::Message,
    delay: Duration,
    run: &RunContext,
) -> Result<(), HostError> {
    if !message.exchange.is_empty() {
        let why = "a message with a delay goes straight to a queue, and not to an exchange";
        return Err(invalid(why));
    }
    let target = run.config.queue_named(&message.routing_key);
    if !target.is_some_and(|queue| queue.consume) {
        return Err(invalid(format!(
            "a message with a delay needs a queue that the host consumes, and {} is not one",
            quoted(&message.routing_key)
        )));
    }
    if delay > run.limits.delay {
        return Err(over_limit(format!(
            "a delay of {} is more than {} (limits.delay)",
            text::duration(delay),
            text::duration(run.limits.delay)
        )));
    }
    Ok(())
}

/// Refuses a follow-up from a partner's own plugin that names no partner. It would later become a
/// dead letter, and one that the partner cannot see.
fn check_names_owner(message: &Message, run: &RunContext) -> Result<(), HostError> {
    if let Some(owner) = &run.plugin.owner
        && let Some(queue) = run.config.queue_named(&message.routing_key)
        && let Some(selector @ Selector::Pointer(_)) = &queue.partner_from
        && message.properties.content_encoding.is_none()
    {
        let body = Ok(message.body.clone());
        if View::new(message, &body, run.limits.json_depth)
            .select(selector)
            .is_none()
        {
            return Err(invalid(format!(
                "the queue {} reads a message's partner at {selector}, so put \"{owner}\" there in \
                 the message that the plugin publishes",
                queue.name
            )));
        }
    }
    Ok(())
}

/// Publishes all of a run's messages together, and waits for every confirm.
pub async fn publish_all(outgoing: &[Outgoing], sender: &dyn Sender) -> Result<(), Failure> {
    let messages = outgoing.iter().map(|outgoing| &outgoing.message);
    let results = join_all(messages.clone().map(|message| sender.publish(message))).await;
    for (message, result) in messages.zip(results) {
        if let Err(error) = result {
            let reason = format!(
                "its message to exchange \"{}\" with routing key \"{}\" was not confirmed: {error}",
                message.exchange, message.routing_key
            );
            return Err(Failure::host(
                category::INFRASTRUCTURE,
                code::OUTBOX,
                reason,
            ));
        }
    }
    Ok(())
}

pub fn message_record(outgoing: &Outgoing) -> Record {
    let mut value = message::to_json(&outgoing.message);
    value["delay"] = outgoing.delay.map(text::duration).into();
    Record::Item {
        field: "publish",
        value,
    }
}
