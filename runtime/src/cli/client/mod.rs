//! Calls a running host's API. The requests and replies are the types of [`crate::admin::types`].

mod json;
mod remote;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
pub use json::{cell, entries, items};
pub use remote::Remote;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::output;
use crate::{admin::types::ErrorReply, config::Secret, model::text};

/// A client for one host. Each method takes a path as its segments after `/api`.
pub struct Client {
    http: reqwest::Client,
    url: Url,
    /// There may be no token, because the health route can be open to everyone.
    token: Option<Credential>,
    wants_json: bool,
}

/// A token, and where it came from.
struct Credential {
    secret: Secret,
    /// The words that tell the user which token the host refused.
    source: String,
}

/// A successful reply.
pub struct Reply<T> {
    /// The JSON as the host sent it. `--json` prints this, so a newer host's fields are not lost.
    pub json: String,
    pub body: T,
}

impl Client {
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Reply<T>> {
        self.send(self.request(Method::GET, path)?).await
    }

    /// Sends a GET with a query string, which leaves out the fields that are `None`.
    pub async fn get_with_query<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<Reply<T>> {
        let request = self.request(Method::GET, path)?.query(query);
        self.send(request).await
    }

    /// Sends a GET whose query string has the fields of `selection` and `query`, and a parameter
    /// for each label.
    pub async fn get_with_selection<T: DeserializeOwned>(
        &self,
        path: &[&str],
        selection: &impl Serialize,
        labels: impl IntoIterator<Item = (String, String)>,
        query: &impl Serialize,
    ) -> Result<Reply<T>> {
        let parameter = |(name, value)| (format!("label.{name}"), value);
        let labels: Vec<_> = labels.into_iter().map(parameter).collect();
        let request = self.request(Method::GET, path)?;
        self.send(request.query(selection).query(&labels).query(query))
            .await
    }

    /// Returns a reply's bytes, whatever they are.
    pub async fn download(&self, path: &[&str]) -> Result<Bytes> {
        let _spinner = output::progress(None, "waiting for the host");
        let response = self
            .successful_response(self.request(Method::GET, path)?)
            .await?;
        Ok(response.bytes().await?)
    }

    pub fn wants_json(&self) -> bool {
        self.wants_json
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<Reply<T>> {
        self.send_json(Method::POST, path, body).await
    }

    pub async fn delete<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<Reply<T>> {
        self.send_json(Method::DELETE, path, body).await
    }

    /// Posts a plugin's WebAssembly.
    pub async fn upload<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
        wasm: Vec<u8>,
    ) -> Result<Reply<T>> {
        let _spinner = output::progress(None, "uploading and compiling");
        let request = self
            .request(Method::POST, path)?
            .query(query)
            .header("content-type", "application/wasm")
            .body(wasm);
        self.send(request).await
    }

    /// With `--json`, prints the reply as it came. Otherwise `print_text` prints it.
    pub fn print<T>(
        &self,
        reply: &Reply<T>,
        print_text: impl FnOnce(&T) -> Result<()>,
    ) -> Result<()> {
        if self.wants_json {
            return output::line(text::printable_json(&reply.json));
        }
        print_text(&reply.body)
    }

    fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("the URL must start with http:// or https://"))?
            .pop_if_empty()
            .push("api")
            .extend(path);
        let mut request = self.http.request(method, url);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.secret.expose());
        }
        Ok(request)
    }

    async fn send_json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<Reply<T>> {
        let spinner = output::progress(None, "waiting for the host");
        let reply = self.send(self.request(method, path)?.json(body)).await;
        spinner.finish_and_clear();
        reply
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<Reply<T>> {
        let response = self.successful_response(request).await?;
        let status = response.status();
        let json = response.text().await?;
        let body = serde_json::from_str(&json).with_context(|| self.not_wharfage(status))?;
        Ok(Reply { json, body })
    }

    fn not_wharfage(&self, status: StatusCode) -> String {
        let origin = self.url.origin().ascii_serialization();
        format!("{origin} answered {status}, and not as Wharfage does")
    }

    /// Sends a request, and turns any reply but a success into an error.
    async fn successful_response(&self, request: RequestBuilder) -> Result<Response> {
        let origin = self.url.origin().ascii_serialization();
        let response = request.send().await.map_err(|error| {
            let error = anyhow::Error::from(error.without_url());
            let cause = error.root_cause();
            if cause.to_string().to_lowercase().contains("expired") {
                return anyhow!(
                    "the certificate of {origin} has expired; renew the files of admin.tls"
                );
            }
            if cause.to_string().contains("certificate") {
                return anyhow!(
                    "the certificate of {origin} is not trusted: {cause}; see --ca-file"
                );
            }
            anyhow!("cannot reach the host at {origin}: {cause}; is `wharfage run` up?")
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let json = response.text().await?;
        // An answer that is not JSON comes from another server, whatever its status.
        serde_json::from_str::<&RawValue>(&json).with_context(|| self.not_wharfage(status))?;
        if status == StatusCode::UNAUTHORIZED {
            return Err(self.explain_unauthorized(&origin));
        }
        match serde_json::from_str::<ErrorReply>(&json) {
            Ok(error) => bail!("{}", error.message),
            Err(_) => bail!("{}", status.as_str()),
        }
    }

    fn explain_unauthorized(&self, origin: &str) -> anyhow::Error {
        match &self.token {
            Some(token) => anyhow!(
                "the token is wrong: it is {}. {origin} does not \
                 know it, or it has been revoked or \
                 has expired",
                token.source
            ),
            None => anyhow!(
                "{origin} needs a token: give --token, or name its configuration with --config"
            ),
        }
    }
}

/// Prints a reply's message, with nothing in it that a terminal would act on.
pub fn print_message(message: &str) -> Result<()> {
    output::line(text::printable(message))
}

/// Prints a reply's warning on standard error, if the reply has one.
pub fn print_warning(warning: Option<&str>) {
    if let Some(warning) = warning {
        eprintln!("warning: {}", text::printable(warning));
    }
}

/// Formats a reply's optional field for a table. A field that is absent is an empty cell.
pub fn optional_cell(field: Option<impl ToString>) -> String {
    field.map(|value| value.to_string()).unwrap_or_default()
}
