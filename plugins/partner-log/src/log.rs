//! Recognises a log's format by its content, and summarises the log.

use std::{fmt, io::BufRead};

use serde::Serialize;
use wharfage_sdk::{Failure, Result};

use crate::{
    flight::Statistics,
    igc::{self, Igc},
    lines,
    nmea::{self, Nmea},
    track::Track,
};

/// If none of this many first lines shows the log's format, the format is unknown.
const MAX_PREAMBLE_LINES: usize = 200;

/// What the plugin publishes about one log.
#[derive(Debug, Serialize)]
pub struct Summary {
    format: &'static str,
    #[serde(flatten)]
    pub statistics: Statistics,
}

/// The parser for the format that a log turned out to have.
enum Reader {
    Igc(Igc),
    Nmea(Nmea),
}

impl Reader {
    /// Returns the reader for the format that this line shows, if it shows one.
    ///
    /// IGC headers and comments can quote NMEA, so a line that starts as they do, with `H` or `L`,
    /// does not count as NMEA.
    fn for_line(line: &[u8]) -> Option<Self> {
        if igc::recognises(line) {
            Some(Self::Igc(Igc::default()))
        } else if !matches!(line[0], b'H' | b'L') && nmea::recognises(line) {
            Some(Self::Nmea(Nmea::default()))
        } else {
            None
        }
    }

    fn read(&mut self, line: &[u8], track: &mut Track) {
        match self {
            Self::Igc(igc) => igc.read(line, track),
            Self::Nmea(nmea) => nmea.read(line, track),
        }
    }
}

/// Reads a whole log, in one pass, and summarises the flight in it.
pub fn summarise(input: impl BufRead) -> Result<Summary> {
    let mut reader: Option<Reader> = None;
    // The lines that come before the format is known wait here, and are read once it is known.
    let mut preamble: Vec<Vec<u8>> = Vec::new();
    let mut track = Track::default();
    lines::for_each(input, |line| {
        if reader.is_none() {
            reader = Reader::for_line(line);
        }
        match &mut reader {
            Some(reader) => {
                for early_line in preamble.drain(..) {
                    reader.read(&early_line, &mut track);
                }
                reader.read(line, &mut track);
            }
            None => preamble.push(line.to_vec()),
        }
        preamble.len() < MAX_PREAMBLE_LINES
    })?;
    let needs_date = matches!(reader, Some(Reader::Igc(_)));
    let format = match reader {
        Some(Reader::Igc(_)) => "igc",
        Some(Reader::Nmea(mut nmea)) => {
            nmea.flush(&mut track);
            "nmea"
        }
        None if preamble.is_empty() => {
            return Err(Failure::transient("the file is still empty").with_code("empty"));
        }
        None => {
            let reason = "unknown format: the file is neither IGC nor NMEA 0183";
            return Err(Failure::validation(reason).with_code("unknown_format"));
        }
    };
    let Some(statistics) = track.finish() else {
        let reason = format!(
            "the {} log has no position fix ({} lines rejected)",
            format.to_uppercase(),
            track.rejected_lines
        );
        return Err(Failure::validation(reason).with_code("no_fixes"));
    };
    if needs_date && statistics.started_at.is_none() {
        let reason = "the IGC log has no valid date header (HFDTE)";
        return Err(Failure::validation(reason).with_code("no_date"));
    }
    Ok(Summary { format, statistics })
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Statistics {
            fixes,
            distance_km,
            duration_seconds,
            rejected_lines,
            ..
        } = &self.statistics;
        write!(
            f,
            "{}, {fixes} fixes, {distance_km} km in {duration_seconds} s, \
             {rejected_lines} lines rejected",
            self.format
        )
    }
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;
