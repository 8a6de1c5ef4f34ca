//! `wharfage publish`.

use std::{io::Read, path::PathBuf};

use anyhow::{Context, Error, Result, bail};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::value::RawValue;

use super::{Common, output};
use crate::{
    broker::Broker,
    message::{Message, Properties, now_ms, random_id, text},
    policy::topology::Plan,
};

const OUTSTANDING: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    /// A configured queue, or any other that exists
    queue: String,
    /// One message for each JSON value in it. Standard input if left out, or -
    file: Option<PathBuf>,
    /// Add a header to each message; may be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = header)]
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
    let (source, input) = read(args.file)?;
    let bodies = match args.raw {
        true => vec![input.into()],
        false => split(&input, args.each).with_context(|| format!("nothing was published from {source}"))?,
    };

    let broker = Broker::new(&config.broker)?;
    let configured = config.queue(&args.queue);
    let queue = configured.map_or(&args.queue, |queue| &queue.name);
    match (broker.depth(queue).await?, configured) {
        (Some(_), _) => {}
        (None, Some(configured)) => drop(broker.apply(&Plan::of(&config, configured)).await?),
        (None, None) => {
            let known: Vec<_> = config.queues.iter().map(|queue| &*queue.name).collect();
            bail!("there is no queue \"{queue}\"; the configuration has {}", known.join(", "));
        }
    }

    let send = async |body: &Bytes| {
        let properties = Properties {
            content_type: (!args.raw).then(|| "application/json".to_owned()),
            message_id: Some(random_id()),
            timestamp: u64::try_from(now_ms() / 1000).ok(),
            ..Properties::default()
        };
        let headers = args.headers.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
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
    let mut confirms = stream::iter(&bodies).map(&send).buffered(OUTSTANDING).enumerate();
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
        false => {
            output::line(format!("published {} to {queue}", text::count(bodies.len() as u64, "message", "messages")))
        }
    }
}

fn header(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn read(file: Option<PathBuf>) -> Result<(String, Vec<u8>)> {
    if let Some(file) = file.filter(|file| file.as_os_str() != "-") {
        return Ok((
            file.display().to_string(),
            std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?,
        ));
    }
    let mut input = Vec::new();
    std::io::stdin().read_to_end(&mut input)?;
    Ok(("standard input".to_owned(), input))
}

/// Every JSON value of the input as it is written. One bad value fails them all.
fn split(input: &[u8], each: bool) -> Result<Vec<Bytes>> {
    // Files that were joined with `cat` have a byte order mark at the start of each.
    let input = text::decode_file(input).map_err(Error::msg)?.replace("\n\u{feff}", "\n");
    let mut bodies = Vec::new();
    for value in serde_json::Deserializer::from_str(input.trim_end_matches('\x1a')).into_iter::<&RawValue>() {
        let value = value.context("it is not JSON or JSON Lines")?;
        let values =
            if each && value.get().starts_with('[') { serde_json::from_str(value.get())? } else { vec![value] };
        bodies.extend(values.into_iter().map(|value: &RawValue| Bytes::from(value.get().to_owned())));
    }
    if bodies.is_empty() {
        bail!("it holds no message");
    }
    Ok(bodies)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_split_without_being_rewritten() {
        let input = "\u{feff}{\"n\": 1.10}\r\n\r\n\u{feff}[\n 12345678901234567890123, {}\n]".as_bytes();
        assert_eq!(split(input, false).unwrap(), ["{\"n\": 1.10}", "[\n 12345678901234567890123, {}\n]"]);
        assert_eq!(split(input, true).unwrap(), ["{\"n\": 1.10}", "12345678901234567890123", "{}"]);
    }

    #[test]
    fn a_bad_value_is_named_by_its_line() {
        assert_eq!(
            format!("{:#}", split(b"{}\n{oops}\n", false).unwrap_err()),
            "it is not JSON or JSON Lines: key must be a string at line 2 column 2"
        );
    }
}
