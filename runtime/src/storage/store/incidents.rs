//! The alerts that have been sent and not resolved, so that any replica can resolve them.

use super::{Store, StoreError};
use crate::storage::driver::sql;

/// An alert that one destination has been sent.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredIncident {
    pub destination: String,
    pub key: String,
    /// The alert, as JSON.
    pub alert: String,
    pub sent_at: i64,
    /// When any replica last saw the problem.
    pub seen_at: i64,
}

impl Store {
    /// Lists the incidents of a queue. Those of the broker have an empty `queue`.
    pub async fn incidents(&self, queue: &str) -> Result<Vec<StoredIncident>, StoreError> {
        let select = sql!(
            "SELECT channel, incident_key, alert, sent_at, seen_at FROM wharfage_incidents
             WHERE queue = $1",
            queue
        );
        self.db.read(select).await?.convert(|row| {
            Ok(StoredIncident {
                destination: row.get("channel")?,
                key: row.get("incident_key")?,
                alert: row.get("alert")?,
                sent_at: row.get("sent_at")?,
                seen_at: row.get("seen_at")?,
            })
        })
    }

    pub async fn queues_with_incidents(&self) -> Result<Vec<String>, StoreError> {
        let select = sql!("SELECT DISTINCT queue FROM wharfage_incidents WHERE queue <> ''");
        self.db.read(select).await?.column("queue")
    }

    pub async fn set_incident(
        &self,
        queue: &str,
        incident: StoredIncident,
    ) -> Result<(), StoreError> {
        let upsert = sql!(
            "INSERT INTO wharfage_incidents VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (queue, channel, incident_key)
             DO UPDATE SET alert = $4, sent_at = $5, seen_at = $6",
            queue,
            incident.destination,
            incident.key,
            incident.alert,
            incident.sent_at,
            incident.seen_at,
        );
        self.db.execute([upsert.durable()]).await.map(drop)
    }

    /// Notes that the problems with these keys are still there. The keys must be sorted, so that
    /// replicas cannot deadlock.
    pub async fn note_incidents_seen(
        &self,
        queue: &str,
        destination: &str,
        keys: &[&str],
        now: i64,
    ) -> Result<(), StoreError> {
        let update = "UPDATE wharfage_incidents SET seen_at = $1
                      WHERE queue = $2 AND channel = $3 AND incident_key = $4 AND seen_at < $1";
        let updates = keys
            .iter()
            .map(|key| sql!(update, now, queue, destination, *key));
        self.db.execute(updates.collect::<Vec<_>>()).await.map(drop)
    }

    pub async fn end_incident(
        &self,
        queue: &str,
        destination: &str,
        key: &str,
    ) -> Result<(), StoreError> {
        let delete = "DELETE FROM wharfage_incidents
                      WHERE queue = $1 AND channel = $2 AND incident_key = $3";
        self.db
            .execute([sql!(delete, queue, destination, key)])
            .await
            .map(drop)
    }
}
