//! Recognising a log's format by its content, and summarising it.

use std::{fmt, io::BufRead};

use serde::Serialize;
use wharfage_sdk::{Failure, Result};

use crate::{
    flight::Figures,
    igc::{self, Igc},
    lines,
    nmea::{self, Nmea},
    track::Track,
};

/// A log shows its format within this many lines.
const PREAMBLE: usize = 200;

#[derive(Debug, Serialize)]
pub struct Summary {
    format: &'static str,
    #[serde(flatten)]
    pub figures: Figures,
}

enum Reader {
    Igc(Igc),
    Nmea(Nmea),
}

impl Reader {
    /// IGC comments can quote NMEA, so a line that could be an IGC record does not count as NMEA.
    fn for_line(line: &[u8]) -> Option<Self> {
        if igc::recognises(line) {
            Some(Self::Igc(Igc::default()))
        } else {
            (!matches!(line[0], b'H' | b'L') && nmea::recognises(line))
                .then(|| Self::Nmea(Nmea::default()))
        }
    }

    fn read(&mut self, line: &[u8], track: &mut Track) {
        match self {
            Self::Igc(igc) => igc.read(line, track),
            Self::Nmea(nmea) => nmea.read(line, track),
        }
    }
}

pub fn summarise(input: impl BufRead) -> Result<Summary> {
    let (mut reader, mut preamble, mut track) = (None::<Reader>, Vec::new(), Track::default());
    lines::for_each(input, |line| {
        if reader.is_none() {
            reader = Reader::for_line(line);
        }
        match &mut reader {
            Some(reader) => {
                preamble
                    .drain(..)
                    .for_each(|early: Vec<u8>| reader.read(&early, &mut track));
                reader.read(line, &mut track);
            }
            None => preamble.push(line.to_vec()),
        }
        preamble.len() < PREAMBLE
    })?;
    let invalid = |code, reason: String| Failure::validation(reason).with_code(code);
    let format = match reader {
        Some(Reader::Igc(_)) => "igc",
        Some(Reader::Nmea(mut nmea)) => {
            nmea.finish(&mut track);
            "nmea"
        }
        None if preamble.is_empty() => {
            return Err(Failure::transient("the file is still empty").with_code("empty"));
        }
        None => {
            return Err(invalid(
                "unknown_format",
                "unknown format: the file is neither IGC nor NMEA 0183".to_owned(),
            ));
        }
    };
    let name = format.to_uppercase();
    match track.finish() {
        None => Err(invalid(
            "no_fixes",
            format!(
                "the {name} log has no position fix ({} lines rejected)",
                track.rejected_lines
            ),
        )),
        Some(figures) if format == "igc" && figures.started_at.is_none() => Err(invalid(
            "no_date",
            "the IGC log has no valid date header (HFDTE)".to_owned(),
        )),
        Some(figures) => Ok(Summary { format, figures }),
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Figures {
            fixes,
            distance_km,
            duration_seconds,
            rejected_lines,
            ..
        } = &self.figures;
        write!(
            f,
            "{}, {fixes} fixes, {distance_km} km in {duration_seconds} s, {rejected_lines} lines rejected",
            self.format
        )
    }
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;
