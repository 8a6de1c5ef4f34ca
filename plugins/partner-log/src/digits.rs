//! Parses the numbers, times, dates and angles that both log formats use.
//!
//! Every function here returns `None` if its input is not valid.

use jiff::civil::Date;

/// Parses digits with no sign. It takes at most 18, so that the number cannot overflow.
pub fn integer(digits: &[u8]) -> Option<i64> {
    if !(1..=18).contains(&digits.len()) {
        return None;
    }
    digits.iter().try_fold(0, |number, digit| {
        digit
            .is_ascii_digit()
            .then(|| number * 10 + i64::from(digit - b'0'))
    })
}

/// Parses the digits after a decimal point, so that `25` gives 0.25.
pub fn fraction(digits: &[u8]) -> Option<f64> {
    if digits.is_empty() {
        Some(0.0)
    } else {
        Some(integer(digits)? as f64 / 10_f64.powi(digits.len() as i32))
    }
}

/// Parses digits with an optional sign and decimal point. It refuses exponents, `inf` and `NaN`.
pub fn decimal(text: &[u8]) -> Option<f64> {
    let is_plain = text.len() <= 20
        && text
            .iter()
            .all(|byte| byte.is_ascii_digit() || b"+-.".contains(byte));
    str::from_utf8(text).ok().filter(|_| is_plain)?.parse().ok()
}

/// Parses `HHMMSS`, with optional decimals, into milliseconds since midnight. A leap second is
/// allowed.
pub fn time_of_day(text: &[u8]) -> Option<i64> {
    let hours = integer(text.get(..2)?)?;
    let minutes = integer(text.get(2..4)?)?;
    let seconds = integer(text.get(4..6)?)?;
    let decimals = if text.len() == 6 {
        0.0
    } else {
        fraction(text[6..].strip_prefix(b".")?)?
    };
    (hours < 24 && minutes < 60 && seconds <= 60).then(|| {
        ((hours * 60 + minutes) * 60 + seconds) * 1000 + (decimals * 1000.0).round() as i64
    })
}

/// Parses `DDMMYY`. GPS time began in 1980, so the years run from 1980 to 2079.
pub fn short_date(text: &[u8]) -> Option<Date> {
    let year = integer(text.get(4..).filter(|year| year.len() == 2)?)?;
    let month = integer(&text[2..4])?;
    let day = integer(&text[..2])?;
    let century = if year >= 80 { 1900 } else { 2000 };
    date(century + year, month, day)
}

/// Builds a date, if it exists and its year is one that a GPS receiver could report.
pub fn date(year: i64, month: i64, day: i64) -> Option<Date> {
    if !(1980..2200).contains(&year) {
        return None;
    }
    Date::new(
        year.try_into().ok()?,
        month.try_into().ok()?,
        day.try_into().ok()?,
    )
    .ok()
}

/// The coordinate that an angle measures.
#[derive(Clone, Copy)]
pub enum Axis {
    Latitude,
    Longitude,
}

/// Combines degrees, minutes and a hemisphere into degrees that are negative to the south or west.
///
/// Exactly 60 minutes is allowed, because some recorders round up without carrying.
pub fn angle(axis: Axis, degrees: f64, minutes: f64, hemisphere: &[u8]) -> Option<f64> {
    let (limit, sign) = match (axis, hemisphere) {
        (Axis::Latitude, b"N") => (90.0, 1.0),
        (Axis::Latitude, b"S") => (90.0, -1.0),
        (Axis::Longitude, b"E") => (180.0, 1.0),
        (Axis::Longitude, b"W") => (180.0, -1.0),
        _ => return None,
    };
    let angle = degrees + minutes / 60.0;
    (minutes <= 60.0 && (0.0..=limit).contains(&angle)).then_some(sign * angle)
}
