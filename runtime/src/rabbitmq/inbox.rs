//! A cap on what lapin has read and the consumer has not yet taken. lapin itself would read a
//! whole prefetch of any size.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    task::Waker,
};

use futures_util::task::AtomicWaker;

const LIMIT: usize = 4 << 20;

/// The socket's reader is the only one that puts.
#[derive(Default)]
pub struct Inbox {
    bytes: AtomicUsize,
    reader: AtomicWaker,
    is_abandoned: AtomicBool,
}

impl Inbox {
    /// Makes room for a delivery of any size unless the inbox is full, in which case `waker` is woken later.
    pub fn put(&self, bytes: usize, waker: &Waker) -> bool {
        if self.bytes.load(SeqCst) >= LIMIT {
            self.reader.register(waker);
            if self.bytes.load(SeqCst) >= LIMIT && !self.is_abandoned() {
                return false;
            }
        }
        self.bytes.fetch_add(bytes, SeqCst);
        true
    }

    /// Nothing more will be taken. The reader drops deliveries from now on, to get to what follows them.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, SeqCst);
        self.reader.wake();
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(SeqCst)
    }

    pub fn take(&self, bytes: usize) {
        if self.bytes.fetch_sub(bytes, SeqCst) >= LIMIT {
            self.reader.wake();
        }
    }
}
