//! The baselines that Wharfage is compared with. Each does the least that its job needs, with no
//! routing, limits, metrics, log or sandbox.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all};
use lapin::{
    Channel, Consumer,
    message::Delivery,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions},
    types::{AMQPValue, FieldTable},
};

use crate::queues::{connect, publish, wait_for_confirms};

const PREFETCH: u16 = 512;
const MAX_BATCH_SIZE: usize = PREFETCH as usize / 4;
/// Acknowledges a delivery and all the deliveries before it.
const ACK_MULTIPLE: BasicAckOptions = BasicAckOptions { multiple: true };

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Task {
    log_id: String,
}

async fn consume(channel: &Channel, queue: &str) -> Result<Consumer> {
    channel
        .basic_qos(PREFETCH, BasicQosOptions::default())
        .await?;
    Ok(channel
        .basic_consume(
            queue.into(),
            "".into(),
            BasicConsumeOptions::default(),
            FieldTable::default(),
        )
        .await?)
}

/// Does the same work as the benchmark's plugin: it parses the body and checks one field.
fn process(delivery: &Delivery) -> Result<()> {
    let task: Task = serde_json::from_slice(&delivery.data)?;
    ensure!(task.log_id.starts_with("log_"), "that is no log");
    Ok(())
}

fn last_tag(batch: &[Delivery]) -> u64 {
    batch.last().map_or(0, |last| last.delivery_tag)
}

/// Consumes a queue, and acknowledges its messages in batches.
pub async fn drain(queue: &str) -> Result<()> {
    let (_connection, channel) = connect().await?;
    let mut batches = consume(&channel, queue)
        .await?
        .try_ready_chunks(MAX_BATCH_SIZE);
    while let Some(batch) = batches.try_next().await? {
        batch.iter().try_for_each(process)?;
        channel.basic_ack(last_tag(&batch), ACK_MULTIPLE).await?;
    }
    Ok(())
}

/// Moves messages from `queue` to the queue `to`, which is the baseline for dead-lettering. A batch
/// is acknowledged only once the broker has confirmed its copies.
///
/// Each copy gets one header with a reason, or else the headers of the first message in
/// `sample_queue`.
pub async fn republish(queue: &str, to: &str, sample_queue: Option<String>) -> Result<()> {
    let (_consumer_connection, channel) = connect().await?;
    let (_publisher_connection, publisher) = connect().await?;
    let mut headers = FieldTable::default();
    headers.insert(
        "x-error-reason".into(),
        AMQPValue::LongString("the log is damaged".into()),
    );
    if let Some(sample_queue) = sample_queue {
        let sample = publisher
            .basic_get(sample_queue.into(), Default::default())
            .await?;
        headers = sample
            .and_then(|sample| sample.properties.headers().clone())
            .context("there is no sample")?;
    }
    let send = async |delivery: &Delivery| {
        process(delivery)?;
        publish(
            &publisher,
            to,
            &delivery.data,
            delivery.properties.clone().with_headers(headers.clone()),
        )
        .await
    };
    let batches = consume(&channel, queue)
        .await?
        .try_ready_chunks(MAX_BATCH_SIZE)
        .map(|batch| async {
            let batch = batch?;
            wait_for_confirms(try_join_all(batch.iter().map(&send)).await?).await?;
            anyhow::Ok(last_tag(&batch))
        });
    let mut confirmed = batches.buffered(PREFETCH.into());
    while let Some(tag) = confirmed.try_next().await? {
        channel.basic_ack(tag, ACK_MULTIPLE).await?;
    }
    Ok(())
}

/// Copies every file under `from` into the folder `to`, which is the baseline for archiving. It
/// syncs each batch to disk, and prints the number of files written in a second.
pub fn copy(from: &Path, to: &Path, batch_size: usize) -> Result<()> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(from) {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push((to.join(entry.file_name()), fs::read(entry.path())?));
        }
    }
    fs::create_dir_all(to)?;
    let started = Instant::now();
    for batch in files.chunks(batch_size) {
        let mut written = Vec::new();
        for (path, bytes) in batch {
            let mut file = File::create_new(path)?;
            file.write_all(bytes)?;
            written.push(file);
        }
        for file in &written {
            file.sync_all()?;
        }
        // Syncing the folder makes the new files' names durable.
        File::open(to)?.sync_all()?;
    }
    println!("{}", files.len() as f64 / started.elapsed().as_secs_f64());
    Ok(())
}
