//! Decoding bodies within the memory budget, and large ones off the async threads.

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    config::Limits,
    model::{Message, body, body::BodyError},
};

/// A body that inflates to no more than this needs no room reserved.
const SMALL: usize = 64 << 10;

pub struct Decoder {
    limits: Limits,
    /// In KiB. Always enough for one body of the largest size.
    room: Semaphore,
}

pub struct Decoded<'a> {
    pub body: Result<Bytes, BodyError>,
    _room: Option<SemaphorePermit<'a>>,
}

impl Decoder {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            room: Semaphore::new(
                (limits.in_flight / 2)
                    .max(limits.decompressed_body)
                    .div_ceil(1024),
            ),
        }
    }

    pub async fn decode(&self, message: &Message) -> Decoded<'_> {
        let (size, limit) = (message.body.len(), self.limits.decompressed_body);
        let body = match size > self.limits.body {
            true => Err(BodyError::TooLarge {
                size,
                limit: self.limits.body,
            }),
            false => body::decode(message, SMALL.min(limit)),
        };
        if !matches!(body, Err(BodyError::InflatesTooFar(tried)) if tried < limit) {
            return Decoded { body, _room: None };
        }
        let mut room = self
            .room
            .acquire_many(limit.div_ceil(1024) as u32)
            .await
            .ok();
        let body = tokio::task::block_in_place(|| body::decode(message, limit));
        let used = body
            .as_ref()
            .map_or(0, |body| body.len().min(limit).div_ceil(1024));
        Decoded {
            body,
            _room: room.as_mut().and_then(|room| room.split(used)),
        }
    }
}
