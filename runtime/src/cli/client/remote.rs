//! Finds a running host's address and a token for it, in the flags or in the configuration.

use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::Url;

use super::{Client, Credential};
use crate::{
    admin,
    cli::GlobalArgs,
    config::{Admin, Draft, Role, Secret, Token},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const FLAGS_HINT: &str = "with --url and --token, this command needs no configuration";

/// The flags that say which host to call.
#[derive(clap::Args)]
pub struct Remote {
    /// The host's API. By default, admin.listen of the configuration
    #[arg(long, global = true, env = "WHARFAGE_URL", value_parser = parse_api_url)]
    url: Option<Url>,
    /// By default, the configuration's first admin token, or its token file
    #[arg(long, global = true, env = "WHARFAGE_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

fn parse_api_url(text: &str) -> Result<Url, &'static str> {
    match text.parse::<Url>() {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err("write it as http://127.0.0.1:4100"),
    }
}

impl Remote {
    /// Builds a client. The configuration supplies whatever the flags leave out.
    pub fn connect(self, global: &GlobalArgs) -> Result<Client> {
        let flag_token = self.token.map(|token| Credential {
            secret: Secret::new(token),
            source: "that of --token or WHARFAGE_TOKEN".to_owned(),
        });
        let has_no_config = global.config.is_none() && !global.file().exists();
        let (url, token) = match self.url {
            Some(url) if flag_token.is_some() || has_no_config => (url, flag_token),
            flag_url => {
                let (url, token) = complete_from_config(global, flag_url, flag_token)?;
                (url, Some(token))
            }
        };

        let mut http = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT);
        if url.scheme() == "http" {
            // A proxy would see the token. Loading no certificates lets this work on a machine that
            // has none.
            http = http.no_proxy().tls_certs_only([]);
        }
        Ok(Client {
            http: http.build()?,
            url,
            token,
            wants_json: global.json,
        })
    }
}

/// Takes the address and the token from the configuration, unless the flags give them.
///
/// A host keeps running on its last good configuration, so errors in the file are usually only a
/// warning. They are fatal if they may be why there is no token or no address, because the default
/// address could be another host's.
fn complete_from_config(
    global: &GlobalArgs,
    flag_url: Option<Url>,
    flag_token: Option<Credential>,
) -> Result<(Url, Credential)> {
    let Draft { config, report } =
        Draft::load(global.file()).map_err(|report| report.with_alternative(FLAGS_HINT))?;
    let settings = &config.admin;
    let token = if let Some(token) = flag_token {
        Ok(token)
    } else if let Some(token) = choose_token(settings, report.has_errors()) {
        Ok(Credential {
            secret: token.secret.clone(),
            source: format!("\"{}\" of {}", token.name, global.file().display()),
        })
    } else {
        token_from_file(settings)
    };

    let lacks_address = flag_url.is_none() && !settings.is_listen_set;
    match report.errors() {
        Some(_) if token.is_err() || lacks_address => {
            return Err(report.with_alternative(FLAGS_HINT).into());
        }
        Some(errors) => eprintln!("warning: the configuration has errors: {errors}"),
        None => {}
    }
    let url = match flag_url {
        Some(url) => url,
        None => settings.local_url().parse()?,
    };
    let token = token.context("no token: start the host once, or give --token")?;
    Ok((url, token))
}

/// Chooses the first admin token. If there is none, the first token of any role will do, unless an
/// error in the configuration may have hidden the admin's.
fn choose_token(settings: &Admin, config_has_errors: bool) -> Option<&Token> {
    let tokens = &settings.tokens;
    let admin_token = tokens.iter().find(|token| token.role == Role::Admin);
    if config_has_errors {
        return admin_token;
    }
    admin_token.or(tokens.first())
}

fn token_from_file(settings: &Admin) -> Result<Credential> {
    Ok(Credential {
        secret: admin::read_token_file(&settings.token_file)?,
        source: format!("the one in {}", settings.token_file.display()),
    })
}
