//! A property test: a damaged log gives a plausible summary or a failure, and never a panic.

use std::ops::RangeInclusive;

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::Value;

use super::summarise;

const IGC: &str = "AXXX001\n\
    HFDTEDATE:311225,01\n\
    I033636LAD3737LOD3839TDS\n\
    B2359305224000N01656000EA00090001001250\n\
    B2359405224100N01656100EV-0090-00103400\n\
    B0000305225000S17959999WA00090001209999\n";
/// These sentences have no checksums, so that the damage reaches the parsers of their fields.
const NMEA: &str = "$GPZDA,235929.00,31,12,2025,00,00\n\
    $GPGGA,235930.20,5224.0000,N,01656.0000,E,1,08,0.9,120.5,M,,M,,\n\
    $GNRMC,235931,A,5224.1,N,01656.1,E,10,90,311225,,,A\n\
    $GPGLL,5224.2,S,17959.9,W,000001,A\n\
    $GNGNS,000002,5224.3,N,01656.3,E,AN,08,0.9,-12,0,,\n";

/// A regular expression for the text that an edit inserts.
const DAMAGE: &str = "[0-9]{0,2}|[-.,*$\nNSEWe]|9{20}|ż|inf|NaN";

/// The range in which each field of a summary must be, by JSON pointer.
const PLAUSIBLE_RANGES: [(&str, RangeInclusive<f64>); 7] = [
    ("/fixes", 1.0..=4.0),
    ("/distanceKm", 0.0..=61_000.0),
    ("/durationSeconds", 0.0..=f64::MAX),
    ("/boundingBox/south", -90.0..=90.0),
    ("/boundingBox/north", -90.0..=90.0),
    ("/boundingBox/west", -180.0..=180.0),
    ("/boundingBox/east", -180.0..=180.0),
];

/// Returns a configuration that runs the same cases every time. Set `PROPTEST_CASES` to run more
/// cases, or `PROPTEST_RNG_SEED` to run different ones.
fn seeded_config() -> ProptestConfig {
    let mut config = ProptestConfig {
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn a_damaged_log_gives_a_plausible_summary_or_a_failure(
        sample in prop::sample::select(vec![IGC, NMEA]),
        edits in prop::collection::vec((any::<Index>(), 0..3_usize, DAMAGE), 0..5),
    ) {
        let mut log = sample.as_bytes().to_vec();
        for (position, removed_bytes, inserted) in edits {
            let start = position.index(log.len() - removed_bytes);
            log.splice(start..start + removed_bytes, inserted.bytes());
        }
        match summarise(&log[..]) {
            Err(failure) => prop_assert_eq!(failure.category.as_deref(), Some("validation")),
            Ok(summary) => {
                let summary = serde_json::to_value(summary).unwrap();
                for (pointer, range) in PLAUSIBLE_RANGES {
                    let value = summary.pointer(pointer).and_then(Value::as_f64);
                    let is_plausible = value.is_some_and(|value| range.contains(&value));
                    prop_assert!(is_plausible, "{} in {}", pointer, summary);
                }
            }
        }
    }
}
