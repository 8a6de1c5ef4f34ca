//! Makes the benchmark's tasks, and fills queues with them.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use lapin::BasicProperties;

use crate::queues::{connect, now_us, publish, wait_for_confirms};

/// `fill` waits for confirms once this many of its messages are unconfirmed.
const MAX_UNCONFIRMED: usize = 2000;
/// `fill` waits sooner if its unconfirmed bodies reach this size, which spares the broker's memory.
const MAX_UNCONFIRMED_BYTES: usize = 16 << 20;
/// A task of this size has room for its fields, and for no fixes.
const SMALL_TASK_BYTES: usize = 190;

/// The tasks to publish. The tasks take the items of each list in rotation.
#[derive(clap::Args)]
pub struct Options {
    /// The queues to publish to, separated by commas
    queues: String,
    /// The number of tasks, over all the queues
    count: u32,
    /// The tasks' types, separated by commas
    task_types: String,
    /// Publish this many a second, and put the time of sending in each task's customer id
    #[arg(long)]
    rate: Option<u32>,
    /// The partners that the tasks belong to, separated by commas
    #[arg(long, default_value = "ACME")]
    partners: String,
    /// The size of each body
    #[arg(long, default_value_t = SMALL_TASK_BYTES)]
    bytes: usize,
}

/// Publishes the tasks, either as fast as possible or at the rate in `options`.
pub async fn fill(options: &Options) -> Result<()> {
    let bytes = options.bytes;
    ensure!(
        bytes >= SMALL_TASK_BYTES,
        "a task has at least {SMALL_TASK_BYTES} bytes"
    );
    let queues: Vec<_> = options.queues.split(',').collect();
    let task_types: Vec<_> = options.task_types.split(',').collect();
    let partners: Vec<_> = options.partners.split(',').collect();
    let fixes = fixes_field(bytes - SMALL_TASK_BYTES);
    let max_unconfirmed = (MAX_UNCONFIRMED_BYTES / bytes).clamp(4, MAX_UNCONFIRMED);

    let (_connection, channel) = connect().await?;
    let mut unconfirmed = VecDeque::new();
    let started = Instant::now();
    for number in 0..options.count {
        // A paced task carries the time of its sending, so that its latency can be measured. The
        // other customer ids have as many digits as that time.
        let customer_id = match options.rate {
            Some(rate) => {
                let due = Duration::from_secs(number.into()) / rate;
                // This blocks the thread, because tokio's timers are too coarse.
                std::thread::sleep(due.saturating_sub(started.elapsed()));
                now_us()?
            }
            None => 1_000_000_000_000_000 + u128::from(number % 977),
        };
        let task_type = in_rotation(&task_types, number);
        let partner = in_rotation(&partners, number);
        let fields = task_fields(task_type, partner, customer_id, number);
        let body = task_body(&fixes, &fields, bytes);
        ensure!(body.len() == bytes, "a task does not fit in {bytes} bytes");
        let queue = in_rotation(&queues, number);
        unconfirmed.push_back(
            publish(&channel, queue, body.as_bytes(), BasicProperties::default()).await?,
        );
        if unconfirmed.len() >= max_unconfirmed {
            wait_for_confirms(unconfirmed.drain(..max_unconfirmed / 4)).await?;
        }
    }
    wait_for_confirms(unconfirmed).await
}

fn in_rotation<'a>(items: &[&'a str], number: u32) -> &'a str {
    items[number as usize % items.len()]
}

/// Returns the fields that every task has, as far as the middle of the file name.
fn task_fields(task_type: &str, partner: &str, customer_id: u128, number: u32) -> String {
    let aircraft = number % 4001;
    format!(
        "\"type\":\"{task_type}\",\"partnerCode\":\"{partner}\",\
         \"customerId\":\"{customer_id}\",\"aircraftId\":\"N{aircraft:04}\",\
         \"logId\":\"log_{number:08}\",\"logFileName\":\"flight_{number:08}"
    )
}

/// Returns a field with as many position fixes as fit in `max_bytes`, followed by a comma. If no
/// fix fits, the result is empty.
///
/// A large body is made of small objects, because a parser can skip one long string too easily.
fn fixes_field(max_bytes: usize) -> String {
    let mut fixes = Vec::new();
    let mut bytes = "\"fixes\":[],".len();
    for second in 0_u32.. {
        let fraction = second % 100_000;
        let fix = format!(
            "{{\"second\":{second},\"lat\":52.{fraction:05},\"lon\":20.{fraction:05},\"mode\":\"3D\"}}"
        );
        bytes += fix.len() + ",".len();
        if bytes > max_bytes {
            break;
        }
        fixes.push(fix);
    }
    if fixes.is_empty() {
        return String::new();
    }
    format!("\"fixes\":[{}],", fixes.join(","))
}

/// Returns a task's JSON. The file name is padded with underscores to make the body `bytes` long.
///
/// The fixes come first, so that a consumer must read past them to find any other field.
fn task_body(fixes: &str, fields: &str, bytes: usize) -> String {
    let end = ".igc\"}";
    let width = bytes - "{".len() - fixes.len() - end.len();
    format!("{{{fixes}{fields:_<width$}{end}")
}
