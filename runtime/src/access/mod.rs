//! Who may call the API.
//!
//! A caller always presents a token. It is one from the configuration, one that an admin has
//! created in the store, or one that the host gave a person who signed in through [`oidc`].

pub mod oidc;
mod stored;
mod throttle;
mod token_file;

use std::{collections::HashMap, io, net::IpAddr, sync::Arc, time::Duration};

use parking_lot::RwLock;
use sha2::{Digest, Sha256};
pub use stored::{NewToken, StoredTokens, is_rule_in_force};
use throttle::{Throttle, Turn};
pub use token_file::read_token_file;

use crate::{
    config::{Config, LiveConfig, Role, Token},
    storage::store::Store,
};

const SECRET_BYTES: usize = 24;

/// Checks the tokens that callers present.
pub struct Access {
    pub stored: StoredTokens,
    pub provider: oidc::Provider,
    config: LiveConfig,
    /// The configuration's tokens, by the hashes of their secrets. Looking up a hash takes no time
    /// that would reveal anything about a secret.
    configured: RwLock<HashMap<String, Token>>,
    throttle: Throttle,
}

/// Whose a token is.
pub struct Holder {
    pub name: String,
    pub role: Role,
    pub partner: Option<String>,
    /// The token's id, if it stands for a sign-in.
    pub session: Option<String>,
    /// Whether the store is down, so that the token may have been revoked unnoticed.
    pub is_unconfirmed: bool,
}

/// Why a token was not accepted.
pub enum Denial {
    Wrong,
    /// The caller's address has presented too many wrong tokens.
    TooManyWrong,
    /// The token may be in the store, which cannot be read.
    StoreUnavailable,
}

impl Access {
    pub fn new(config: LiveConfig, store: Arc<Store>) -> Self {
        Self {
            stored: StoredTokens::new(store),
            provider: oidc::Provider::default(),
            config,
            configured: RwLock::default(),
            throttle: Throttle::default(),
        }
    }

    /// Takes up the tokens of `config`. Even if the token file cannot be used, the others change. A
    /// process that does not `serve_api` needs that file only if it must guard its health and
    /// metrics.
    pub fn configure(&self, config: &Config, serves_api: bool) -> anyhow::Result<()> {
        let file = config
            .admin
            .token_file
            .as_ref()
            .filter(|_| serves_api || !self.is_status_open());
        let generated = file
            .map(|file| token_file::load_or_create(file))
            .transpose();
        let tokens = config.admin.tokens.iter().chain(generated.iter().flatten());
        let by_hash = tokens.map(|token| (hash(token.secret.expose()), token.clone()));
        *self.configured.write() = by_hash.collect();
        generated.map(drop)
    }

    /// Returns the tokens that are not in the store, in the order of their names.
    pub fn configured_tokens(&self) -> Vec<Token> {
        let mut tokens: Vec<_> = self.configured.read().values().cloned().collect();
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        tokens
    }

    /// Returns whether anyone may read health and metrics. They name partners, so by default they
    /// close as soon as any partner has access.
    pub fn is_status_open(&self) -> bool {
        let config = self.config.get();
        config.admin.open_status.unwrap_or_else(|| {
            let mut unusable_files = config.files.unusable();
            let has_suspended_partner = unusable_files.any(|file| !file.contents.tokens.is_empty());
            !config.admin.has_partners() && !has_suspended_partner && !self.stored.has_partners()
        })
    }

    /// Finds out whose token `secret` is.
    pub async fn authenticate(&self, secret: &str, from: IpAddr) -> Result<Holder, Denial> {
        let hash = hash(secret);
        let configured = self.configured.read().get(&hash).cloned();
        let (holder, is_guessable) = match configured {
            Some(token) => (Some(Holder::of(&token)), token.is_guessable()),
            None if stored::has_prefix(secret) => {
                (self.stored.find(&hash, &self.config.get()).await?, false)
            }
            None => (None, true),
        };
        // If a right guess were answered at once, delaying the wrong ones would slow nobody down.
        // So a short token waits its turn like them, unless this address has used it before.
        let skips_turn = holder.is_some() && (!is_guessable || self.throttle.has_used(from, &hash));
        let mut wait = Duration::ZERO;
        if !skips_turn {
            match self.throttle.take_turn(from) {
                Turn::After(time) => wait = time,
                Turn::Refused => return Err(Denial::TooManyWrong),
            }
            tokio::time::sleep(wait).await;
        }
        match holder {
            Some(holder) => {
                if !skips_turn {
                    self.throttle.note_used(from, hash);
                }
                Ok(holder)
            }
            None if wait.is_zero() => Err(Denial::Wrong),
            None => Err(Denial::TooManyWrong),
        }
    }
}

impl Holder {
    fn of(token: &Token) -> Self {
        Self {
            name: token.name.clone(),
            role: token.role,
            partner: token.partner.clone(),
            session: None,
            is_unconfirmed: false,
        }
    }
}

/// A plain hash is enough to store, because the host's own secrets are random and cannot be
/// guessed.
fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

fn random_secret() -> io::Result<String> {
    let mut random = [0; SECRET_BYTES];
    let source = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    source
        .fill(&mut random)
        .map_err(|_| io::Error::other("the system has no random numbers"))?;
    Ok(hex::encode(random))
}
