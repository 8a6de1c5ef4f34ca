//! A plain AMQP client that shares no code with the host.

use futures_util::{StreamExt, future::join_all};
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties, Consumer,
    options::*,
    types::{AMQPValue, FieldTable},
};
use serde_json::{Value, json};

use super::{PATIENCE, eventually, until};

pub struct Amqp {
    connection: Connection,
    pub channel: Channel,
}

#[derive(Debug)]
pub struct Received {
    pub body: Vec<u8>,
    pub properties: BasicProperties,
}

impl Amqp {
    pub async fn connect(url: &str) -> Self {
        Self::try_to_connect(url).await.unwrap()
    }

    pub async fn try_to_connect(url: &str) -> lapin::Result<Self> {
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

    /// Waits for the lock of this name, as another replica would, and holds it until the connection closes.
    pub async fn holding(url: &str, lock: &str) -> Self {
        let take = async || {
            let holder = Self::connect(url).await;
            let options = QueueDeclareOptions::exclusive();
            holder
                .channel
                .queue_declare(lock.into(), options, FieldTable::default())
                .await
                .is_ok()
                .then_some(holder)
        };
        eventually(lock, take).await
    }

    /// Holds all of the queue's messages unacknowledged, as a scan does, until the connection closes.
    pub async fn start_reading(&self, queue: &str) -> Consumer {
        let options = BasicConsumeOptions::default();
        self.channel
            .basic_consume(queue.into(), "".into(), options, FieldTable::default())
            .await
            .unwrap()
    }

    pub async fn close(self) {
        self.connection.close(200, "OK".into()).await.unwrap();
    }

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

    pub async fn publish(&self, queue: &str, bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let persistent = || BasicProperties::default().with_delivery_mode(2);
        let bodies: Vec<_> = bodies.into_iter().collect();
        join_all(
            bodies
                .iter()
                .map(|body| self.publish_to("", queue, body.as_ref(), persistent())),
        )
        .await;
    }

    /// Fails if the queue exists with other arguments.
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

    pub async fn delete(&self, queue: &str) {
        self.channel
            .queue_delete(queue.into(), QueueDeleteOptions::default())
            .await
            .unwrap();
    }

    /// `None` if there is no such queue.
    pub async fn depth(&self, queue: &str) -> Option<u32> {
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

    pub async fn wait_for_depth(&self, queue: &str, depth: u32) {
        until(&format!("{depth} messages in {queue}"), async || {
            self.depth(queue).await == Some(depth)
        })
        .await;
    }

    /// Waits for the next `count` messages, and removes them.
    pub async fn take(&self, queue: &str, count: usize) -> Vec<Received> {
        let mut left = count;
        self.take_until(queue, count.min(1000) as u16, |_| {
            left -= 1;
            left == 0
        })
        .await
    }

    pub async fn take_one(&self, queue: &str) -> Received {
        self.take(queue, 1).await.remove(0)
    }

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
            let next = tokio::time::timeout(PATIENCE, consumer.next()).await;
            let delivery = next
                .unwrap_or_else(|_| panic!("only {} messages came from {queue}", taken.len()))
                .unwrap()
                .unwrap();
            let received = Received {
                body: delivery.data,
                properties: delivery.properties,
            };
            let is_last = is_last(&received);
            taken.push(received);
            if is_last {
                channel
                    .basic_cancel(consumer.tag(), BasicCancelOptions::default())
                    .await
                    .unwrap();
            }
            if is_last || taken.len().is_multiple_of(prefetch.into()) {
                channel
                    .basic_ack(delivery.delivery_tag, BasicAckOptions { multiple: true })
                    .await
                    .unwrap();
            }
            if is_last {
                channel.close(200, "OK".into()).await.unwrap();
                return taken;
            }
        }
    }
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn typed_header(&self, name: &str) -> Option<&AMQPValue> {
        self.properties.headers().as_ref()?.inner().get(name)
    }

    /// Null if there is no such header.
    pub fn header(&self, name: &str) -> Value {
        self.typed_header(name).map_or(Value::Null, to_json)
    }

    pub fn reason(&self) -> String {
        self.header("x-error-reason").as_str().unwrap().to_owned()
    }

    /// The category and the code.
    pub fn kind(&self) -> String {
        format!(
            "{} {}",
            self.header("x-error-category").as_str().unwrap(),
            self.header("x-wharfage-code").as_str().unwrap_or("-")
        )
    }
}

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

pub fn table(json: Value) -> FieldTable {
    fn value(json: &Value) -> AMQPValue {
        match json {
            Value::Number(n) => AMQPValue::LongLongInt(n.as_i64().unwrap()),
            Value::Array(items) => {
                AMQPValue::FieldArray(items.iter().map(value).collect::<Vec<_>>().into())
            }
            Value::Object(_) => AMQPValue::FieldTable(table(json.clone())),
            text => AMQPValue::LongString(text.as_str().unwrap().into()),
        }
    }
    let entries = json
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, entry)| (name.as_str().into(), value(entry)));
    entries.collect::<std::collections::BTreeMap<_, _>>().into()
}
