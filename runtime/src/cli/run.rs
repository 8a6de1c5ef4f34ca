//! `wharfage run`, which starts the host and handles its signals.

use std::sync::Arc;

use anyhow::{Context, Error, Result};
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use super::GlobalArgs;
use crate::{
    admin,
    config::{Config, Draft},
    host::{Host, Part, reject_unapplied_files},
    plugins::{registry::Snapshot, sandbox::Sandbox},
    resources, telemetry,
};

/// The exit status that shells use for a program that was interrupted.
const EXIT_INTERRUPTED: i32 = 130;

/// The arguments of `wharfage run`.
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

/// Runs the host until a signal stops it.
pub async fn run(global: &GlobalArgs, args: Args) -> Result<()> {
    let log_format = if global.json {
        telemetry::Format::Json
    } else {
        args.log_format
    };
    telemetry::start(log_format, &args.log).map_err(Error::msg)?;
    if let Err(error) = tokio::task::block_in_place(telemetry::trace::start) {
        tracing::warn!(error, "traces are not exported");
    }
    resources::raise_descriptor_limit();
    let draft = Draft::load(&global.location())?;
    let host = Host::new(global.location(), draft.accept()?, args.only)?;
    let stop = &host.supervisor.stop;
    stop_on_signal(stop.clone())?;
    reload_on_signal(host.clone())?;
    start_admin_server(&host, &draft.config).await?;
    draft.report.log_warnings();
    for file in draft
        .config
        .files
        .included
        .iter()
        .filter(|file| file.serving().is_some())
    {
        file.report.log_warnings();
    }
    host.reloader.note_start(&draft);

    // A signal may stop the host while its plugins are still compiling.
    if let Some(loaded) = stop.run_until_cancelled(load_plugins(&host, draft)).await {
        let interval = admin::health::MEASURE_INTERVAL;
        host.supervisor
            .repeat("the health check", interval, &host, |host| async move {
                host.measure_health().await;
            });
        let snapshot = loaded?;
        if let Some(snapshot) = &snapshot {
            snapshot.log_loaded(None);
        }
        host.run(snapshot).await;
    }
    tokio::task::block_in_place(telemetry::trace::finish);
    tracing::info!("stopped");
    Ok(())
}

async fn start_admin_server(host: &Arc<Host>, config: &Config) -> Result<()> {
    if config.admin.open_status.is_none() {
        // A partner's token in the store closes health and metrics, from the first request on.
        host.access.stored.refresh().await;
    }
    host.access.configure(config, host.runs(Part::Api))?;
    if let Some(file) = config
        .admin
        .token_file
        .as_ref()
        .filter(|file| file.exists())
    {
        tracing::info!(file = %file.display(), "no token is configured; the \
             admin token is in this file");
    }
    let listener = TcpListener::bind(config.admin.listen)
        .await
        .with_context(|| format!("cannot listen on {} (admin.listen)", config.admin.listen))?;
    let address = listener.local_addr()?;
    tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), "listening");
    tokio::spawn(admin::serve(listener, host.clone()));
    Ok(())
}

/// Compiles the plugins on a blocking thread. Returns `None` if this host runs no worker.
async fn load_plugins(host: &Host, mut draft: Draft) -> Result<Option<Snapshot>> {
    reject_unapplied_files(host, &mut draft).await;
    if !host.runs(Part::Worker) {
        start_with(host, &draft)?;
        return Ok(None);
    }
    tracing::info!(
        "loading the plugins; a large one that is not in the cache takes a while to compile"
    );
    let store = host.store.clone();
    let loading = tokio::task::spawn_blocking(move || {
        let sandbox = Sandbox::new(Some(&draft.config.cache));
        Snapshot::load(sandbox, store, &mut draft).map(|snapshot| (snapshot, draft))
    });
    let (snapshot, draft) = loading.await??;
    start_with(host, &draft)?;
    Ok(Some(snapshot))
}

/// Puts the draft into effect again, without the included files that it has lost since the host was
/// built.
fn start_with(host: &Host, draft: &Draft) -> Result<()> {
    host.config.set(draft.config.clone());
    host.reloader.note_start(draft);
    host.access.configure(&draft.config, host.runs(Part::Api))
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

/// Handles SIGTERM and SIGINT. The first signal lets the running tasks finish. A second signal
/// exits at once, and the broker requeues the messages that were running.
fn stop_on_signal(stop: CancellationToken) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::spawn(async move {
        wait_for_either(&mut terminate, &mut interrupt).await;
        tracing::info!("draining; signal again to exit at once");
        stop.cancel();
        wait_for_either(&mut terminate, &mut interrupt).await;
        std::process::exit(EXIT_INTERRUPTED);
    });
    Ok(())
}

async fn wait_for_either(first: &mut Signal, second: &mut Signal) {
    tokio::select! {
        _ = first.recv() => {}
        _ = second.recv() => {}
    }
}
