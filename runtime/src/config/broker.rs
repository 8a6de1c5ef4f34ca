//! `[broker]`: how the host connects to RabbitMQ.

use super::{
    Problem, Secret, TlsFiles,
    item::Item,
    key::{Key, Kind, Variable},
    section::Section,
    tls,
};

pub(super) const KEYS: &[Key] = &[
    Key::new("urls", Kind::List(&Kind::Text))
        .default_list(&["amqp://guest:guest@127.0.0.1:5672/%2f"])
        .variable(Variable::Value("AMQP_URL"))
        .description("The broker's URLs, which are tried in turn. An `amqps://` URL uses TLS."),
    Key::new("declare", Kind::Flag).default("true").description(
        "Whether the host creates its queues. If not, it uses what \
         `wharfage topology apply` has made, and needs no `configure` permission.",
    ),
    tls::CA_FILE,
    tls::CERT_FILE,
    tls::KEY_FILE,
];

/// The settings for connecting to RabbitMQ.
#[derive(Clone, Debug, PartialEq)]
pub struct Broker {
    pub urls: Vec<Secret>,
    pub tls: TlsFiles,
    pub declare: bool,
}

impl Broker {
    pub(super) fn read(section: &Section) -> Self {
        let urls = section.read_or_default("urls", read_urls);
        let tls = TlsFiles::read(section);
        if tls != TlsFiles::default() && urls.iter().any(is_without_tls) {
            let message = "the broker has TLS files, but an amqp:// URL does not use TLS";
            let problem =
                Problem::warning(section.span.clone(), message).hint("start the URL with amqps://");
            section.reader().report(problem);
        }
        Self {
            urls,
            tls,
            declare: section.read_or_default("declare", Item::flag),
        }
    }

    /// Returns the URLs without their users and passwords.
    pub(super) fn addresses(&self) -> Vec<String> {
        let urls = self
            .urls
            .iter()
            .filter_map(|url| url::Url::parse(url.expose()).ok());
        urls.map(|url| format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..]))
            .collect()
    }
}

/// A list that is refused stays empty. The default URL could cause a misleading warning about TLS.
fn read_urls(item: &Item) -> Option<Vec<Secret>> {
    let urls = item.non_empty_list_of("give at least one URL", |url| url.url(&["amqp", "amqps"]));
    Some(urls.unwrap_or_default())
}

fn is_without_tls(url: &Secret) -> bool {
    url.expose().to_lowercase().starts_with("amqp:")
}
