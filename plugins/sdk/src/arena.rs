//! The plugin's global allocator, which serves small allocations from memory that the instance
//! starts with.
//!
//! The standard allocator would grow the instance's memory at its first allocation. Undoing that
//! growth for the next message costs the host as much as all the rest of making a fresh sandbox.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::{Cell, UnsafeCell},
};

const ARENA_SIZE: usize = 64 << 10;

#[cfg(target_family = "wasm")]
#[global_allocator]
static ARENA: Arena = Arena::new();

/// A bump allocator. It hands out its bytes in order, and reuses them only once every block has
/// been freed. An allocation that does not fit goes to the standard allocator.
struct Arena {
    bytes: UnsafeCell<[u8; ARENA_SIZE]>,
    /// The offset in `bytes` at which the unused space begins.
    used: Cell<usize>,
    /// The number of blocks in `bytes` that have not been freed.
    live_blocks: Cell<usize>,
}

// SAFETY: A plugin has only one thread.
#[cfg(all(target_family = "wasm", not(target_feature = "atomics")))]
unsafe impl Sync for Arena {}

impl Arena {
    const fn new() -> Self {
        Self {
            bytes: UnsafeCell::new([0; ARENA_SIZE]),
            used: Cell::new(0),
            live_blocks: Cell::new(0),
        }
    }

    fn contains(&self, block: *mut u8) -> bool {
        block.addr().wrapping_sub(self.bytes.get().addr()) < ARENA_SIZE
    }
}

// SAFETY: A block from the arena lies wholly inside `bytes` and after every live block, so blocks
// never overlap. Every other block belongs to the standard allocator.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let base = self.bytes.get().cast::<u8>();
        let start = (base.addr() + self.used.get()).next_multiple_of(layout.align()) - base.addr();
        if start.saturating_add(layout.size()) > ARENA_SIZE {
            return unsafe { System.alloc(layout) };
        }
        self.used.set(start + layout.size());
        self.live_blocks.set(self.live_blocks.get() + 1);
        base.wrapping_add(start)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !self.contains(block) {
            return unsafe { System.dealloc(block, layout) };
        }
        self.live_blocks.set(self.live_blocks.get() - 1);
        if self.live_blocks.get() == 0 {
            self.used.set(0);
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe {
            if !self.contains(block) {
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

    /// Returns a layout for block number `n`. The alignments cycle from 1 to 128.
    fn layout(n: usize, size: usize) -> Layout {
        Layout::from_size_align(size, 1 << (n % 8)).unwrap()
    }

    #[test]
    fn blocks_are_aligned_and_keep_their_bytes_and_the_arena_resets_when_all_are_freed() {
        let arena = Box::new(Arena::new());
        unsafe {
            let mut blocks = Vec::new();
            for n in 0..200_usize {
                let block = arena.alloc(layout(n, 1 + n));
                block.write_bytes(n as u8, 1 + n);
                blocks.push(arena.realloc(block, layout(n, 1 + n), 1000));
            }
            assert!(arena.contains(blocks[0]) && !arena.contains(blocks[199]));
            for (n, block) in blocks.into_iter().enumerate() {
                assert_eq!(block.addr() % layout(n, 1).align(), 0);
                assert!(
                    std::slice::from_raw_parts(block, 1 + n)
                        .iter()
                        .all(|byte| *byte == n as u8)
                );
                arena.dealloc(block, layout(n, 1000));
            }
            assert_eq!(arena.alloc(layout(0, ARENA_SIZE)), arena.bytes.get().cast());
        }
    }
}
