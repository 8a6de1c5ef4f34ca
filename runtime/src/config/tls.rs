//! The keys `ca_file`, `cert_file` and `key_file`, which mean the same in every table that has them.

use super::{Secret, section::Section};

/// The contents of a client's TLS files, as PEM.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsFiles {
    /// Authorities, or a server's own certificate, that are trusted beside the system's certificates.
    pub ca: Option<String>,
    /// The client's certificate chain and key.
    pub identity: Option<(String, Secret)>,
}

impl TlsFiles {
    pub(super) fn read(section: &Section) -> Self {
        let identity = match (section.get("cert_file"), section.get("key_file")) {
            (Some(certificate), Some(key)) => certificate
                .pem("CERTIFICATE")
                .zip(key.pem("PRIVATE KEY").map(Secret::new)),
            (Some(alone), None) | (None, Some(alone)) => {
                alone.refuse("stands alone", "give both cert_file and key_file")
            }
            (None, None) => None,
        };
        Self {
            identity,
            ..Self::read_ca(section)
        }
    }

    pub(super) fn read_ca(section: &Section) -> Self {
        Self {
            ca: section.read("ca_file", |item| item.pem("CERTIFICATE")),
            identity: None,
        }
    }

    /// The text of each file, for telling whether any has changed.
    pub(super) fn contents(&self) -> impl Iterator<Item = &str> {
        let identity = self
            .identity
            .iter()
            .flat_map(|(chain, key)| [chain.as_str(), key.expose()]);
        self.ca.as_deref().into_iter().chain(identity)
    }
}
