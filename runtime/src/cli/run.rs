//! `wharfage run`.

use anyhow::{Context, Error, Result};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use super::Common;
use crate::{
    api,
    config::{Draft, Report},
    host::{Host, Part},
    telemetry,
    worker::Generation,
};

#[derive(clap::Args)]
pub struct Args {
    /// Run only these parts. The probes, health and metrics are always served
    #[arg(long, value_enum, value_delimiter = ',', default_value = "worker,archive,alerts,api", value_name = "PARTS")]
    only: Vec<Part>,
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
    if draft.report.has_errors() {
        // Loading adds the plugins' errors, so that all are shown at once.
        return Err(load_plugins(draft)?.1.into());
    }

    let host = Host::new(draft.config.clone(), args.only)?;
    let (admin, stop) = (&host.services.config.admin, &host.services.stop);
    stop_on_signal(stop.clone())?;
    let tokens = if host.runs(Part::Api) { api::tokens(admin)? } else { Vec::new() };
    let listener = TcpListener::bind(admin.listen)
        .await
        .with_context(|| format!("cannot listen on {} (admin.listen)", admin.listen))?;
    tracing::info!(address = %listener.local_addr()?, version = env!("CARGO_PKG_VERSION"), "listening");
    tokio::spawn(axum::serve(listener, api::router(host.clone(), tokens)).into_future());

    draft.report.entries().for_each(|warning| tracing::warn!("{}", warning.replace("\n ", ";")));
    let has_worker = host.runs(Part::Worker);
    let loading = tokio::task::spawn_blocking(move || has_worker.then(|| load_plugins(draft)).transpose());
    if let Some(loaded) = stop.run_until_cancelled(loading).await {
        host.run(loaded??.map(|(generation, _)| generation)).await;
    }
    tracing::info!("stopped");
    Ok(())
}

fn load_plugins(draft: Draft) -> Result<(Generation, Report)> {
    let (generation, warnings) = Generation::load(&Generation::sandbox_for(&draft.config).map_err(Error::msg)?, draft)?;
    for plugin in generation.config.plugins.values() {
        tracing::info!(plugin = plugin.name, sha256 = generation.plugin(plugin).digest, "loaded");
    }
    Ok((generation, warnings))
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
