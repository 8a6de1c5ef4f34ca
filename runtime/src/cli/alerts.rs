//! `wharfage alerts`, which tests that alert mail can be delivered.

use anyhow::{Context, Error, Result, ensure};

use super::{GlobalArgs, output};
use crate::{
    alerts::test_mail,
    mail::{Mail, Mailbox, Mailer},
    model::text,
};

/// The subcommands of `wharfage alerts`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a test mail, and report the server's answer
    Test {
        /// Send to this address instead of alerts.to; may be repeated
        #[arg(long, value_name = "ADDRESS")]
        to: Vec<Mailbox>,
    },
}

/// Runs a subcommand of `wharfage alerts`.
pub async fn execute(global: &GlobalArgs, command: Command) -> Result<()> {
    match command {
        Command::Test { to } => send_test_mail(global, to).await,
    }
}

async fn send_test_mail(global: &GlobalArgs, to: Vec<Mailbox>) -> Result<()> {
    let config = global.load()?;
    let recipients = if to.is_empty() {
        &config.alerts.to
    } else {
        &to
    };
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
        to: recipients.clone(),
        ..test_mail(&config)
    };
    let answer = mailer
        .send(mail)
        .await
        .map_err(Error::msg)
        .context("the test mail was not sent")?
        .context("no mail is sent while NO_EMAIL_MODE or mail.log_only is on")?;
    if !config.alerts.enabled {
        eprintln!(
            "warning: alerts are off (DLQ_ALERT_ENABLED, alerts.enabled), \
             so no other mail will come"
        );
    }

    let addresses: Vec<_> = recipients.iter().map(ToString::to_string).collect();
    if global.json {
        return output::json(&serde_json::json!({"to": addresses, "answer": answer}));
    }
    let addresses = addresses.join(", ");
    let summary = format!("sent to {addresses}; the server answered: {answer}");
    output::line(text::printable(&summary))
}
