//! Damaged logs give a possible summary or a failure, and never a panic.

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use super::summarise;

const IGC: &str = "AXXX001\nHFDTEDATE:311225,01\nI033636LAD3737LOD3839TDS\nB2359305224000N01656000EA00090001001250\n\
                   B2359405224100N01656100EV-0090-00103400\nB0000305225000S17959999WA00090001209999\n";
/// With no checksums, so that damage reaches the fields.
const NMEA: &str = "$GPZDA,235929.00,31,12,2025,00,00\n$GPGGA,235930.20,5224.0000,N,01656.0000,E,1,08,0.9,120.5,M,,M,,\n\
                    $GNRMC,235931,A,5224.1,N,01656.1,E,10,90,311225,,,A\n$GPGLL,5224.2,S,17959.9,W,000001,A\n\
                    $GNGNS,000002,5224.3,N,01656.3,E,AN,08,0.9,-12,0,,\n";

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for more cases, or others.
fn seeded() -> ProptestConfig {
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

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_log_gives_possible_figures_or_a_failure(
        sample in prop::sample::select(vec![IGC, NMEA]),
        edits in prop::collection::vec((any::<Index>(), 0..3_usize, "[0-9]{0,2}|[-.,*$\nNSEWe]|9{20}|ż|inf|NaN"), 0..5),
    ) {
        let mut log = sample.as_bytes().to_vec();
        for (place, replaced, text) in edits {
            let place = place.index(log.len() - replaced);
            log.splice(place..place + replaced, text.bytes());
        }
        match summarise(&log[..]) {
            Err(failure) => prop_assert_eq!(failure.category.as_deref(), Some("validation")),
            Ok(summary) => {
                let summary = serde_json::to_value(summary).unwrap();
                let within = |pointer: &str, low: f64, high: f64| summary.pointer(pointer).and_then(|value| value.as_f64()).is_some_and(|value| (low..=high).contains(&value));
                prop_assert!(within("/fixes", 1.0, 4.0) && within("/distanceKm", 0.0, 61_000.0) && within("/durationSeconds", 0.0, f64::MAX), "{summary}");
                prop_assert!(within("/boundingBox/south", -90.0, 90.0) && within("/boundingBox/north", -90.0, 90.0), "{summary}");
                prop_assert!(within("/boundingBox/west", -180.0, 180.0) && within("/boundingBox/east", -180.0, 180.0), "{summary}");
            }
        }
    }
}
