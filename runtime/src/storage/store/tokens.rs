//! The API tokens that are kept in the store. Only the hash of each is kept.

use super::{Store, StoreError};
use crate::{
    config::Role,
    storage::driver::{Row, sql},
};

const SELECT: &str = "
    SELECT id, hash, name, role, partner, rule, created_by, created_at, expires_at, last_used_at,
           revoked_at
    FROM wharfage_tokens";

/// A token that was made through the API, or by signing in.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredToken {
    pub id: String,
    /// The SHA-256 of the secret, in hexadecimal.
    pub hash: String,
    pub name: String,
    pub role: Role,
    pub partner: Option<String>,
    /// For a sign-in, this is the id of the rule that gave the role.
    pub rule: Option<String>,
    pub created_by: String,
    pub created_at: i64,
    pub expires_at: Option<i64>,
    pub last_used_at: Option<i64>,
    pub revoked_at: Option<i64>,
}

impl StoredToken {
    fn read(row: &mut Row) -> Result<Self, StoreError> {
        let role: String = row.get("role")?;
        Ok(Self {
            id: row.get("id")?,
            hash: row.get("hash")?,
            name: row.get("name")?,
            role: role.parse().map_err(|_| {
                StoreError::unavailable(format!("a token has the unknown role \"{role}\""))
            })?,
            partner: row.get("partner")?,
            rule: row.get("rule")?,
            created_by: row.get("created_by")?,
            created_at: row.get("created_at")?,
            expires_at: row.get("expires_at")?,
            last_used_at: row.get("last_used_at")?,
            revoked_at: row.get("revoked_at")?,
        })
    }

    pub fn has_expired(&self, now: i64) -> bool {
        self.expires_at.is_some_and(|time| time <= now)
    }
}

impl Store {
    pub async fn add_token(&self, token: StoredToken) -> Result<(), StoreError> {
        let insert = sql!(
            "INSERT INTO wharfage_tokens VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, NULL, NULL)",
            token.id,
            token.hash,
            token.name,
            token.role.to_string(),
            token.partner,
            token.rule,
            token.created_by,
            token.created_at,
            token.expires_at
        );
        self.db.execute([insert.durable()]).await.map(drop)
    }

    /// Lists the tokens that are neither revoked nor expired. Requests wait for this, so it does
    /// not share the read connections with searches.
    pub async fn valid_tokens(&self, now: i64) -> Result<Vec<StoredToken>, StoreError> {
        let select = sql!(SELECT).append_with(
            "WHERE revoked_at IS NULL AND (expires_at IS NULL OR expires_at > ?)",
            now,
        );
        self.db.query(select).await?.convert(StoredToken::read)
    }

    /// Lists every token, oldest first.
    pub async fn tokens(&self) -> Result<Vec<StoredToken>, StoreError> {
        let select = sql!(SELECT).append("ORDER BY created_at, id");
        self.db.read(select).await?.convert(StoredToken::read)
    }

    pub async fn revoke_tokens(&self, ids: &[String], now: i64) -> Result<(), StoreError> {
        let update =
            "UPDATE wharfage_tokens SET revoked_at = $1 WHERE id = $2 AND revoked_at IS NULL";
        // Every replica locks the rows in the same order, so two cannot deadlock.
        let mut ids = ids.to_vec();
        ids.sort();
        let updates: Vec<_> = ids
            .iter()
            .map(|id| sql!(update, now, id.as_str()).durable())
            .collect();
        self.db.execute(updates).await.map(drop)
    }

    pub async fn note_token_used(&self, id: &str, now: i64) -> Result<(), StoreError> {
        let update = sql!(
            "UPDATE wharfage_tokens SET last_used_at = $1 WHERE id = $2",
            now,
            id
        );
        self.db.execute([update]).await.map(drop)
    }
}
