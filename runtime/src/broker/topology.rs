//! Declaring a [`Plan`]. What exists already is adopted as it is, and never changed or deleted.

use std::collections::{BTreeMap, BTreeSet};

use lapin::{
    Channel, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions, QueueDeleteOptions},
    types::FieldTable,
};

use super::{
    Broker, BrokerError,
    connect::answer,
    error::Refusal,
    wire::{self, short},
};
use crate::{
    config::QueueKind,
    message::Value,
    policy::{
        drift::{Difference, Found},
        topology::{BindingPlan, Plan, QueuePlan, Role, TYPE},
    },
};

const SPARE_CHANNELS: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Depth {
    /// Leaves out what consumers hold unacknowledged.
    pub messages: u32,
    pub consumers: u32,
}

impl From<lapin::Queue> for Depth {
    fn from(queue: lapin::Queue) -> Self {
        Self { messages: queue.message_count(), consumers: queue.consumer_count() }
    }
}

impl Broker {
    pub async fn apply(&self, plan: &Plan) -> Result<Vec<Found>, BrokerError> {
        let mut found = Vec::new();
        for queue in &plan.queues {
            found.push(self.declare(queue).await?);
            for binding in plan.bindings.iter().filter(|binding| binding.queue == queue.name) {
                self.bind(binding).await?;
            }
        }
        Ok(found)
    }

    /// `None` if there is no such queue.
    pub async fn depth(&self, queue: &str) -> Result<Option<Depth>, BrokerError> {
        let passive = QueueDeclareOptions::default().passive();
        match self
            .ask(async |channel| Ok(channel.queue_declare(short(queue)?, passive, FieldTable::default()).await?))
            .await
        {
            Ok(queue) => Ok(Some(queue.into())),
            Err(BrokerError::Refused { kind: Refusal::NotFound, .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Deletes a queue with whatever is in it.
    pub async fn delete(&self, queue: &str) -> Result<(), BrokerError> {
        self.ask(async |channel| Ok(channel.queue_delete(short(queue)?, QueueDeleteOptions::default()).await?))
            .await
            .map(drop)
    }

    /// A refusal closes its channel, so each request has one to itself.
    async fn ask<T>(&self, request: impl AsyncFnOnce(&Channel) -> Result<T, BrokerError>) -> Result<T, BrokerError> {
        let spare =
            std::iter::from_fn(|| self.spare_channels.lock().pop()).find(|channel| channel.status().connected());
        let channel = match spare {
            Some(channel) => channel,
            None => answer(self.admin.session().await?.connection.create_channel()).await?,
        };
        let answered = answer(request(&channel)).await?;
        let mut spares = self.spare_channels.lock();
        if spares.len() < SPARE_CHANNELS {
            spares.push(channel);
        }
        Ok(answered)
    }

    /// AMQP cannot ask for a queue's arguments, but each refused declare names one that differs.
    /// This takes over the broker's value and declares again, until the two agree.
    async fn declare(&self, plan: &QueuePlan) -> Result<Found, BrokerError> {
        let found = |messages, drift| Found { plan: plan.clone(), messages, drift };
        if plan.role == Role::Output
            && let Some(depth) = self.depth(&plan.name).await?
        {
            return Ok(found(depth.messages, None));
        }
        let (mut arguments, mut options) = (plan.arguments(), QueueDeclareOptions::durable());
        let (mut drift, mut named) = (BTreeMap::new(), BTreeSet::new());
        loop {
            let refusal = match self
                .ask(async |channel| {
                    Ok(channel.queue_declare(short(&plan.name)?, options, wire::table(&arguments)?).await?)
                })
                .await
            {
                Ok(queue) => return Ok(found(queue.message_count(), Some(drift))),
                Err(refusal) => refusal,
            };
            let BrokerError::Refused { kind: Refusal::Precondition, text } = &refusal else { return Err(refusal) };
            let Some((name, actual)) = mismatch(text).filter(|(name, _)| named.insert(name.clone())) else {
                return Ok(found(self.depth(&plan.name).await?.ok_or(refusal)?.messages, None));
            };
            let mut wanted = arguments.get(&name).map(Value::to_text);
            match &*name {
                "durable" => wanted = Some(std::mem::replace(&mut options.durable, false).to_string()),
                "auto_delete" => wanted = Some(std::mem::replace(&mut options.auto_delete, true).to_string()),
                TYPE => {
                    let kind = if actual == Some("quorum".into()) { QueueKind::Quorum } else { QueueKind::Classic };
                    let (before, after) = (plan.arguments(), QueuePlan { kind, ..plan.clone() }.arguments());
                    arguments.retain(|name, _| after.contains_key(name) || !before.contains_key(name));
                    arguments.extend(after.into_iter().filter(|(name, _)| !before.contains_key(name)));
                }
                _ => {}
            }
            match &actual {
                Some(value) if name.starts_with("x-") => arguments.insert(name.clone(), value.clone()),
                _ => arguments.remove(&name),
            };
            // RabbitMQ 3 reports no type for a classic queue that was declared without one.
            let actual = actual.map(|value| value.to_text()).or((name == TYPE).then(|| QueueKind::Classic.to_string()));
            if wanted != actual {
                drift.insert(name, Difference { wanted, actual });
            }
        }
    }

    async fn bind(&self, binding: &BindingPlan) -> Result<(), BrokerError> {
        let declare = async |passive| {
            let kind = ExchangeKind::Custom(binding.exchange_kind.clone());
            let options = ExchangeDeclareOptions { passive, durable: true, ..ExchangeDeclareOptions::default() };
            self.ask(async |channel| {
                Ok(channel.exchange_declare(short(&binding.exchange)?, kind, options, FieldTable::default()).await?)
            })
            .await
        };
        match declare(true).await {
            Err(BrokerError::Refused { kind: Refusal::NotFound, .. }) => declare(false).await?,
            other => other?,
        }
        let (queue, exchange, key) = (short(&binding.queue)?, short(&binding.exchange)?, short(&binding.routing_key)?);
        self.ask(async |channel| {
            Ok(channel
                .queue_bind(queue, exchange, key, QueueBindOptions::default(), wire::table(&binding.arguments)?)
                .await?)
        })
        .await
    }
}

/// The argument that a refusal names, and the queue's value for it. The broker cuts long refusals short.
fn mismatch(refusal: &str) -> Option<(String, Option<Value>)> {
    let (name, rest) = refusal.split_once("inequivalent arg '")?.1.split_once('\'')?;
    let current = rest.rsplit_once(" but current is ")?.1;
    if current == "none" {
        return Some((name.to_owned(), None));
    }
    let typed =
        current.strip_prefix("the value '").and_then(|typed| typed.strip_suffix('\'')?.rsplit_once("' of type '"));
    let (value, kind) = typed.or_else(|| Some((current.strip_prefix('\'')?.strip_suffix('\'')?, "")))?;
    let is_text = kind == "longstr" || name.starts_with("x-dead-letter");
    let value = match (value.parse(), value.parse()) {
        (Ok(number), _) if !is_text => Value::I64(number),
        (_, Ok(flag)) if !is_text => Value::Bool(flag),
        _ => value.into(),
    };
    Some((name.to_owned(), Some(value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_gives_the_current_value_unless_it_was_cut_short() {
        let current = |name: &str, ending: &str| {
            mismatch(&format!(
                "PRECONDITION_FAILED - inequivalent arg '{name}' for queue 'q' in vhost '/': received {ending}"
            ))
            .map(|found| found.1)
        };
        assert_eq!(
            current("x-message-ttl", "'1' but current is '31536000000'"),
            Some(Some(Value::I64(31_536_000_000)))
        );
        assert_eq!(
            current("x-max-length", "none but current is the value '5' of type 'byte'"),
            Some(Some(Value::I64(5)))
        );
        assert_eq!(
            current("x-dead-letter-exchange", "none but current is the value '' of type 'longstr'"),
            Some(Some("".into()))
        );
        assert_eq!(current("x-dead-letter-routing-key", "'a' but current is '7'"), Some(Some("7".into())));
        assert_eq!(current("x-overflow", "the value 'a' of type 'longstr' but current is none"), Some(None));
        assert_eq!(current("x-message-ttl", "'1' but current is '3153..."), None);
    }
}
