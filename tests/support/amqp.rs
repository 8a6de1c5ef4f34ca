//! A plain AMQP client that shares no code with the host.

use std::collections::BTreeMap;

use futures_util::{StreamExt, future::join_all};
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties, Consumer,
    options::*,
    types::{AMQPValue, FieldTable},
};
use serde_json::{Value, json};

use super::{WAIT_TIMEOUT, eventually, wait_until};

/// A test's own connection to a broker.
pub struct Amqp {
    connection: Connection,
    /// A channel with publisher confirms turned on.
    pub channel: Channel,
}

/// A message that a test has taken from a queue.
#[derive(Debug)]
pub struct Received {
    pub body: Vec<u8>,
    pub properties: BasicProperties,
}

impl Amqp {
    /// Connects to the broker, and panics if it cannot.
    pub async fn connect(url: &str) -> Self {
        Self::try_to_connect(url).await.unwrap()
    }

    /// Connects to a broker that may be down.
    pub async fn try_to_connect(url: &str) -> lapin::Result<Self> {
        // This fails, harmlessly, if an earlier connection has installed the provider.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let connection = Connection::connect(url, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        channel
            .confirm_select(ConfirmSelectOptions::default())
            .await?;
        Ok(Self {
            connection,
            channel,
        })
    }

    /// Publishes a request as an RPC client that uses RabbitMQ's direct reply-to, and returns the
    /// body of its reply.
    pub async fn call_directly(&self, queue: &str, body: &[u8]) -> Vec<u8> {
        const DIRECT: &str = "amq.rabbitmq.reply-to";
        let options = lapin::options::BasicConsumeOptions {
            no_ack: true,
            ..Default::default()
        };
        let consuming =
            self.channel
                .basic_consume(DIRECT.into(), "".into(), options, FieldTable::default());
        let mut replies = consuming.await.unwrap();
        let properties = BasicProperties::default().with_reply_to(DIRECT.into());
        self.publish_to("", queue, body, properties).await;
        let reply = tokio::time::timeout(super::WAIT_TIMEOUT, replies.next()).await;
        reply.unwrap().unwrap().unwrap().data
    }

    /// Waits for a lock as another replica would, and returns the connection that holds it. A lock
    /// is an exclusive queue, so closing the connection releases it.
    pub async fn acquire_lock(url: &str, lock: &str) -> Self {
        let try_lock = async || {
            let holder = Self::connect(url).await;
            let options = QueueDeclareOptions::exclusive();
            let declared = holder
                .channel
                .queue_declare(lock.into(), options, FieldTable::default())
                .await;
            declared.is_ok().then_some(holder)
        };
        eventually(lock, try_lock).await
    }

    /// Holds all of the queue's messages unacknowledged, as a scan does, until the connection
    /// closes.
    pub async fn hold_unacked(&self, queue: &str) -> Consumer {
        let options = BasicConsumeOptions::default();
        self.channel
            .basic_consume(queue.into(), "".into(), options, FieldTable::default())
            .await
            .unwrap()
    }

    /// Closes the connection, and waits for the broker's reply.
    pub async fn close(self) {
        self.connection.close(200, "OK".into()).await.unwrap();
    }

    /// Publishes one message, and asserts that the broker routed and confirmed it.
    pub async fn publish_to(
        &self,
        exchange: &str,
        key: &str,
        body: &[u8],
        properties: BasicProperties,
    ) {
        let options = BasicPublishOptions {
            mandatory: true,
            immediate: false,
        };
        let confirm = self
            .channel
            .basic_publish(exchange.into(), key.into(), options, body, properties)
            .await
            .unwrap();
        assert_eq!(confirm.await.unwrap(), lapin::Confirmation::Ack(None));
    }

    /// Publishes each body to `queue` as a persistent message, and waits for all the confirms.
    pub async fn publish(&self, queue: &str, bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let persistent = BasicProperties::default().with_delivery_mode(2);
        let bodies: Vec<_> = bodies.into_iter().collect();
        let publishes = bodies
            .iter()
            .map(|body| self.publish_to("", queue, body.as_ref(), persistent.clone()));
        join_all(publishes).await;
    }

    /// Declares a durable queue. This panics if the queue exists with other arguments, so a test
    /// can also use it to check a queue's arguments.
    pub async fn declare(&self, queue: &str, arguments: Value) {
        self.channel
            .queue_declare(
                queue.into(),
                QueueDeclareOptions::durable(),
                table(arguments),
            )
            .await
            .unwrap();
    }

    /// Deletes a queue, with any messages that it holds.
    pub async fn delete(&self, queue: &str) {
        self.channel
            .queue_delete(queue.into(), QueueDeleteOptions::default())
            .await
            .unwrap();
    }

    /// Returns the number of ready messages in a queue, or `None` if there is no such queue.
    pub async fn depth(&self, queue: &str) -> Option<u32> {
        // The broker closes the channel if the queue is missing, so this needs its own channel.
        let channel = self.connection.create_channel().await.unwrap();
        let declared = channel
            .queue_declare(
                queue.into(),
                QueueDeclareOptions::default().passive(),
                FieldTable::default(),
            )
            .await;
        declared.ok().map(|queue| queue.message_count())
    }

    /// Waits until the queue has exactly `depth` ready messages.
    pub async fn wait_for_depth(&self, queue: &str, depth: u32) {
        wait_until(&format!("{depth} messages in {queue}"), async || {
            self.depth(queue).await == Some(depth)
        })
        .await;
    }

    /// Waits for the next `count` messages, removes them from the queue, and returns them.
    pub async fn take(&self, queue: &str, count: usize) -> Vec<Received> {
        if count == 0 {
            return Vec::new();
        }
        let prefetch = count.min(1000) as u16;
        let mut remaining = count;
        self.take_until(queue, prefetch, |_| {
            remaining -= 1;
            remaining == 0
        })
        .await
    }

    /// Waits for the next message, removes it from the queue, and returns it.
    pub async fn take_one(&self, queue: &str) -> Received {
        self.take(queue, 1).await.remove(0)
    }

    /// Takes messages from the queue up to and including the first for which `is_last` is true.
    /// Any later messages that were prefetched go back to the queue.
    pub async fn take_until(
        &self,
        queue: &str,
        prefetch: u16,
        mut is_last: impl FnMut(&Received) -> bool,
    ) -> Vec<Received> {
        let channel = self.connection.create_channel().await.unwrap();
        channel
            .basic_qos(prefetch, BasicQosOptions::default())
            .await
            .unwrap();
        let mut consumer = channel
            .basic_consume(
                queue.into(),
                "".into(),
                BasicConsumeOptions::default(),
                FieldTable::default(),
            )
            .await
            .unwrap();
        let mut taken = Vec::new();
        loop {
            let next = tokio::time::timeout(WAIT_TIMEOUT, consumer.next()).await;
            let delivery = next
                .unwrap_or_else(|_| panic!("only {} messages came from {queue}", taken.len()))
                .unwrap()
                .unwrap();
            let received = Received {
                body: delivery.data,
                properties: delivery.properties,
            };
            let is_finished = is_last(&received);
            taken.push(received);

            let ack_all = BasicAckOptions { multiple: true };
            if is_finished {
                // Cancel first, or the acknowledgement would make room for more deliveries.
                channel
                    .basic_cancel(consumer.tag(), BasicCancelOptions::default())
                    .await
                    .unwrap();
                channel
                    .basic_ack(delivery.delivery_tag, ack_all)
                    .await
                    .unwrap();
                channel.close(200, "OK".into()).await.unwrap();
                return taken;
            }
            if taken.len().is_multiple_of(prefetch.into()) {
                channel
                    .basic_ack(delivery.delivery_tag, ack_all)
                    .await
                    .unwrap();
            }
        }
    }
}

impl Received {
    /// Parses the body as JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Returns a header with its AMQP type.
    pub fn typed_header(&self, name: &str) -> Option<&AMQPValue> {
        self.properties.headers().as_ref()?.inner().get(name)
    }

    /// Returns a header as JSON, or null if there is no such header.
    pub fn header(&self, name: &str) -> Value {
        self.typed_header(name).map_or(Value::Null, to_json)
    }

    /// Returns the reason why a dead letter failed.
    pub fn reason(&self) -> String {
        self.header("x-error-reason").as_str().unwrap().to_owned()
    }

    /// Returns a dead letter's category and code, such as `transient host.timeout`. A missing code
    /// appears as `-`.
    pub fn category_and_code(&self) -> String {
        format!(
            "{} {}",
            self.header("x-error-category").as_str().unwrap(),
            self.header("x-wharfage-code").as_str().unwrap_or("-")
        )
    }
}

/// Converts a header's value to JSON. A type that the tests seldom compare becomes its debug text.
fn to_json(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::LongString(text) => json!(std::str::from_utf8(text.as_bytes()).unwrap()),
        AMQPValue::LongLongInt(n) => json!(n),
        AMQPValue::FieldArray(items) => items.as_slice().iter().map(to_json).collect(),
        AMQPValue::FieldTable(table) => table
            .inner()
            .iter()
            .map(|(name, value)| (name.to_string(), to_json(value)))
            .collect(),
        other => json!(format!("{other:?}")),
    }
}

/// Converts a JSON object to an AMQP table, for a message's headers or a queue's arguments. The
/// object may hold strings, integers, arrays and other objects.
pub fn table(json: Value) -> FieldTable {
    let entries = json
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| (name.as_str().into(), to_amqp(value)));
    entries.collect::<BTreeMap<_, _>>().into()
}

fn to_amqp(json: &Value) -> AMQPValue {
    match json {
        Value::Number(n) => AMQPValue::LongLongInt(n.as_i64().unwrap()),
        Value::Array(items) => {
            AMQPValue::FieldArray(items.iter().map(to_amqp).collect::<Vec<_>>().into())
        }
        Value::Object(_) => AMQPValue::FieldTable(table(json.clone())),
        text => AMQPValue::LongString(text.as_str().unwrap().into()),
    }
}
