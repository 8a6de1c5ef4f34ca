//! Adds up a flight's distance, speed and extent, one position at a time.

use serde::Serialize;

use crate::{
    clock::Clock,
    position::Position,
    speed::{TopSpeed, kmh},
};

/// The running totals of a flight that has at least one position.
pub struct Flight {
    pub fixes: u64,
    /// The number of lines in the log that the flight's fixes came from.
    pub lines: u64,
    start_ms: i64,
    /// The latest position. Its longitude can go on past ±180°, so that a flight over the
    /// antimeridian keeps a small bounding box.
    pub last: Position,
    latitudes: Bounds,
    longitudes: Bounds,
    altitudes: Option<Bounds>,
    /// The distance flown so far.
    metres: f64,
    top_speed: TopSpeed,
}

/// The smallest and the largest of the values seen so far.
#[derive(Clone, Copy)]
struct Bounds {
    min: f64,
    max: f64,
}

impl Bounds {
    fn of(value: f64) -> Self {
        Self {
            min: value,
            max: value,
        }
    }

    fn including(self, value: f64) -> Self {
        Self {
            min: self.min.min(value),
            max: self.max.max(value),
        }
    }
}

/// The statistics of a whole flight, as they are published. `docs/reference-plugins.md` defines
/// each field.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Statistics {
    pub fixes: u64,
    pub rejected_lines: u64,
    pub started_at: Option<String>,
    pub ended_at: Option<String>,
    pub duration_seconds: serde_json::Number,
    pub distance_km: f64,
    pub min_altitude_m: Option<serde_json::Number>,
    pub max_altitude_m: Option<serde_json::Number>,
    pub average_speed_kmh: Option<f64>,
    pub max_speed_kmh: Option<f64>,
    pub bounding_box: BoundingBox,
}

/// The area that a flight covers, in degrees. `west` is greater than `east` if the flight crosses
/// the antimeridian.
#[derive(Debug, Serialize)]
pub struct BoundingBox {
    south: f64,
    west: f64,
    north: f64,
    east: f64,
}

impl Flight {
    pub fn starting_at(first: Position) -> Self {
        let mut flight = Self {
            fixes: 0,
            lines: 0,
            start_ms: first.time_ms,
            last: first,
            latitudes: Bounds::of(first.latitude),
            longitudes: Bounds::of(first.longitude),
            altitudes: None,
            metres: 0.0,
            top_speed: TopSpeed::default(),
        };
        flight.fly_to(first, 0.0);
        flight
    }

    /// Adds the next position, which is `metres` away from the latest position.
    pub fn fly_to(&mut self, next: Position, metres: f64) {
        // Shift the longitude by whole turns, to bring it within 180° of the latest longitude.
        let turns = ((self.last.longitude - next.longitude) / 360.0).round();
        let longitude = next.longitude + 360.0 * turns;
        self.last = Position { longitude, ..next };
        self.fixes += 1;
        self.lines += next.lines;
        self.metres += metres;
        self.latitudes = self.latitudes.including(next.latitude);
        self.longitudes = self.longitudes.including(longitude);
        if let Some(altitude) = next.altitude {
            let altitudes = self.altitudes.unwrap_or(Bounds::of(altitude));
            self.altitudes = Some(altitudes.including(altitude));
        }
        self.top_speed.add(self.last, self.metres);
    }

    /// Adds the next position, but counts neither a distance nor a speed for getting there.
    pub fn jump_to(&mut self, next: Position) {
        self.top_speed.end_segment();
        self.fly_to(next, 0.0);
    }

    /// Ends the flight, and works out its statistics.
    pub fn into_statistics(mut self, clock: &Clock, rejected_lines: u64) -> Statistics {
        self.top_speed.end_segment();
        let duration_ms = self.last.time_ms - self.start_ms;
        let average_speed = (duration_ms > 0).then(|| kmh(self.metres, duration_ms));
        let max_speed = self.top_speed.kmh().or(average_speed);
        // A recorder with no GNSS altitude writes zero throughout.
        let altitudes = self
            .altitudes
            .filter(|bounds| bounds.min != 0.0 || bounds.max != 0.0);
        Statistics {
            fixes: self.fixes,
            rejected_lines,
            started_at: clock.timestamp(self.start_ms).map(|time| time.to_string()),
            ended_at: clock
                .timestamp(self.last.time_ms)
                .map(|time| time.to_string()),
            duration_seconds: json_number(duration_ms as f64 / 1000.0),
            distance_km: rounded(self.metres / 1000.0, 3),
            min_altitude_m: altitudes.map(|bounds| json_number(bounds.min)),
            max_altitude_m: altitudes.map(|bounds| json_number(bounds.max)),
            average_speed_kmh: average_speed.map(|speed| rounded(speed, 1)),
            max_speed_kmh: max_speed.map(|speed| rounded(speed, 1)),
            bounding_box: self.bounding_box(),
        }
    }

    fn bounding_box(&self) -> BoundingBox {
        let mut west = wrap_longitude(self.longitudes.min);
        let mut east = wrap_longitude(self.longitudes.max);
        // A flight that goes right round the Earth covers every longitude.
        if self.longitudes.max - self.longitudes.min >= 360.0 {
            west = -180.0;
            east = 180.0;
        }
        BoundingBox {
            south: rounded(self.latitudes.min, 6),
            west: rounded(west, 6),
            north: rounded(self.latitudes.max, 6),
            east: rounded(east, 6),
        }
    }
}

/// Brings a longitude back into the range from -180° to 180°.
fn wrap_longitude(longitude: f64) -> f64 {
    if longitude.abs() <= 180.0 {
        longitude
    } else {
        (longitude + 180.0).rem_euclid(360.0) - 180.0
    }
}

fn rounded(value: f64, decimals: i32) -> f64 {
    (value * 10_f64.powi(decimals)).round() / 10_f64.powi(decimals)
}

/// Converts a value for JSON. A whole value is written without a decimal point, for consumers that
/// read it as an integer.
fn json_number(value: f64) -> serde_json::Number {
    match serde_json::Number::from_f64(value) {
        Some(number) if value.fract() != 0.0 => number,
        _ => serde_json::Number::from(value as i64),
    }
}
