//! The FAI's IGC format: one record to a line, named by its first letter. `B` records are fixes.

use std::ops::Range;

use jiff::civil::Date;

use crate::{
    digits::{self, Axis},
    track::{Fix, Track},
};

/// The length of a `B` record without extensions.
const BASIC_FIX: usize = 35;

/// Where the `I` record puts further decimals of a fix's latitude, longitude and time.
#[derive(Default)]
pub struct Igc {
    latitude_decimals: Range<usize>,
    longitude_decimals: Range<usize>,
    second_decimals: Range<usize>,
    has_locked: bool,
}

pub fn recognises(line: &[u8]) -> bool {
    date_header(line).is_some() || Igc::default().fix(line).is_some()
}

impl Igc {
    pub fn read(&mut self, line: &[u8], track: &mut Track) {
        let is_good = match line[0] {
            b'B' => self.fix(line).map(|fix| self.add(fix, track)).is_some(),
            b'H' if line.get(2..5) == Some(b"DTE") => date_header(line)
                .map(|date| track.clock.start_on(date))
                .is_some(),
            b'I' => self.extensions(line).is_some(),
            letter => (b'A'..=b'N').contains(&letter),
        };
        track.rejected_lines += u64::from(!is_good);
    }

    /// Until its first 3D fix, a recorder repeats where it was last switched off.
    fn add(&mut self, fix: Fix, track: &mut Track) {
        self.has_locked |= fix.altitude.is_some();
        if self.has_locked {
            track.add(fix, 1);
        }
    }

    /// `I`, a count, and then for each extension its first and last column and a three-letter code.
    fn extensions(&mut self, line: &[u8]) -> Option<()> {
        let count = digits::whole(line.get(1..3)?)? as usize;
        for entry in line.get(3..3 + 7 * count)?.chunks(7) {
            let columns = (digits::whole(&entry[..2])? as usize).checked_sub(1)?
                ..digits::whole(&entry[2..4])? as usize;
            match &entry[4..] {
                b"LAD" => self.latitude_decimals = columns,
                b"LOD" => self.longitude_decimals = columns,
                b"TDS" => self.second_decimals = columns,
                _ => {}
            }
        }
        Some(())
    }

    /// `B HHMMSS DDMMmmmN DDDMMmmmE V PPPPP GGGGG`. Validity `V` is a 2D fix, with no GNSS altitude.
    fn fix(&self, line: &[u8]) -> Option<Fix> {
        let basic = line.get(..BASIC_FIX).filter(|basic| basic[0] == b'B')?;
        let extension = |columns: &Range<usize>| {
            line.get(columns.clone())
                .and_then(digits::fraction)
                .unwrap_or(0.0)
        };
        let angle = |axis, field: &[u8], more| {
            let (degrees, rest) = field.split_at(field.len() - 6);
            let minutes = (digits::whole(&rest[..5])? as f64 + extension(more)) / 1000.0;
            digits::angle(axis, digits::whole(degrees)? as f64, minutes, &rest[5..])
        };
        let altitude = match basic[24] {
            b'A' => Some(altitude(&basic[30..35])?),
            b'V' => None,
            _ => return None,
        };
        Some(Fix {
            time_of_day: digits::time_of_day(&basic[1..7])?
                + (extension(&self.second_decimals) * 1000.0).round() as i64,
            date: None,
            latitude: angle(Axis::Latitude, &basic[7..15], &self.latitude_decimals)?,
            longitude: angle(Axis::Longitude, &basic[15..24], &self.longitude_decimals)?,
            altitude,
        })
    }
}

/// Below sea level the specification has `-0012`; some recorders write `00-12`.
fn altitude(field: &[u8]) -> Option<f64> {
    match field.iter().position(|byte| *byte == b'-') {
        Some(minus) if field[..minus].iter().all(|byte| *byte == b'0') => {
            Some(-digits::whole(&field[minus + 1..])? as f64)
        }
        _ => Some(digits::whole(field.trim_ascii_start())? as f64),
    }
}

/// `HFDTE020911`, or since 2016 `HFDTEDATE:020911,01`. The second letter names the source.
fn date_header(line: &[u8]) -> Option<Date> {
    let rest = line.strip_prefix(b"H")?.get(1..)?.strip_prefix(b"DTE")?;
    let start = rest.iter().position(u8::is_ascii_digit)?;
    digits::short_date(rest[start..].split(|byte| !byte.is_ascii_digit()).next()?)
}
