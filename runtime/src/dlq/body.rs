//! Reading the whole body of a dead letter, which the catalogue has only if it is small.

use std::sync::Arc;

use bytes::Bytes;
use tokio_util::task::TaskTracker;

use super::{Dlq, DlqError, reader::Reader};
use crate::{
    config::Queue,
    letters::{base_id, base_of},
    model::{Message, body},
    storage::store::Entry,
    supervisor::off_thread,
};

/// Partners can ask for these scans, and each has a connection to the broker. Further requests
/// wait.
pub(super) const MAX_SCANS: usize = 2;

impl Dlq {
    /// Returns a letter's body as a plugin gets it, or as it is if it cannot be decoded. It returns
    /// `None` if the letter has left the queue. A scan runs in `tasks`, so that it ends in good
    /// order even if the caller stops waiting.
    pub async fn whole_body(
        self: &Arc<Self>,
        queue: &Arc<Queue>,
        entry: &Entry,
        tasks: &TaskTracker,
    ) -> Result<Option<Bytes>, DlqError> {
        // The catalogue's copy differs if the body is large, or is JSON with a byte order mark or
        // in another encoding than UTF-8.
        let listed = entry.message().body;
        if listed.len() as i64 == entry.body_size {
            return Ok(Some(listed));
        }
        let permit = self.body_scan_permits.clone().acquire_owned().await;
        let dlq = self.clone();
        let queue = queue.clone();
        let id = base_of(&entry.letter.id).to_owned();
        let scan = tasks.spawn(async move {
            let _permit = permit;
            dlq.find_letter(&queue, &id).await
        });
        let Some(letter) = scan.await.map_err(|_| DlqError::Stopping)?? else {
            return Ok(None);
        };
        let limit = self.config.get().limits.decompressed_body;
        let decode = move || body::decode(&letter, limit).unwrap_or(letter.body);
        Ok(Some(off_thread(decode).await))
    }

    async fn find_letter(&self, queue: &Arc<Queue>, id: &str) -> Result<Option<Message>, DlqError> {
        let lock = self.lock_to_read(queue).await?;
        let mut reader = self.open_reader(queue, &lock).await?;
        let found = self.read_until(queue, &mut reader, id).await;
        reader.end().await?;
        lock.release().await;
        found
    }

    async fn read_until(
        &self,
        queue: &Queue,
        reader: &mut Reader<'_>,
        id: &str,
    ) -> Result<Option<Message>, DlqError> {
        while let Some((letter, _)) = reader.next().await? {
            if self.stop.is_cancelled() {
                return Err(DlqError::Stopping);
            }
            if base_id(queue, &letter) == id {
                return Ok(Some(letter));
            }
        }
        Ok(None)
    }
}
