//! Making identifiers, which are always 32 hexadecimal digits.

use sha2::{Digest, Sha256};

/// Returns a new random identifier.
pub fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Returns an identifier that is always the same for the same `parts`. Each part's length is hashed
/// too, so `["ab", "c"]` and `["a", "bc"]` give different results.
pub fn fingerprint(parts: &[&[u8]]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..16])
}
