//! Plugins' durable keys.

use std::collections::BTreeMap;

use super::{Store, StoreError};
use crate::{
    model::fingerprint,
    storage::driver::{Statement, sql},
};

const UPSERT: &str = "INSERT INTO wharfage_keys VALUES ($1, $2, $3, $4) \
                      ON CONFLICT (scope, name) DO UPDATE SET value = $3, expires_at = $4";

/// The keys of one plugin and partner.
#[derive(Clone, Debug, Default)]
pub struct Scope(String);

#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub value: Vec<u8>,
    /// `None` is for ever.
    pub ttl_ms: Option<u64>,
}

/// What a run has set or, with `None`, deleted.
#[derive(Debug, Default)]
pub struct KeyWrites {
    pub scope: Scope,
    pub writes: BTreeMap<String, Option<Stored>>,
}

impl Scope {
    pub fn of(plugin: &str, partner: Option<&str>) -> Self {
        Self(fingerprint(&[
            plugin.as_bytes(),
            partner.unwrap_or_default().as_bytes(),
        ]))
    }

    fn write(&self, sql: &'static str, name: &str, stored: &Stored, now: i64) -> Statement {
        let expires_at = stored
            .ttl_ms
            .map_or(i64::MAX, |ttl| now.saturating_add_unsigned(ttl));
        sql!(sql, &*self.0, name, stored.value.clone(), expires_at).lasting()
    }
}

impl KeyWrites {
    /// In the order of their names, so that two runs cannot deadlock.
    pub(super) fn statements(&self, now: i64) -> Vec<Statement> {
        let statement = |(name, stored): (&String, &Option<Stored>)| match stored {
            Some(stored) => self.scope.write(UPSERT, name, stored, now),
            None => sql!(
                "DELETE FROM wharfage_keys WHERE scope = $1 AND name = $2",
                &*self.scope.0,
                &**name
            )
            .lasting(),
        };
        self.writes.iter().map(statement).collect()
    }
}

impl Store {
    pub async fn key(
        &self,
        scope: &Scope,
        name: &str,
        now: i64,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        let select =
            "SELECT value FROM wharfage_keys WHERE scope = $1 AND name = $2 AND expires_at > $3";
        Ok(self
            .db
            .query(sql!(select, &*scope.0, name, now))
            .await?
            .first_mut()
            .and_then(|row| row.optional_blob()))
    }

    pub async fn write_keys(&self, keys: &KeyWrites, now: i64) -> Result<(), StoreError> {
        self.db.execute(keys.statements(now)).await.map(drop)
    }

    /// Writes if the key holds `expected`, and says whether it did.
    pub async fn swap_key(
        &self,
        scope: &Scope,
        name: &str,
        expected: Option<Vec<u8>>,
        stored: &Stored,
        now: i64,
    ) -> Result<bool, StoreError> {
        let update =
            "UPDATE wharfage_keys SET value = $3, expires_at = $4 WHERE scope = $1 AND name = $2";
        let swap = match expected {
            Some(_) => scope
                .write(update, name, stored, now)
                .and("AND value = ?", expected)
                .and("AND expires_at > ?", Some(now)),
            None => scope
                .write(UPSERT, name, stored, now)
                .and("WHERE wharfage_keys.expires_at <= ?", Some(now)),
        };
        Ok(self.db.execute([swap]).await? == 1)
    }

    /// Deletes some of the keys that have expired, and says whether there were any.
    pub async fn sweep_keys(&self, now: i64) -> Result<bool, StoreError> {
        let sweep = "DELETE FROM wharfage_keys WHERE expires_at <= $1 AND (scope, name) IN \
                     (SELECT scope, name FROM wharfage_keys WHERE expires_at <= $1 LIMIT 5000)";
        Ok(self.db.execute([sql!(sweep, now)]).await? > 0)
    }
}
