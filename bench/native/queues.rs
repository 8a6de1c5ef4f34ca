//! Declaring, filling and watching queues on the broker at `AMQP_URL`.

use std::{
    collections::VecDeque,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties, PublisherConfirm,
    options::{BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions, QueueDeleteOptions},
    types::{AMQPValue, FieldTable},
};

const UNCONFIRMED: usize = 2000;

/// A channel with confirms, on a connection of its own.
pub async fn connect() -> Result<(Connection, Channel)> {
    let connection =
        Connection::connect(&std::env::var("AMQP_URL")?, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel
        .confirm_select(ConfirmSelectOptions::default())
        .await?;
    Ok((connection, channel))
}

pub async fn declare(queue: &str) -> Result<()> {
    let ((_connection, channel), mut arguments) = (connect().await?, FieldTable::default());
    arguments.insert(
        "x-queue-type".into(),
        AMQPValue::LongString("quorum".into()),
    );
    channel
        .queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments)
        .await?;
    Ok(())
}

pub async fn delete(queues: &[String]) -> Result<()> {
    let (_connection, channel) = connect().await?;
    for queue in queues {
        channel
            .queue_delete(queue.as_str().into(), QueueDeleteOptions::default())
            .await?;
    }
    Ok(())
}

pub async fn watch(queue: &str, for_ever: bool) -> Result<()> {
    let (_connection, channel) = connect().await?;
    loop {
        let passive = QueueDeclareOptions::default().passive();
        let depth = channel
            .queue_declare(queue.into(), passive, FieldTable::default())
            .await?
            .message_count();
        println!("{} {depth}", now_us()?);
        if !for_ever {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub async fn fill(
    queue: &str,
    count: u32,
    task_type: &str,
    rate: Option<u32>,
    partners: &[String],
) -> Result<()> {
    let ((_connection, channel), mut unconfirmed, began) =
        (connect().await?, VecDeque::new(), Instant::now());
    for (number, partner) in (0..count).zip(partners.iter().cycle()) {
        if let Some(rate) = rate {
            // tokio's timers are too coarse for this.
            std::thread::sleep(
                (Duration::from_secs(number.into()) / rate).saturating_sub(began.elapsed()),
            );
        }
        let customer = if rate.is_some() {
            now_us()?
        } else {
            1_000_000_000_000_000 + u128::from(number % 977)
        };
        let start = format!(
            r#"{{"type":"{task_type}","partnerCode":"{partner}","customerId":"{customer}","aircraftId":"N{:04}","logId":"log_{number:08}","logFileName":"flight_{number:08}"#,
            number % 4001
        );
        let body = format!("{start:_<184}.igc\"}}");
        unconfirmed.push_back(
            publish(&channel, queue, body.as_bytes(), BasicProperties::default()).await?,
        );
        if unconfirmed.len() >= UNCONFIRMED {
            confirm(unconfirmed.drain(..UNCONFIRMED / 4)).await?;
        }
    }
    confirm(unconfirmed).await
}

pub async fn publish(
    channel: &Channel,
    to: &str,
    body: &[u8],
    properties: BasicProperties,
) -> Result<PublisherConfirm> {
    let options = BasicPublishOptions {
        mandatory: true,
        immediate: false,
    };
    Ok(channel
        .basic_publish(
            "".into(),
            to.into(),
            options,
            body,
            properties.with_delivery_mode(2),
        )
        .await?)
}

pub async fn confirm(pending: impl IntoIterator<Item = PublisherConfirm>) -> Result<()> {
    for confirmation in pending {
        ensure!(
            confirmation.await? == lapin::Confirmation::Ack(None),
            "the broker did not take a message"
        );
    }
    Ok(())
}

fn now_us() -> Result<u128> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_micros())
}
