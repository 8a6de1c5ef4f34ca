//! `wharfage run`.

use std::sync::Arc;

use anyhow::{Context, Error, Result};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use super::Common;
use crate::{
    admin,
    config::Draft,
    host::{Host, Part},
    plugins::{registry::Snapshot, sandbox::Sandbox},
    telemetry,
};

#[derive(clap::Args)]
pub struct Args {
    /// Run only these parts. The probes, health and metrics are always served
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "worker,archive,alerts,api",
        value_name = "PARTS"
    )]
    only: Vec<Part>,
    /// How to write the log; --json implies json
    #[arg(long, env = "WHARFAGE_LOG_FORMAT", value_enum, default_value = "text")]
    log_format: telemetry::Format,
    /// A level, or directives such as "info,plugin=debug"
    #[arg(
        long,
        env = "WHARFAGE_LOG",
        default_value = "info",
        value_name = "FILTER"
    )]
    log: String,
}

pub async fn run(common: &Common, args: Args) -> Result<()> {
    telemetry::start(
        if common.json {
            telemetry::Format::Json
        } else {
            args.log_format
        },
        &args.log,
    )
    .map_err(Error::msg)?;
    if let Err(error) = tokio::task::block_in_place(telemetry::trace::start) {
        tracing::warn!(error, "traces are not exported");
    }
    let draft = Draft::load(common.file())?;
    if draft.report.has_errors() {
        // Loading adds the plugins' errors, so that all are shown at once.
        let (Ok((_, report)) | Err(report)) = super::check::load(draft)?;
        return Err(report.into());
    }

    let config = draft.config.clone();
    let host = Host::new(common.file().to_owned(), config.clone(), args.only)?;
    let (admin, stop) = (&config.admin, &host.supervisor.stop);
    stop_on_signal(stop.clone())?;
    reload_on_signal(host.clone())?;
    let tokens = if host.runs(Part::Api) || !admin.open_status {
        admin::tokens(admin)?
    } else {
        Vec::new()
    };
    let listener = TcpListener::bind(admin.listen)
        .await
        .with_context(|| format!("cannot listen on {} (admin.listen)", admin.listen))?;
    tracing::info!(address = %listener.local_addr()?, version = env!("CARGO_PKG_VERSION"), "listening");
    tokio::spawn(admin::serve(listener, admin::router(host.clone(), tokens)));

    draft.report.log_warnings();
    let (has_worker, store) = (host.runs(Part::Worker), host.store.clone());
    if has_worker {
        tracing::info!(
            "loading the plugins; a large one that is not in the cache takes a while to compile"
        );
    }
    let load = move || Snapshot::load(Sandbox::new(Some(&draft.config.cache)), store, draft);
    let loading = tokio::task::spawn_blocking(move || has_worker.then(load).transpose());
    if let Some(loaded) = stop.run_until_cancelled(loading).await {
        let interval = admin::health::MEASURE_INTERVAL;
        host.supervisor
            .repeat("the health check", interval, &host, |host| async move {
                host.measure_health().await;
            });
        host.run(
            loaded??
                .map(|(snapshot, _)| snapshot)
                .inspect(|snapshot| snapshot.log_loaded(None)),
        )
        .await;
    }
    tokio::task::block_in_place(telemetry::trace::finish);
    tracing::info!("stopped");
    Ok(())
}

fn reload_on_signal(host: Arc<Host>) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            host.reloader.requested.notify_one();
        }
    });
    Ok(())
}

/// The first signal drains. The second exits at once, and the broker requeues what was running.
fn stop_on_signal(stop: CancellationToken) -> Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    tokio::spawn(async move {
        let mut next =
            async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        next().await;
        tracing::info!("draining; signal again to exit at once");
        stop.cancel();
        next().await;
        std::process::exit(130);
    });
    Ok(())
}
