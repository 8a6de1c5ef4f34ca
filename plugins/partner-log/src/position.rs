//! Where an aircraft was at one moment, and where it could have gone from there.

use std::sync::LazyLock;

use geographiclib_rs::{Geodesic, InverseGeodesic};

/// In metres a second, which is about three times the speed of sound.
const FASTEST_AIRCRAFT: f64 = 1000.0;
/// How far apart a receiver can put two fixes of the same moment, in metres.
const RECEIVER_ERROR: f64 = 100.0;

static EARTH: LazyLock<Geodesic> = LazyLock::new(Geodesic::wgs84);

#[derive(Clone, Copy)]
pub struct Position {
    /// Milliseconds on the log's [`Clock`](crate::clock::Clock).
    pub at: i64,
    pub latitude: f64,
    pub longitude: f64,
    pub altitude: Option<f64>,
    /// How many lines of the log describe it.
    pub lines: u64,
}

impl Position {
    pub fn metres_to(&self, other: &Self) -> f64 {
        EARTH.inverse(
            self.latitude,
            self.longitude,
            other.latitude,
            other.longitude,
        )
    }

    /// Whether any aircraft could cover `metres` by the time of `later`.
    pub fn can_reach(&self, later: &Self, metres: f64) -> bool {
        metres <= RECEIVER_ERROR + FASTEST_AIRCRAFT * (later.at - self.at) as f64 / 1000.0
    }
}
