//! Adding up a flight, one fix at a time.

use std::collections::VecDeque;

use geographiclib_rs::{Geodesic, InverseGeodesic};
use jiff::civil::Date;
use serde::Serialize;

use crate::clock::Clock;

/// Speed is measured over at least this long. Over less, the rounding of positions dominates.
const SPEED_WINDOW_MS: i64 = 5000;
/// A fix is judged by the two that follow it.
const LOOKAHEAD: usize = 2;
const FIVE_MINUTES: i64 = 300_000;
const HALF_A_DAY: i64 = 43_200_000;

pub struct Fix {
    pub time_of_day: i64,
    pub date: Option<Date>,
    pub latitude: f64,
    pub longitude: f64,
    pub altitude: Option<f64>,
}

pub struct Track {
    pub clock: Clock,
    pub rejected_lines: u64,
    earth: Geodesic,
    /// Fixes that are not judged yet, each with the number of its lines.
    waiting: VecDeque<(Fix, u64)>,
    flight: Option<Flight>,
}

struct Flight {
    fixes: u64,
    started: i64,
    ended: i64,
    latitude: f64,
    /// Goes on past ±180°, so that a flight over the antimeridian keeps a small box.
    longitude: f64,
    latitudes: Span,
    longitudes: Span,
    altitudes: Option<Span>,
    metres: f64,
    /// The time and distance at which the current speed window began.
    window: (i64, f64),
    top_speed: Option<f64>,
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

impl Track {
    pub fn new() -> Self {
        Self {
            clock: Clock::default(),
            rejected_lines: 0,
            earth: Geodesic::wgs84(),
            waiting: VecDeque::new(),
            flight: None,
        }
    }

    pub fn add(&mut self, fix: Fix, lines: u64) {
        // Receivers without a position write zeros, some of them marked as valid.
        if fix.latitude != 0.0 || fix.longitude != 0.0 {
            self.waiting.push_back((fix, lines));
            self.judge_all_but(LOOKAHEAD);
        }
    }

    fn judge_all_but(&mut self, kept: usize) {
        while self.waiting.len() > kept
            && let Some((fix, lines)) = self.waiting.pop_front()
        {
            match self.clock.advanced(fix.time_of_day, fix.date).and_then(|clock| Some((clock, clock.last?))) {
                Some((clock, at)) if !self.is_stray(clock, at) => {
                    self.clock = clock;
                    self.extend(at, &fix);
                }
                _ => self.rejected_lines += lines,
            }
        }
    }

    /// Whether a fix at `at` has a wrong time. Taking it would put every later one out of order, or on the wrong day.
    fn is_stray(&self, with_it: Clock, at: i64) -> bool {
        let following =
            |clock: Clock| self.waiting.iter().map(move |(next, _)| clock.advanced(next.time_of_day, next.date)?.last);
        let goes_on_without_it = following(self.clock).all(|next| next.is_some_and(|next| next < at));
        match (self.clock.last, self.waiting.len()) {
            (None, LOOKAHEAD) => following(with_it).all(|next| next.is_none_or(|next| next - at > HALF_A_DAY)),
            (None, _) => false,
            (Some(last), 0) => at - last > HALF_A_DAY,
            (Some(last), witnesses) => goes_on_without_it && (witnesses == LOOKAHEAD || at - last > FIVE_MINUTES),
        }
    }

    fn extend(&mut self, at: i64, fix: &Fix) {
        let flight = self.flight.get_or_insert_with(|| Flight::starting(at, fix));
        let metres: f64 = self.earth.inverse(flight.latitude, flight.longitude, fix.latitude, fix.longitude);
        flight.fixes += 1;
        flight.ended = at;
        flight.metres += metres;
        flight.latitude = fix.latitude;
        flight.longitude = fix.longitude + 360.0 * ((flight.longitude - fix.longitude) / 360.0).round();
        flight.latitudes = flight.latitudes.with(flight.latitude);
        flight.longitudes = flight.longitudes.with(flight.longitude);
        if let Some(altitude) = fix.altitude {
            flight.altitudes = Some(flight.altitudes.unwrap_or(Span(altitude, altitude)).with(altitude));
        }
        let (since, from) = flight.window;
        if at - since >= SPEED_WINDOW_MS {
            flight.top_speed = Some(kmh(flight.metres - from, at - since).max(flight.top_speed.unwrap_or(0.0)));
            flight.window = (at, flight.metres);
        }
    }

    /// `None` if there was no fix.
    pub fn finish(&mut self) -> Option<Figures> {
        self.judge_all_but(0);
        let flight = self.flight.as_ref()?;
        let ms = flight.ended - flight.started;
        let average = (ms > 0).then(|| kmh(flight.metres, ms));
        // A recorder with no GNSS altitude writes zero throughout.
        let altitudes = flight.altitudes.filter(|span| span.0 != 0.0 || span.1 != 0.0);
        let time = |at| self.clock.timestamp(at).map(|time| time.to_string());
        let Span(west, east) = flight.longitudes;
        let Span(west, east) =
            if east - west >= 360.0 { Span(-180.0, 180.0) } else { Span(wrapped(west), wrapped(east)) };
        Some(Figures {
            fixes: flight.fixes,
            rejected_lines: self.rejected_lines,
            started_at: time(flight.started),
            ended_at: time(flight.ended),
            duration_seconds: number(ms as f64 / 1000.0),
            distance_km: rounded(flight.metres / 1000.0, 3),
            min_altitude_m: altitudes.map(|span| number(span.0)),
            max_altitude_m: altitudes.map(|span| number(span.1)),
            average_speed_kmh: average.map(|speed| rounded(speed, 1)),
            max_speed_kmh: average.map(|average| rounded(flight.top_speed.unwrap_or(0.0).max(average), 1)),
            bounding_box: BoundingBox {
                south: rounded(flight.latitudes.0, 6),
                west: rounded(west, 6),
                north: rounded(flight.latitudes.1, 6),
                east: rounded(east, 6),
            },
        })
    }
}

impl Flight {
    fn starting(at: i64, fix: &Fix) -> Self {
        Self {
            fixes: 0,
            started: at,
            ended: at,
            latitude: fix.latitude,
            longitude: fix.longitude,
            latitudes: Span(fix.latitude, fix.latitude),
            longitudes: Span(fix.longitude, fix.longitude),
            altitudes: None,
            metres: 0.0,
            window: (at, 0.0),
            top_speed: None,
        }
    }
}

fn kmh(metres: f64, ms: i64) -> f64 {
    metres / ms as f64 * 3600.0
}

fn wrapped(longitude: f64) -> f64 {
    if longitude.abs() <= 180.0 { longitude } else { (longitude + 180.0).rem_euclid(360.0) - 180.0 }
}

fn rounded(value: f64, decimals: i32) -> f64 {
    (value * 10_f64.powi(decimals)).round() / 10_f64.powi(decimals)
}

/// Whole values are written without a decimal point, for consumers that read them as integers.
fn number(value: f64) -> serde_json::Number {
    serde_json::Number::from_f64(value).filter(|_| value.fract() != 0.0).unwrap_or_else(|| (value as i64).into())
}
