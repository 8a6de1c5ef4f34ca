//! `wharfage publish`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::{Common, input, output};
use crate::{
    model::{Message, Properties, now_ms, random_id, text},
    rabbitmq::{Broker, plan::Plan},
};

const OUTSTANDING: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    /// A configured queue, or any other that exists
    queue: String,
    /// One message for each JSON value in it. Standard input if left out, or -
    file: Option<PathBuf>,
    /// Add a header to each message; may be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = super::name_and_value)]
    headers: Vec<(String, String)>,
    /// Send each element of an array as a message, instead of the array as one
    #[arg(long)]
    each: bool,
    /// Send the input as one message, byte for byte, whatever it is
    #[arg(long, conflicts_with = "each")]
    raw: bool,
}

pub async fn publish(common: &Common, args: Args) -> Result<()> {
    let config = common.load()?;
    let (source, input) = input::read(args.file)?;
    let bodies = match args.raw {
        true => vec![input.into()],
        false => input::json_values(&input, args.each)
            .with_context(|| format!("nothing was published from {source}"))?,
    };

    let broker = Broker::new(&config.broker)?;
    let configured = config.queue(&args.queue);
    let queue = configured.map_or(&args.queue, |queue| &queue.name);
    match (broker.depth(queue).await?, configured) {
        (Some(_), _) => {}
        (None, Some(configured)) => drop(broker.apply(&Plan::of(&config, configured)).await?),
        (None, None) => {
            let known: Vec<_> = config.queues.iter().map(|queue| &*queue.name).collect();
            bail!(
                "there is no queue \"{queue}\"; the configuration has {}",
                known.join(", ")
            );
        }
    }

    let send = async |body: &Bytes| {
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
        broker
            .publish(&Message {
                exchange: String::new(),
                routing_key: queue.clone(),
                properties,
                headers,
                body: body.clone(),
            })
            .await
    };
    let mut confirms = stream::iter(&bodies)
        .map(&send)
        .buffered(OUTSTANDING)
        .enumerate();
    while let Some((before, confirm)) = confirms.next().await {
        confirm.with_context(|| {
            format!(
                "message {} of {} was not confirmed; all before it were, and some after it may have been",
                before + 1,
                bodies.len()
            )
        })?;
    }
    broker.close().await;
    match common.json {
        true => output::json(&serde_json::json!({"queue": queue, "published": bodies.len()})),
        false => output::line(format!(
            "published {} to {queue}",
            text::count(bodies.len() as u64, "message", "messages")
        )),
    }
}
