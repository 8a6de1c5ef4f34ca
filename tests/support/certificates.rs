//! Certificates for the tests' own servers and clients.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};

/// A certificate and its key, as PEM.
pub struct Certificate {
    pub pem: String,
    pub key: String,
}

/// A certificate authority that exists for one test.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

fn parameters(common_name: &str, alternative_names: &[&str]) -> CertificateParams {
    let names: Vec<_> = alternative_names
        .iter()
        .map(|name| name.to_string())
        .collect();
    let mut parameters = CertificateParams::new(names).unwrap();
    parameters.distinguished_name = DistinguishedName::new();
    parameters
        .distinguished_name
        .push(DnType::CommonName, common_name);
    parameters
}

impl Certificate {
    /// Makes a self-signed certificate. It is marked as an authority, as `openssl req -x509` would
    /// mark it.
    pub fn self_signed(common_name: &str, alternative_names: &[&str]) -> Self {
        let mut parameters = parameters(common_name, alternative_names);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().unwrap();
        Self {
            pem: parameters.self_signed(&key).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    /// Makes a self-signed certificate that is no longer valid.
    pub fn expired(name: &str) -> Self {
        let mut parameters = parameters(name, &[name]);
        parameters.not_after = rcgen::date_time_ymd(2020, 1, 1);
        let key = KeyPair::generate().unwrap();
        Self {
            pem: parameters.self_signed(&key).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }
}

impl Authority {
    /// Makes an authority with a new key.
    pub fn new() -> Self {
        let mut parameters = parameters("test authority", &[]);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap())
    }

    /// Returns the authority's own certificate, for a client or a server to trust.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Issues a certificate that has `name` as its common name and as its only alternative name.
    pub fn sign(&self, name: &str) -> Certificate {
        let key = KeyPair::generate().unwrap();
        let certificate = parameters(name, &[name]).signed_by(&key, &self.0).unwrap();
        Certificate {
            pem: certificate.pem(),
            key: key.serialize_pem(),
        }
    }
}
