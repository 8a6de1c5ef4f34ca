//! Wharfage runs RabbitMQ messages through sandboxed WebAssembly plugins.
//!
//! Imports point one way: the fronts (`cli`, `api`) use the services (`host`, `worker`, `archive`,
//! `topology`), which use `broker` and `sandbox`, then `policy`, then the leaves (`config`,
//! `message`, `telemetry`).

mod api;
mod archive;
mod broker;
mod cli;
mod config;
mod host;
mod message;
mod policy;
mod sandbox;
mod telemetry;
mod topology;
mod worker;

fn main() -> std::process::ExitCode {
    // This fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    cli::main()
}
