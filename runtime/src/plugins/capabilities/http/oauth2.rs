//! OAuth2's client credentials grant (RFC 6749, section 4.4): getting a token, and keeping it.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue, Method, header};
use http_body_util::{BodyExt, Limited};
use serde_json::Value as Json;
use strum::VariantNames;
use tokio::{sync::Mutex, time::Instant};
use url::{Url, form_urlencoded};

use super::{Request, client, reach::Reach};
use crate::{
    config::{
        Secret,
        reading::{Item, Key, Kind},
    },
    model::text,
    plugins::{
        redact::redact_secrets,
        run_context::RunContext,
        sandbox::wit::{ErrorKind, HostError},
    },
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 256 << 10;
/// A token is renewed this long before it expires, or halfway through a shorter life.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);
/// A token is kept for this long if the server does not say when it expires.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(3600);
/// A failure answers every request for this long, so that a backlog does not flood the server.
const FAILURE_LIFETIME: Duration = Duration::from_secs(1);
/// An API that refuses every token makes the host replace its token only this often.
const MIN_REPLACEMENT_INTERVAL: Duration = Duration::from_secs(30);

pub(super) const KEYS: &[Key] = &[
    Key::new("token_url", Kind::Text)
        .required("\"https://login.example.com/oauth/token\"")
        .description("Where the host asks for tokens. It needs no grant."),
    Key::new("client_id", Kind::Text)
        .required("\"wharfage\"")
        .description("The client's id."),
    Key::new("client_secret", Kind::Text)
        .required("\"${CLIENT_SECRET}\"")
        .description("The client's secret."),
    Key::new("scope", Kind::List(&Kind::Text)).description("The scopes to ask for."),
    Key::new("parameters", Kind::Map(&Kind::Text))
        .description("Further fields of the request for a token, such as `audience`."),
    Key::new("client_auth", Kind::Choice(ClientAuth::VARIANTS))
        .default("basic")
        .description(
            "Whether the id and the secret are sent with HTTP's basic authentication, or in the \
             request's body.",
        ),
];

#[derive(Clone, Copy, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
enum ClientAuth {
    Basic,
    Body,
}

/// An OAuth2 client, with the result of its latest request for a token.
#[derive(Debug)]
pub struct OAuth2 {
    token_url: Url,
    /// The value of the `Authorization` header, if the client's secret is sent there.
    authorization: Option<HeaderValue>,
    form: Secret,
    client_secret: Secret,
    /// This is locked while a token is fetched, so that all the runs that need it share one
    /// request.
    latest: Mutex<Option<Fetched>>,
}

#[derive(Debug)]
struct Fetched {
    /// The token as a header's value, or the reason that there is none.
    result: Result<HeaderValue, String>,
    usable_until: Instant,
    /// Until then, a refusal is taken to be about the request and not about this token.
    trusted_until: Instant,
}

/// A token to send.
pub struct Token {
    /// The value for the `Authorization` header.
    pub header: HeaderValue,
    /// Whether the server may have revoked the token since it was fetched.
    pub may_be_stale: bool,
}

impl OAuth2 {
    pub fn read(item: &Item) -> Option<Self> {
        let section = item.section();
        let token_url = section.read("token_url", |item| item.url(&["https", "http"]));
        let id = section.read("client_id", Item::non_empty_text);
        let secret = section.read("client_secret", Item::non_empty_text);
        let scopes = section.read_list("scope", Item::non_empty_text);
        let client_auth = section.read_or_default("client_auth", Item::choice);

        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        if !scopes.is_empty() {
            form.append_pair("scope", &scopes.join(" "));
        }
        for (name, item) in section.section("parameters").entries() {
            form.extend_pairs(item.text().map(|value| (name, value)));
        }
        let id = id?;
        let secret = secret?;
        let authorization = match client_auth {
            ClientAuth::Basic => {
                let encode = |text: &str| {
                    String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()))
                };
                basic_authorization(&encode(&id), &encode(&secret))
            }
            ClientAuth::Body => {
                form.extend_pairs([("client_id", &id), ("client_secret", &secret)]);
                None
            }
        };
        Some(Self {
            token_url: token_url?.expose().parse().ok()?,
            authorization,
            form: Secret::new(form.finish()),
            client_secret: Secret::new(secret),
            latest: Mutex::default(),
        })
    }

    /// Returns a token for `request`. `refused` is a token that the server has just refused.
    pub async fn token(
        &self,
        request: &Request,
        run: &RunContext,
        refused: Option<&HeaderValue>,
    ) -> Result<Token, HostError> {
        let mut latest = self.latest.lock().await;
        latest.take_if(|fetched| {
            let is_refused = refused.is_some() && fetched.result.as_ref().ok() == refused;
            is_refused || fetched.usable_until <= Instant::now()
        });
        let is_doubted = |fetched: &Fetched| fetched.trusted_until <= Instant::now();
        let may_be_stale = latest.as_ref().is_some_and(is_doubted) && refused.is_none();
        let fetched = match &mut *latest {
            Some(fetched) => fetched,
            empty => {
                let mut fetched = self.fetch(run).await;
                if refused.is_some() {
                    fetched.trusted_until += MIN_REPLACEMENT_INTERVAL;
                }
                empty.insert(fetched)
            }
        };
        match fetched.result.clone() {
            Ok(header) => Ok(Token {
                header,
                may_be_stale,
            }),
            Err(cause) => {
                let cause = format!("the host could not get an OAuth2 token: {cause}");
                Err(request.error(ErrorKind::Unavailable, &cause))
            }
        }
    }

    async fn fetch(&self, run: &RunContext) -> Fetched {
        let began = Instant::now();
        let answer = tokio::time::timeout(TIMEOUT, self.ask_server(run)).await;
        match answer.unwrap_or_else(|_| Err("the token server timed out".to_owned())) {
            Ok((header, lifetime)) => Fetched {
                result: Ok(header),
                usable_until: began + lifetime - RENEWAL_MARGIN.min(lifetime / 2),
                trusted_until: began,
            },
            Err(cause) => Fetched {
                result: Err(cause),
                usable_until: Instant::now() + FAILURE_LIFETIME,
                trusted_until: began,
            },
        }
    }

    /// Returns a new token as a header's value, and its lifetime.
    async fn ask_server(&self, run: &RunContext) -> Result<(HeaderValue, Duration), String> {
        let mut headers = HeaderMap::new();
        let form_type = HeaderValue::from_static("application/x-www-form-urlencoded");
        headers.insert(header::CONTENT_TYPE, form_type);
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        if let Some(authorization) = &self.authorization {
            headers.insert(header::AUTHORIZATION, authorization.clone());
        }
        let request = Request {
            method: Method::POST,
            url: self.token_url.clone(),
            headers,
            body: self.form.expose().to_owned().into(),
            timeout: None,
        };
        // The operator has named this server, so it may be at any address.
        let sent = client::send(&request, Reach::AnyAddress, &run.plugin).await;
        let response = sent.map_err(|error| error.message)?;
        let status = response.status();
        let body = Limited::new(reqwest::Body::from(response), MAX_RESPONSE_BYTES)
            .collect()
            .await;
        let body = body.map_err(|error| format!("the token server's answer is broken: {error}"))?;
        let answer: Json = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();

        let token = answer["access_token"]
            .as_str()
            .filter(|_| status.is_success());
        let header = token.and_then(|token| sensitive_header(format!("Bearer {token}")));
        let Some(header) = header else {
            let error = answer["error"].as_str().unwrap_or("no access_token");
            let error = redact_secrets([self.client_secret.expose()].into_iter(), error);
            let error = text::shorten(&error, 100);
            return Err(format!("the token server answered {status} ({error})"));
        };
        // Some servers write the number as a string.
        let seconds = text::of_json(&answer["expires_in"]).parse::<u32>().ok();
        let lifetime = seconds.map(|seconds| Duration::from_secs(seconds.into()));
        Ok((header, lifetime.unwrap_or(DEFAULT_LIFETIME)))
    }
}

/// Returns the value of a header for HTTP's basic authentication.
pub fn basic_authorization(user: &str, password: &str) -> Option<HeaderValue> {
    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
    sensitive_header(format!("Basic {encoded}"))
}

fn sensitive_header(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
