//! A Kafka cluster for one test. It is librdkafka's mock cluster, which speaks Kafka's protocol on
//! loopback, and has consumer groups and commits. It keeps only the last 5 MB of a partition.

use futures_util::future::join_all;
use rdkafka::{
    ClientConfig,
    message::{Header, OwnedHeaders},
    mocking::MockCluster,
    producer::{DefaultProducerContext, FutureProducer, FutureRecord, Producer},
};

use super::WAIT_TIMEOUT;

/// The topic that a cluster has, unless the test names others.
const TOPIC: &str = "events";
/// A host inherits the sockets that the mock broker has open when the host starts. When the broker
/// goes down, those connections fall silent and do not close, so its clients need a short timeout.
const SOCKET_TIMEOUT_MS: &str = "8000";

/// A cluster of one broker.
pub struct Kafka {
    cluster: MockCluster<'static, DefaultProducerContext>,
    pub producer: KafkaProducer,
}

/// A producer, which can be shared between tasks.
#[derive(Clone)]
pub struct KafkaProducer(FutureProducer);

/// A record to produce.
#[derive(Default)]
pub struct KafkaRecord {
    pub key: Option<Vec<u8>>,
    pub body: Option<Vec<u8>>,
    pub headers: Vec<(String, Vec<u8>)>,
    pub timestamp: Option<i64>,
}

impl Kafka {
    pub fn start(partitions: i32) -> Self {
        Self::with_topics(&[TOPIC], partitions)
    }

    pub fn with_topics(topics: &[&str], partitions: i32) -> Self {
        let cluster = MockCluster::new(1).unwrap();
        for topic in topics {
            cluster.create_topic(topic, partitions, 1).unwrap();
        }
        let producer = ClientConfig::new()
            .set("bootstrap.servers", cluster.bootstrap_servers())
            .set("enable.idempotence", "true")
            .set("compression.type", "zstd")
            .set("message.max.bytes", "100000000")
            .set("reconnect.backoff.max.ms", "500")
            .set("socket.timeout.ms", SOCKET_TIMEOUT_MS)
            .create()
            .unwrap();
        Self {
            cluster,
            producer: KafkaProducer(producer),
        }
    }

    /// Returns the broker's address, as `host:port`.
    pub fn address(&self) -> String {
        self.cluster.bootstrap_servers()
    }

    /// Brings the broker up or takes it down. It keeps its records and its groups' offsets.
    pub fn set_up(&self, is_up: bool) {
        if is_up {
            self.cluster.broker_up(1).unwrap();
        } else {
            self.cluster.broker_down(1).unwrap();
        }
    }

    /// Produces the records in one transaction, which ends with a marker in each partition.
    pub async fn send_in_transaction(&self, records: impl IntoIterator<Item = KafkaRecord>) {
        let producer: FutureProducer = ClientConfig::new()
            .set("bootstrap.servers", self.address())
            .set("transactional.id", "test")
            .create()
            .unwrap();
        producer.init_transactions(WAIT_TIMEOUT).unwrap();
        producer.begin_transaction().unwrap();
        KafkaProducer(producer.clone()).send(records).await;
        producer.commit_transaction(WAIT_TIMEOUT).unwrap();
    }

    /// Returns the TOML for the source `s`, which copies the topic into the queue whose key is
    /// `queue`. Its group notices a dead member within seconds.
    pub fn source(&self, queue: &str) -> String {
        let address = self.address();
        format!(
            "[sources.s]
            kind = 'kafka'
            brokers = '{address}'
            topics = ['{TOPIC}']
            group = 'g'
            queue = '{queue}'
            options.session.timeout.ms = 4000
            options.socket.timeout.ms = {SOCKET_TIMEOUT_MS}
            options.heartbeat.interval.ms = 500
            options.reconnect.backoff.max.ms = 500
            "
        )
    }
}

impl KafkaRecord {
    pub fn new(key: impl ToString, body: impl ToString) -> Self {
        Self {
            key: Some(key.to_string().into_bytes()),
            body: Some(body.to_string().into_bytes()),
            ..Self::default()
        }
    }

    pub fn with_header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers
            .push((name.to_owned(), value.as_ref().to_vec()));
        self
    }
}

impl KafkaProducer {
    /// Produces the records in their order, and waits until the broker has them all.
    pub async fn send(&self, records: impl IntoIterator<Item = KafkaRecord>) {
        self.send_to(TOPIC, records).await;
    }

    pub async fn send_to(&self, topic: &str, records: impl IntoIterator<Item = KafkaRecord>) {
        let mut deliveries = Vec::new();
        for record in records {
            let mut headers = OwnedHeaders::new();
            for (key, value) in &record.headers {
                let value = Some(value);
                headers = headers.insert(Header { key, value });
            }
            let mut sent = FutureRecord::to(topic).headers(headers);
            sent.key = record.key.as_ref();
            sent.payload = record.body.as_ref();
            sent.timestamp = record.timestamp;
            deliveries.push(
                self.0
                    .send_result(sent)
                    .map_err(|(error, _)| error)
                    .unwrap(),
            );
        }
        for delivery in join_all(deliveries).await {
            delivery.unwrap().map_err(|(error, _)| error).unwrap();
        }
    }
}
