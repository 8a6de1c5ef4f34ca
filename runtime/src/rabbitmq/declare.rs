//! Declaring a [`Plan`], and asking about queues.

use std::time::{Duration, Instant};

use lapin::{
    Channel, ExchangeKind,
    options::{
        BasicGetOptions, BasicQosOptions, ExchangeDeclareOptions, QueueBindOptions,
        QueueDeclareOptions, QueueDeleteOptions,
    },
    types::FieldTable,
};

use super::{
    Broker, BrokerError,
    connect::with_timeout,
    drift::DeclaredQueue,
    error::Refusal,
    plan::{BindingPlan, Plan},
    wire,
    wire::short,
};

/// The broker waits this long for a quorum queue's count, and then reports no messages and no consumers.
const COUNT_TIMEOUT: Duration = Duration::from_millis(250);
/// How long a queue may be too busy to count before that is an error.
const BUSY_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Depth {
    /// Leaves out what consumers hold unacknowledged.
    pub messages: u32,
    pub consumers: u32,
}

impl From<lapin::Queue> for Depth {
    fn from(queue: lapin::Queue) -> Self {
        Self {
            messages: queue.message_count(),
            consumers: queue.consumer_count(),
        }
    }
}

impl Broker {
    pub async fn apply(&self, plan: &Plan) -> Result<Vec<DeclaredQueue>, BrokerError> {
        let mut found = Vec::new();
        for queue in &plan.queues {
            found.push(self.declare(queue).await?);
            for binding in plan
                .bindings
                .iter()
                .filter(|binding| binding.queue == queue.name)
            {
                self.bind(binding).await?;
            }
        }
        Ok(found)
    }

    /// Succeeds if the broker answers, whatever the state of its queues.
    pub async fn ping(&self) -> Result<(), BrokerError> {
        self.ask(round_trip).await
    }

    /// `None` if there is no such queue. While the queue is too busy to count, this asks again.
    pub async fn depth(&self, queue: &str) -> Result<Option<Depth>, BrokerError> {
        let deadline = Instant::now() + BUSY_PATIENCE;
        while Instant::now() < deadline {
            match self
                .ask(async |channel| count_unless_busy(channel, queue).await)
                .await
            {
                Ok(Some(depth)) => return Ok(Some(depth)),
                Ok(None) => {}
                Err(BrokerError::Refused {
                    kind: Refusal::NotFound,
                    ..
                }) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
        Err(BrokerError::Unresponsive(queue.to_owned()))
    }

    /// Checks a count of zero, which a quorum queue also gives while it has no leader.
    /// If there is a message after all, it is delivered once and goes back.
    pub async fn is_empty(&self, queue: &str) -> Result<bool, BrokerError> {
        let (session, channel) = self.admin.channel().await?;
        let Some(found) =
            with_timeout(channel.basic_get(short(queue)?, BasicGetOptions::default())).await?
        else {
            return Ok(true);
        };
        session.inbox.take(found.data.len());
        with_timeout(channel.close(200, "OK".into())).await?;
        Ok(false)
    }

    /// Deletes a queue with whatever is in it.
    pub async fn delete(&self, queue: &str) -> Result<(), BrokerError> {
        self.ask(async |channel| {
            Ok(channel
                .queue_delete(short(queue)?, QueueDeleteOptions::default())
                .await?)
        })
        .await
        .map(drop)
    }

    /// A refusal closes its channel, so each request has one to itself.
    pub(super) async fn ask<T>(
        &self,
        request: impl AsyncFnOnce(&Channel) -> Result<T, BrokerError>,
    ) -> Result<T, BrokerError> {
        let _permit = self.requests.acquire().await;
        let spare = std::iter::from_fn(|| self.spare_channels.lock().pop())
            .find(|(session, channel)| channel.status().connected() && !session.is_spent());
        let (session, channel) = match spare {
            Some(spare) => spare,
            None => self.admin.channel().await?,
        };
        let answered = with_timeout(request(&channel)).await?;
        self.spare_channels.lock().push((session, channel));
        Ok(answered)
    }

    async fn bind(&self, binding: &BindingPlan) -> Result<(), BrokerError> {
        let declare = async |passive| {
            let kind = ExchangeKind::Custom(binding.exchange_kind.clone());
            let options = ExchangeDeclareOptions {
                passive,
                durable: true,
                ..ExchangeDeclareOptions::default()
            };
            self.ask(async |channel| {
                Ok(channel
                    .exchange_declare(
                        short(&binding.exchange)?,
                        kind,
                        options,
                        FieldTable::default(),
                    )
                    .await?)
            })
            .await
        };
        match declare(true).await {
            Err(BrokerError::Refused {
                kind: Refusal::NotFound,
                ..
            }) => declare(false).await?,
            other => other?,
        }
        let (queue, exchange, key) = (
            short(&binding.queue)?,
            short(&binding.exchange)?,
            short(&binding.routing_key)?,
        );
        self.ask(async |channel| {
            Ok(channel
                .queue_bind(
                    queue,
                    exchange,
                    key,
                    QueueBindOptions::default(),
                    wire::table(&binding.arguments)?,
                )
                .await?)
        })
        .await
    }
}

/// The broker's count, as it is. A busy quorum queue gives zeros.
pub(super) async fn count(channel: &Channel, queue: &str) -> Result<Depth, BrokerError> {
    let passive = QueueDeclareOptions::default().passive();
    Ok(channel
        .queue_declare(short(queue)?, passive, FieldTable::default())
        .await?
        .into())
}

/// `None` for zeros that came only when the broker had given up on the queue. The time of a
/// request that involves no queue tells those from zeros that came over a slow network.
async fn count_unless_busy(channel: &Channel, queue: &str) -> Result<Option<Depth>, BrokerError> {
    let asked = Instant::now();
    let depth = count(channel, queue).await?;
    let took = asked.elapsed();
    if depth != Depth::default() || took < COUNT_TIMEOUT {
        return Ok(Some(depth));
    }
    let asked = Instant::now();
    round_trip(channel).await?;
    Ok((took.saturating_sub(asked.elapsed()) < COUNT_TIMEOUT / 2).then_some(depth))
}

async fn round_trip(channel: &Channel) -> Result<(), BrokerError> {
    Ok(channel.basic_qos(1, BasicQosOptions::default()).await?)
}
