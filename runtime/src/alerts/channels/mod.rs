//! Posts an alert to a webhook, to Slack or to PagerDuty.

mod payloads;

use std::{sync::OnceLock, time::Duration};

use reqwest::{Client, StatusCode, redirect};

use super::alert::{Alert, AlertState};
use crate::{
    config::{Channel, Config, Service},
    model::text,
    tls,
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 300;

/// Why a channel did not take an alert. The message never has the URL's path, which is a secret.
#[derive(Debug, thiserror::Error)]
pub enum ChannelError {
    #[error("{0}")]
    Unreachable(String),
    /// The message leaves out `answer`, because a server may repeat the URL there.
    #[error("it answered {status}")]
    Refused { status: StatusCode, answer: String },
}

/// Sends alerts over HTTP. Its client is built when it is first needed.
#[derive(Default)]
pub struct Poster {
    client: OnceLock<Client>,
}

impl Poster {
    /// Posts the alert once, and returns the status with which the channel took it.
    pub async fn post(
        &self,
        config: &Config,
        channel: &Channel,
        alert: &Alert,
        state: AlertState,
    ) -> Result<StatusCode, ChannelError> {
        let client = self.client().map_err(ChannelError::Unreachable)?;
        let request = client.post(channel.url.expose());
        let request = match &channel.service {
            Service::Webhook { token } => {
                let request = request.json(&payloads::webhook(config, alert, state));
                match token {
                    Some(token) => request.bearer_auth(token.expose()),
                    None => request,
                }
            }
            Service::Slack => request.json(&payloads::slack(config, alert, state)),
            Service::PagerDuty { routing_key } => {
                request.json(&payloads::pagerduty(config, routing_key, alert, state))
            }
        };
        let mut response = request
            .send()
            .await
            .map_err(|error| ChannelError::Unreachable(text::causes(&error.without_url())))?;
        let status = response.status();
        if status.is_success() {
            return Ok(status);
        }
        let start = response.chunk().await.ok().flatten().unwrap_or_default();
        let answer = text::shorten(String::from_utf8_lossy(&start).trim(), MAX_ANSWER_BYTES);
        Err(ChannelError::Refused { status, answer })
    }

    fn client(&self) -> Result<&Client, String> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        // A redirect would turn the POST into a GET, and the alert would be lost unnoticed.
        let client = Client::builder()
            .tls_backend_preconfigured(tls::public_client_config()?)
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT)
            .user_agent(concat!("wharfage/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(|error| text::causes(&error))?;
        Ok(self.client.get_or_init(|| client))
    }
}
