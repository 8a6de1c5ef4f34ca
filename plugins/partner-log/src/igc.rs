//! Parses the IGC format, which the FAI defines for flight recorders.
//!
//! Each line is one record, and its first letter gives its type. A `B` record is a fix, an `H`
//! record is a header, and the `I` record lists the extra columns that the `B` records have.

use std::ops::Range;

use jiff::civil::Date;

use crate::{
    digits::{self, Axis},
    track::{Fix, Track},
};

/// The length of a `B` record without extensions.
const BASIC_FIX_LENGTH: usize = 35;

/// The state of the parser for one IGC log.
#[derive(Default)]
pub struct Igc {
    /// The columns of a `B` record that hold further decimals of the latitude. This range and the
    /// next two are empty unless the `I` record gives them.
    latitude_decimals: Range<usize>,
    longitude_decimals: Range<usize>,
    second_decimals: Range<usize>,
    has_had_3d_fix: bool,
}

/// Returns whether the line shows that its log is IGC.
pub fn recognises(line: &[u8]) -> bool {
    parse_date_header(line).is_some() || Igc::default().parse_fix(line).is_some()
}

impl Igc {
    /// Reads one line, which must not be empty, into the track.
    pub fn read(&mut self, line: &[u8], track: &mut Track) {
        let is_valid = match line[0] {
            b'B' => self
                .parse_fix(line)
                .map(|fix| self.add(fix, track))
                .is_some(),
            b'H' if line.get(2..5) == Some(b"DTE") => parse_date_header(line)
                .map(|date| track.clock.start_on(date))
                .is_some(),
            b'I' => self.read_extensions(line).is_some(),
            // The other types of record say nothing that the summary needs.
            letter => (b'A'..=b'N').contains(&letter),
        };
        track.rejected_lines += u64::from(!is_valid);
    }

    /// Adds a fix to the track, unless the recorder has had no 3D fix yet. Until then, a recorder
    /// repeats the place where it was last switched off.
    fn add(&mut self, fix: Fix, track: &mut Track) {
        self.has_had_3d_fix |= fix.altitude.is_some();
        if self.has_had_3d_fix {
            track.add(fix, 1);
        }
    }

    /// Reads the `I` record, and returns `None` if it is damaged.
    ///
    /// The record has a two-digit count of extensions. Each extension then has its first and last
    /// column, as two digits each and counted from 1, and a three-letter code.
    fn read_extensions(&mut self, line: &[u8]) -> Option<()> {
        let count = digits::integer(line.get(1..3)?)? as usize;
        for entry in line.get(3..3 + 7 * count)?.chunks(7) {
            let start = (digits::integer(&entry[..2])? as usize).checked_sub(1)?;
            let end = digits::integer(&entry[2..4])? as usize;
            let columns = start..end;
            match &entry[4..] {
                b"LAD" => self.latitude_decimals = columns,
                b"LOD" => self.longitude_decimals = columns,
                b"TDS" => self.second_decimals = columns,
                _ => {}
            }
        }
        Some(())
    }

    /// Parses a `B` record, which has these columns:
    ///
    /// | Columns | Form | Meaning |
    /// | --- | --- | --- |
    /// | 1..7 | `HHMMSS` | Time |
    /// | 7..15 | `DDMMmmmN` | Latitude in degrees and thousandths of a minute |
    /// | 15..24 | `DDDMMmmmE` | Longitude in degrees and thousandths of a minute |
    /// | 24 | `A` or `V` | `A` is a 3D fix. `V` is a 2D fix, which has no GNSS altitude. |
    /// | 25..30 | `PPPPP` | Pressure altitude, which is not used |
    /// | 30..35 | `GGGGG` | GNSS altitude |
    fn parse_fix(&self, line: &[u8]) -> Option<Fix> {
        let basic = line
            .get(..BASIC_FIX_LENGTH)
            .filter(|basic| basic[0] == b'B')?;
        let extra_decimals = |columns: &Range<usize>| {
            line.get(columns.clone())
                .and_then(digits::fraction)
                .unwrap_or(0.0)
        };
        let angle = |axis, field: &[u8], extra_columns| {
            let (degrees, rest) = field.split_at(field.len() - 6);
            let minutes =
                (digits::integer(&rest[..5])? as f64 + extra_decimals(extra_columns)) / 1000.0;
            digits::angle(axis, digits::integer(degrees)? as f64, minutes, &rest[5..])
        };
        let altitude = match basic[24] {
            b'A' => Some(parse_altitude(&basic[30..35])?),
            b'V' => None,
            _ => return None,
        };
        Some(Fix {
            time_of_day: digits::time_of_day(&basic[1..7])?
                + (extra_decimals(&self.second_decimals) * 1000.0).round() as i64,
            date: None,
            latitude: angle(Axis::Latitude, &basic[7..15], &self.latitude_decimals)?,
            longitude: angle(Axis::Longitude, &basic[15..24], &self.longitude_decimals)?,
            altitude,
        })
    }
}

/// Parses an altitude in metres. Below sea level, the specification writes `-0012`, but some
/// recorders write `00-12`.
fn parse_altitude(field: &[u8]) -> Option<f64> {
    match field.iter().position(|byte| *byte == b'-') {
        Some(minus) if field[..minus].iter().all(|byte| *byte == b'0') => {
            Some(-digits::integer(&field[minus + 1..])? as f64)
        }
        _ => Some(digits::integer(field.trim_ascii_start())? as f64),
    }
}

/// Parses the date header, which is `HFDTE020911` or, since 2016, `HFDTEDATE:020911,01`. The second
/// letter names the header's source, and can be any letter.
fn parse_date_header(line: &[u8]) -> Option<Date> {
    let rest = line.strip_prefix(b"H")?.get(1..)?.strip_prefix(b"DTE")?;
    let start = rest.iter().position(u8::is_ascii_digit)?;
    digits::short_date(rest[start..].split(|byte| !byte.is_ascii_digit()).next()?)
}
