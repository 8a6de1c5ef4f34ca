//! `wharfage publish`, which sends JSON from a file or standard input to a queue.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::{GlobalArgs, input, output, parse_name_value};
use crate::{
    config::Config,
    model::{Message, Properties, now_ms, random_id, text},
    rabbitmq::{Broker, plan::Plan},
};

/// The most messages that may be waiting for the broker's confirm at once.
const MAX_UNCONFIRMED: usize = 256;

/// The arguments of `wharfage publish`.
#[derive(clap::Args)]
pub struct Args {
    /// A configured queue, or any other that exists
    queue: String,
    /// Each JSON value in this file becomes a message. Leave it out, or give -, for standard input
    file: Option<PathBuf>,
    /// Add a header to each message; may be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = parse_name_value)]
    headers: Vec<(String, String)>,
    /// Send each element of an array as a message, instead of the array as one
    #[arg(long)]
    each: bool,
    /// Send the input as one message, byte for byte, whatever it is
    #[arg(long, conflicts_with = "each")]
    raw: bool,
}

/// Runs `wharfage publish`. It succeeds only once the broker has confirmed every message.
pub async fn publish(global: &GlobalArgs, args: Args) -> Result<()> {
    let config = global.load()?;
    let (source, bytes) = input::read(args.file.clone())?;
    let bodies = if args.raw {
        vec![Bytes::from(bytes)]
    } else {
        input::json_values(&bytes, args.each)
            .with_context(|| format!("nothing was published from {source}"))?
    };
    let total = bodies.len();

    let broker = Broker::new(&config.broker)?;
    let queue = prepare_queue(&broker, &config, &args.queue).await?;
    let send = async |body: &Bytes| broker.publish(&new_message(&args, queue, body)).await;
    let mut confirms = stream::iter(&bodies)
        .map(&send)
        .buffered(MAX_UNCONFIRMED)
        .enumerate();
    while let Some((index, confirm)) = confirms.next().await {
        let number = index + 1;
        confirm.with_context(|| {
            format!(
                "message {number} of {total} was not confirmed; \
                 all before it were, and some after it may have been"
            )
        })?;
    }
    broker.close().await;

    if global.json {
        return output::json(&serde_json::json!({"queue": queue, "published": total}));
    }
    let messages = text::count(total as u64, "message", "messages");
    output::line(format!("published {messages} to {queue}"))
}

/// Returns the queue's name on the broker. A configured queue is declared if it does not exist yet,
/// but any other queue must exist already.
async fn prepare_queue<'a>(broker: &Broker, config: &'a Config, name: &'a str) -> Result<&'a str> {
    if let Some(queue) = config.queue(name) {
        if broker.depth(&queue.name).await?.is_none() {
            broker.apply(&Plan::of(config, queue)).await?;
        }
        return Ok(queue.name.as_str());
    }
    if broker.depth(name).await?.is_none() {
        let known: Vec<_> = config.queues.iter().map(|queue| &*queue.name).collect();
        let known = known.join(", ");
        bail!("there is no queue \"{name}\"; the configuration has {known}");
    }
    Ok(name)
}

fn new_message(args: &Args, queue: &str, body: &Bytes) -> Message {
    let properties = Properties {
        content_type: (!args.raw).then(|| "application/json".to_owned()),
        message_id: Some(random_id()),
        timestamp: u64::try_from(now_ms() / 1000).ok(),
        ..Properties::default()
    };
    let headers = args
        .headers
        .iter()
        .map(|(name, value)| (name.clone(), value.as_str().into()))
        .collect();
    Message {
        exchange: String::new(),
        routing_key: queue.to_owned(),
        properties,
        headers,
        body: body.clone(),
    }
}
