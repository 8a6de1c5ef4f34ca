//! `[broker]`.

use super::{Problem, Secret, section::Section};

#[derive(Clone, Debug, PartialEq)]
pub struct Broker {
    pub urls: Vec<Secret>,
    /// PEM, trusted beside the system's certificates.
    pub ca: Option<String>,
    /// The client's certificate chain and key, as PEM.
    pub identity: Option<(String, Secret)>,
}

impl Broker {
    pub(super) fn read(section: &Section) -> Self {
        let urls = match section.overridden("urls", "AMQP_URL").map(|item| (item.list(), item)) {
            Some((urls, item)) if urls.is_empty() => {
                item.refuse("is empty", "give at least one URL").unwrap_or_default()
            }
            Some((urls, _)) => urls.iter().filter_map(|item| item.url(&["amqp", "amqps"])).collect(),
            None => vec![Secret::new("amqp://guest:guest@127.0.0.1:5672/%2f".to_owned())],
        };
        let identity = match (section.get("cert_file"), section.get("key_file")) {
            (Some(certificate), Some(key)) => {
                certificate.pem("CERTIFICATE").zip(key.pem("PRIVATE KEY").map(Secret::new))
            }
            (Some(alone), None) | (None, Some(alone)) => {
                alone.refuse("stands alone", "give both cert_file and key_file")
            }
            (None, None) => None,
        };
        let ca = section.read("ca_file", |item| item.pem("CERTIFICATE"));
        let is_plain = |url: &Secret| url.expose().to_lowercase().starts_with("amqp:");
        if (ca.is_some() || identity.is_some()) && urls.iter().any(is_plain) {
            let problem = Problem::warning(
                section.place.clone(),
                "the broker has TLS files, but an amqp:// URL does not use TLS",
            );
            section.reader().report(problem.hint("start the URL with amqps://"));
        }
        Self { urls, ca, identity }
    }
}
