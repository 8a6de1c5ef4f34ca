//! The keys `ca_file`, `cert_file` and `key_file`. They mean the same in every table that has them.

use super::{
    Secret,
    key::{Key, Kind},
    section::Section,
};

pub const CA_FILE: Key = Key::new("ca_file", Kind::Path)
    .description("A PEM file of certificates to trust, in addition to the system's.");
pub const CERT_FILE: Key = Key::new("cert_file", Kind::Path).description(
    "A PEM file with the host's client certificate, for a server that asks for one. It needs \
     `key_file`.",
);
pub const KEY_FILE: Key = Key::new("key_file", Kind::Path)
    .description("A PEM file with the private key of `cert_file`. It must not be encrypted.");

/// The contents of a client's TLS files, as PEM.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsFiles {
    /// Certificates to trust in addition to the system's: authorities, or a server's own.
    pub ca: Option<String>,
    /// The client's certificate chain and private key.
    pub identity: Option<(String, Secret)>,
}

impl TlsFiles {
    pub fn read(section: &Section) -> Self {
        Self {
            identity: read_identity(section),
            ca: read_ca(section),
        }
    }

    /// Reads a table that has only `ca_file`.
    pub(super) fn read_without_identity(section: &Section) -> Self {
        Self {
            identity: None,
            ca: read_ca(section),
        }
    }
}

fn read_ca(section: &Section) -> Option<String> {
    section.read("ca_file", |item| item.pem_file("CERTIFICATE"))
}

pub(super) fn read_identity(section: &Section) -> Option<(String, Secret)> {
    match (section.get("cert_file"), section.get("key_file")) {
        (Some(certificate), Some(key)) => {
            let chain = certificate.pem_file("CERTIFICATE");
            let key = key.pem_file("PRIVATE KEY");
            Some((chain?, Secret::new(key?)))
        }
        (Some(alone), None) | (None, Some(alone)) => {
            alone.refuse("stands alone", "give both cert_file and key_file")
        }
        (None, None) => None,
    }
}
