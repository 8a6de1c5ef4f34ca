//! Writing the catalogue, which is a searchable copy of the dead-letter queues. `letter_lists`
//! reads it.

use super::{Entry, Filter, Store, StoreError};
use crate::storage::driver::sql;

/// Other work gets the store between two transactions.
const LETTERS_PER_TRANSACTION: usize = 1000;
/// How many letters one call adds to SQLite's search index.
const INDEX_BATCH: i64 = 100;

impl Store {
    /// Adds each entry, or notes that it was seen again.
    pub async fn add_letters(
        &self,
        queue: &str,
        entries: Vec<Entry>,
        seen_at: i64,
    ) -> Result<(), StoreError> {
        let mut upserts = Vec::new();
        for entry in entries {
            upserts.push(entry.upsert(queue, seen_at));
            if upserts.len() == LETTERS_PER_TRANSACTION {
                self.db.execute(std::mem::take(&mut upserts)).await?;
            }
        }
        self.db.execute(upserts).await?;
        Ok(())
    }

    pub async fn remove_letters(&self, queue: &str, ids: &[String]) -> Result<(), StoreError> {
        let delete = "DELETE FROM wharfage_letters WHERE queue = $1 AND id = $2";
        for batch in ids.chunks(LETTERS_PER_TRANSACTION) {
            let deletes: Vec<_> = batch
                .iter()
                .map(|id| sql!(delete, queue, id.as_str()))
                .collect();
            self.db.execute(deletes).await?;
        }
        Ok(())
    }

    /// Removes the row of each entry's letter if that row has another reason, failure time or kind
    /// of body than the entry has.
    pub async fn remove_misread(&self, queue: &str, entries: &[Entry]) -> Result<(), StoreError> {
        for batch in entries.chunks(LETTERS_PER_TRANSACTION) {
            let mut deletes = Vec::with_capacity(batch.len());
            for entry in batch {
                deletes.push(sql!(
                    "DELETE FROM wharfage_letters WHERE queue = $1 AND id = $2
                     AND (reason <> $3 OR failed_at <> $4 OR body_kind <> $5)",
                    queue,
                    &*entry.letter.id,
                    &*entry.letter.reason,
                    entry.letter.failed_at,
                    entry.body_kind.to_string(),
                ));
            }
            self.db.execute(deletes).await?;
        }
        Ok(())
    }

    /// Removes the letters that have not been seen since a scan or a purge began.
    pub async fn remove_unseen(&self, queue: &str, since: i64) -> Result<(), StoreError> {
        let select = sql!(
            "SELECT id FROM wharfage_letters WHERE queue = $1 AND seen_at < $2",
            queue,
            since
        );
        let ids: Vec<String> = self.db.read(select).await?.column("id")?;
        self.remove_letters(queue, &ids).await
    }

    /// Adds a batch of letters to SQLite's search index, and returns whether there were any.
    ///
    /// Indexing a letter costs several times as much as adding it did, so it is left for a quiet
    /// moment. Until then, every search reads the letter.
    pub async fn index_letters(&self) -> Result<bool, StoreError> {
        if !self.db.is_sqlite() {
            return Ok(false);
        }
        let batch = "FROM wharfage_letters WHERE rowid > (SELECT last_row FROM wharfage_indexed)
                     ORDER BY rowid LIMIT $1";
        let index =
            format!("INSERT INTO wharfage_search (rowid, search) SELECT rowid, search {batch}");
        let advance = format!(
            "UPDATE wharfage_indexed
             SET last_row = (SELECT MAX(number) FROM (SELECT rowid AS number {batch}))
             WHERE EXISTS (SELECT 1 {batch})"
        );
        let statements = [sql!(index, INDEX_BATCH), sql!(advance, INDEX_BATCH)];
        Ok(self.db.execute(statements).await? > 0)
    }

    /// Records that a mail has reported the matching letters.
    pub async fn set_reported(&self, filter: &Filter) -> Result<(), StoreError> {
        let start = "UPDATE wharfage_letters SET reported = 1
                     WHERE queue = $1 AND id IN (SELECT id FROM wharfage_letters";
        let update = self.filtered(start, filter).append(")");
        self.db.execute([update]).await?;
        Ok(())
    }
}
