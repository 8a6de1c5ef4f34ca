//! The deliveries that have been read from a connection, and that their consumer has not yet taken.
//!
//! Their bytes are limited. Otherwise a whole prefetch of messages would be read, however large
//! they are. A subscription's deliveries wait in the inbox itself. Any others wait inside lapin,
//! and the inbox only counts them.

use std::{
    collections::VecDeque,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    task::Waker,
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::assembler::RawDelivery;

const MAX_BYTES: usize = 4 << 20;

/// Only the socket's reader adds to the count of bytes, and whoever receives a delivery subtracts
/// from it.
#[derive(Default)]
pub struct Inbox {
    bytes: AtomicUsize,
    socket_reader: AtomicWaker,
    is_abandoned: AtomicBool,
    /// The id of the subscription's channel, if the connection has a subscription.
    subscribed_channel: OnceLock<u16>,
    deliveries: Mutex<VecDeque<RawDelivery>>,
    has_deliveries: Notify,
}

impl Inbox {
    /// Makes a channel's deliveries come here, and not to lapin. A connection can have one such
    /// channel, which must not have had a consumer yet.
    pub fn subscribe(&self, channel: u16) {
        self.subscribed_channel.get_or_init(|| channel);
    }

    pub fn is_subscribed_to(&self, channel: u16) -> bool {
        self.subscribed_channel.get() == Some(&channel)
    }

    /// Counts a delivery of any size, and returns true. If the inbox is already full, this returns
    /// false instead, and `waker` is woken later.
    pub fn try_put(&self, bytes: usize, waker: &Waker) -> bool {
        if self.bytes.load(SeqCst) >= MAX_BYTES {
            self.socket_reader.register(waker);
            if self.bytes.load(SeqCst) >= MAX_BYTES && !self.is_abandoned() {
                return false;
            }
        }
        self.bytes.fetch_add(bytes, SeqCst);
        true
    }

    /// Moves deliveries that have been counted into the inbox.
    pub fn deliver(&self, deliveries: &mut Vec<RawDelivery>) {
        if !deliveries.is_empty() {
            self.deliveries.lock().extend(deliveries.drain(..));
            self.has_deliveries.notify_one();
        }
    }

    /// Takes the subscription's oldest delivery, if there is one.
    pub fn try_next(&self) -> Option<RawDelivery> {
        let delivery = self.deliveries.lock().pop_front()?;
        self.take(delivery.envelope.len());
        Some(delivery)
    }

    /// Waits for the subscription's next delivery. This is cancel safe.
    pub async fn next(&self) -> RawDelivery {
        loop {
            match self.try_next() {
                Some(delivery) => return delivery,
                None => self.has_deliveries.notified().await,
            }
        }
    }

    /// Declares that no more deliveries will be taken. From now on the socket's reader discards
    /// their bodies, so that it can reach the frames that follow them.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, SeqCst);
        self.socket_reader.wake();
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(SeqCst)
    }

    /// Records that a delivery has been taken, and wakes the socket's reader if the inbox was full.
    pub fn take(&self, bytes: usize) {
        if self.bytes.fetch_sub(bytes, SeqCst) >= MAX_BYTES {
            self.socket_reader.wake();
        }
    }
}
