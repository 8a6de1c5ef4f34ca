//! Publishes the run's messages, and gathers evidence from the output queue and the hosts' logs.
//! This code connects straight to the broker, past the proxies, and shares nothing with the host.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader},
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::try_join_all};
use lapin::{Channel, Confirmation, options::*, types::FieldTable};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::{sleep, timeout};

use crate::{
    ledger::{Evidence, Kind, Ledger, ORDER_KEYS},
    support::*,
    world::HostRole,
};

const BATCH_SIZE: usize = 250;
/// One attempt to publish a batch may take this long.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);
/// The run fails if all the attempts to publish one batch take this long.
const BATCH_TIMEOUT: Duration = Duration::from_secs(300);
/// The pause before another attempt, between slow batches, and at the end of a log.
const PAUSE: Duration = Duration::from_millis(200);

// These phrases are counted in the steady host's log.
pub const TASK_DONE: &str = r#""message":"done""#;
pub const BROKER_DOWN: &str = "not consuming";
pub const STORE_DOWN: &str = "the store is unavailable";
pub const MAIL_DOWN: &str = "its mail was not sent";
pub const PLUGIN_LOADED: &str = r#""message":"loaded""#;
pub const KAFKA_DOWN: &str = "the source's lag is unknown";
const PHRASES: [&str; 6] = [
    TASK_DONE,
    KAFKA_DOWN,
    BROKER_DOWN,
    STORE_DOWN,
    MAIL_DOWN,
    PLUGIN_LOADED,
];

/// The producer of the run's messages, and everything that has been seen of them.
pub struct Traffic {
    pub ledger: Mutex<Ledger>,
    /// How often each phrase has appeared in the steady host's log.
    phrase_counts: Mutex<HashMap<&'static str, usize>>,
    broker_url: String,
    work_queue: String,
    output_queue: String,
    /// The producer's connection, which is opened when it is needed and dropped after a failure.
    producer: tokio::sync::Mutex<Option<Amqp>>,
    kafka: KafkaProducer,
}

/// The part of a message's body that identifies the message.
#[derive(Deserialize)]
pub struct Numbered {
    pub id: usize,
}

/// A log entry about a task.
#[derive(Deserialize)]
struct TaskEvent {
    message: String,
    task: String,
}

/// Returns the id in a message's body.
pub fn id_of(body: &[u8]) -> usize {
    serde_json::from_slice::<Numbered>(body).unwrap().id
}

impl Traffic {
    /// Starts to consume the output queue in the background, reconnecting after any failure.
    pub fn start(ledger: Ledger, broker_url: String, kafka: &Kafka, rig: &Rig) -> Arc<Self> {
        let traffic = Arc::new(Self {
            ledger: Mutex::new(ledger),
            phrase_counts: Mutex::default(),
            broker_url,
            work_queue: rig.queue.clone(),
            output_queue: rig.out.clone(),
            producer: Default::default(),
            kafka: kafka.producer.clone(),
        });
        let collector = traffic.clone();
        tokio::spawn(async move {
            loop {
                let _ = collector.collect_outputs().await;
                sleep(PAUSE).await;
            }
        });
        traffic
    }

    /// Publishes the messages with these ids, and returns once the brokers have confirmed them all.
    /// It sends an unconfirmed batch again, as any careful producer would.
    pub async fn publish(&self, ids: Range<usize>) {
        let mut producer = self.producer.lock().await;
        for first in ids.clone().step_by(BATCH_SIZE) {
            let batch = first..ids.end.min(first + BATCH_SIZE);
            let is_ordered = |id: &usize| self.ledger.lock().kind(*id) == Kind::Ordered;
            let (ordered, others): (Vec<_>, Vec<_>) = batch.clone().partition(is_ordered);
            let to_record = |id: &usize| KafkaRecord::new(id % ORDER_KEYS, self.task(*id));
            self.kafka.send(ordered.iter().map(to_record)).await;
            let started = Instant::now();
            loop {
                let attempt = self.send_batch(&mut producer, &others);
                let result = timeout(SEND_TIMEOUT, attempt).await;
                if matches!(result, Ok(Ok(true))) {
                    break;
                }
                assert!(
                    started.elapsed() < BATCH_TIMEOUT,
                    "the work queue takes no messages"
                );
                *producer = None;
                sleep(PAUSE).await;
            }
            for id in batch {
                self.ledger.lock().record(id, Evidence::Confirmed);
            }
        }
    }

    /// Publishes the messages over about three seconds, so that some of them meet the fault.
    pub async fn publish_slowly(&self, ids: Range<usize>) {
        let step = ids.len().div_ceil(15).max(1);
        for first in ids.clone().step_by(step) {
            let batch = first..ids.end.min(first + step);
            tokio::join!(self.publish(batch), sleep(PAUSE));
        }
    }

    /// Sends a batch once, and returns whether the broker routed and confirmed every message.
    /// lapin can blame a return on the wrong publish, so one return fails the whole batch.
    async fn send_batch(&self, producer: &mut Option<Amqp>, ids: &[usize]) -> lapin::Result<bool> {
        let amqp = match producer {
            Some(amqp) => amqp,
            None => producer.insert(Amqp::try_to_connect(&self.broker_url).await?),
        };
        let confirms = try_join_all(ids.iter().map(|id| self.send_one(&amqp.channel, *id))).await?;
        Ok(confirms
            .iter()
            .all(|confirm| *confirm == Confirmation::Ack(None)))
    }

    async fn send_one(&self, channel: &Channel, id: usize) -> lapin::Result<Confirmation> {
        let body = self.task(id).to_string();
        let routing_key = self.work_queue.as_str().into();
        let options = BasicPublishOptions {
            mandatory: true,
            immediate: false,
        };
        let persistent = BasicProperties::default().with_delivery_mode(2);
        self.ledger.lock().record(id, Evidence::Sent);
        let confirm = channel
            .basic_publish("".into(), routing_key, options, body.as_bytes(), persistent)
            .await?;
        confirm.await
    }

    /// Returns the body of a message, which is a script for the test plugin.
    fn task(&self, id: usize) -> Value {
        let mut task = json!({"type": "TEST", "id": id, "publish": [{"to": self.output_queue}]});
        match self.ledger.lock().kind(id) {
            Kind::NoEffect => task["publish"] = json!([]),
            Kind::Ordered if id.is_multiple_of(10) => {
                task["fail"] = json!({"reason": "timeout", "times": 2});
            }
            Kind::Publishing | Kind::Ordered => {}
            Kind::Flaky => task["fail"] = json!({"reason": "timeout", "times": 1 + id % 2}),
            Kind::Poison => task["fail"] = json!({"reason": "timeout"}),
            Kind::Invalid => task["fail"] = json!({"reason": "invalid"}),
            Kind::Mailing => {
                task["calls"] = json!([{"mail": ["chaos@example.com", id.to_string()]}]);
            }
            Kind::Tracked => {
                task["type"] = json!("TRACKED");
                task["calls"] = json!([{"set": [id.to_string(), "", null]}]);
            }
        }
        task
    }

    /// Records each message from the output queue in the ledger, until the connection fails.
    async fn collect_outputs(&self) -> lapin::Result<()> {
        let amqp = Amqp::try_to_connect(&self.broker_url).await?;
        amqp.channel
            .basic_qos(2000, BasicQosOptions::default())
            .await?;
        let queue = self.output_queue.as_str().into();
        let options = BasicConsumeOptions::default();
        let consumer = amqp
            .channel
            .basic_consume(queue, "".into(), options, FieldTable::default())
            .await?;
        let mut batches = consumer.ready_chunks(500);
        while let Some(batch) = batches.next().await {
            let batch = batch.into_iter().collect::<lapin::Result<Vec<_>>>()?;
            for delivery in &batch {
                self.ledger
                    .lock()
                    .record_output(id_of(&delivery.data), delivery.redelivered);
            }
            amqp.channel
                .basic_ack(
                    batch.last().unwrap().delivery_tag,
                    BasicAckOptions { multiple: true },
                )
                .await?;
        }
        Ok(())
    }

    /// Returns how often the steady host has logged one of the phrases that are counted.
    pub fn times_logged(&self, phrase: &'static str) -> usize {
        self.phrase_counts.lock().get(phrase).copied().unwrap_or(0)
    }

    /// Reads a host's log on a new thread, for as long as the run lasts.
    pub fn follow_log(self: &Arc<Self>, log: File, role: HostRole) {
        let traffic = self.clone();
        let mut log = BufReader::new(log);
        let mut line = String::new();
        std::thread::spawn(move || {
            loop {
                // A line that is only half written stays in `line`, and the next read adds to it.
                if log.read_line(&mut line).unwrap() == 0 || !line.ends_with('\n') {
                    std::thread::sleep(PAUSE);
                    continue;
                }
                if role == HostRole::Steady {
                    traffic.count_phrases(&line);
                }
                traffic.record_task_event(&line);
                line.clear();
            }
        });
    }

    fn count_phrases(&self, line: &str) {
        for phrase in PHRASES {
            if line.contains(phrase) {
                *self.phrase_counts.lock().entry(phrase).or_default() += 1;
            }
        }
    }

    /// Records a line of a log in the ledger, if the line is about a task.
    fn record_task_event(&self, line: &str) {
        let Ok(TaskEvent { message, task }) = serde_json::from_str::<TaskEvent>(line) else {
            return;
        };
        let mut ledger = self.ledger.lock();
        match message.as_str() {
            "done" | "duplicate" => ledger.record(task.parse().unwrap(), Evidence::LoggedDone),
            "dead-lettered" => ledger.record(task.parse().unwrap(), Evidence::LoggedDeadLettered),
            _ => ledger.activity += 1,
        }
    }
}
