//! The fixed-width numbers, times, dates and angles that both formats use.

use jiff::civil::Date;

/// Digits and nothing else.
pub fn whole(digits: &[u8]) -> Option<i64> {
    let is_number = (1..=18).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| {
        digits
            .iter()
            .fold(0, |number, digit| number * 10 + i64::from(digit - b'0'))
    })
}

/// The value of the digits after a decimal point.
pub fn fraction(digits: &[u8]) -> Option<f64> {
    if digits.is_empty() {
        Some(0.0)
    } else {
        Some(whole(digits)? as f64 / 10_f64.powi(digits.len() as i32))
    }
}

/// Digits with an optional sign and decimal point.
pub fn decimal(text: &[u8]) -> Option<f64> {
    let is_plain = text.len() <= 20
        && text
            .iter()
            .all(|byte| byte.is_ascii_digit() || b"+-.".contains(byte));
    str::from_utf8(text).ok().filter(|_| is_plain)?.parse().ok()
}

/// `HHMMSS`, with optional decimals, as milliseconds since midnight. A leap second is allowed.
pub fn time_of_day(text: &[u8]) -> Option<i64> {
    let (hours, minutes, seconds) = (
        whole(text.get(..2)?)?,
        whole(text.get(2..4)?)?,
        whole(text.get(4..6)?)?,
    );
    let decimals = if text.len() == 6 {
        0.0
    } else {
        fraction(text[6..].strip_prefix(b".")?)?
    };
    (hours < 24 && minutes < 60 && seconds <= 60).then(|| {
        ((hours * 60 + minutes) * 60 + seconds) * 1000 + (decimals * 1000.0).round() as i64
    })
}

/// `DDMMYY`. GPS time began in 1980, which settles the century.
pub fn short_date(text: &[u8]) -> Option<Date> {
    let year = whole(text.get(4..).filter(|year| year.len() == 2)?)?;
    date(
        if year >= 80 { 1900 + year } else { 2000 + year },
        whole(&text[2..4])?,
        whole(&text[..2])?,
    )
}

pub fn date(year: i64, month: i64, day: i64) -> Option<Date> {
    Date::new(
        year.try_into()
            .ok()
            .filter(|year| (1980..2200).contains(year))?,
        month.try_into().ok()?,
        day.try_into().ok()?,
    )
    .ok()
}

#[derive(Clone, Copy)]
pub enum Axis {
    Latitude,
    Longitude,
}

/// Signed degrees. Some recorders round up to exactly 60 minutes without carrying.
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
