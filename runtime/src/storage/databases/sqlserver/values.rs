//! Converting between SQL Server's types and a plugin's values.

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp, civil, tz::Offset};
use tiberius::{
    ColumnData, ToSql,
    numeric::Numeric,
    time::{Date, DateTime2, DateTimeOffset, Time},
};

use crate::storage::databases::{SqlError, SqlErrorKind, Value};

/// The types `date`, `datetime2` and `datetimeoffset` count days from here.
const YEAR_1: civil::DateTime = civil::date(1, 1, 1).at(0, 0, 0, 0);
/// The types `datetime` and `smalldatetime` count days from here.
const YEAR_1900: civil::DateTime = civil::date(1900, 1, 1).at(0, 0, 0, 0);
const SECONDS_PER_DAY: i64 = 86_400;
/// SQL Server takes 38 digits, and the driver counts one more for the zero in 0.5.
const MAX_DIGITS: usize = 37;

/// A parameter, in the type that it is sent as.
pub struct Parameter(ColumnData<'static>);

impl ToSql for Parameter {
    fn to_sql(&self) -> ColumnData<'_> {
        self.0.clone()
    }
}

pub fn parameters(values: Vec<Value>) -> Result<Vec<Parameter>, SqlError> {
    let convert = |(value, number): (Value, usize)| {
        let why = format!("parameter ${number} is outside the range of SQL Server's type for it");
        let data = to_column_data(value).ok_or_else(|| SqlError::new(SqlErrorKind::Invalid, why));
        data.map(Parameter)
    };
    values.into_iter().zip(1..).map(convert).collect()
}

fn to_column_data(value: Value) -> Option<ColumnData<'static>> {
    Some(match value {
        // The statement has the word NULL in this parameter's place, so its value is never read.
        Value::Null => ColumnData::Bit(Some(false)),
        Value::Boolean(flag) => ColumnData::Bit(Some(flag)),
        Value::Integer(number) => ColumnData::I64(Some(number)),
        Value::Real(number) => ColumnData::F64(Some(number.is_finite().then_some(number)?)),
        Value::Text(text) | Value::Json(text) => ColumnData::String(Some(Cow::Owned(text))),
        Value::Blob(bytes) => ColumnData::Binary(Some(Cow::Owned(bytes))),
        Value::Uuid(text) => ColumnData::Guid(Some(text.parse().ok()?)),
        Value::Decimal(text) => ColumnData::Numeric(Some(to_numeric(&text)?)),
        Value::Timestamp(text) => ColumnData::DateTimeOffset(Some(to_offset_time(&text)?)),
    })
}

/// Reads a decimal number, which may have an exponent.
fn to_numeric(text: &str) -> Option<Numeric> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let scale = i64::try_from(fraction.len())
        .ok()?
        .checked_sub(exponent.parse().ok()?)?;
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let zeros = u32::try_from(scale.min(0).unsigned_abs()).ok()?;
    let digits = digits.checked_mul(10_i128.checked_pow(zeros)?)?;
    let scale = u8::try_from(scale.max(0)).ok()?;
    let fits = usize::from(scale) <= MAX_DIGITS && digits.unsigned_abs() < 10_u128.pow(38);
    fits.then(|| Numeric::new_with_scale(digits, scale))
}

fn to_offset_time(text: &str) -> Option<DateTimeOffset> {
    let time = Offset::UTC.to_datetime(text.parse::<Timestamp>().ok()?);
    let since_year_1 = time.duration_since(YEAR_1);
    let days = u32::try_from(since_year_1.as_secs().div_euclid(SECONDS_PER_DAY)).ok()?;
    let since_midnight = time.time().duration_since(civil::Time::midnight());
    let time = Time::new(u64::try_from(since_midnight.as_nanos() / 100).ok()?, 7);
    Some(DateTimeOffset::new(
        DateTime2::new(Date::new(days), time),
        0,
    ))
}

/// Converts a column's value. A date and time with no offset is taken to be in UTC.
pub fn from_column_data(data: ColumnData) -> Result<Value, SqlError> {
    let out_of_range = || SqlError::new(SqlErrorKind::Invalid, "a time is out of range");
    let after = |start: civil::DateTime, days: i64, time: SignedDuration| {
        let days = SignedDuration::from_secs(days * SECONDS_PER_DAY);
        start.checked_add(days + time).map_err(|_| out_of_range())
    };
    let timestamp = |time: civil::DateTime| match Offset::UTC.to_timestamp(time) {
        Ok(time) => Value::timestamp(time),
        // Tables often use 9999-12-31 for "never", and that is past the last `Timestamp`.
        Err(_) => Value::Timestamp(format!("{time:.3}Z")),
    };
    let precise = |time: DateTime2| after(YEAR_1, time.date().days().into(), length(time.time()));
    Ok(match data {
        ColumnData::U8(Some(number)) => Value::Integer(number.into()),
        ColumnData::I16(Some(number)) => Value::Integer(number.into()),
        ColumnData::I32(Some(number)) => Value::Integer(number.into()),
        ColumnData::I64(Some(number)) => Value::Integer(number),
        // Going through text gives 0.1, and not 0.10000000149.
        ColumnData::F32(Some(number)) => {
            Value::Real(number.to_string().parse().unwrap_or(number.into()))
        }
        ColumnData::F64(Some(number)) => Value::Real(number),
        ColumnData::Bit(Some(flag)) => Value::Boolean(flag),
        ColumnData::String(Some(text)) => Value::Text(text.into_owned()),
        ColumnData::Xml(Some(xml)) => Value::Text(xml.into_owned().into_string()),
        ColumnData::Guid(Some(id)) => Value::Uuid(id.to_string()),
        ColumnData::Binary(Some(bytes)) => Value::Blob(bytes.into_owned()),
        ColumnData::Numeric(Some(number)) => Value::Decimal(numeric_text(number)),
        ColumnData::DateTime(Some(time)) => {
            // This type counts in 300ths of a second, which the server shows as milliseconds.
            let ms = (i64::from(time.seconds_fragments()) * 10 + 1) / 3;
            timestamp(after(
                YEAR_1900,
                time.days().into(),
                SignedDuration::from_millis(ms),
            )?)
        }
        ColumnData::SmallDateTime(Some(time)) => {
            let minutes = SignedDuration::from_mins(time.seconds_fragments().into());
            timestamp(after(YEAR_1900, time.days().into(), minutes)?)
        }
        ColumnData::DateTime2(Some(time)) => timestamp(precise(time)?),
        // The date and time are sent in UTC, whatever the offset is.
        ColumnData::DateTimeOffset(Some(time)) => timestamp(precise(time.datetime2())?),
        ColumnData::Date(Some(date)) => {
            let midnight = after(YEAR_1, date.days().into(), SignedDuration::ZERO)?;
            Value::Text(midnight.date().to_string())
        }
        ColumnData::Time(Some(time)) => {
            Value::Text(after(YEAR_1, 0, length(time))?.time().to_string())
        }
        _ => Value::Null,
    })
}

/// Returns the time since midnight.
fn length(time: Time) -> SignedDuration {
    let nanos_per_increment = 10_u64.pow(9_u32.saturating_sub(time.scale().into()));
    let nanos = time.increments().saturating_mul(nanos_per_increment);
    SignedDuration::from_nanos(i64::try_from(nanos).unwrap_or(i64::MAX))
}

fn numeric_text(number: Numeric) -> String {
    let scale = usize::from(number.scale());
    let mut digits = format!(
        "{:0width$}",
        number.value().unsigned_abs(),
        width = scale + 1
    );
    if scale > 0 {
        digits.insert(digits.len() - scale, '.');
    }
    let sign = if number.value() < 0 { "-" } else { "" };
    format!("{sign}{digits}")
}

#[cfg(test)]
mod tests {
    use tiberius::time::{DateTime, SmallDateTime};

    use super::*;

    fn there_and_back(value: Value) -> Option<String> {
        from_column_data(to_column_data(value)?).unwrap().to_text()
    }

    #[test]
    fn a_decimal_keeps_its_digits_or_is_refused() {
        for (sent, read) in [
            ("-0.050", Some("-0.050")),
            ("+.5", Some("0.5")),
            ("12", Some("12")),
            ("1.5e3", Some("1500")),
            ("15E-3", Some("0.015")),
            (&"9".repeat(38), Some(&"9".repeat(38))),
            ("1e38", None),
            ("1e-38", None),
            ("0e9999999999", None),
        ] {
            assert_eq!(
                there_and_back(Value::Decimal(sent.into())).as_deref(),
                read,
                "{sent}"
            );
        }
    }

    #[test]
    fn each_type_of_time_is_read_in_utc() {
        for time in ["0001-01-01T00:00:00.000Z", "2026-01-05T09:30:59.123456Z"] {
            assert_eq!(there_and_back(Value::Timestamp(time.into())).unwrap(), time);
        }
        assert_eq!(
            there_and_back(Value::Timestamp("0000-12-31T00:00:00Z".into())),
            None
        );
        for (data, expected) in [
            (
                ColumnData::DateTime(Some(DateTime::new(-1, 299))),
                "1899-12-31T00:00:00.997Z",
            ),
            (
                ColumnData::DateTime(Some(DateTime::new(2_958_463, 1))),
                "9999-12-31T00:00:00.003Z",
            ),
            (
                ColumnData::SmallDateTime(Some(SmallDateTime::new(1, 61))),
                "1900-01-02T01:01:00.000Z",
            ),
            (ColumnData::Date(Some(Date::new(739_620))), "2026-01-05"),
            (ColumnData::Time(Some(Time::new(615, 1))), "00:01:01.5"),
        ] {
            assert_eq!(from_column_data(data).unwrap().to_text().unwrap(), expected);
        }
    }
}
