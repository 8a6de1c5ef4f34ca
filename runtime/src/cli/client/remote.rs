//! Finds a running host's address and a token for it, in the flags or in the configuration.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use reqwest::Url;

use super::{Client, Credential};
use crate::{
    access::read_token_file,
    cli::GlobalArgs,
    config::{Admin, Draft, Role, Secret, TlsFiles, Token},
    model::text,
    tls::{self, HostName},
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
    /// A PEM file of certificates to trust for an https:// host, in addition to the system's
    #[arg(long, global = true, env = "WHARFAGE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

/// The host to call.
struct Target {
    url: Url,
    token: Option<Credential>,
    /// The certificate of `admin.tls`, if the configuration was read.
    own_certificate: Option<String>,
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
            source: "the one in --token or WHARFAGE_TOKEN".to_owned(),
        });
        let has_no_config = global.config.is_none() && !global.file().exists();
        let Target {
            url,
            token,
            own_certificate,
        } = match self.url {
            Some(url) if flag_token.is_some() || has_no_config => Target {
                url,
                token: flag_token,
                own_certificate: None,
            },
            flag_url => complete_from_config(global, flag_url, flag_token)?,
        };

        let mut http = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT);
        if url.scheme() == "http" {
            // A proxy would see the token. Loading no certificates lets this work on a machine that
            // has none.
            http = http.no_proxy().tls_certs_only([]);
        } else if let Some(file) = &self.ca_file {
            let pem = read_pem(file)
                .with_context(|| format!("cannot use {} (--ca-file)", file.display()))?;
            http = http.tls_backend_preconfigured(trusting(pem, HostName::Checked)?);
        } else if let Some(chain) = own_certificate {
            // The configuration gives an address, and the certificate is for the host's public
            // name.
            http = http
                .no_proxy()
                .tls_backend_preconfigured(trusting(chain, HostName::IgnoredForNamedCa)?);
        }
        Ok(Client {
            http: http.build()?,
            url,
            token,
            wants_json: global.json,
        })
    }
}

fn read_pem(file: &Path) -> Result<String> {
    let pem = text::decode_file(&std::fs::read(file)?)
        .map_err(anyhow::Error::msg)?
        .into_owned();
    anyhow::ensure!(
        pem.contains("CERTIFICATE-----"),
        "it has no certificate in PEM"
    );
    Ok(pem)
}

fn trusting(pem: String, host_name: HostName) -> Result<rustls::ClientConfig> {
    let files = TlsFiles {
        ca: Some(pem),
        identity: None,
    };
    tls::client_config(&files, host_name).map_err(anyhow::Error::msg)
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
) -> Result<Target> {
    let Draft { config, report, .. } =
        Draft::load(&global.location()).map_err(|report| report.with_alternative(FLAGS_HINT))?;
    let settings = &config.admin;
    let token = if let Some(token) = flag_token {
        Ok(token)
    } else if let Some(file) = &settings.token_file {
        token_from_file(file)
    } else if let Some(token) = choose_token(settings, report.has_errors()) {
        Ok(Credential {
            secret: token.secret.clone(),
            source: format!("\"{}\" of {}", token.name, global.file().display()),
        })
    } else {
        Err(anyhow::anyhow!("the configuration has no admin token"))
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
    // A server's chain can end in a public authority, which vouches for others too. So only its own
    // certificate, which comes first, is trusted.
    let chain = settings.tls.as_ref().map(|tls| tls.chain.as_str());
    let own_certificate =
        chain.and_then(|chain| chain.split_inclusive("-----END CERTIFICATE-----").next());
    Ok(Target {
        url,
        token: Some(token),
        own_certificate: own_certificate.map(str::to_owned),
    })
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

fn token_from_file(file: &Path) -> Result<Credential> {
    Ok(Credential {
        secret: read_token_file(file)?,
        source: format!("the one in {}", file.display()),
    })
}
