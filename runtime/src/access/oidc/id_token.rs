//! Verifies an ID token: its signature, issuer, audience, expiry and nonce.

use jsonwebtoken::{
    AlgorithmFamily, DecodingKey, Validation,
    errors::ErrorKind,
    jwk::{Jwk, PublicKeyUse},
};
use serde::Deserialize;
use serde_json::Value;

use crate::config::Oidc;

/// The provider's clock may differ from the host's by this much.
const CLOCK_SKEW_SECONDS: u64 = 60;

/// The provider's public keys. Each is parsed alone, so that one of an unknown kind does no harm.
#[derive(Deserialize)]
pub struct KeySet {
    keys: Vec<Value>,
}

/// Returns the token's claims, or the reason that it cannot be trusted.
pub fn verify(token: &str, keys: &KeySet, config: &Oidc, nonce: &str) -> Result<Value, String> {
    let header =
        jsonwebtoken::decode_header(token).map_err(|_| "its ID token is not a signed JWT")?;
    let mut validation = Validation::new(header.alg);
    validation.set_issuer(&[&config.issuer]);
    validation.set_audience(&[&config.client_id]);
    validation.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
    validation.validate_nbf = true;
    validation.leeway = CLOCK_SKEW_SECONDS;

    for key in keys.for_signature_by(header.kid.as_ref()) {
        let error = match jsonwebtoken::decode::<Value>(token, &key, &validation) {
            Ok(verified) => return check_recipient(verified.claims, config, nonce),
            Err(error) => error,
        };
        let cause = match error.kind() {
            ErrorKind::ExpiredSignature => "has expired",
            ErrorKind::ImmatureSignature => "is not valid yet",
            ErrorKind::InvalidIssuer => "has the wrong issuer",
            ErrorKind::InvalidAudience => "has the wrong audience",
            ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim) => {
                &format!("has no valid `{claim}`")
            }
            _ => continue,
        };
        return Err(format!("its ID token {cause}"));
    }
    Err("its ID token has no signature by a key of the provider".to_owned())
}

impl KeySet {
    /// A shared secret is never used. In a public list of keys, it would let anyone sign.
    fn for_signature_by(&self, id: Option<&String>) -> impl Iterator<Item = DecodingKey> {
        self.keys
            .iter()
            .filter_map(|key| Jwk::deserialize(key).ok())
            .filter(move |key| id.is_none() || key.common.key_id.as_ref() == id)
            .filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption))
            .filter_map(|key| DecodingKey::from_jwk(&key).ok())
            .filter(|key| key.family() != AlgorithmFamily::Hmac)
    }
}

/// Checks that the token was made for this sign-in, and for this client among its audiences.
fn check_recipient(claims: Value, config: &Oidc, nonce: &str) -> Result<Value, String> {
    if claims["nonce"] != nonce {
        return Err("its ID token has the wrong nonce".to_owned());
    }
    if claims
        .get("azp")
        .is_some_and(|party| *party != config.client_id)
    {
        return Err("its ID token has the wrong audience".to_owned());
    }
    Ok(claims)
}
