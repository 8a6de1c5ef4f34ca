//! The keys and values that plugins keep between runs.

use std::collections::BTreeMap;

use super::{Store, StoreError};
use crate::{
    model::fingerprint,
    storage::driver::{Statement, sql},
};

const SELECT: &str =
    "SELECT value FROM wharfage_keys WHERE scope = $1 AND name = $2 AND expires_at > $3";
const UPSERT: &str = "INSERT INTO wharfage_keys VALUES ($1, $2, $3, $4) \
                      ON CONFLICT (scope, name) DO UPDATE SET value = $3, expires_at = $4";
const UPDATE: &str =
    "UPDATE wharfage_keys SET value = $3, expires_at = $4 WHERE scope = $1 AND name = $2";
const DELETE: &str = "DELETE FROM wharfage_keys WHERE scope = $1 AND name = $2";

/// The namespace for the keys of one plugin and one partner.
#[derive(Clone, Debug, Default)]
pub struct KeyScope(String);

/// A value to store under a key.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyValue {
    pub value: Vec<u8>,
    /// With `None`, the key never expires.
    pub ttl_ms: Option<u64>,
}

/// The changes that a run has made to its keys.
#[derive(Debug, Default)]
pub struct KeyWrites {
    pub scope: KeyScope,
    /// Each key's new value, or `None` if the run deleted the key.
    pub writes: BTreeMap<String, Option<KeyValue>>,
}

impl KeyScope {
    pub fn of(plugin: &str, partner: Option<&str>) -> Self {
        Self(fingerprint(&[
            plugin.as_bytes(),
            partner.unwrap_or_default().as_bytes(),
        ]))
    }

    /// Binds the parameters of [`UPSERT`] or [`UPDATE`].
    fn write(&self, sql: &'static str, name: &str, stored: &KeyValue, now: i64) -> Statement {
        let expires_at = stored
            .ttl_ms
            .map_or(i64::MAX, |ttl| now.saturating_add_unsigned(ttl));
        sql!(sql, &*self.0, name, stored.value.clone(), expires_at).durable()
    }
}

impl KeyWrites {
    /// The statements are in the order of the keys' names, so that two runs cannot deadlock.
    pub(super) fn statements(&self, now: i64) -> Vec<Statement> {
        let mut statements = Vec::with_capacity(self.writes.len());
        for (name, stored) in &self.writes {
            statements.push(match stored {
                Some(stored) => self.scope.write(UPSERT, name, stored, now),
                None => sql!(DELETE, &*self.scope.0, name.as_str()).durable(),
            });
        }
        statements
    }
}

impl Store {
    /// Returns a key's value, unless the key is missing or has expired.
    pub async fn key(
        &self,
        scope: &KeyScope,
        name: &str,
        now: i64,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        let rows = self.db.query(sql!(SELECT, &*scope.0, name, now)).await?;
        rows.first("value")
    }

    pub async fn write_keys(&self, keys: &KeyWrites, now: i64) -> Result<(), StoreError> {
        self.db.execute(keys.statements(now)).await?;
        Ok(())
    }

    /// Writes the key only if it holds `expected`, and returns whether it did. With `None`, the key
    /// must be missing or expired.
    pub async fn swap_key(
        &self,
        scope: &KeyScope,
        name: &str,
        expected: Option<Vec<u8>>,
        stored: &KeyValue,
        now: i64,
    ) -> Result<bool, StoreError> {
        let swap = match expected {
            Some(expected) => scope
                .write(UPDATE, name, stored, now)
                .append_with("AND value = ?", expected)
                .append_with("AND expires_at > ?", now),
            None => scope
                .write(UPSERT, name, stored, now)
                .append_with("WHERE wharfage_keys.expires_at <= ?", now),
        };
        Ok(self.db.execute([swap]).await? == 1)
    }
}
