//! The benchmark's native tool. It fills and watches queues, and runs the minimal programs that
//! Wharfage is compared with. `bench/driver` runs it.

mod bare;
mod fill;
mod queues;
mod sql;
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
    /// Print the time and the number of messages that are ready
    Depth { queue: String },
    /// Print the same as `depth`, fifty times a second
    Watch { queue: String },
    /// Publish tasks
    Fill(fill::Options),
    /// Run statements on PostgreSQL, and print the first column of each row
    Sql { url: String, statements: String },
    /// Consume, and acknowledge in batches
    Drain { queue: String },
    /// Consume, republish with confirms, and acknowledge in batches
    Republish {
        queue: String,
        to: String,
        /// Copy the headers of this queue's first message, in place of one header with a reason
        like: Option<String>,
    },
    /// Copy and sync a folder's files in batches, and print the number of files a second
    Copy {
        from: PathBuf,
        to: PathBuf,
        batch: usize,
    },
    /// Start a mock of a partner's API, and print its URL
    Serve,
    /// Send requests concurrently, and print the number of responses a second
    Request {
        url: String,
        /// The number of requests to keep in flight
        at_once: u32,
        /// The number of requests that each concurrent sender makes
        each: u32,
    },
}

fn main() -> Result<()> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    // On few cores, one thread is quicker than several that wake each other.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(run(Command::parse()))
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Declare { queue } => queues::declare(&queue).await,
        Command::Delete { queues } => queues::delete(&queues).await,
        Command::Depth { queue } => queues::depth(&queue).await,
        Command::Watch { queue } => queues::watch(&queue).await,
        Command::Fill(options) => fill::fill(&options).await,
        Command::Sql { url, statements } => sql::run(&url, &statements).await,
        Command::Drain { queue } => bare::drain(&queue).await,
        Command::Republish { queue, to, like } => bare::republish(&queue, &to, like).await,
        Command::Copy { from, to, batch } => bare::copy(&from, &to, batch),
        Command::Serve => web::serve().await,
        Command::Request { url, at_once, each } => web::request(&url, at_once, each).await,
    }
}
