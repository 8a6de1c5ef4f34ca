//! The benchmark's native side: filling and watching queues, and the bare loops that Wharfage is measured against.

mod bare;
mod queues;
mod web;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Declare a quorum queue
    Declare { queue: String },
    /// Delete queues
    Delete { queues: Vec<String> },
    /// Print how many messages are ready
    Depth { queue: String },
    /// Print the time and the depth, fifty times a second
    Watch { queue: String },
    /// Publish tasks of 190 bytes
    Fill {
        queue: String,
        count: u32,
        task_type: String,
        /// So many a second, each with the time of its sending in place of its customer
        #[arg(long)]
        rate: Option<u32>,
        /// They take turns
        #[arg(long, default_value = "ACME", value_delimiter = ',')]
        partners: Vec<String>,
    },
    /// Consume, and acknowledge in batches
    Drain { queue: String },
    /// Consume, republish with confirms, and acknowledge in batches
    Republish {
        queue: String,
        to: String,
        /// With the headers of this queue's first message, and not just a reason
        like: Option<String>,
    },
    /// Write and sync copies of a folder's files, so many at a time, and print how many it did in a second
    Copy {
        from: PathBuf,
        to: PathBuf,
        batch: usize,
    },
    /// Answer each request after 50 ms, and print the URL
    Serve,
    /// Keep so many requests under way, and print how many are answered in a second
    Request {
        url: String,
        at_once: u32,
        each: u32,
    },
}

fn main() -> Result<()> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    // On few cores, one thread is quicker than several that wake each other.
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            match Command::parse() {
                Command::Declare { queue } => queues::declare(&queue).await,
                Command::Delete { queues } => queues::delete(&queues).await,
                Command::Depth { queue } => queues::watch(&queue, false).await,
                Command::Watch { queue } => queues::watch(&queue, true).await,
                Command::Fill {
                    queue,
                    count,
                    task_type,
                    rate,
                    partners,
                } => queues::fill(&queue, count, &task_type, rate, &partners).await,
                Command::Drain { queue } => bare::drain(&queue).await,
                Command::Republish { queue, to, like } => bare::republish(&queue, &to, like).await,
                Command::Copy { from, to, batch } => bare::copy(&from, &to, batch),
                Command::Serve => web::serve().await,
                Command::Request { url, at_once, each } => web::request(&url, at_once, each).await,
            }
        })
}
