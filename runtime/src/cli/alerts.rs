//! `wharfage alerts`, which tests that alerts can be delivered.

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde_json::json;

use super::{GlobalArgs, output};
use crate::{
    alerts::{Alert, AlertState, ChannelError, Poster, test_mail},
    config::{Channel, Config, Service},
    mail::{Mail, Mailbox, Mailer},
    model::text,
};

/// The subcommands of `wharfage alerts`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a test mail and a test alert to each channel, and report the answers
    Test {
        /// Send only a mail, to this address instead of alerts.to; may be repeated
        #[arg(long, value_name = "ADDRESS")]
        to: Vec<Mailbox>,
        /// Send only to the channel with this name
        #[arg(long, value_name = "NAME", conflicts_with = "to")]
        channel: Option<String>,
    },
}

/// Runs a subcommand of `wharfage alerts`.
pub async fn execute(global: &GlobalArgs, command: Command) -> Result<()> {
    match command {
        Command::Test { to, channel } => test(global, to, channel.as_deref()).await,
    }
}

/// Tries every destination, even if an earlier one fails.
async fn test(global: &GlobalArgs, to: Vec<Mailbox>, name: Option<&str>) -> Result<()> {
    let config = global.load()?;
    let channels = if to.is_empty() {
        chosen_channels(&config, name)?
    } else {
        Vec::new()
    };
    let recipients = if to.is_empty() {
        &config.alerts.to
    } else {
        &to
    };
    let is_mailed = !recipients.is_empty() && !config.mail.log_only;
    let mut report = json!({});
    let mut lines = Vec::new();
    let mut failures = Vec::new();
    if channels.is_empty() || (is_mailed && name.is_none()) {
        let addresses: Vec<_> = recipients.iter().map(ToString::to_string).collect();
        match send_test_mail(&config, recipients).await {
            Ok(answer) => {
                let joined = addresses.join(", ");
                lines.push(format!("sent to {joined}; the server answered: {answer}"));
                report = json!({"to": addresses, "answer": answer});
            }
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    for channel in channels {
        match post_test_alert(&config, channel).await {
            Ok(answer) => {
                lines.push(format!("sent to {}; it answered {answer}", channel.name));
                report["channels"][&channel.name] = json!(answer);
            }
            Err(error) => failures.push(format!("{} was not reached: {error}", channel.name)),
        }
    }

    if !lines.is_empty() {
        if !config.alerts.enabled {
            eprintln!(
                "warning: alerts are off (DLQ_ALERT_ENABLED, alerts.enabled), \
                 so no other mail will come"
            );
        }
        if global.json {
            output::json(&report)?;
        } else {
            lines
                .iter()
                .try_for_each(|line| output::line(text::printable(line)))?;
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}

fn chosen_channels<'a>(config: &'a Config, name: Option<&str>) -> Result<Vec<&'a Channel>> {
    let all = &config.alerts.channels;
    let is_chosen = |channel: &&Channel| name.is_none_or(|name| channel.name == name);
    let chosen: Vec<_> = all.iter().filter(is_chosen).collect();
    if let Some(name) = name {
        let names: Vec<_> = all.iter().map(|channel| &channel.name).collect();
        ensure!(
            !chosen.is_empty(),
            "no channel is named \"{name}\"; the names are {names:?}"
        );
    }
    Ok(chosen)
}

/// Returns the mail server's answer.
async fn send_test_mail(config: &Config, recipients: &[Mailbox]) -> Result<String> {
    ensure!(
        config.mail.server.is_some(),
        "no mail server is configured; set mail.smtp_url and mail.from"
    );
    ensure!(
        !recipients.is_empty(),
        "there is nobody to send to; set alerts.to, or give --to"
    );
    let mailer = Mailer::new(&config.mail).map_err(Error::msg)?;
    let mail = Mail {
        to: recipients.to_vec(),
        ..test_mail(config)
    };
    mailer
        .send(mail)
        .await
        .map_err(Error::msg)
        .context("the test mail was not sent")?
        .context("no mail is sent while NO_EMAIL_MODE or mail.log_only is on")
}

/// Returns the channel's answer. PagerDuty's alert is resolved at once, so that none stays open.
async fn post_test_alert(config: &Config, channel: &Channel) -> Result<String> {
    let poster = Poster::default();
    let alert = Alert::test(config);
    let post = async |state| {
        let posted = poster.post(config, channel, &alert, state).await;
        posted.map_err(|error| match &error {
            ChannelError::Refused { answer, .. } => anyhow!("{error}: {}", text::printable(answer)),
            ChannelError::Unreachable(_) => error.into(),
        })
    };
    let status = post(AlertState::Firing).await?;
    if matches!(channel.service, Service::PagerDuty { .. }) {
        post(AlertState::Resolved).await?;
    }
    Ok(status.to_string())
}
