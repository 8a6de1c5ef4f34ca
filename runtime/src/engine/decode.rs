//! Decoding a body: decompressing it, and converting its charset.
//!
//! | Once decoded, a body is | Up to | It is decoded |
//! | --- | --- | --- |
//! | Small | 64 KiB | In place, on the async thread |
//! | Large | 4 MiB | On the blocking pool, one for each core at a time |
//! | Huge | `limits.decompressed_body` | On the blocking pool, one at a time |
//!
//! The decoded size is not known in advance, so each limit is tried in turn. Elsewhere in the
//! engine, "large" means any body that is not small.

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use super::Scheduler;
use crate::{
    config::Limits,
    model::{
        Message, View,
        body::{self, BodyError},
    },
    supervisor::off_thread,
};

/// A body up to this size is cheap: it stays on the async threads, and needs no memory reserved.
pub const SMALL_BODY_BYTES: usize = 64 << 10;
const LARGE_BODY_BYTES: usize = 4 << 20;

/// A decoded body, or the reason why there is none.
pub type DecodeResult = Result<Bytes, BodyError>;

/// A body that has just been decoded. Other large bodies may be waiting for its permit, so it
/// must be dropped before any long wait.
pub struct Decoded {
    pub body: DecodeResult,
    _permit: Option<OwnedSemaphorePermit>,
}

/// The decoded body of an accepted message.
pub struct Body {
    /// Is `None` while a large inflated body is dropped to save memory.
    decoded: Option<DecodeResult>,
    delivered_bytes: usize,
    /// The memory that the decoded body takes of its own. It is 0 if decoding changed nothing.
    inflated_bytes: usize,
}

impl Body {
    pub fn new(message: &Message, decoded: DecodeResult) -> Self {
        let delivered = message.body.as_ptr_range();
        Self {
            delivered_bytes: message.body.len(),
            inflated_bytes: match &decoded {
                Ok(bytes) if !delivered.contains(&bytes.as_ptr()) => bytes.len(),
                _ => 0,
            },
            decoded: Some(decoded),
        }
    }

    /// Returns the memory that the body takes while its task runs.
    pub fn total_bytes(&self) -> usize {
        self.delivered_bytes + self.inflated_bytes
    }

    #[cfg(test)]
    pub fn is_in_memory(&self) -> bool {
        self.decoded.is_some()
    }

    pub fn drop_if_inflated(&mut self) {
        if self.inflated_bytes > SMALL_BODY_BYTES {
            self.decoded = None;
        }
    }

    /// Returns the decoded body for a brief look. If it was dropped, it is not kept afterwards.
    pub async fn get(&self, scheduler: &Scheduler, limits: &Limits, message: &Message) -> Decoded {
        match &self.decoded {
            Some(body) => Decoded::without_permit(body.clone()),
            None => Box::pin(decode_large(scheduler, limits, message)).await,
        }
    }

    /// Returns the body for a task that has its slot, and with it the memory for the body. That
    /// memory is what limits these decodes, so they need no permit.
    pub async fn restore(&mut self, limits: &Limits, message: &Message) -> DecodeResult {
        if let Some(body) = &self.decoded {
            return body.clone();
        }
        let body = Box::pin(decode_off_thread(message, limits.decompressed_body)).await;
        self.decoded.insert(body).clone()
    }
}

impl Decoded {
    fn without_permit(body: DecodeResult) -> Self {
        Self {
            body,
            _permit: None,
        }
    }
}

pub async fn decode(scheduler: &Scheduler, limits: &Limits, message: &Message) -> Decoded {
    if let Err(error) = check_size(limits, message) {
        return Decoded::without_permit(Err(error));
    }
    if message.body.len() <= SMALL_BODY_BYTES {
        let body = body::decode(message, SMALL_BODY_BYTES.min(limits.decompressed_body));
        if !needs_higher_limit(&body, limits) {
            return Decoded::without_permit(body);
        }
    }
    // Rare paths are boxed, here and elsewhere, so that the future of a usual message stays small.
    Box::pin(decode_large(scheduler, limits, message)).await
}

/// Decodes a body of any size on this thread, with the same result as [`decode`].
pub fn decode_blocking(limits: &Limits, message: &Message) -> DecodeResult {
    check_size(limits, message)?;
    body::decode(message, limits.decompressed_body)
}

fn check_size(limits: &Limits, message: &Message) -> Result<(), BodyError> {
    let size = message.body.len();
    if size > limits.body {
        let limit = limits.body;
        return Err(BodyError::TooLarge { size, limit });
    }
    Ok(())
}

async fn decode_large(scheduler: &Scheduler, limits: &Limits, message: &Message) -> Decoded {
    let mut permit = scheduler.large_decodes.clone().acquire_owned().await.ok();
    let large_limit = LARGE_BODY_BYTES.min(limits.decompressed_body);
    let mut body = decode_off_thread(message, large_limit).await;
    if needs_higher_limit(&body, limits) {
        drop(permit);
        permit = scheduler.huge_decodes.clone().acquire_owned().await.ok();
        body = decode_off_thread(message, limits.decompressed_body).await;
    }
    Decoded {
        body,
        _permit: permit,
    }
}

async fn decode_off_thread(message: &Message, limit: usize) -> DecodeResult {
    let message = message.clone();
    off_thread(move || body::decode(&message, limit)).await
}

/// Parses a decoded body and passes it to `read`, on the blocking pool if the body is large.
pub async fn parse<T: Send + 'static>(
    message: &Message,
    body: &DecodeResult,
    max_json_depth: usize,
    read: impl FnOnce(&View) -> T + Send + 'static,
) -> T {
    let size = body.as_ref().map_or(message.body.len(), Bytes::len);
    if size <= SMALL_BODY_BYTES {
        return read(&View::new(message, body, max_json_depth));
    }
    let message = Box::new(message.clone());
    let body = body.clone();
    off_thread(move || read(&View::new(&message, &body, max_json_depth))).await
}

fn needs_higher_limit(body: &DecodeResult, limits: &Limits) -> bool {
    matches!(body, Err(BodyError::DecompressedTooLarge(tried)) if *tried < limits.decompressed_body)
}
