//! Parses NMEA 0183, the text that GPS receivers write.
//!
//! Each line holds a *sentence*, such as `$GPGGA,120000,…*47`. Its first field is its address: two
//! letters for the talker (the satellite system) and three for the sentence's type. The digits
//! after the `*` are a checksum. A receiver describes one moment in several sentences, which
//! together make one fix.

use jiff::civil::Date;
use memchr::{memchr, memchr_iter};

use crate::{
    digits::{self, Axis},
    track::{Fix, Track},
};

/// A fix with no date takes the date of the latest `ZDA` sentence, if their times are this close.
const MAX_ZDA_GAP_MS: i64 = 60_000;
const USUAL_MAX_FIELDS: usize = 24;

/// The state of the parser for one NMEA log.
#[derive(Default)]
pub struct Nmea {
    /// The fix that later sentences may still add to, and the number of lines it has come from.
    pending: Option<(Fix, u64)>,
    /// The time of day and the date of the latest `ZDA` sentence.
    last_zda: Option<(i64, Date)>,
}

/// What one well-formed sentence says.
enum Sentence {
    Position(Fix),
    /// A `ZDA` sentence, with its time of day and its date.
    Date(i64, Date),
    /// A sentence of a type that is not needed, or from a receiver that has no fix.
    Other,
}

/// The unparsed fields of a sentence that gives a position. Each type of sentence has them in a
/// different order. A field that the type does not have is empty.
struct PositionFields<'a> {
    time: &'a [u8],
    /// The latitude, `N` or `S`, the longitude, and `E` or `W`.
    coordinates: [&'a [u8]; 4],
    has_fix: bool,
    date: &'a [u8],
    altitude: &'a [u8],
}

/// Returns whether the line holds an NMEA sentence.
pub fn recognises(line: &[u8]) -> bool {
    find_sentence(line).is_some()
}

impl Nmea {
    /// Reads one line into the track. Call [`Self::flush`] after the last line.
    pub fn read(&mut self, line: &[u8], track: &mut Track) {
        match find_sentence(line).and_then(|fields| parse_sentence(&fields)) {
            Some(Sentence::Position(fix)) => match &mut self.pending {
                Some((pending, lines)) if is_same_moment(pending, &fix) => {
                    pending.date = pending.date.or(fix.date);
                    pending.altitude = pending.altitude.or(fix.altitude);
                    *lines += 1;
                }
                _ => {
                    self.flush(track);
                    self.pending = Some((fix, 1));
                }
            },
            Some(Sentence::Date(time_of_day, date)) => self.last_zda = Some((time_of_day, date)),
            Some(Sentence::Other) => {}
            None => track.rejected_lines += 1,
        }
    }

    /// Adds the pending fix, if there is one, to the track.
    pub fn flush(&mut self, track: &mut Track) {
        let Some((mut fix, lines)) = self.pending.take() else {
            return;
        };
        if let Some((zda_time, zda_date)) = self.last_zda
            && (zda_time - fix.time_of_day).abs() <= MAX_ZDA_GAP_MS
        {
            fix.date = fix.date.or(Some(zda_date));
        }
        track.add(fix, lines);
    }
}

fn is_same_moment(a: &Fix, b: &Fix) -> bool {
    a.time_of_day == b.time_of_day && a.date.zip(b.date).is_none_or(|(a, b)| a == b)
}

/// Finds the sentence on a line, and returns its fields.
///
/// The sentence need not start the line. Loggers put times and tags around it, and receivers put
/// binary messages before it. Any byte of a binary message can be a `$`, so each `$` is tried in
/// turn. At the start of a line, a sentence can also begin with `!`.
fn find_sentence(line: &[u8]) -> Option<Vec<&[u8]>> {
    let mut starts =
        (0..line.len()).filter(|at| line[*at] == b'$' || (*at == 0 && line[0] == b'!'));
    starts.find_map(|start| split_sentence(line, start))
}

/// Splits the sentence that starts at `start` into its fields. Returns `None` if its checksum is
/// wrong, or if its first field is not an address.
fn split_sentence(line: &[u8], start: usize) -> Option<Vec<&[u8]>> {
    let sentence = &line[start + 1..];
    let (body, rest) = sentence.split_at(memchr(b'*', sentence).unwrap_or(sentence.len()));
    let is_intact = match rest.get(1..) {
        // The checksum is the XOR of the bytes between the `$` and the `*`, in hexadecimal.
        Some(checksum) => {
            u8::from_str_radix(str::from_utf8(checksum.get(..2)?).ok()?, 16).ok()?
                == body.iter().fold(0, |sum, byte| sum ^ byte)
        }
        // A sentence with no checksum is trusted only if it has the line to itself.
        None => start == 0 && body.contains(&b',') && !body.contains(&b'$'),
    };
    let fields = split_at_commas(body);
    let is_address = match fields[0] {
        // A proprietary sentence has `P` and a code for the receiver's maker.
        [b'P', maker @ ..] => maker.len() >= 3,
        talker_and_type => talker_and_type.len() == 5 && talker_and_type[0].is_ascii_uppercase(),
    };
    (is_intact
        && is_address
        && fields[0]
            .iter()
            .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit()))
    .then_some(fields)
}

/// This is much quicker than `split`, which looks at one byte at a time.
fn split_at_commas(text: &[u8]) -> Vec<&[u8]> {
    let mut fields = Vec::with_capacity(USUAL_MAX_FIELDS);
    let mut start = 0;
    for comma in memchr_iter(b',', text) {
        fields.push(&text[start..comma]);
        start = comma + 1;
    }
    fields.push(&text[start..]);
    fields
}

/// Parses a sentence from any talker, such as GP, GN or GL. Returns `None` if the sentence is cut
/// short or has a wrong value.
fn parse_sentence(fields: &[&[u8]]) -> Option<Sentence> {
    let (address, rest) = fields.split_first()?;
    let sentence_type = if address[0] == b'P' {
        &[][..]
    } else {
        &address[2..]
    };
    let position = match (sentence_type, rest) {
        (b"GGA", [time, lat, ns, lon, ew, quality, _, _, altitude, _, ..]) => PositionFields {
            time,
            coordinates: [*lat, *ns, *lon, *ew],
            has_fix: !matches!(*quality, b"" | b"0"),
            date: &[],
            altitude,
        },
        (b"GNS", [time, lat, ns, lon, ew, modes, _, _, altitude, _, ..]) => PositionFields {
            time,
            coordinates: [*lat, *ns, *lon, *ew],
            has_fix: modes.iter().any(|mode| *mode != b'N'),
            date: &[],
            altitude,
        },
        (b"RMC", [time, status, lat, ns, lon, ew, _, _, date, more @ ..]) => PositionFields {
            time,
            coordinates: [*lat, *ns, *lon, *ew],
            has_fix: reports_fix(status, more.get(2)),
            date,
            altitude: &[],
        },
        (b"GLL", [lat, ns, lon, ew, time, status, more @ ..]) => PositionFields {
            time,
            coordinates: [*lat, *ns, *lon, *ew],
            has_fix: reports_fix(status, more.first()),
            date: &[],
            altitude: &[],
        },
        // Before version 2.0, GLL had no time.
        (b"GLL", [_, _, _, _]) => return Some(Sentence::Other),
        (b"ZDA", [time, day, month, year, ..]) => {
            return Some(parse_zda(time, day, month, year).unwrap_or(Sentence::Other));
        }
        (b"GGA" | b"GNS" | b"RMC" | b"GLL" | b"ZDA", _) => return None,
        _ => return Some(Sentence::Other),
    };
    let [latitude, north_or_south, longitude, east_or_west] = position.coordinates;
    if !position.has_fix || latitude.is_empty() {
        return Some(Sentence::Other);
    }
    Some(Sentence::Position(Fix {
        time_of_day: digits::time_of_day(position.time)?,
        date: parse_optional(position.date, digits::short_date)?,
        latitude: parse_angle(Axis::Latitude, latitude, north_or_south)?,
        longitude: parse_angle(Axis::Longitude, longitude, east_or_west)?,
        altitude: parse_optional(position.altitude, digits::decimal)?,
    }))
}

fn parse_zda(time: &[u8], day: &[u8], month: &[u8], year: &[u8]) -> Option<Sentence> {
    let date = digits::date(
        digits::integer(year)?,
        digits::integer(month)?,
        digits::integer(day)?,
    )?;
    Some(Sentence::Date(digits::time_of_day(time)?, date))
}

/// Returns whether an `RMC` or `GLL` sentence says that the receiver has a fix. The status must be
/// `A`. From version 2.3 the sentence also has a mode, in which `N` means no fix.
fn reports_fix(status: &[u8], mode: Option<&&[u8]>) -> bool {
    status == b"A" && mode.is_none_or(|mode| *mode != b"N")
}

/// Parses a field that may be empty. Returns `Some(None)` for an empty field and `None` for a wrong
/// one, so that `?` rejects only a wrong field.
fn parse_optional<T>(field: &[u8], parse: fn(&[u8]) -> Option<T>) -> Option<Option<T>> {
    if field.is_empty() {
        Some(None)
    } else {
        parse(field).map(Some)
    }
}

/// Parses degrees and minutes in the form `DDDMM.mmm`, with any number of decimals.
fn parse_angle(axis: Axis, field: &[u8], hemisphere: &[u8]) -> Option<f64> {
    let value = digits::decimal(field).filter(|value| *value >= 0.0)?;
    let degrees = (value / 100.0).trunc();
    digits::angle(axis, degrees, value - degrees * 100.0, hemisphere)
}
