//! What the property tests share.

use proptest::{prelude::*, test_runner::RngSeed};

/// The same cases on every run. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for more, or others.
pub fn seeded() -> ProptestConfig {
    let config = ProptestConfig {
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    ProptestConfig {
        rng_seed: if config.rng_seed == RngSeed::Random {
            RngSeed::Fixed(1)
        } else {
            config.rng_seed
        },
        ..config
    }
}

/// `sample` with a few bytes changed, dropped or put in.
pub fn damaged(sample: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), 0..4_u8, Just(0xff)];
    prop::collection::vec((any::<prop::sample::Index>(), 0..4_u8, byte), 0..6).prop_map(
        move |edits| {
            let mut bytes = sample.clone();
            for (place, how, byte) in edits {
                match (place.index(bytes.len()), how) {
                    (place, 0) => drop(bytes.remove(place)),
                    (place, 1) => bytes.insert(place, byte),
                    (place, _) => bytes[place] = byte,
                }
            }
            bytes
        },
    )
}
