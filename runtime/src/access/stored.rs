//! The tokens in the store, as this replica knows them.
//!
//! A request is checked against a copy of the table that is at most [`MAX_AGE`] old, which is how
//! soon a revocation reaches every replica. Requests share each reading of the table, so wrong
//! tokens cannot load the store.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Denial, Holder, hash, random_secret};
use crate::{
    config::{Config, Role},
    model::{MINUTE_MS, now_ms, random_id},
    storage::store::{Store, StoreError, StoredToken},
};

/// Every stored token starts with this, so that secret scanners can find one too.
const PREFIX: &str = "wft_";
const ID_DIGITS: usize = 12;
const MAX_AGE: Duration = Duration::from_secs(1);
const MIN_READ_INTERVAL: Duration = Duration::from_millis(200);
const READ_TIMEOUT: Duration = Duration::from_secs(3);
/// The time of a token's last use is written at most this often.
const LAST_USE_PRECISION_MS: i64 = MINUTE_MS;

/// Creates, checks and revokes the tokens in the store.
pub struct StoredTokens {
    store: Arc<Store>,
    copy: Mutex<TableCopy>,
    /// The request that is reading the table holds this.
    reading: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct TableCopy {
    /// The valid tokens, by their hashes.
    tokens: HashMap<String, StoredToken>,
    /// When the latest reading began, or else when it failed.
    read_at: Option<Instant>,
    has_failed: bool,
}

/// What a token that is about to be created should allow.
pub struct NewToken {
    pub name: String,
    pub role: Role,
    pub partner: Option<String>,
    pub rule: Option<String>,
    pub created_by: String,
    pub expires_at: Option<i64>,
}

pub(super) fn has_prefix(secret: &str) -> bool {
    secret.starts_with(PREFIX)
}

impl StoredTokens {
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            copy: Mutex::default(),
            reading: tokio::sync::Mutex::default(),
        }
    }

    /// Stores a new token, and returns it with its secret. Nothing can give the secret again.
    pub async fn create(&self, new: NewToken) -> Result<(StoredToken, String), StoreError> {
        let secret = random_secret().map_err(|error| StoreError::unavailable(error.to_string()))?;
        let secret = format!("{PREFIX}{secret}");
        let token = StoredToken {
            id: random_id()[..ID_DIGITS].to_owned(),
            hash: hash(&secret),
            name: new.name,
            role: new.role,
            partner: new.partner,
            rule: new.rule,
            created_by: new.created_by,
            created_at: now_ms(),
            expires_at: new.expires_at,
            last_used_at: None,
            revoked_at: None,
        };
        self.store.add_token(token.clone()).await?;
        self.refresh().await;
        Ok((token, secret))
    }

    pub async fn revoke(&self, ids: &[String]) -> Result<(), StoreError> {
        self.store.revoke_tokens(ids, now_ms()).await?;
        self.copy
            .lock()
            .tokens
            .retain(|_, token| !ids.contains(&token.id));
        self.refresh().await;
        Ok(())
    }

    pub(super) fn has_partners(&self) -> bool {
        self.copy
            .lock()
            .tokens
            .values()
            .any(|token| token.role == Role::Partner)
    }

    pub(super) async fn find(&self, hash: &str, config: &Config) -> Result<Option<Holder>, Denial> {
        // A token that is not in the copy may have been made on another replica a moment ago.
        let is_known = self.copy.lock().tokens.contains_key(hash);
        self.read_unless_newer_than(if is_known { MAX_AGE } else { Duration::ZERO })
            .await;

        let now = now_ms();
        let mut copy = self.copy.lock();
        let is_unconfirmed = copy.has_failed;
        let token = match copy.tokens.get_mut(hash) {
            Some(token) if !token.has_expired(now) && is_rule_in_force(token, config) => token,
            None if is_unconfirmed => return Err(Denial::StoreUnavailable),
            _ => return Ok(None),
        };
        if !is_unconfirmed
            && token
                .last_used_at
                .is_none_or(|time| now - time >= LAST_USE_PRECISION_MS)
        {
            token.last_used_at = Some(now);
            let store = self.store.clone();
            let id = token.id.clone();
            // The store logs its own failures, and the next use writes the time again.
            tokio::spawn(async move { store.note_token_used(&id, now).await });
        }
        Ok(Some(Holder {
            name: token.name.clone(),
            role: token.role,
            partner: token.partner.clone(),
            session: token.rule.as_ref().map(|_| token.id.clone()),
            is_unconfirmed,
        }))
    }

    /// Brings the copy up to date.
    pub async fn refresh(&self) {
        self.read_unless_newer_than(Duration::ZERO).await;
    }

    async fn read_unless_newer_than(&self, max_age: Duration) {
        let asked_at = Instant::now();
        let is_new_enough = || {
            self.copy
                .lock()
                .read_at
                .is_some_and(|at| at + max_age >= asked_at)
        };
        if is_new_enough() {
            return;
        }
        let _reading = self.reading.lock().await;
        if is_new_enough() {
            return;
        }
        let last_read_at = self.copy.lock().read_at;
        if let Some(at) = last_read_at {
            sleep_until(at + MIN_READ_INTERVAL).await;
        }
        let began = Instant::now();
        let read = timeout(READ_TIMEOUT, self.store.valid_tokens(now_ms())).await;
        let mut copy = self.copy.lock();
        let Ok(Ok(tokens)) = read else {
            copy.read_at = Some(Instant::now());
            copy.has_failed = true;
            return;
        };
        *copy = TableCopy {
            tokens: tokens
                .into_iter()
                .map(|token| (token.hash.clone(), token))
                .collect(),
            read_at: Some(began),
            has_failed: false,
        };
    }
}

/// A sign-in ends when the rule that gave its role is changed or taken out.
pub fn is_rule_in_force(token: &StoredToken, config: &Config) -> bool {
    let mut rules = config.admin.oidc.iter().flat_map(|oidc| &oidc.roles);
    token
        .rule
        .as_ref()
        .is_none_or(|id| rules.any(|rule| rule.id == *id))
}
