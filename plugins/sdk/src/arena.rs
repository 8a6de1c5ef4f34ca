//! Small allocations come from memory that the instance starts with. The standard allocator would grow the
//! memory at once, and undoing that for the next message costs the host as much as the rest of a fresh sandbox.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::{Cell, UnsafeCell},
};

const SIZE: usize = 64 << 10;

#[cfg(target_family = "wasm")]
#[global_allocator]
static ARENA: Arena = Arena::new();

/// Hands its bytes out in order, and starts again once all are back. What does not fit goes to the standard allocator.
struct Arena {
    bytes: UnsafeCell<[u8; SIZE]>,
    used: Cell<usize>,
    live: Cell<usize>,
}

// SAFETY: a plugin has one thread.
#[cfg(all(target_family = "wasm", not(target_feature = "atomics")))]
unsafe impl Sync for Arena {}

impl Arena {
    const fn new() -> Self {
        Self {
            bytes: UnsafeCell::new([0; SIZE]),
            used: Cell::new(0),
            live: Cell::new(0),
        }
    }

    fn has(&self, block: *mut u8) -> bool {
        block.addr().wrapping_sub(self.bytes.get().addr()) < SIZE
    }
}

// SAFETY: a block lies wholly in `bytes` and after every live one, and any other is the standard allocator's.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let base = self.bytes.get().cast::<u8>();
        let start = (base.addr() + self.used.get()).next_multiple_of(layout.align()) - base.addr();
        if start.saturating_add(layout.size()) > SIZE {
            return unsafe { System.alloc(layout) };
        }
        self.used.set(start + layout.size());
        self.live.set(self.live.get() + 1);
        base.wrapping_add(start)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !self.has(block) {
            return unsafe { System.dealloc(block, layout) };
        }
        self.live.set(self.live.get() - 1);
        if self.live.get() == 0 {
            self.used.set(0);
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe {
            if !self.has(block) {
                return System.realloc(block, layout, size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_keep_their_bytes_and_the_arena_starts_again_when_all_are_back() {
        let arena = Box::new(Arena::new());
        let layout = |n: usize, size| Layout::from_size_align(size, 1 << (n % 8)).unwrap();
        unsafe {
            let grown = |n: usize| {
                let block = arena.alloc(layout(n, 1 + n));
                block.write_bytes(n as u8, 1 + n);
                arena.realloc(block, layout(n, 1 + n), 1000)
            };
            let blocks: Vec<_> = (0..200).map(grown).collect();
            assert!(arena.has(blocks[0]) && !arena.has(blocks[199]));
            for (n, block) in blocks.into_iter().enumerate() {
                assert_eq!(block.addr() % layout(n, 1).align(), 0);
                assert!(
                    std::slice::from_raw_parts(block, 1 + n)
                        .iter()
                        .all(|byte| *byte == n as u8)
                );
                arena.dealloc(block, layout(n, 1000));
            }
            assert_eq!(arena.alloc(layout(0, SIZE)), arena.bytes.get().cast());
        }
    }
}
