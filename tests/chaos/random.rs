//! Seeded random numbers, so that the same seed gives the same messages and the same faults.

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};

/// A generator of random numbers that depend only on its seed.
pub struct Random(TestRng);

impl Random {
    pub fn new(seed: u64) -> Self {
        let seed = seed.to_be_bytes().repeat(4);
        Self(TestRng::from_seed(RngAlgorithm::ChaCha, &seed))
    }

    /// Returns the next number in `0..limit`.
    pub fn below(&mut self, limit: usize) -> usize {
        self.0.next_u64() as usize % limit
    }
}
