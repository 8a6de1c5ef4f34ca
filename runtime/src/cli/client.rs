//! Calling a running host's API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Method, StatusCode, Url};
use serde_json::{Value, value::RawValue};

use super::{Common, output, selection::Selection};
use crate::{
    admin,
    config::{Draft, Role, Secret},
    model::text,
};

#[derive(clap::Args)]
pub struct Remote {
    /// The host's API. By default, admin.listen of the configuration
    #[arg(long, global = true, env = "WHARFAGE_URL", value_parser = api_url)]
    url: Option<Url>,
    /// By default, the configuration's first admin token, or its token file
    #[arg(long, global = true, env = "WHARFAGE_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

pub struct Client {
    http: reqwest::Client,
    url: Url,
    /// With where it came from. Health may need none.
    token: Option<(Secret, String)>,
    wants_json: bool,
}

/// A reply as it came, and parsed.
pub struct Answer {
    pub text: String,
    pub json: Value,
}

fn api_url(text: &str) -> Result<Url, &'static str> {
    let url = text
        .parse()
        .ok()
        .filter(|url: &Url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("write it as http://127.0.0.1:4100")
}

/// The API's address, and a token. A host goes on with its last good configuration, so other errors do not matter here,
/// unless they may be why the file has no address: the default could be another host's.
fn configured(
    common: &Common,
    url: Option<Url>,
    given: Option<(Secret, String)>,
) -> Result<(Url, (Secret, String))> {
    const FLAGS: &str = "with --url and --token, this command needs no configuration";
    let Draft { config, report } =
        Draft::load(common.file()).map_err(|report| report.noting(FLAGS))?;
    let admin = &config.admin;
    let first = admin.tokens.first().filter(|_| !report.has_errors());
    let listed = admin
        .tokens
        .iter()
        .find(|token| token.role == Role::Admin)
        .or(first);
    let listed = listed.map(|token| {
        (
            token.secret.clone(),
            format!("\"{}\" of {}", token.name, common.file().display()),
        )
    });
    let in_file = || {
        Ok((
            admin::read_token_file(&admin.token_file)?,
            format!("the one in {}", admin.token_file.display()),
        ))
    };
    let token: Result<_> = given.or(listed).map_or_else(in_file, Ok);
    match report.errors() {
        Some(_) if token.is_err() || (url.is_none() && !admin.states_listen) => {
            return Err(report.noting(FLAGS).into());
        }
        Some(errors) => eprintln!("warning: the configuration has errors: {errors}"),
        None => {}
    }
    Ok((
        url.map_or_else(|| admin.local_url().parse(), Ok)?,
        token.context("no token: start the host once, or give --token")?,
    ))
}

impl Remote {
    pub fn connect(self, common: &Common) -> Result<Client> {
        let given = self.token.map(|token| {
            (
                Secret::new(token),
                "that of --token or WHARFAGE_TOKEN".to_owned(),
            )
        });
        let (url, token) = match self.url {
            Some(url)
                if given.is_some() || (common.config.is_none() && !common.file().exists()) =>
            {
                (url, given)
            }
            url => configured(common, url, given).map(|(url, token)| (url, Some(token)))?,
        };
        let mut http = reqwest::Client::builder().connect_timeout(Duration::from_secs(10));
        if url.scheme() == "http" {
            // A proxy would see the token, and a machine with no certificates needs none here.
            http = http.no_proxy().tls_certs_only([]);
        }
        Ok(Client {
            http: http.build()?,
            url,
            token,
            wants_json: common.json,
        })
    }
}

impl Client {
    pub async fn get(&self, path: &[&str], query: &[(&str, Option<String>)]) -> Result<Answer> {
        self.send(self.request(Method::GET, path)?.query(query))
            .await
    }

    pub async fn get_chosen(
        &self,
        path: &[&str],
        chosen: &Selection,
        query: &[(&str, Option<String>)],
    ) -> Result<Answer> {
        self.send(self.request(Method::GET, path)?.query(chosen).query(query))
            .await
    }

    pub async fn upload(&self, path: &[&str], bytes: Vec<u8>) -> Result<Answer> {
        let _spinner = output::progress(None, "uploading and compiling");
        self.send(
            self.request(Method::POST, path)?
                .header("content-type", "application/wasm")
                .body(bytes),
        )
        .await
    }

    /// Posts, and prints the reply's message.
    pub async fn tell(&self, path: &[&str], body: &Value) -> Result<()> {
        self.print(&self.change(Method::POST, path, body).await?, message)
    }

    pub async fn change(
        &self,
        method: Method,
        path: &[&str],
        body: &impl serde::Serialize,
    ) -> Result<Answer> {
        let spinner = output::progress(None, "waiting for the host");
        let answer = self.send(self.request(method, path)?.json(body)).await;
        spinner.finish_and_clear();
        answer
    }

    /// Prints the reply as it came with --json, and otherwise as `for_people` has it.
    pub fn print(
        &self,
        answer: &Answer,
        for_people: impl FnOnce(&Value) -> Result<()>,
    ) -> Result<()> {
        if self.wants_json {
            return output::line(text::printable_json(&answer.text));
        }
        if let Some(warning) = answer.json["warning"].as_str() {
            eprintln!("warning: {}", text::printable(warning));
        }
        for_people(&answer.json)
    }

    fn request(&self, method: Method, path: &[&str]) -> Result<reqwest::RequestBuilder> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("the URL must start with http:// or https://"))?
            .pop_if_empty()
            .push("api")
            .extend(path);
        let request = self.http.request(method, url);
        Ok(self.token.iter().fold(request, |request, (token, _)| {
            request.bearer_auth(token.expose())
        }))
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Result<Answer> {
        let origin = self.url.origin().ascii_serialization();
        let response = request.send().await.map_err(|error| {
            let cause = anyhow::Error::from(error.without_url())
                .root_cause()
                .to_string();
            anyhow!("cannot reach the host at {origin}: {cause}; is `wharfage run` up?")
        })?;
        let (status, text) = (response.status(), response.text().await?);
        let json = lenient(&text, 0)
            .with_context(|| format!("{origin} answered {status}, and not as Wharfage does"))?;
        match &self.token {
            _ if status.is_success() => Ok(Answer { text, json }),
            _ if status != StatusCode::UNAUTHORIZED => {
                bail!("{}", json["message"].as_str().unwrap_or(status.as_str()))
            }
            Some((_, source)) => {
                bail!(
                    "the token is wrong: it is {source}, and {origin} reads its own only as it starts"
                )
            }
            None => bail!(
                "{origin} needs a token: give --token, or name its configuration with --config"
            ),
        }
    }
}

/// A letter's body can be valid JSON that a `Value` cannot hold, such as `1e999`. That must not hide
/// the rest of a list, so what does not parse becomes text.
fn lenient(json: &str, depth: u8) -> Result<Value> {
    let raw: &RawValue = serde_json::from_str(json)?;
    let inner = |part: &RawValue| lenient(part.get(), depth + 1);
    serde_json::from_str(json).or_else(|_| match raw.get().as_bytes().first() {
        Some(b'{')
            if depth < 3
                && let Ok(parts) =
                    serde_json::from_str::<std::collections::BTreeMap<String, &RawValue>>(json) =>
        {
            parts
                .into_iter()
                .map(|(name, part)| Ok((name, inner(part)?)))
                .collect()
        }
        Some(b'[') if depth < 3 => serde_json::from_str::<Vec<&RawValue>>(json)?
            .into_iter()
            .map(inner)
            .collect(),
        _ => Ok(json.into()),
    })
}

pub fn message(reply: &Value) -> Result<()> {
    output::line(text::printable(&cell(&reply["message"])))
}

/// A value for a table's cell. Null is empty.
pub fn cell(value: &Value) -> String {
    if value.is_null() {
        String::new()
    } else {
        text::of_json(value)
    }
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
