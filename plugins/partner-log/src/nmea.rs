//! NMEA 0183. A receiver describes one moment in several sentences, which together make one fix.

use jiff::civil::Date;

use crate::{
    digits::{self, Axis},
    track::{Fix, Track},
};

/// How near in time a `ZDA` sentence must be to lend its date to a fix.
const ZDA_REACH_MS: i64 = 60_000;

#[derive(Default)]
pub struct Nmea {
    /// The moment being described, and on how many lines.
    pending: Option<(Fix, u64)>,
    last_zda: Option<(i64, Date)>,
}

enum Sentence {
    Position(Fix),
    Date(i64, Date),
    /// Well formed, but with no position: another type, or a receiver without a fix.
    Other,
}

pub fn recognises(line: &[u8]) -> bool {
    fields(line).is_some()
}

impl Nmea {
    pub fn read(&mut self, line: &[u8], track: &mut Track) {
        match fields(line).and_then(|fields| sentence(&fields)) {
            Some(Sentence::Position(fix)) => match &mut self.pending {
                Some((pending, lines)) if is_same_moment(pending, &fix) => {
                    pending.date = pending.date.or(fix.date);
                    pending.altitude = pending.altitude.or(fix.altitude);
                    *lines += 1;
                }
                _ => {
                    self.finish(track);
                    self.pending = Some((fix, 1));
                }
            },
            Some(Sentence::Date(time_of_day, date)) => self.last_zda = Some((time_of_day, date)),
            Some(Sentence::Other) => {}
            None => track.rejected_lines += 1,
        }
    }

    /// Adds the fix that was being described.
    pub fn finish(&mut self, track: &mut Track) {
        let Some((fix, lines)) = self.pending.take() else {
            return;
        };
        let of_zda = self
            .last_zda
            .filter(|(time, _)| (time - fix.time_of_day).abs() <= ZDA_REACH_MS)
            .map(|(_, date)| date);
        track.add(
            Fix {
                date: fix.date.or(of_zda),
                ..fix
            },
            lines,
        );
    }
}

fn is_same_moment(a: &Fix, b: &Fix) -> bool {
    a.time_of_day == b.time_of_day && a.date.zip(b.date).is_none_or(|(a, b)| a == b)
}

/// The fields of the sentence on a line. Loggers put times and tags around a sentence, and receivers
/// put binary messages before it, in which any byte can be a `$`.
fn fields(line: &[u8]) -> Option<Vec<&[u8]>> {
    let mut starts =
        (0..line.len()).filter(|at| line[*at] == b'$' || (*at == 0 && line[0] == b'!'));
    starts.find_map(|start| fields_from(line, start))
}

/// The fields of the sentence that starts at `start`, if its checksum is right or it has none.
fn fields_from(line: &[u8], start: usize) -> Option<Vec<&[u8]>> {
    let mut parts = line[start + 1..].splitn(2, |byte| *byte == b'*');
    let body = parts.next()?;
    let is_intact = match parts.next() {
        Some(rest) => {
            u8::from_str_radix(str::from_utf8(rest.get(..2)?).ok()?, 16).ok()?
                == body.iter().fold(0, |sum, byte| sum ^ byte)
        }
        None => start == 0 && body.contains(&b',') && !body.contains(&b'$'),
    };
    let fields: Vec<_> = body.split(|byte| *byte == b',').collect();
    let is_address = match fields[0] {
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

/// `None` if the sentence is cut short or has a wrong value. Any talker will do: GP, GN, GL and so on.
fn sentence(fields: &[&[u8]]) -> Option<Sentence> {
    let (address, rest) = fields.split_first()?;
    let kind = if address[0] == b'P' {
        &[][..]
    } else {
        &address[2..]
    };
    let (time, position, has_fix, date, altitude) = match (kind, rest) {
        (b"GGA", [time, a, b, c, d, quality, _, _, altitude, _, ..]) => (
            time,
            [a, b, c, d],
            !matches!(*quality, b"" | b"0"),
            None,
            Some(altitude),
        ),
        (b"GNS", [time, a, b, c, d, modes, _, _, altitude, _, ..]) => (
            time,
            [a, b, c, d],
            modes.iter().any(|mode| *mode != b'N'),
            None,
            Some(altitude),
        ),
        (b"RMC", [time, status, a, b, c, d, _, _, date, more @ ..]) => (
            time,
            [a, b, c, d],
            is_valid(status, more.get(2)),
            Some(date),
            None,
        ),
        (b"GLL", [a, b, c, d, time, status, more @ ..]) => (
            time,
            [a, b, c, d],
            is_valid(status, more.first()),
            None,
            None,
        ),
        // Before version 2.0, GLL had no time.
        (b"GLL", [_, _, _, _]) => return Some(Sentence::Other),
        (b"ZDA", [time, day, month, year, ..]) => {
            let date = || {
                digits::date(
                    digits::whole(year)?,
                    digits::whole(month)?,
                    digits::whole(day)?,
                )
            };
            return Some(
                digits::time_of_day(time)
                    .zip(date())
                    .map_or(Sentence::Other, |(time, date)| Sentence::Date(time, date)),
            );
        }
        (b"GGA" | b"GNS" | b"RMC" | b"GLL" | b"ZDA", _) => return None,
        _ => return Some(Sentence::Other),
    };
    if !has_fix || position[0].is_empty() {
        return Some(Sentence::Other);
    }
    Some(Sentence::Position(Fix {
        time_of_day: digits::time_of_day(time)?,
        date: optional(date, digits::short_date)?,
        latitude: angle(Axis::Latitude, position[0], position[1])?,
        longitude: angle(Axis::Longitude, position[2], position[3])?,
        altitude: optional(altitude, digits::decimal)?,
    }))
}

/// From version 2.3 a mode follows the status, and `N` there also means no fix.
fn is_valid(status: &[u8], mode: Option<&&[u8]>) -> bool {
    status == b"A" && mode.is_none_or(|mode| *mode != b"N")
}

/// `Some(None)` for a field that is absent or empty, `None` for one that is wrong.
fn optional<T>(field: Option<&&[u8]>, parse: fn(&[u8]) -> Option<T>) -> Option<Option<T>> {
    field
        .filter(|field| !field.is_empty())
        .map_or(Some(None), |field| parse(field).map(Some))
}

/// `DDDMM.mmm`, with any number of decimals.
fn angle(axis: Axis, field: &[u8], hemisphere: &[u8]) -> Option<f64> {
    let value = digits::decimal(field).filter(|value| *value >= 0.0)?;
    digits::angle(axis, (value / 100.0).trunc(), value % 100.0, hemisphere)
}
