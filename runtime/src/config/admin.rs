//! `[admin]`: where the API listens, and who may call it.

use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
};

use strum::VariantNames;

use super::{
    Oidc, Problem, Secret, ServerCertificate, Span, certificate,
    item::Item,
    key::{Key, Kind, Variable},
    oidc,
    section::Section,
};

/// A shorter token causes a warning if other machines can reach the API.
const MIN_SAFE_TOKEN_LENGTH: usize = 16;

pub(super) const KEYS: &[Key] = &[
    Key::new("listen", Kind::Text)
        .default("127.0.0.1:4100")
        .variable(Variable::Value("WHARFAGE_LISTEN"))
        .description("The HTTP address of the API, the dashboard, health and metrics."),
    TOKENS,
    Key::new("open_status", Kind::Flag)
        .default_note("`true`, unless a partner has a token or can sign in")
        .description(
            "Whether anyone may read health and metrics. If not, they need an admin's or a \
             viewer's token.",
        ),
    Key::new("token_file", Kind::Path)
        .default("state/admin.token")
        .description(
            "If the main file has no `tokens`, this file holds an admin's token. The host writes a \
             random token to it if it is missing.",
        ),
    Key::new("public_url", Kind::Text)
        .default_note("made from `listen`")
        .description("The dashboard's address, for the links in alerts and for single sign-on."),
    Key::new("tls", Kind::Table(certificate::KEYS)).description("Serves HTTPS in place of HTTP."),
    Key::new("oidc", Kind::Table(oidc::KEYS))
        .description("Lets people sign in to the dashboard through an OpenID Connect provider."),
];

pub(super) const TOKENS: Key = Key::new("tokens", Kind::List(&Kind::Table(TOKEN_KEYS)))
    .description("The tokens that may use the API and the dashboard.");

const TOKEN_KEYS: &[Key] = &[
    Key::new("name", Kind::Text)
        .required("\"ops\"")
        .description("The name that the audit log shows for this token."),
    Key::new("token", Kind::Text)
        .required("\"${ADMIN_TOKEN}\"")
        .description("The secret that a caller sends."),
    Key::new("role", Kind::Choice(Role::VARIANTS))
        .required("\"admin\", \"viewer\" or \"partner\"")
        .description(
            "An admin may do everything, and a viewer may only read. A partner may use only its \
             own dead letters and plugins.",
        ),
    Key::new("partner", Kind::Text)
        .default_note("required for a partner")
        .description("The partner that the token belongs to. The other roles cannot have this."),
];

/// The settings of the API and the dashboard. [`KEYS`] describes the fields.
#[derive(Clone, Debug)]
pub struct Admin {
    pub listen: SocketAddr,
    /// Whether the user set `listen`. If not, it has its default.
    pub is_listen_set: bool,
    public_url: Option<String>,
    /// The main file's tokens, and then those of the included files.
    pub tokens: Vec<Token>,
    /// With `None`, it depends on whether any partner has access.
    pub open_status: Option<bool>,
    /// This is `None` if the main file has tokens.
    pub token_file: Option<PathBuf>,
    pub tls: Option<ServerCertificate>,
    /// Whether the user set `tls`. Even if its files have an error, a token must then not be sent
    /// in the clear.
    is_tls_set: bool,
    pub oidc: Option<Oidc>,
}

/// A credential for the API.
#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub name: String,
    pub secret: Secret,
    pub role: Role,
    /// This is set for the role `partner`, and for no other role.
    pub partner: Option<String>,
}

/// What the holder of a token may do.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    serde::Serialize,
    serde::Deserialize,
    utoipa::ToSchema,
    clap::ValueEnum,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Admin,
    /// A viewer may read everything, and change nothing.
    Viewer,
    /// A partner may see and redrive its own letters, and release its own plugins.
    Partner,
}

impl Admin {
    pub(super) fn read(section: &Section) -> Self {
        let listen = section.read("listen", read_address);
        let is_exposed = listen.is_some_and(|address| !address.ip().is_loopback());
        let tokens = read_tokens(section, is_exposed);
        let public_url = section.read("public_url", read_public_url);
        let token_file = section.read_or_default("token_file", Item::path);
        Self {
            listen: listen.unwrap_or_else(|| section.read_default("listen", read_address)),
            is_listen_set: listen.is_some(),
            token_file: tokens.is_empty().then_some(token_file),
            tokens,
            open_status: section.read("open_status", Item::flag),
            tls: section.read("tls", ServerCertificate::read),
            is_tls_set: section.get("tls").is_some(),
            oidc: section.read("oidc", |item| Oidc::read(item, public_url.as_deref())),
            public_url,
        }
    }

    /// Returns whether other machines can reach the API.
    pub(super) fn is_exposed(&self) -> bool {
        !self.listen.ip().is_loopback()
    }

    /// Returns whether the configuration gives any partner a token, or a way to sign in.
    pub fn has_partners(&self) -> bool {
        let rules = self.oidc.iter().flat_map(|oidc| &oidc.roles);
        let mut roles = self
            .tokens
            .iter()
            .map(|token| token.role)
            .chain(rules.map(|rule| rule.role));
        roles.any(|role| role == Role::Partner)
    }

    /// Returns the URL at which this machine reaches the API.
    pub fn local_url(&self) -> String {
        let mut ip = self.listen.ip();
        if ip.is_unspecified() {
            ip = Ipv4Addr::LOCALHOST.into();
        }
        let scheme = if self.is_tls_set { "https" } else { "http" };
        format!("{scheme}://{}", SocketAddr::new(ip, self.listen.port()))
    }

    /// Returns the URL to use in links to the dashboard.
    pub fn url(&self) -> String {
        self.public_url.clone().unwrap_or_else(|| self.local_url())
    }
}

impl Token {
    /// Returns whether the secret is short enough that someone could find it by trying.
    pub fn is_guessable(&self) -> bool {
        self.secret.expose().len() < MIN_SAFE_TOKEN_LENGTH
    }
}

/// Health and metrics name every partner, so they close when the first partner gets access. That
/// would stop a scraper which has no token.
pub(super) fn warn_of_closed_status(admin: &Admin) -> Option<Problem> {
    let message = "a partner has access, so /metrics and /api/health now need a token";
    let hint = "give the scraper a viewer's token and set \
         admin.open_status = false, or keep them open with true";
    let closes = admin.open_status.is_none() && admin.has_partners();
    closes.then(|| Problem::warning(Span::File, message).hint(hint))
}

fn read_address(item: &Item) -> Option<SocketAddr> {
    item.parse("is not an address", |text| {
        if let Ok(mut addresses) = text.to_socket_addrs()
            && let Some(address) = addresses.next()
        {
            return Ok(address);
        }
        Err("write an address and port, such as \"127.0.0.1:4100\"".to_owned())
    })
}

fn read_public_url(item: &Item) -> Option<String> {
    let url = item.url(&["https", "http"])?;
    Some(url.expose().trim_end_matches('/').to_owned())
}

/// `is_exposed` says whether other machines can reach the API.
pub(super) fn read_tokens(section: &Section, is_exposed: bool) -> Vec<Token> {
    let mut tokens = Vec::new();
    for item in section.list("tokens") {
        let Some(token) = read_token(&item, &tokens) else {
            continue;
        };
        item.set_name(&token.name);
        if is_exposed && token.is_guessable() {
            let message = format!(
                "the token \"{}\" is short enough to guess, and other machines can try",
                token.name
            );
            let problem =
                Problem::warning(item.span.clone(), message).hint("use `openssl rand -hex 24`");
            section.reader().report(problem);
        }
        tokens.push(token);
    }
    tokens
}

fn read_token(item: &Item, earlier: &[Token]) -> Option<Token> {
    let section = item.section();
    let name = section.read("name", Item::non_empty_text);
    let secret = section.read("token", |item| read_secret(item, earlier));
    let role: Option<Role> = section.read("role", Item::choice);
    let partner = if role == Some(Role::Partner) {
        Some(section.require("partner", "\"ACME\"")?.non_empty_text()?)
    } else {
        // If the role is missing or wrong, the user may well have meant a partner's token.
        if let Some(partner) = section.get("partner")
            && role.is_some()
        {
            let hint = "set role = \"partner\", or leave the key out";
            partner.refuse::<()>("would not limit this token", hint);
        }
        None
    };
    Some(Token {
        name: name?,
        secret: secret?,
        role: role?,
        partner,
    })
}

fn read_secret(item: &Item, earlier: &[Token]) -> Option<Secret> {
    let written = item.non_empty_text()?;
    let secret = written.trim();
    if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
        return item.refuse(
            "cannot be sent in a header",
            "use printable ASCII with no spaces",
        );
    }
    if earlier.iter().any(|token| token.secret.expose() == secret) {
        return item.refuse(
            "is the same as an earlier one",
            "each name needs a token of its own",
        );
    }
    Some(Secret::new(secret.to_owned()))
}
