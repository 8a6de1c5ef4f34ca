//! Single sign-on through OpenID Connect, by the authorization code flow with PKCE.
//!
//! 1. The dashboard asks for a sign-in. It gets the provider's URL and a random secret, which it
//!    keeps in its tab. The `state`, the `nonce` and PKCE's verifier are all hashes of that secret.
//! 2. The provider sends the browser back with a code, and the dashboard posts the code and the
//!    secret.
//! 3. The host exchanges the code for an ID token, verifies that, and maps its claims to a role.
//!
//! The host keeps nothing between the steps, so each can reach another replica. There is no cookie,
//! so another site cannot make a browser act on anyone's behalf.

mod claims;
mod id_token;

use std::{net::IpAddr, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
pub use claims::Person;
use parking_lot::Mutex;
use reqwest::{Client, RequestBuilder, redirect};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use url::{Url, form_urlencoded};

use super::{
    random_secret,
    throttle::{Throttle, Turn},
};
use crate::{
    config::{Oidc, TlsFiles},
    model::text,
    tls::{self, HostName},
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Anyone can ask to sign in, so the provider's description is fetched at most this often.
const KEEP_METADATA: Duration = Duration::from_secs(300);
const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_QUOTED_BYTES: usize = 200;

/// The client side of the configured provider.
#[derive(Default)]
pub struct Provider {
    known: Mutex<Option<Known>>,
    /// Anyone can make the host call the provider, so each address may do that only so often.
    throttle: Throttle,
}

/// A provider that has described itself.
#[derive(Clone)]
struct Known {
    tls: TlsFiles,
    client: Client,
    metadata: Metadata,
    fetched_at: Instant,
}

#[derive(Clone, Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: String,
}

/// One try at signing in, which only the browser's tab and the host know.
pub struct Attempt(pub String);

/// Why a person was not signed in.
#[derive(Debug, thiserror::Error)]
pub enum SignInError {
    #[error("the sign-in provider cannot be used: {0}")]
    Provider(String),
    #[error("the sign-in was refused: {0}")]
    Refused(String),
    #[error("the account {0} has no role here; an admin can add a rule to admin.oidc.roles")]
    NoRole(String),
    #[error("too many sign-ins have come from this address; try again in a few seconds")]
    TooMany,
}

impl Attempt {
    fn derive(&self, purpose: &str) -> String {
        digest(&format!("{purpose} {}", self.0))
    }
}

fn digest(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(text))
}

impl Provider {
    /// Waits until the address may take another step of a sign-in.
    pub async fn take_turn(&self, from: IpAddr) -> Result<(), SignInError> {
        let Turn::After(wait) = self.throttle.take_turn(from) else {
            return Err(SignInError::TooMany);
        };
        tokio::time::sleep(wait).await;
        Ok(())
    }

    /// Begins a sign-in, and returns the URL to send the browser to.
    pub async fn begin(&self, config: &Oidc) -> Result<(Url, Attempt), SignInError> {
        let known = self.discover(config).await?;
        let attempt = Attempt(random_secret().map_err(unusable)?);
        let mut url = Url::parse(&known.metadata.authorization_endpoint).map_err(unusable)?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &config.client_id),
            ("redirect_uri", &config.redirect_uri),
            ("scope", &config.scopes.join(" ")),
            ("state", &attempt.derive("state")),
            ("nonce", &attempt.derive("nonce")),
            ("code_challenge", &digest(&attempt.derive("verifier"))),
            ("code_challenge_method", "S256"),
        ]);
        Ok((url, attempt))
    }

    /// Ends a sign-in with the `code` and the `state` that the browser came back with.
    pub async fn finish(
        &self,
        config: &Oidc,
        attempt: &Attempt,
        code: &str,
        state: &str,
    ) -> Result<Person, SignInError> {
        if state != attempt.derive("state") {
            let cause = "its state is wrong, so it did not begin in this tab";
            return Err(SignInError::Refused(cause.to_owned()));
        }
        let known = self.discover(config).await?;
        let tokens = known.exchange(config, attempt, code).await?;
        // The keys are fetched for each sign-in, so the provider can rotate them at any time.
        let keys = fetch(known.client.get(&known.metadata.jwks_uri)).await?;
        let verified = id_token::verify(&tokens.id_token, &keys, config, &attempt.derive("nonce"));
        let mut claims = verified.map_err(SignInError::Refused)?;
        let added = known.add_user_info(&mut claims, &tokens.access_token).await;
        claims::person(config, &claims, added.err())
    }

    async fn discover(&self, config: &Oidc) -> Result<Known, SignInError> {
        let is_current = |known: &Known| {
            known.metadata.issuer == config.issuer
                && known.tls == config.tls
                && known.fetched_at.elapsed() < KEEP_METADATA
        };
        if let Some(known) = self.known.lock().clone().filter(is_current) {
            return Ok(known);
        }
        let client = Client::builder()
            .tls_backend_preconfigured(
                tls::client_config(&config.tls, HostName::Checked)
                    .map_err(SignInError::Provider)?,
            )
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT)
            .build()
            .map_err(unusable)?;
        let url = format!(
            "{}/.well-known/openid-configuration",
            config.issuer.trim_end_matches('/')
        );
        let metadata: Metadata = fetch(client.get(url)).await?;
        metadata.check(config).map_err(SignInError::Provider)?;
        let known = Known {
            tls: config.tls.clone(),
            client,
            metadata,
            fetched_at: Instant::now(),
        };
        *self.known.lock() = Some(known.clone());
        Ok(known)
    }
}

impl Metadata {
    fn check(&self, config: &Oidc) -> Result<(), String> {
        if self.issuer != config.issuer {
            let issuer = text::shorten(&self.issuer, MAX_QUOTED_BYTES);
            return Err(format!(
                "its issuer is \"{issuer}\", and admin.oidc.issuer is \"{}\"",
                config.issuer
            ));
        }
        let endpoints = [
            &self.authorization_endpoint,
            &self.token_endpoint,
            &self.jwks_uri,
        ];
        for endpoint in endpoints.into_iter().chain(&self.userinfo_endpoint) {
            if !Url::parse(endpoint).is_ok_and(|url| Oidc::is_private(&url)) {
                return Err(format!(
                    "its endpoint {} is not HTTPS",
                    text::shorten(endpoint, MAX_QUOTED_BYTES)
                ));
            }
        }
        Ok(())
    }

    /// The standard's default is HTTP Basic, and some providers take the secret only in the body.
    fn takes_basic_auth(&self) -> bool {
        let methods = self.token_endpoint_auth_methods_supported.as_ref();
        methods.is_none_or(|methods| methods.iter().any(|method| method == "client_secret_basic"))
    }
}

impl Known {
    async fn exchange(
        &self,
        config: &Oidc,
        attempt: &Attempt,
        code: &str,
    ) -> Result<Tokens, SignInError> {
        let verifier = attempt.derive("verifier");
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &config.redirect_uri),
            ("code_verifier", &verifier),
        ];
        let mut request = self.client.post(&self.metadata.token_endpoint);
        let encode =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        match &config.client_secret {
            Some(secret) if self.metadata.takes_basic_auth() => {
                request =
                    request.basic_auth(encode(&config.client_id), Some(encode(secret.expose())));
            }
            Some(secret) => form.extend([
                ("client_id", &*config.client_id),
                ("client_secret", secret.expose()),
            ]),
            None => form.push(("client_id", &config.client_id)),
        }
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(form)
            .finish();
        fetch(
            request
                .header("content-type", "application/x-www-form-urlencoded")
                .body(body),
        )
        .await
    }

    /// Adds the claims that the ID token lacks. Many providers leave names and groups out of it.
    async fn add_user_info(
        &self,
        claims: &mut Value,
        access_token: &str,
    ) -> Result<(), SignInError> {
        let Some(endpoint) = &self.metadata.userinfo_endpoint else {
            return Ok(());
        };
        match (
            fetch(self.client.get(endpoint).bearer_auth(access_token)).await?,
            claims,
        ) {
            (Value::Object(mut more), Value::Object(claims))
                if more.get("sub") == claims.get("sub") =>
            {
                more.append(claims);
                *claims = more;
                Ok(())
            }
            _ => Err(SignInError::Provider(
                "its user info is about someone else".to_owned(),
            )),
        }
    }
}

fn unusable(error: impl std::error::Error) -> SignInError {
    SignInError::Provider(text::causes(&error))
}

/// Sends a request to the provider, and reads its answer as JSON.
async fn fetch<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, SignInError> {
    let mut response = request
        .header("accept", "application/json")
        .send()
        .await
        .map_err(unusable)?;
    let url = response.url().clone();
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unusable)? {
        body.extend(chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err(SignInError::Provider(format!(
                "the answer of {url} is over {}",
                text::size(MAX_ANSWER_BYTES)
            )));
        }
    }
    if response.status().is_success() {
        // The parser's own message could quote a token.
        let not_understood =
            |_| SignInError::Provider(format!("{url} does not answer as OpenID Connect requires"));
        return serde_json::from_slice(&body).map_err(not_understood);
    }
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    let words: Vec<_> = ["error", "error_description"]
        .iter()
        .filter_map(|name| answer[name].as_str())
        .collect();
    let cause = format!(
        "{url} answered {} {}",
        response.status(),
        text::shorten(&words.join(": "), MAX_QUOTED_BYTES)
    );
    let cause = cause.trim_end().to_owned();
    Err(if answer["error"] == "invalid_grant" {
        SignInError::Refused(cause)
    } else {
        SignInError::Provider(cause)
    })
}
