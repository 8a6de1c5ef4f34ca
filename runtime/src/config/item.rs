//! One value of the file, and the types that it can be read as. A read that fails reports why and
//! returns `None`.

use std::{ops::RangeInclusive, path::PathBuf, str::FromStr, time::Duration};

use toml::de::DeValue;

use super::{
    Place, Problem, Secret,
    section::{Reader, Section, Shape},
};
use crate::model::{SHORT_STRING, Selector, text};

/// RabbitMQ's cap on a TTL.
pub const TEN_YEARS: Duration = Duration::from_secs(3650 * 86_400);

#[derive(Clone, Copy)]
pub enum Raw<'a> {
    Toml(&'a DeValue<'a>),
    Variable(&'a str),
}

#[derive(Clone)]
pub struct Item<'a> {
    reader: &'a Reader<'a>,
    path: String,
    pub place: Place,
    raw: Raw<'a>,
}

impl<'a> Item<'a> {
    pub fn new(reader: &'a Reader<'a>, path: String, place: Place, raw: Raw<'a>) -> Self {
        Self {
            reader,
            path,
            place,
            raw,
        }
    }

    /// An error whose message goes on from this value's name.
    pub fn problem(&self, complaint: impl AsRef<str>) -> Problem {
        Problem::error(
            self.place.clone(),
            format!("{} {}", self.path, complaint.as_ref()),
        )
    }

    pub fn report<T>(&self, problem: Problem) -> Option<T> {
        self.reader.report(problem);
        None
    }

    pub fn refuse<T>(&self, complaint: impl AsRef<str>, hint: impl Into<String>) -> Option<T> {
        self.report(self.problem(complaint).hint(hint))
    }

    pub fn is_table(&self) -> bool {
        matches!(self.raw, Raw::Toml(DeValue::Table(_)))
    }

    pub fn section(&self) -> Section<'a> {
        let table = match self.raw {
            Raw::Toml(DeValue::Table(table)) => Some(table),
            _ => self.refuse(
                "must be a table",
                "write it as { key = value }, or under a [heading] in single brackets",
            ),
        };
        Section::new(self.reader, self.path.clone(), self.place.clone(), table)
    }

    /// The values of an array. A lone value counts as an array of one.
    pub fn list(&self) -> Vec<Self> {
        self.reader.note(&self.path, Shape::List);
        let Raw::Toml(DeValue::Array(values)) = self.raw else {
            return vec![self.clone()];
        };
        let item = |(index, value): (usize, &'a toml::Spanned<DeValue<'a>>)| {
            Self::new(
                self.reader,
                format!("{}[{index}]", self.path),
                Place::Offset(value.span().start),
                Raw::Toml(value.get_ref()),
            )
        };
        values.iter().enumerate().map(item).collect()
    }

    /// Any single value as text. Every other type is parsed from this, so each can come from `${NAME}`.
    pub fn text(&self) -> Option<String> {
        self.reader.note(&self.path, Shape::Text);
        match self.raw {
            Raw::Variable(value) => Some(value.trim().to_owned()),
            Raw::Toml(DeValue::String(written)) => match self.reader.environment.expand(written) {
                Ok(expanded) => Some(expanded),
                Err((complaint, hint)) => self.refuse(complaint, hint),
            },
            Raw::Toml(DeValue::Integer(n)) => match i128::from_str_radix(n.as_str(), n.radix()) {
                Ok(n) => Some(n.to_string()),
                Err(_) => self.refuse("is too large a number", "put it in quotes to make it text"),
            },
            Raw::Toml(DeValue::Float(n)) => Some(n.as_str().to_owned()),
            Raw::Toml(DeValue::Boolean(flag)) => Some(flag.to_string()),
            Raw::Toml(DeValue::Datetime(time)) => Some(time.to_string()),
            Raw::Toml(other) => self.refuse(
                format!("must be a single value, not a whole {}", other.type_str()),
                "take away the brackets",
            ),
        }
    }

    pub fn json(&self) -> Option<serde_json::Value> {
        self.reader.note(&self.path, Shape::Anything);
        match self.raw {
            Raw::Toml(DeValue::Table(_)) => {
                let entries = self.section().entries().into_iter();
                Some(
                    entries
                        .filter_map(|(key, item)| Some((key, item.json()?)))
                        .collect(),
                )
            }
            Raw::Toml(DeValue::Array(_)) => {
                Some(self.list().iter().filter_map(Self::json).collect())
            }
            Raw::Toml(DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_)) => {
                let text = self.text()?;
                Some(serde_json::from_str(text.trim_start_matches('+')).unwrap_or(text.into()))
            }
            _ => self.text().map(Into::into),
        }
    }

    pub fn secret(&self) -> Option<Secret> {
        self.text().map(Secret::new)
    }

    /// Text that must not be empty.
    pub fn word(&self) -> Option<String> {
        match self.text()? {
            word if word.is_empty() => {
                self.refuse("is empty", "give it a value, or leave the key out")
            }
            word => Some(word),
        }
    }

    /// Text that fits an AMQP name or routing key.
    pub fn short(&self) -> Option<String> {
        match self.text()? {
            long if long.len() > SHORT_STRING => {
                self.refuse(format!("is {} bytes long", long.len()), "AMQP allows 255")
            }
            short if short.contains('\0') => self.refuse("has a NUL character", "take it out"),
            short => Some(short),
        }
    }

    pub fn path(&self) -> Option<PathBuf> {
        let written = self.word()?;
        match written.split_once("://") {
            Some((scheme, _)) if !scheme.contains('/') => self.refuse(
                format!("must be a path on this machine, and {scheme}:// starts a URL"),
                "mount the storage, and name the folder or file there",
            ),
            _ => Some(self.reader.folder.join(written)),
        }
    }

    pub fn flag(&self) -> Option<bool> {
        self.reader.note(&self.path, Shape::Flag);
        self.parse("is not true or false", |text| match &*text.to_lowercase() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err("write true or false".to_owned()),
        })
    }

    pub fn number<T: FromStr + PartialOrd + std::fmt::Display>(
        &self,
        range: RangeInclusive<T>,
    ) -> Option<T> {
        self.reader.note(
            &self.path,
            Shape::Number(range.start().to_string(), range.end().to_string()),
        );
        self.parse("is not an allowed number", |text| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| {
                format!(
                    "write a whole number from {} to {}",
                    range.start(),
                    range.end()
                )
            })
        })
    }

    pub fn duration(&self) -> Option<Duration> {
        self.reader.note(&self.path, Shape::Quantity);
        self.parse("is not an allowed duration", |text| match humantime::parse_duration(text) {
            // humantime reads a capital M as months, which nobody who writes 5M for a delay means.
            Ok(_) if text.ends_with('M') => Err("write m for minutes, and months as days".to_owned()),
            Ok(time) if (Duration::from_millis(1)..=TEN_YEARS).contains(&time) => {
                Ok(Duration::from_millis(time.as_millis() as u64))
            }
            Ok(_) => Err(format!("it must be from 1ms to {}", text::duration(TEN_YEARS))),
            Err(_) => {
                Err("write a number with its unit, such as \"500ms\", \"30s\", \"5m\", \"2h\" or \"7d\"".to_owned())
            }
        })
    }

    pub fn duration_or_forever(&self) -> Option<Option<Duration>> {
        if self.text()? == "forever" {
            Some(None)
        } else {
            self.duration().map(Some)
        }
    }

    pub fn size(&self, range: RangeInclusive<usize>) -> Option<usize> {
        self.reader.note(&self.path, Shape::Quantity);
        self.parse("is not an allowed size", |text| {
            let size = text
                .parse::<bytesize::ByteSize>()
                .ok()
                .and_then(|size| usize::try_from(size.0).ok());
            let hint = || {
                format!(
                    "write a size with its unit, from \"{}\" to \"{}\"",
                    text::size(*range.start()),
                    text::size(*range.end())
                )
            };
            size.filter(|size| range.contains(size)).ok_or_else(hint)
        })
    }

    /// A URL that may hold a password, so that no message repeats it.
    pub fn url(&self, schemes: &[&str]) -> Option<Secret> {
        let written = self.text()?.trim().to_owned();
        self.check_url(&written, schemes)
            .map(|()| Secret::new(written))
    }

    pub fn check_url(&self, written: &str, schemes: &[&str]) -> Option<()> {
        let hint = format!(
            "write {}://user:password@host:port, and percent-encode any @ : / ? # in the password",
            schemes[0]
        );
        match url::Url::parse(written) {
            Ok(url) if !schemes.contains(&url.scheme()) => self.refuse(
                format!("must start with {}://", schemes.join(":// or ")),
                hint,
            ),
            // An unescaped / ? or # ends the authority early, and the rest would be logged as a path.
            Ok(url)
                if url.fragment().is_some() || url[url::Position::BeforePath..].contains('@') =>
            {
                self.refuse("is not a URL", hint)
            }
            Ok(_) => Some(()),
            Err(error) => self.refuse(format!("is not a URL: {error}"), hint),
        }
    }

    pub fn pem(&self, label: &str) -> Option<String> {
        let path = self.path()?;
        match std::fs::read(&path) {
            Ok(bytes) => match text::decode_file(&bytes) {
                Ok(pem) if pem.contains(&format!("{label}-----")) && !pem.contains("ENCRYPTED") => {
                    Some(pem.into_owned())
                }
                _ => self.refuse(
                    format!("has no {label} in it"),
                    "the file must be PEM, and not encrypted",
                ),
            },
            Err(error) => self.refuse(
                format!("cannot be read: {}: {error}", path.display()),
                "paths start from this file's folder",
            ),
        }
    }

    pub fn selector(&self) -> Option<Selector> {
        self.parse("is not a selector", str::parse)
    }

    pub fn choice<T: FromStr + strum::VariantNames>(&self) -> Option<T> {
        self.reader.note(&self.path, Shape::Choice(T::VARIANTS));
        let text = self.text()?;
        let unknown = || {
            self.report(
                self.problem(format!("cannot be \"{text}\""))
                    .suggest(&text, T::VARIANTS.iter().copied()),
            )
        };
        text.parse().ok().or_else(unknown)
    }

    /// Parses a value that is no secret; `parse` fails with a hint.
    pub fn parse<T>(
        &self,
        complaint: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let text = self.text()?;
        parse(text.trim()).map_or_else(
            |hint| {
                self.refuse(
                    format!("{complaint}: \"{}\"", text::shorten(&text, 80)),
                    hint,
                )
            },
            Some,
        )
    }
}
