//! `wharfage run`.

use anyhow::{Context, Error, Result};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use super::Common;
use crate::{api, config::Draft, host::Host, telemetry, worker::Generation};

#[derive(clap::Args)]
pub struct Args {
    /// How to write the log; --json implies json
    #[arg(long, env = "WHARFAGE_LOG_FORMAT", value_enum, default_value = "text")]
    log_format: telemetry::Format,
    /// A level, or directives such as "info,plugin=debug"
    #[arg(long, env = "WHARFAGE_LOG", default_value = "info", value_name = "FILTER")]
    log: String,
}

pub async fn run(common: &Common, args: Args) -> Result<()> {
    telemetry::start(if common.json { telemetry::Format::Json } else { args.log_format }, &args.log)
        .map_err(Error::msg)?;
    let draft = Draft::load(&common.config)?;
    let sandbox = Generation::sandbox_for(&draft.config).map_err(Error::msg)?;
    if draft.report.has_errors() {
        // Loading adds the plugins' errors, so that all are shown at once.
        return Err(Generation::load(&sandbox, draft).map_or_else(|report| report, |(_, report)| report).into());
    }

    let host = Host::new(&draft.config)?;
    stop_on_signal(host.stop.clone())?;
    let address = draft.config.admin.listen;
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} (admin.listen)"))?;
    tracing::info!(address = %listener.local_addr()?, version = env!("CARGO_PKG_VERSION"), "listening");
    tokio::spawn(axum::serve(listener, api::router(host.clone())).into_future());

    let loading = tokio::task::spawn_blocking(move || Generation::load(&sandbox, draft));
    if let Some(loaded) = host.stop.run_until_cancelled(loading).await {
        let (generation, warnings) = loaded??;
        warnings.entries().for_each(|warning| tracing::warn!("{}", warning.replace("\n ", ";")));
        for plugin in generation.config.plugins.values() {
            tracing::info!(plugin = plugin.name, sha256 = generation.plugin(plugin).digest, "loaded");
        }
        host.run(generation).await;
    }
    tracing::info!("stopped");
    Ok(())
}

/// The first signal drains. The second exits at once, and the broker requeues what was running.
fn stop_on_signal(stop: CancellationToken) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::spawn(async move {
        let mut next = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        next().await;
        tracing::info!("draining; signal again to exit at once");
        stop.cancel();
        next().await;
        std::process::exit(130);
    });
    Ok(())
}
