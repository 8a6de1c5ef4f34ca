//! A position on a flight, and the distance from it to other positions.

use std::sync::LazyLock;

use geographiclib_rs::{Geodesic, InverseGeodesic};

/// No aircraft flies faster than this, which is about three times the speed of sound.
const MAX_METRES_PER_SECOND: f64 = 1000.0;
/// A receiver can put two fixes of the same moment this far apart.
const RECEIVER_ERROR_METRES: f64 = 100.0;

static EARTH: LazyLock<Geodesic> = LazyLock::new(Geodesic::wgs84);

/// A fix whose time has been placed on the log's timeline.
#[derive(Clone, Copy)]
pub struct Position {
    /// The time on the log's [`Clock`](crate::clock::Clock).
    pub time_ms: i64,
    pub latitude: f64,
    pub longitude: f64,
    pub altitude: Option<f64>,
    /// The number of lines in the log that describe this position.
    pub lines: u64,
}

impl Position {
    /// Returns the shortest distance to `other` over the WGS84 ellipsoid.
    pub fn metres_to(&self, other: &Self) -> f64 {
        EARTH.inverse(
            self.latitude,
            self.longitude,
            other.latitude,
            other.longitude,
        )
    }

    /// Returns whether any aircraft could cover `metres` from this position by the time of `later`.
    pub fn can_reach(&self, later: &Self, metres: f64) -> bool {
        let elapsed_ms = (later.time_ms - self.time_ms) as f64;
        metres <= RECEIVER_ERROR_METRES + MAX_METRES_PER_SECOND * elapsed_ms / 1000.0
    }
}
