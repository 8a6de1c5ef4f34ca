//! Limits the bytes that lapin has read and the consumer has not yet taken. Without this limit,
//! lapin would read a whole prefetch of messages, however large they are.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    task::Waker,
};

use futures_util::task::AtomicWaker;

const MAX_BYTES: usize = 4 << 20;

/// A count of the bytes of the deliveries that wait inside lapin. Only the socket's reader adds to
/// the count, and whoever receives a delivery subtracts from it.
#[derive(Default)]
pub struct Inbox {
    bytes: AtomicUsize,
    socket_reader: AtomicWaker,
    is_abandoned: AtomicBool,
}

impl Inbox {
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

    /// Declares that no more deliveries will be taken. From now on the socket's reader discards
    /// their bodies, so that it can reach the frames that follow them.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, SeqCst);
        self.socket_reader.wake();
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(SeqCst)
    }

    /// Records that a delivery has left lapin, and wakes the socket's reader if the inbox was full.
    pub fn take(&self, bytes: usize) {
        if self.bytes.fetch_sub(bytes, SeqCst) >= MAX_BYTES {
            self.socket_reader.wake();
        }
    }
}
