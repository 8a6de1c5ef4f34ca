//! The producer and the witnesses. They go straight to the broker, and share no code with the host.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, future::try_join_all};
use lapin::{Confirmation, options::*, types::FieldTable};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::{sleep, timeout};

use crate::{
    ledger::{Kind, Ledger, Sign},
    support::*,
};

const BATCH: usize = 250;
const PAUSE: Duration = Duration::from_millis(200);

pub const DONE: &str = r#""message":"done""#;
pub const NO_BROKER: &str = "not consuming";
pub const NO_STORE: &str = "the store is unavailable";
pub const NO_MAIL: &str = "its mail was not sent";
pub const RELOADED: &str = r#""message":"loaded""#;
const PHRASES: [&str; 5] = [DONE, NO_BROKER, NO_STORE, NO_MAIL, RELOADED];

pub struct Traffic {
    pub ledger: Mutex<Ledger>,
    /// How often each phrase was in the steady host's log, and in the others'.
    heard: Mutex<HashMap<(&'static str, bool), usize>>,
    url: String,
    queue: String,
    out: String,
    producer: tokio::sync::Mutex<Option<Amqp>>,
}

#[derive(Deserialize)]
pub struct Numbered {
    pub id: usize,
}

#[derive(Deserialize)]
struct Event {
    message: String,
    task: String,
}

pub fn id_of(body: &[u8]) -> usize {
    serde_json::from_slice::<Numbered>(body).unwrap().id
}

impl Traffic {
    pub fn start(ledger: Ledger, url: String, rig: &Rig) -> Arc<Self> {
        let (queue, out) = (rig.queue.clone(), rig.out.clone());
        let traffic = Arc::new(Self {
            ledger: Mutex::new(ledger),
            heard: Mutex::default(),
            url,
            queue,
            out,
            producer: Default::default(),
        });
        let collector = traffic.clone();
        tokio::spawn(async move {
            loop {
                let _ = collector.collect().await;
                sleep(PAUSE).await;
            }
        });
        traffic
    }

    /// Returns once each is confirmed. What was not is sent again, as any careful producer would.
    pub async fn publish(&self, ids: Range<usize>) {
        let mut producer = self.producer.lock().await;
        for first in ids.clone().step_by(BATCH) {
            let (batch, began) = (first..ids.end.min(first + BATCH), std::time::Instant::now());
            while !matches!(
                timeout(
                    Duration::from_secs(60),
                    self.send(&mut producer, batch.clone())
                )
                .await,
                Ok(Ok(true))
            ) {
                assert!(
                    began.elapsed().as_secs() < 300,
                    "the work queue takes no messages"
                );
                *producer = None;
                sleep(PAUSE).await;
            }
            batch.for_each(|id| self.ledger.lock().note(id, Sign::Confirmed));
        }
    }

    /// Over about three seconds, so that some meet the fault itself.
    pub async fn publish_slowly(&self, ids: Range<usize>) {
        let step = ids.len().div_ceil(15).max(1);
        for first in ids.clone().step_by(step) {
            tokio::join!(self.publish(first..ids.end.min(first + step)), sleep(PAUSE));
        }
    }

    /// lapin can blame a return on the wrong publish, so one return fails the whole batch.
    async fn send(&self, producer: &mut Option<Amqp>, ids: Range<usize>) -> lapin::Result<bool> {
        let amqp = match producer {
            Some(amqp) => amqp,
            None => producer.insert(Amqp::try_to_connect(&self.url).await?),
        };
        let publish = async |id| {
            let (body, options) = (
                self.task(id).to_string(),
                BasicPublishOptions {
                    mandatory: true,
                    immediate: false,
                },
            );
            let persistent = BasicProperties::default().with_delivery_mode(2);
            self.ledger.lock().note(id, Sign::Sent);
            amqp.channel
                .basic_publish(
                    "".into(),
                    (&*self.queue).into(),
                    options,
                    body.as_bytes(),
                    persistent,
                )
                .await?
                .await
        };
        Ok(try_join_all(ids.map(&publish))
            .await?
            .iter()
            .all(|confirm| *confirm == Confirmation::Ack(None)))
    }

    fn task(&self, id: usize) -> Value {
        let mut task = json!({"type": "TEST", "id": id, "publish": [{"to": self.out}]});
        match self.ledger.lock().kind(id) {
            Kind::Quiet => task["publish"] = json!([]),
            Kind::Publishing => {}
            Kind::Flaky => task["fail"] = json!({"reason": "timeout", "times": 1 + id % 2}),
            Kind::Poison => task["fail"] = json!({"reason": "timeout"}),
            Kind::Invalid => task["fail"] = json!({"reason": "invalid"}),
            Kind::Mailing => {
                task["calls"] = json!([{"mail": ["chaos@example.com", id.to_string()]}])
            }
            Kind::Tracked => {
                (task["type"], task["calls"]) = (
                    json!("TRACKED"),
                    json!([{"set": [id.to_string(), "", null]}]),
                )
            }
        }
        task
    }

    async fn collect(&self) -> lapin::Result<()> {
        let amqp = Amqp::try_to_connect(&self.url).await?;
        amqp.channel
            .basic_qos(2000, BasicQosOptions::default())
            .await?;
        let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
        let consumer = amqp
            .channel
            .basic_consume((&*self.out).into(), "".into(), options, arguments)
            .await?;
        let mut batches = consumer.ready_chunks(500);
        while let Some(batch) = batches.next().await {
            let batch = batch.into_iter().collect::<lapin::Result<Vec<_>>>()?;
            for delivery in &batch {
                self.ledger
                    .lock()
                    .note_output(id_of(&delivery.data), delivery.redelivered);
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

    pub fn heard(&self, phrase: &'static str, is_steady: bool) -> usize {
        self.heard
            .lock()
            .get(&(phrase, is_steady))
            .copied()
            .unwrap_or(0)
    }

    /// Reads a host's log for as long as the run lasts.
    pub fn follow(self: &Arc<Self>, log: File, is_steady: bool) {
        let (traffic, mut log, mut line) = (self.clone(), BufReader::new(log), String::new());
        std::thread::spawn(move || {
            loop {
                if log.read_line(&mut line).unwrap() == 0 || !line.ends_with('\n') {
                    std::thread::sleep(PAUSE);
                    continue;
                }
                for phrase in PHRASES.into_iter().filter(|phrase| line.contains(phrase)) {
                    *traffic.heard.lock().entry((phrase, is_steady)).or_default() += 1;
                }
                match serde_json::from_str::<Event>(&line) {
                    Ok(Event { message, task }) if message == "done" || message == "duplicate" => {
                        traffic
                            .ledger
                            .lock()
                            .note(task.parse().unwrap(), Sign::LoggedDone)
                    }
                    Ok(Event { message, task }) if message == "dead-lettered" => {
                        traffic
                            .ledger
                            .lock()
                            .note(task.parse().unwrap(), Sign::LoggedParked);
                    }
                    Ok(_) => traffic.ledger.lock().activity += 1,
                    Err(_) => {}
                }
                line.clear();
            }
        });
    }
}
