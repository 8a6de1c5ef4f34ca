//! The requests that use the `admin` connection: declaring a [`Plan`], and inspecting and deleting
//! queues.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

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
    connect::{Session, with_timeout},
    drift::DeclaredQueue,
    error::Refusal,
    plan::{BindingPlan, Plan, QueuePlan},
    wire,
    wire::short_string,
};

/// The broker waits this long for a quorum queue's count, and then reports no messages and no
/// consumers.
const COUNT_TIMEOUT: Duration = Duration::from_millis(250);
/// A queue may be too busy to count for this long before that is an error.
const MAX_BUSY_WAIT: Duration = Duration::from_secs(10);

/// The broker's count of a queue's messages and consumers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Depth {
    /// This leaves out the messages that consumers hold unacknowledged.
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
    /// Declares the plan's queues and bindings, and returns each queue as the broker has it. A
    /// queue that this client may not declare is looked up instead.
    pub async fn apply(&self, plan: &Plan) -> Result<Vec<DeclaredQueue>, BrokerError> {
        let mut declared = Vec::new();
        for queue in &plan.queues {
            let Some(own) = self.declare_if_allowed(queue).await? else {
                declared.extend(self.find_applied(queue, &plan.bindings).await?);
                continue;
            };
            declared.push(own);
            self.bind_all(queue, plan).await?;
        }
        Ok(declared)
    }

    /// Returns `None` if the configuration or the user's permissions forbid the declare.
    async fn declare_if_allowed(
        &self,
        queue: &QueuePlan,
    ) -> Result<Option<DeclaredQueue>, BrokerError> {
        if !self.may_declare {
            return Ok(None);
        }
        match self.declare(queue).await {
            Err(BrokerError::Refused {
                kind: Refusal::Access,
                ..
            }) => Ok(None),
            declared => declared.map(Some),
        }
    }

    /// Declares the plan as [`Self::apply`] does, but fails if the user may not.
    pub async fn apply_as_admin(&self, plan: &Plan) -> Result<Vec<DeclaredQueue>, BrokerError> {
        let mut declared = Vec::new();
        for queue in &plan.queues {
            declared.push(self.declare(queue).await?);
            self.bind_all(queue, plan).await?;
        }
        Ok(declared)
    }

    async fn bind_all(&self, queue: &QueuePlan, plan: &Plan) -> Result<(), BrokerError> {
        for binding in plan
            .bindings
            .iter()
            .filter(|binding| binding.queue == queue.name)
        {
            self.bind(binding).await?;
        }
        Ok(())
    }

    /// Succeeds if the broker answers, whatever the state of its queues.
    pub async fn ping(&self) -> Result<(), BrokerError> {
        self.admin_request(round_trip).await
    }

    /// Returns the queue's depth, or `None` if there is no such queue. While the queue is too busy
    /// to count, this asks again.
    pub async fn depth(&self, queue: &str) -> Result<Option<Depth>, BrokerError> {
        let deadline = Instant::now() + MAX_BUSY_WAIT;
        while Instant::now() < deadline {
            match self
                .admin_request(async |channel| read_depth_unless_busy(channel, queue).await)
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

    /// Returns whether the queue is really empty, by trying to get a message. A count of zero does
    /// not prove that, because a quorum queue also gives zero while it has no leader. If there is a
    /// message after all, it is delivered once and goes back.
    pub async fn is_empty(&self, queue: &str) -> Result<bool, BrokerError> {
        let (session, channel) = self.admin.channel().await?;
        let Some(delivery) =
            with_timeout(channel.basic_get(short_string(queue)?, BasicGetOptions::default()))
                .await?
        else {
            return Ok(true);
        };
        session.inbox.take(delivery.data.len());
        with_timeout(channel.close(200, "OK".into())).await?;
        Ok(false)
    }

    /// Deletes a queue with whatever is in it.
    pub async fn delete(&self, queue: &str) -> Result<(), BrokerError> {
        self.admin_request(async |channel| {
            Ok(channel
                .queue_delete(short_string(queue)?, QueueDeleteOptions::default())
                .await?)
        })
        .await
        .map(drop)
    }

    /// Runs `request` on the `admin` connection. A refusal closes its channel, so each request has
    /// a channel to itself.
    pub(super) async fn admin_request<T>(
        &self,
        request: impl AsyncFnOnce(&Channel) -> Result<T, BrokerError>,
    ) -> Result<T, BrokerError> {
        let _permit = self.request_permits.acquire().await;
        let (session, channel) = match self.take_spare_channel() {
            Some(spare) => spare,
            None => self.admin.channel().await?,
        };
        let reply = with_timeout(request(&channel)).await?;
        self.spare_channels.lock().push((session, channel));
        Ok(reply)
    }

    /// Takes a spare channel that is still usable, and drops the unusable channels that it meets.
    fn take_spare_channel(&self) -> Option<(Arc<Session>, Channel)> {
        loop {
            let (session, channel) = self.spare_channels.lock().pop()?;
            if channel.status().connected() && !session.is_out_of_channels() {
                return Some((session, channel));
            }
        }
    }

    /// Creates the binding's exchange if it is missing. An existing exchange is used as it is.
    async fn ensure_exchange(&self, binding: &BindingPlan) -> Result<(), BrokerError> {
        let create = ExchangeDeclareOptions {
            durable: true,
            ..ExchangeDeclareOptions::default()
        };
        let look_up = ExchangeDeclareOptions {
            passive: true,
            ..create
        };
        match self.declare_exchange(binding, look_up).await {
            Err(BrokerError::Refused {
                kind: Refusal::NotFound,
                ..
            }) => self.declare_exchange(binding, create).await,
            other => other,
        }
    }

    async fn declare_exchange(
        &self,
        binding: &BindingPlan,
        options: ExchangeDeclareOptions,
    ) -> Result<(), BrokerError> {
        let kind = ExchangeKind::Custom(binding.exchange_kind.clone());
        self.admin_request(async |channel| {
            let name = short_string(&binding.exchange)?;
            Ok(channel
                .exchange_declare(name, kind, options, FieldTable::default())
                .await?)
        })
        .await
    }

    async fn bind(&self, binding: &BindingPlan) -> Result<(), BrokerError> {
        self.ensure_exchange(binding).await?;
        self.bind_to_existing_exchange(binding).await
    }

    pub(super) async fn bind_to_existing_exchange(
        &self,
        binding: &BindingPlan,
    ) -> Result<(), BrokerError> {
        let queue = short_string(&binding.queue)?;
        let exchange = short_string(&binding.exchange)?;
        let key = short_string(&binding.routing_key)?;
        self.admin_request(async |channel| {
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

/// Returns the depth just as the broker reports it. A busy quorum queue reports zeros.
pub(super) async fn read_depth(channel: &Channel, queue: &str) -> Result<Depth, BrokerError> {
    let passive = QueueDeclareOptions::default().passive();
    Ok(channel
        .queue_declare(short_string(queue)?, passive, FieldTable::default())
        .await?
        .into())
}

/// Returns the depth, or `None` if the broker reported zeros only because it gave up waiting for
/// the queue.
///
/// Such zeros come late, but so do true zeros on a slow network. To tell them apart, this also
/// times a request that involves no queue.
async fn read_depth_unless_busy(
    channel: &Channel,
    queue: &str,
) -> Result<Option<Depth>, BrokerError> {
    let count_started = Instant::now();
    let depth = read_depth(channel, queue).await?;
    let count_time = count_started.elapsed();
    if depth != Depth::default() || count_time < COUNT_TIMEOUT {
        return Ok(Some(depth));
    }
    let round_trip_started = Instant::now();
    round_trip(channel).await?;
    let time_in_queue = count_time.saturating_sub(round_trip_started.elapsed());
    Ok((time_in_queue < COUNT_TIMEOUT / 2).then_some(depth))
}

/// Makes a request that involves no queue, and waits for the answer.
async fn round_trip(channel: &Channel) -> Result<(), BrokerError> {
    Ok(channel.basic_qos(1, BasicQosOptions::default()).await?)
}
