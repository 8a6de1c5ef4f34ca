//! `[broker]`.

use super::{Problem, Secret, TlsFiles, section::Section};

#[derive(Clone, Debug, PartialEq)]
pub struct Broker {
    pub urls: Vec<Secret>,
    pub tls: TlsFiles,
}

impl Broker {
    pub(super) fn read(section: &Section) -> Self {
        let urls = match section
            .overridden("urls", "AMQP_URL")
            .map(|item| (item.list(), item))
        {
            Some((urls, item)) if urls.is_empty() => item
                .refuse("is empty", "give at least one URL")
                .unwrap_or_default(),
            Some((urls, _)) => urls
                .iter()
                .filter_map(|item| item.url(&["amqp", "amqps"]))
                .collect(),
            None => vec![Secret::new(
                "amqp://guest:guest@127.0.0.1:5672/%2f".to_owned(),
            )],
        };
        let tls = TlsFiles::read(section);
        let is_plain = |url: &Secret| url.expose().to_lowercase().starts_with("amqp:");
        if tls != TlsFiles::default() && urls.iter().any(is_plain) {
            let problem = Problem::warning(
                section.place.clone(),
                "the broker has TLS files, but an amqp:// URL does not use TLS",
            );
            section
                .reader()
                .report(problem.hint("start the URL with amqps://"));
        }
        Self { urls, tls }
    }
}
