//! Adding up a flight, one position at a time.

use serde::Serialize;

use crate::{
    clock::Clock,
    position::Position,
    speed::{TopSpeed, kmh},
};

pub struct Flight {
    pub fixes: u64,
    /// How many lines of the log its fixes came from.
    pub lines: u64,
    started: i64,
    /// Its longitude goes on past ±180°, so that a flight over the antimeridian keeps a small box.
    pub last: Position,
    latitudes: Span,
    longitudes: Span,
    altitudes: Option<Span>,
    metres: f64,
    top_speed: TopSpeed,
}

#[derive(Clone, Copy)]
struct Span(f64, f64);

impl Span {
    fn with(self, value: f64) -> Self {
        Self(self.0.min(value), self.1.max(value))
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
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

/// `west` is greater than `east` if the flight crosses the antimeridian.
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
            started: first.at,
            last: first,
            latitudes: Span(first.latitude, first.latitude),
            longitudes: Span(first.longitude, first.longitude),
            altitudes: None,
            metres: 0.0,
            top_speed: TopSpeed::default(),
        };
        flight.fly_to(first, 0.0);
        flight
    }

    /// `metres` is the distance from the last position.
    pub fn fly_to(&mut self, next: Position, metres: f64) {
        let longitude =
            next.longitude + 360.0 * ((self.last.longitude - next.longitude) / 360.0).round();
        self.last = Position { longitude, ..next };
        self.fixes += 1;
        self.lines += next.lines;
        self.metres += metres;
        self.latitudes = self.latitudes.with(next.latitude);
        self.longitudes = self.longitudes.with(longitude);
        if let Some(altitude) = next.altitude {
            self.altitudes = Some(
                self.altitudes
                    .unwrap_or(Span(altitude, altitude))
                    .with(altitude),
            );
        }
        self.top_speed.add(self.last, self.metres);
    }

    /// Goes on from `next`, and counts neither a distance nor a speed for getting there.
    pub fn jump_to(&mut self, next: Position) {
        self.top_speed.end_stretch();
        self.fly_to(next, 0.0);
    }

    pub fn figures(mut self, clock: &Clock, rejected_lines: u64) -> Figures {
        self.top_speed.end_stretch();
        let ms = self.last.at - self.started;
        let average = (ms > 0).then(|| kmh(self.metres, ms));
        // A recorder with no GNSS altitude writes zero throughout.
        let altitudes = self.altitudes.filter(|span| span.0 != 0.0 || span.1 != 0.0);
        let time = |at| clock.timestamp(at).map(|time| time.to_string());
        let Span(west, east) = self.longitudes;
        let Span(west, east) = if east - west >= 360.0 {
            Span(-180.0, 180.0)
        } else {
            Span(wrapped(west), wrapped(east))
        };
        Figures {
            fixes: self.fixes,
            rejected_lines,
            started_at: time(self.started),
            ended_at: time(self.last.at),
            duration_seconds: number(ms as f64 / 1000.0),
            distance_km: rounded(self.metres / 1000.0, 3),
            min_altitude_m: altitudes.map(|span| number(span.0)),
            max_altitude_m: altitudes.map(|span| number(span.1)),
            average_speed_kmh: average.map(|speed| rounded(speed, 1)),
            max_speed_kmh: self
                .top_speed
                .kmh()
                .or(average)
                .map(|speed| rounded(speed, 1)),
            bounding_box: BoundingBox {
                south: rounded(self.latitudes.0, 6),
                west: rounded(west, 6),
                north: rounded(self.latitudes.1, 6),
                east: rounded(east, 6),
            },
        }
    }
}

fn wrapped(longitude: f64) -> f64 {
    if longitude.abs() <= 180.0 {
        longitude
    } else {
        (longitude + 180.0).rem_euclid(360.0) - 180.0
    }
}

fn rounded(value: f64, decimals: i32) -> f64 {
    (value * 10_f64.powi(decimals)).round() / 10_f64.powi(decimals)
}

/// Whole values are written without a decimal point, for consumers that read them as integers.
fn number(value: f64) -> serde_json::Number {
    serde_json::Number::from_f64(value)
        .filter(|_| value.fract() != 0.0)
        .unwrap_or_else(|| (value as i64).into())
}
