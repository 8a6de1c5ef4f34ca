//! `[admin.oidc]`: single sign-on, and the roles that people get from their claims.

use std::time::Duration;

use strum::VariantNames;
use url::{Host, Url};

use super::{
    Role, Secret, TlsFiles,
    item::Item,
    key::{Key, Kind},
    tls,
};
use crate::model::fingerprint;

pub(super) const KEYS: &[Key] = &[
    Key::new("issuer", Kind::Text)
        .required("\"https://login.example.com\"")
        .description("The provider's issuer URL, exactly as the provider writes it."),
    Key::new("client_id", Kind::Text)
        .required("\"wharfage\"")
        .description("The id under which the provider knows the dashboard."),
    Key::new("client_secret", Kind::Text)
        .description("The client's secret. A public client has none."),
    Key::new("scopes", Kind::List(&Kind::Text))
        .default_list(&["openid", "profile", "email"])
        .description(
            "The scopes to ask for. Some providers send \
             groups only for a scope of their own.",
        ),
    Key::new("name_from", Kind::List(&Kind::Text))
        .default_list(&["email", "preferred_username", "name"])
        .description(
            "The first of these claims that a person has is their \
             name in the audit log. With none, `sub` is.",
        ),
    Key::new("session", Kind::Duration)
        .default("8h")
        .description("How long a sign-in lasts."),
    Key::new("roles", Kind::List(&Kind::Table(ROLE_KEYS)))
        .required("[{ claim = \"groups\", value = \"ops\", role = \"admin\" }]")
        .description(
            "The first rule that a person matches gives \
             their role. Anyone else is refused.",
        ),
    tls::CA_FILE,
];

const ROLE_KEYS: &[Key] = &[
    Key::new("claim", Kind::Text)
        .required("\"groups\"")
        .description(
            "A claim's name, or a JSON pointer such as `/realm_access/roles`. `email` counts only \
             if `email_verified` is true.",
        ),
    Key::new("value", Kind::Text)
        .default_note("required, unless the claim names the partner")
        .description("The claim must be this text, or a list that has it."),
    Key::new("role", Kind::Choice(Role::VARIANTS))
        .required("\"admin\", \"viewer\" or \"partner\"")
        .description("The role that the person gets."),
    Key::new("partner", Kind::Text)
        .default_note("the claim's value, if there is no `value`")
        .description("The partner that the person acts for. The other roles cannot have this."),
];

/// The settings of single sign-on. [`KEYS`] describes the fields.
#[derive(Clone, Debug)]
pub struct Oidc {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    pub scopes: Vec<String>,
    pub name_from: Vec<String>,
    pub session: Duration,
    pub roles: Vec<RoleRule>,
    pub tls: TlsFiles,
    /// Where the provider sends the browser back to, which is the dashboard's page.
    pub redirect_uri: String,
}

/// A claim that gives a role.
#[derive(Clone, Debug)]
pub struct RoleRule {
    /// A hash of the rule and the provider. A sign-in lasts only as long as the rule that allowed
    /// it.
    pub id: String,
    pub claim: String,
    /// With `None`, the role is `partner`, and the claim's value is the partner's name.
    pub value: Option<String>,
    pub role: Role,
    pub partner: Option<String>,
}

impl Oidc {
    pub(super) fn read(item: &Item, public_url: Option<&str>) -> Option<Self> {
        let section = item.section();
        let issuer = section.read("issuer", read_issuer);
        let client_id = section.read("client_id", Item::non_empty_text);
        let client_secret = section.read("client_secret", Item::non_empty_text);
        let texts = |item: &Item| Some(item.list_of(Item::non_empty_text));
        let mut scopes = section.read_or_default("scopes", texts);
        if !scopes.iter().any(|scope| scope == "openid") {
            scopes.insert(0, "openid".to_owned());
        }
        let name_from = section.read_or_default("name_from", texts);
        let session = section.read_or_default("session", Item::duration);
        let tls = TlsFiles::read_without_identity(&section);
        let roles = section.read("roles", |item| {
            let read = |item: &Item| RoleRule::read(item, issuer.as_deref().unwrap_or_default());
            item.non_empty_list_of("nobody could sign in; add a rule", read)
        });
        let Some(public_url) = public_url else {
            let hint = "set it to the address at which people open the dashboard";
            return item.refuse("needs admin.public_url", hint);
        };
        Some(Self {
            issuer: issuer?,
            client_id: client_id?,
            client_secret: client_secret.map(Secret::new),
            scopes,
            name_from,
            session,
            roles: roles?,
            tls,
            redirect_uri: format!("{public_url}/"),
        })
    }

    /// Returns whether nobody on the network can read or change what is sent to `url`.
    pub fn is_private(url: &Url) -> bool {
        let is_loopback = match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        url.scheme() == "https" || (url.scheme() == "http" && is_loopback)
    }
}

fn read_issuer(item: &Item) -> Option<String> {
    item.parse("is not an issuer", |written| {
        if !Url::parse(written).is_ok_and(|url| Oidc::is_private(&url)) {
            return Err("write an https:// URL; http:// is only for this machine".to_owned());
        }
        if written.contains("/.well-known/") {
            return Err("leave out /.well-known/ and what follows it".to_owned());
        }
        Ok(written.to_owned())
    })
}

impl RoleRule {
    fn read(item: &Item, issuer: &str) -> Option<Self> {
        let section = item.section();
        let claim = section.read("claim", Item::non_empty_text);
        let value = section.read("value", Item::non_empty_text);
        let role: Option<Role> = section.read("role", Item::choice);
        let partner = section.read("partner", Item::non_empty_text);
        let claim = claim?;
        let role = role?;
        match (role, &value, &partner) {
            (Role::Partner, Some(_), Some(_)) | (Role::Partner, None, None) => {}
            (Role::Partner, ..) => {
                let hint = "give both, or give neither if the claim's value is the partner's name";
                return item.refuse("has only one of `value` and `partner`", hint);
            }
            (_, _, Some(_)) => {
                let hint = "set role = \"partner\", or leave the key out";
                return item.refuse("has a `partner` that would limit nobody", hint);
            }
            (_, None, None) => return item.refuse("has no `value`", "add value = \"ops\""),
            (_, Some(_), None) => {}
        }
        let parts = [
            issuer,
            &claim,
            value.as_deref().unwrap_or_default(),
            &role.to_string(),
            partner.as_deref().unwrap_or_default(),
        ];
        Some(Self {
            id: fingerprint(&parts.map(str::as_bytes)),
            claim,
            value,
            role,
            partner,
        })
    }
}
