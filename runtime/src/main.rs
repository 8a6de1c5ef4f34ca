//! Wharfage runs RabbitMQ messages through sandboxed WebAssembly plugins.
//!
//! Imports point one way. docs/architecture.md has the layers.

mod access;
mod admin;
mod alerts;
mod authoring;
mod backoff;
mod cli;
mod config;
mod dlq;
mod engine;
mod file_stamp;
#[cfg(test)]
mod fuzz;
mod history;
mod host;
mod letters;
mod mail;
mod model;
mod plugins;
mod queues;
mod rabbitmq;
mod releases;
mod resources;
mod sources;
mod storage;
mod supervisor;
mod telemetry;
mod tls;

/// glibc's allocator is slower at small objects, and keeps what a plugin's compile has freed.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // This fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    cli::main()
}
