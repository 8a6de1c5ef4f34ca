//! Keeping the recording of a dead letter's last run, and reading it back.

use std::{cell::RefCell, sync::Arc};

use zstd::bulk::Compressor;

use super::History;
use crate::{
    config::{Limits, Route},
    engine::{FailedRun, RoutedMessage},
    model::now_ms,
    plugins::recording::Recording,
    storage::store::StoredRecording,
    supervisor::off_thread,
};

/// A recording of up to this size is packed on the async thread.
const SMALL_RECORDING_BYTES: usize = 4 << 10;
/// A level below 1 builds no Huffman table, which is half the work for a usual, small recording.
const COMPRESSION_LEVEL: i32 = -1;

thread_local! {
    /// Making a compressor costs more than compressing a small recording does.
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
}

impl History {
    /// Keeps the recording of the run that made a dead letter, unless its plugin has turned that
    /// off.
    pub async fn keep_recording(&self, routed: &RoutedMessage, letter_id: &str, run: FailedRun) {
        let Some(route) = routed.route().filter(|route| route.handler.plugin.record) else {
            return;
        };
        let is_small = run.taped.call_bytes() <= SMALL_RECORDING_BYTES;
        let pack = {
            let route = route.clone();
            let limits = routed.config.limits;
            move || pack(&route, &limits, run)
        };
        let packed = if is_small {
            pack()
        } else {
            off_thread(pack).await
        };
        match packed {
            Ok(compressed) => self.add_recording(StoredRecording {
                queue: routed.queue.name.clone(),
                letter_id: letter_id.to_owned(),
                stored_at: now_ms(),
                plugin: route.handler.plugin.name.clone(),
                owner: route.handler.plugin.owner.clone(),
                compressed,
            }),
            Err(error) => tracing::warn!(letter = letter_id, %error, "cannot keep a recording"),
        }
    }
}

fn pack(route: &Arc<Route>, limits: &Limits, run: FailedRun) -> std::io::Result<Vec<u8>> {
    let recording = Recording::new(
        route,
        &run.digest,
        limits,
        run.task,
        run.failure,
        *run.taped,
    );
    let json = serde_json::to_vec(&recording)?;
    COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.set_compression_level(COMPRESSION_LEVEL)?;
        compressor.compress(&json)
    })
}

/// Returns the JSON of a stored recording.
pub async fn unpack(stored: StoredRecording) -> std::io::Result<Vec<u8>> {
    off_thread(move || zstd::decode_all(&stored.compressed[..])).await
}
