//! The configuration and the input generators that the property tests share.

use proptest::{prelude::*, test_runner::RngSeed};

/// Returns a configuration that generates the same cases on every run. Set `PROPTEST_CASES` for
/// more cases, or `PROPTEST_RNG_SEED` for different cases.
pub fn seeded() -> ProptestConfig {
    let defaults = ProptestConfig::default();
    let rng_seed = if defaults.rng_seed == RngSeed::Random {
        RngSeed::Fixed(1)
    } else {
        defaults.rng_seed
    };
    ProptestConfig {
        failure_persistence: None,
        rng_seed,
        ..defaults
    }
}

/// Generates copies of `sample` in which a few bytes are removed, inserted or changed.
pub fn damaged(sample: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), 0..4_u8, Just(0xff)];
    let edit = (any::<prop::sample::Index>(), 0..4_u8, byte);
    prop::collection::vec(edit, 0..6).prop_map(move |edits| {
        let mut bytes = sample.clone();
        for (position, operation, byte) in edits {
            let index = position.index(bytes.len());
            match operation {
                0 => {
                    bytes.remove(index);
                }
                1 => bytes.insert(index, byte),
                _ => bytes[index] = byte,
            }
        }
        bytes
    })
}
