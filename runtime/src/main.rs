//! Wharfage runs RabbitMQ messages through sandboxed WebAssembly plugins.
//!
//! Imports point one way. docs/architecture.md has the layers.

mod alerts;
mod api;
mod archive;
mod archiver;
mod broker;
mod cli;
mod config;
mod db;
mod dlq;
#[cfg(test)]
mod fuzz;
mod health;
mod host;
mod mail;
mod message;
mod monitor;
mod policy;
mod project;
mod rehearsal;
mod release;
mod reload;
mod resources;
mod sandbox;
mod services;
mod store;
mod telemetry;
mod tls;
mod topology;
mod worker;

/// glibc's allocator is slower at small objects, and keeps what a plugin's compile has freed.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // This fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    cli::main()
}
