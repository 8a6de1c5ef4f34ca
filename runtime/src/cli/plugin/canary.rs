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
    releases::is_as_good,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// The command gives up if its calls keep failing for this long.
const MAX_OUTAGE: Duration = Duration::from_secs(120);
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
    let is_ours = |canary: &&CanaryReply| canary.version == version;
    let began = Instant::now();
    let mut printed_at = began;
    let mut answered_at = began;
    let mut why_timed_out = None;
    while let Some(canary) = reply.body.canary.as_ref().filter(is_ours) {
        let step = if good_runs(canary) >= args.runs && is_as_good(canary.own, canary.active) {
            Step::Promote
        } else if began.elapsed() >= args.timeout {
            let timeout = text::duration(args.timeout);
            why_timed_out = Some(format!("after {timeout}, {}", describe(canary, args)));
            Step::RollBack
        } else {
            Step::Look
        };
        if printed_at.elapsed() >= PROGRESS_INTERVAL {
            eprintln!("{}", describe(canary, args));
            printed_at = Instant::now();
        }
        match step
            .take(client, plugin, &version, reply.body.revision)
            .await
        {
            Ok(latest) => {
                reply = latest;
                answered_at = Instant::now();
            }
            Err(error) if answered_at.elapsed() > MAX_OUTAGE => {
                return Err(error.context("gave up, and the canary may still be serving"));
            }
            // The host may be restarting, or someone else may have changed the release.
            Err(error) => {
                eprintln!("warning: {}", text::printable(&error.to_string()));
                tokio::time::sleep(RETRY_INTERVAL).await;
                let latest = Step::Look.take(client, plugin, &version, reply.body.revision);
                reply = latest.await.unwrap_or(reply);
            }
        }
    }
    match why_timed_out {
        _ if reply.body.active == version => {
            client.print(&reply, |plugin| print_message(&plugin.message))
        }
        Some(why) => bail!("{why}, so it was rolled back"),
        None => bail!("it was not promoted: {}", reply.body.message),
    }
}

/// What to do next about the canary.
enum Step {
    Look,
    Promote,
    RollBack,
}

impl Step {
    /// The revision makes the host refuse a change if the release has changed meanwhile.
    async fn take(
        self,
        client: &Client,
        plugin: &str,
        version: &str,
        revision: i64,
    ) -> Result<Reply<PluginReply>> {
        let version = Some(version.to_owned());
        let revision = Some(revision);
        let call = async {
            match self {
                Self::Look => {
                    tokio::time::sleep(POLL_INTERVAL).await;
                    client.get(&["plugins", plugin]).await
                }
                Self::Promote => {
                    let request = PromoteRequest {
                        version,
                        canary_percent: None,
                        revision,
                    };
                    client.post(&["plugins", plugin, "promote"], &request).await
                }
                Self::RollBack => {
                    let request = RollbackRequest { version, revision };
                    client
                        .post(&["plugins", plugin, "rollback"], &request)
                        .await
                }
            }
        };
        let answer = tokio::time::timeout(CALL_TIMEOUT, call).await;
        answer.context("the host does not answer")?
    }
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
