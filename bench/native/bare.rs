//! The least that a program can do: no routing, limits, metrics, log or sandbox.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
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

use crate::queues::{confirm, connect, publish};

const PREFETCH: u16 = 512;
const BATCH: usize = PREFETCH as usize / 4;
const THROUGH: BasicAckOptions = BasicAckOptions { multiple: true };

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

fn work(delivery: &Delivery) -> Result<()> {
    ensure!(
        serde_json::from_slice::<Task>(&delivery.data)?
            .log_id
            .starts_with("log_"),
        "that is no log"
    );
    Ok(())
}

pub async fn drain(queue: &str) -> Result<()> {
    let (_connection, channel) = connect().await?;
    let mut batches = consume(&channel, queue).await?.try_ready_chunks(BATCH);
    while let Some(batch) = batches.try_next().await? {
        batch.iter().try_for_each(work)?;
        channel
            .basic_ack(batch.last().map_or(0, |last| last.delivery_tag), THROUGH)
            .await?;
    }
    Ok(())
}

pub async fn republish(queue: &str, to: &str, like: Option<String>) -> Result<()> {
    let ((_consuming, channel), (_publishing, out)) = (connect().await?, connect().await?);
    let mut headers = FieldTable::default();
    headers.insert(
        "x-error-reason".into(),
        AMQPValue::LongString("the log is damaged".into()),
    );
    if let Some(like) = like {
        let sample = out.basic_get(like.into(), Default::default()).await?;
        headers = sample
            .and_then(|sample| sample.properties.headers().clone())
            .context("there is no sample")?;
    }
    let send = async |delivery: &Delivery| {
        work(delivery)?;
        publish(
            &out,
            to,
            &delivery.data,
            delivery.properties.clone().with_headers(headers.clone()),
        )
        .await
    };
    let batches = consume(&channel, queue)
        .await?
        .try_ready_chunks(BATCH)
        .map(|batch| async {
            let batch = batch?;
            confirm(try_join_all(batch.iter().map(&send)).await?).await?;
            anyhow::Ok(batch.last().map_or(0, |last| last.delivery_tag))
        });
    let mut confirmed = batches.buffered(PREFETCH.into());
    while let Some(tag) = confirmed.try_next().await? {
        channel.basic_ack(tag, THROUGH).await?;
    }
    Ok(())
}

pub fn copy(from: &Path, to: &Path, batch: usize) -> Result<()> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(from) {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push((to.join(entry.file_name()), fs::read(entry.path())?));
        }
    }
    fs::create_dir_all(to)?;
    let began = Instant::now();
    for batch in files.chunks(batch) {
        let write = |(path, bytes): &(PathBuf, Vec<u8>)| {
            File::create_new(path).and_then(|mut file| file.write_all(bytes).map(|()| file))
        };
        batch
            .iter()
            .map(write)
            .collect::<Result<Vec<_>, _>>()?
            .iter()
            .try_for_each(File::sync_all)?;
        File::open(to)?.sync_all()?;
    }
    println!("{}", files.len() as f64 / began.elapsed().as_secs_f64());
    Ok(())
}
