//! `[admin]`: where the API listens, and who may call it.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
};

use super::{Problem, Secret, item::Item, section::Section};

const SHORTEST_SAFE: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Admin {
    pub listen: SocketAddr,
    /// Otherwise `listen` is the default.
    pub states_listen: bool,
    public_url: Option<String>,
    pub tokens: Vec<Token>,
    /// Whether health and metrics need no token.
    pub open_status: bool,
    /// Holds the one admin token, if `tokens` is empty.
    pub token_file: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub name: String,
    pub secret: Secret,
    pub role: Role,
    /// Set for the role `partner`, and for no other.
    pub partner: Option<String>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    serde::Serialize,
    utoipa::ToSchema,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Admin,
    /// May read everything, and change nothing.
    Viewer,
    /// May see and redrive its own letters, and release its own plugins.
    Partner,
}

impl Admin {
    pub(super) fn read(section: &Section) -> Self {
        let listen = section
            .overridden("listen", "WHARFAGE_LISTEN")
            .and_then(|item| {
                item.parse("is not an address", |text| {
                    let address = text
                        .to_socket_addrs()
                        .ok()
                        .and_then(|mut found| found.next());
                    address.ok_or_else(|| {
                        "write an address and port, such as \"127.0.0.1:4100\"".to_owned()
                    })
                })
            });
        let mut tokens = Vec::new();
        for item in section
            .get("tokens")
            .map(|item| item.list())
            .unwrap_or_default()
        {
            let token = token(&item, &tokens);
            let is_exposed = listen.is_some_and(|address| !address.ip().is_loopback());
            if let Some(short) = token
                .as_ref()
                .filter(|token| is_exposed && token.secret.expose().len() < SHORTEST_SAFE)
            {
                let message = format!(
                    "the token \"{}\" is short enough to guess, and other machines can try",
                    short.name
                );
                section.reader().report(
                    Problem::warning(item.place.clone(), message)
                        .hint("use `openssl rand -hex 24`"),
                );
            }
            tokens.extend(token);
        }
        Self {
            listen: listen.unwrap_or(SocketAddr::from((Ipv4Addr::LOCALHOST, 4100))),
            states_listen: listen.is_some(),
            public_url: section
                .read("public_url", |item| item.url(&["https", "http"]))
                .map(|url| url.expose().trim_end_matches('/').to_owned()),
            open_status: section
                .read("open_status", Item::flag)
                .unwrap_or_else(|| tokens.iter().all(|token| token.role != Role::Partner)),
            tokens,
            token_file: section
                .read("token_file", Item::path)
                .unwrap_or_else(|| section.reader().folder.join("state/admin.token")),
        }
    }

    /// The API's address from this machine.
    pub fn local_url(&self) -> String {
        let ip = Some(self.listen.ip())
            .filter(|ip| !ip.is_unspecified())
            .unwrap_or(IpAddr::from(Ipv4Addr::LOCALHOST));
        format!("http://{}", SocketAddr::new(ip, self.listen.port()))
    }

    /// Its address for links.
    pub fn url(&self) -> String {
        self.public_url.clone().unwrap_or_else(|| self.local_url())
    }
}

fn token(item: &Item, earlier: &[Token]) -> Option<Token> {
    let section = item.section();
    let name = section
        .require("name", "\"ops\"")
        .and_then(|item| item.word());
    let secret = section
        .require("token", "\"${ADMIN_TOKEN}\"")
        .and_then(|item| match item.word()?.trim() {
            secret if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) => {
                item.refuse(
                    "cannot be sent in a header",
                    "use printable ASCII with no spaces",
                )
            }
            secret if earlier.iter().any(|token| token.secret.expose() == secret) => item.refuse(
                "is the same as an earlier one",
                "each name needs a token of its own",
            ),
            secret => Some(Secret::new(secret.to_owned())),
        });
    let role = section
        .require("role", "\"admin\", \"viewer\" or \"partner\"")
        .and_then(|item| item.choice());
    let partner = match role {
        Some(Role::Partner) => Some(section.require("partner", "\"ACME\"")?.word()?),
        _ => section.read("partner", |item| {
            role.and_then(|_| {
                item.refuse(
                    "would not limit this token",
                    "set role = \"partner\", or leave the key out",
                )
            })
        }),
    };
    Some(Token {
        name: name?,
        secret: secret?,
        role: role?,
        partner,
    })
}
