//! `wharfage plugin promote --canary PERCENT --wait`, which sees a canary through to its end.
//!
//! The host rolls back a canary that fails. This command promotes one that has done well, and its
//! exit status tells a CI job which of the two happened.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::Instant;

use crate::{
    admin::types::{CanaryReply, PluginReply, PromoteRequest, RollbackRequest},
    cli::client::{Client, Reply, print_message},
    model::text,
    releases::{is_as_good, short_version},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Progress is printed at most this often, so that a CI job's log stays short.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// The flags that make `plugin promote` wait for its canary.
#[derive(clap::Args)]
pub struct WaitArgs {
    /// Wait, and promote the canary in full once it has had enough good runs. Fail if it is rolled
    /// back
    #[arg(long, requires = "canary")]
    pub wait: bool,
    /// How many good runs are enough
    #[arg(
        long,
        requires = "wait",
        value_name = "N",
        default_value_t = 100,
        value_parser = clap::value_parser!(u64).range(1..)
    )]
    runs: u64,
    /// Roll the canary back and fail, if it has not been promoted after this long
    #[arg(
        long,
        requires = "wait",
        value_name = "DURATION",
        default_value = "30m",
        value_parser = humantime::parse_duration
    )]
    timeout: Duration,
}

/// Starts a canary, and succeeds only if that version ends up as the active one.
pub async fn promote_and_wait(
    client: &Client,
    plugin: &str,
    request: &PromoteRequest,
    args: &WaitArgs,
) -> Result<()> {
    let mut reply: Reply<PluginReply> = client
        .post(&["plugins", plugin, "promote"], request)
        .await?;
    eprintln!("{}", text::printable(&reply.body.message));
    let Some(version) = reply
        .body
        .canary
        .as_ref()
        .map(|canary| canary.version.clone())
    else {
        bail!("the canary has ended already: {}", reply.body.message);
    };
    let began = Instant::now();
    let mut printed_at = began;
    loop {
        let canary = reply.body.canary.as_ref();
        let Some(canary) = canary.filter(|canary| canary.version == version) else {
            break;
        };
        // The revision makes the host refuse either call if the release has changed meanwhile.
        let version = Some(version.clone());
        let revision = Some(reply.body.revision);
        if good_runs(canary) >= args.runs && is_as_good(canary.own, canary.active) {
            let canary_percent = None;
            let request = PromoteRequest {
                version,
                canary_percent,
                revision,
            };
            reply = client
                .post(&["plugins", plugin, "promote"], &request)
                .await?;
            break;
        }
        if began.elapsed() >= args.timeout {
            let timeout = text::duration(args.timeout);
            let why = format!("after {timeout}, {}", describe(canary, args));
            let request = RollbackRequest { version, revision };
            let rolled_back = client
                .post::<PluginReply>(&["plugins", plugin, "rollback"], &request)
                .await;
            rolled_back.with_context(|| format!("{why}, and it could not be rolled back"))?;
            bail!("{why}, so it was rolled back");
        }
        if printed_at.elapsed() >= PROGRESS_INTERVAL {
            eprintln!("{}", describe(canary, args));
            printed_at = Instant::now();
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        // The host may be restarting. The canary is in its store, so the wait can go on.
        match tokio::time::timeout(CALL_TIMEOUT, client.get(&["plugins", plugin])).await {
            Ok(Ok(latest)) => reply = latest,
            Ok(Err(error)) => eprintln!("warning: {}", text::printable(&error.to_string())),
            Err(_) => eprintln!("warning: the host does not answer"),
        }
    }
    if reply.body.active != version {
        bail!(
            "{} was not promoted: {}",
            short_version(&version),
            reply.body.message
        );
    }
    client.print(&reply, |plugin| print_message(&plugin.message))
}

fn good_runs(canary: &CanaryReply) -> u64 {
    canary.own.runs.saturating_sub(canary.own.failures)
}

fn describe(canary: &CanaryReply, args: &WaitArgs) -> String {
    format!(
        "the canary has had {} of {} good runs and has failed {}, while the active version has \
         failed {} of {}",
        good_runs(canary),
        args.runs,
        canary.own.failures,
        canary.active.failures,
        canary.active.runs
    )
}
