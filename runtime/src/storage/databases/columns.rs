//! Converting between PostgreSQL's types and a plugin's values.

use std::error::Error;

use bytes::BytesMut;
use jiff::{Timestamp, civil, tz::TimeZone};
use tokio_postgres::{
    Row,
    types::{Format, FromSql, IsNull, Kind as Shape, ToSql, Type, to_sql_checked},
};

use super::{SqlError, SqlErrorKind, Value, arrays};
use crate::model::text;

type AnyError = Box<dyn Error + Send + Sync>;

/// Reads one column of a row. The error names the column.
pub fn read(row: &Row, column: usize) -> Result<Value, SqlError> {
    row.try_get(column).map_err(|error| {
        let why = error.source().map_or(error.to_string(), text::causes);
        SqlError::new(
            SqlErrorKind::Invalid,
            format!("column {}: {why}", row.columns()[column].name()),
        )
    })
}

/// Parameters are sent as text, so that the server converts each to the type that its place needs.
impl ToSql for Value {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, AnyError> {
        let text = match (self, base_type(kind).kind()) {
            (Self::Json(list), Shape::Array(element)) if list.trim_start().starts_with('[') => {
                Some(arrays::literal(list, base_type(element))?)
            }
            _ => self.to_text(),
        };
        Ok(text.map_or(IsNull::Yes, |text| {
            out.extend_from_slice(text.as_bytes());
            IsNull::No
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Value {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Result<Self, AnyError> {
        let text = |raw: &[u8]| String::from_utf8(raw.to_vec());
        let kind = base_type(kind);
        Ok(match *kind {
            Type::VOID => Self::Null,
            Type::BOOL => Self::Boolean(bool::from_sql(kind, raw)?),
            Type::INT2 => Self::Integer(i16::from_sql(kind, raw)?.into()),
            Type::INT4 => Self::Integer(i32::from_sql(kind, raw)?.into()),
            Type::INT8 => Self::Integer(i64::from_sql(kind, raw)?),
            Type::FLOAT4 => Self::Real(f32::from_sql(kind, raw)?.to_string().parse()?),
            Type::FLOAT8 => Self::Real(f64::from_sql(kind, raw)?),
            Type::NUMERIC => Self::Decimal(numeric(raw).ok_or("the number is damaged")?),
            Type::BYTEA => Self::Blob(raw.to_vec()),
            Type::UUID => Self::Uuid(uuid::Uuid::from_slice(raw)?.to_string()),
            Type::JSON => Self::Json(text(raw)?),
            Type::JSONB => Self::Json(text(
                raw.strip_prefix(&[1])
                    .ok_or("its jsonb is of a later version")?,
            )?),
            Type::TIMESTAMPTZ => Self::timestamp(Timestamp::from_sql(kind, raw)?),
            Type::TIMESTAMP => {
                Self::timestamp(TimeZone::UTC.to_timestamp(civil::DateTime::from_sql(kind, raw)?)?)
            }
            Type::DATE => Self::Text(civil::Date::from_sql(kind, raw)?.to_string()),
            Type::TIME => Self::Text(civil::Time::from_sql(kind, raw)?.to_string()),
            Type::OID => Self::Integer(u32::from_sql(kind, raw)?.into()),
            Type::INTERVAL => Self::Text(interval(raw).ok_or("the interval is damaged")?),
            Type::INET | Type::CIDR => {
                let network = postgres_protocol::types::inet_from_sql(raw)?;
                let address_bits = if network.addr().is_ipv4() { 32 } else { 128 };
                let is_one_host = *kind == Type::INET && network.netmask() == address_bits;
                let mask = if is_one_host {
                    String::new()
                } else {
                    format!("/{}", network.netmask())
                };
                Self::Text(format!("{}{mask}", network.addr()))
            }
            _ if let Shape::Array(element) = kind.kind() => {
                Self::Json(arrays::to_json(raw, element)?)
            }
            _ if <String as FromSql>::accepts(kind) || matches!(kind.kind(), Shape::Enum(_)) => {
                Self::Text(text(raw)?)
            }
            _ => {
                return Err(format!(
                    "a plugin cannot read the type {kind}; cast it to text, or use to_json"
                )
                .into());
            }
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, AnyError> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// Returns the type that a domain is made from, or the type itself if it is not a domain.
fn base_type(kind: &Type) -> &Type {
    if let Shape::Domain(inner) = kind.kind() {
        base_type(inner)
    } else {
        kind
    }
}

/// Writes an interval as `psql` shows it. The binary format has microseconds, days and months, each
/// with its own sign.
fn interval(raw: &[u8]) -> Option<String> {
    let (micros, rest) = raw.split_first_chunk()?;
    let (days, months) = rest.split_first_chunk()?;
    let micros = i64::from_be_bytes(*micros);
    let days = i32::from_be_bytes(*days);
    let months = i32::from_be_bytes(months.try_into().ok()?);
    match (months, days, micros) {
        (i32::MAX, i32::MAX, i64::MAX) => return Some("infinity".to_owned()),
        (i32::MIN, i32::MIN, i64::MIN) => return Some("-infinity".to_owned()),
        _ => {}
    }
    let mut parts = Vec::new();
    // A part that follows a negative one shows its plus sign.
    let mut plus = "";
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            parts.push(format!(
                "{}{count} {unit}{}",
                if count > 0 { plus } else { "" },
                if count == 1 { "" } else { "s" }
            ));
            plus = if count < 0 { "+" } else { "" };
        }
    }
    if micros != 0 || parts.is_empty() {
        let sign = if micros < 0 { "-" } else { plus };
        let seconds = micros.unsigned_abs() / 1_000_000;
        let fraction = format!(".{:06}", micros.unsigned_abs() % 1_000_000);
        let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
        parts.push(format!(
            "{sign}{:02}:{:02}:{:02}{fraction}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        ));
    }
    Some(parts.join(" "))
}

/// Writes a `numeric` in decimal. The binary format has a count, the first digit's power, the sign
/// and the scale, and then digits in base 10,000.
///
/// No crate is used for this, because the decimal crates stop at 28 digits or lose the scale.
fn numeric(raw: &[u8]) -> Option<String> {
    const POSITIVE: u16 = 0;
    const NEGATIVE: u16 = 0x4000;
    const INFINITY: u16 = 0xd000;
    const NEGATIVE_INFINITY: u16 = 0xf000;

    let words: Vec<u16> = raw
        .as_chunks()
        .0
        .iter()
        .map(|pair| u16::from_be_bytes(*pair))
        .collect();
    let (&[_, power, sign, scale], digits) = words.split_first_chunk()?;
    let power = i32::from(power.cast_signed());
    let digit = |at: i32| {
        format!(
            "{:04}",
            usize::try_from(power - at)
                .ok()
                .and_then(|index| digits.get(index))
                .unwrap_or(&0)
        )
    };
    let whole: String = (0..=power).rev().map(digit).collect();
    let whole = match whole.trim_start_matches('0') {
        "" => "0",
        trimmed => trimmed,
    };
    let fraction: String = (1..=i32::from(scale.div_ceil(4)))
        .map(|place| digit(-place))
        .collect();
    let point = if scale > 0 { "." } else { "" };
    Some(match sign {
        POSITIVE => format!("{whole}{point}{}", fraction.get(..scale.into())?),
        NEGATIVE => format!("-{whole}{point}{}", fraction.get(..scale.into())?),
        INFINITY => "Infinity".to_owned(),
        NEGATIVE_INFINITY => "-Infinity".to_owned(),
        _ => "NaN".to_owned(),
    })
}
