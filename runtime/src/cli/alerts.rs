//! `wharfage alerts`.

use anyhow::{Context, Error, Result, ensure};

use super::{Common, output};
use crate::{
    alerts::test_mail,
    mail::{Mail, Mailbox, Mailer},
    model::text,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a test mail, and report the server's answer
    Test {
        /// Instead of alerts.to; may be repeated
        #[arg(long, value_name = "ADDRESS")]
        to: Vec<Mailbox>,
    },
}

pub async fn execute(common: &Common, Command::Test { to }: Command) -> Result<()> {
    let config = common.load()?;
    let to = if to.is_empty() {
        &config.alerts.to
    } else {
        &to
    };
    ensure!(
        config.mail.server.is_some(),
        "no mail server is configured; set mail.smtp_url and mail.from"
    );
    ensure!(
        !to.is_empty(),
        "there is nobody to send to; set alerts.to, or give --to"
    );
    let sent = Mailer::new(&config.mail)
        .map_err(Error::msg)?
        .send(Mail {
            to: to.clone(),
            ..test_mail(&config)
        })
        .await;
    let answer = sent
        .map_err(Error::msg)
        .context("the test mail was not sent")?
        .context("no mail is sent while NO_EMAIL_MODE or mail.log_only is on")?;
    if !config.alerts.enabled {
        eprintln!(
            "warning: alerts are off (DLQ_ALERT_ENABLED, alerts.enabled), so no other mail will come"
        );
    }
    let to: Vec<_> = to.iter().map(ToString::to_string).collect();
    match common.json {
        true => output::json(&serde_json::json!({"to": to, "answer": answer})),
        false => output::line(text::printable(&format!(
            "sent to {}; the server answered: {answer}",
            to.join(", ")
        ))),
    }
}
