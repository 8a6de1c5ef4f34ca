//! One value of the configuration, and the types that it can be read as.
//!
//! A read that fails reports the reason and returns `None`.

use std::{path::PathBuf, str::FromStr, time::Duration};

use serde_json::Value as Json;
use toml::de::DeValue;

use super::{
    Problem, Secret, Span,
    expand::{expand, has_reference},
    key::Kind,
    reader::Reader,
    section::Section,
};
use crate::model::{MAX_SHORT_STRING_BYTES, Selector, text};

const MIN_DURATION: Duration = Duration::from_millis(1);
/// RabbitMQ allows a TTL of up to ten years.
const MAX_DURATION: Duration = Duration::from_secs(3650 * 86_400);
/// A message quotes at most this much of a value.
pub(super) const MAX_QUOTED_BYTES: usize = 80;

/// A value before it is read as any type.
#[derive(Clone, Copy)]
pub enum Raw<'a> {
    Toml(&'a DeValue<'a>),
    /// An environment variable's value, or a default. `${NAME}` is not expanded in it.
    Text(&'a str),
    /// The default of a list.
    TextList(&'a [&'a str]),
}

/// A value, with its declared kind and what is needed to report a problem with it.
#[derive(Clone)]
pub struct Item<'a> {
    reader: &'a Reader<'a>,
    /// The value's name in messages, such as `broker.urls[0]`.
    path: String,
    pub span: Span,
    kind: Kind,
    raw: Raw<'a>,
}

impl<'a> Item<'a> {
    pub fn new(reader: &'a Reader<'a>, path: String, span: Span, kind: Kind, raw: Raw<'a>) -> Self {
        Self {
            reader,
            path,
            span,
            kind,
            raw,
        }
    }

    /// Makes an error whose message is this value's name, followed by `complaint`.
    pub fn problem(&self, complaint: impl AsRef<str>) -> Problem {
        let message = format!("{} {}", self.path, complaint.as_ref());
        Problem::error(self.span.clone(), message)
    }

    /// Reports `problem`, and returns `None` as the result of the failed read.
    pub fn report<T>(&self, problem: Problem) -> Option<T> {
        self.reader.report(problem);
        None
    }

    /// Reports an error in this value, and returns `None` as the result of the failed read.
    pub fn refuse<T>(&self, complaint: impl AsRef<str>, hint: impl Into<String>) -> Option<T> {
        self.report(self.problem(complaint).hint(hint))
    }

    /// Gives this element of a list the name by which the audit log reports changes to it.
    pub(super) fn set_name(&self, name: &str) {
        self.reader.name_element(&self.path, name);
    }

    pub fn is_table(&self) -> bool {
        matches!(self.raw, Raw::Toml(DeValue::Table(_)))
    }

    /// Returns whether this is a string with `${NAME}` or `${file:PATH}` in it.
    pub fn has_reference(&self) -> bool {
        matches!(self.raw, Raw::Toml(DeValue::String(text)) if has_reference(text))
    }

    /// Reads a table. Any other value is an error, and reads as a missing table.
    pub fn section(&self) -> Section<'a> {
        let table = match self.raw {
            Raw::Toml(DeValue::Table(table)) => Some(table),
            _ => self.refuse(
                "must be a table",
                "write it as { key = value }, or under a [heading] in single brackets",
            ),
        };
        if table.is_some_and(|table| table.is_empty()) {
            self.reader.note_setting(&self.path, "");
        }
        let path = self.path.clone();
        Section::new(self.reader, path, self.span.clone(), self.kind, table)
    }

    /// Returns the elements of an array. A single value counts as an array of one.
    pub fn list(&self) -> Vec<Self> {
        let kind = match self.kind {
            Kind::List(kind) => *kind,
            Kind::Any => Kind::Any,
            _ => panic!("{} is not declared as a list", self.path),
        };
        let mut elements = Vec::new();
        match self.raw {
            Raw::Toml(DeValue::Array(values)) => {
                for (index, value) in values.iter().enumerate() {
                    let path = format!("{}[{index}]", self.path);
                    let span = Span::Offset(value.span().start);
                    let raw = Raw::Toml(value.get_ref());
                    elements.push(Self::new(self.reader, path, span, kind, raw));
                }
            }
            Raw::TextList(texts) => {
                for text in texts {
                    elements.push(self.with_value(kind, Raw::Text(text)));
                }
            }
            single => elements.push(self.with_value(kind, single)),
        }
        elements
    }

    /// Returns each element of an array that `read` accepts.
    pub fn list_of<T>(&self, read: impl FnMut(&Self) -> Option<T>) -> Vec<T> {
        self.list().iter().filter_map(read).collect()
    }

    /// Like [`Self::list_of`], but refuses an empty array with `hint`.
    pub fn non_empty_list_of<T>(
        &self,
        hint: &str,
        read: impl FnMut(&Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        if self.list().is_empty() {
            return self.refuse("is empty", hint);
        }
        Some(self.list_of(read))
    }

    /// Reads any single value as text. The other types are parsed from this text, so each of them
    /// can come from `${NAME}`.
    pub fn text(&self) -> Option<String> {
        let text = self.expanded_text()?;
        if let Raw::Toml(_) = self.raw {
            self.reader.note_setting(&self.path, &text);
        }
        Some(text)
    }

    fn expanded_text(&self) -> Option<String> {
        match self.raw {
            Raw::Text(value) => Some(value.trim().to_owned()),
            Raw::TextList(_) => panic!("{} has a list as its default", self.path),
            Raw::Toml(DeValue::String(written)) => match expand(self.reader, written) {
                Ok(expanded) => Some(expanded),
                Err(error) => self.refuse(error.complaint, error.hint),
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

    /// Reads any value as JSON, and leaves out the parts that have errors.
    pub fn json(&self) -> Option<Json> {
        self.assert_kind(Kind::Any);
        match self.raw {
            Raw::Toml(DeValue::Table(_)) => {
                let mut object = serde_json::Map::new();
                for (name, item) in self.section().entries() {
                    if let Some(value) = item.json() {
                        object.insert(name.to_owned(), value);
                    }
                }
                Some(Json::Object(object))
            }
            Raw::Toml(DeValue::Array(_)) => Some(Json::Array(self.list_of(Self::json))),
            Raw::Toml(DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_)) => {
                // JSON has no `inf` or `nan`, so these stay text.
                let text = self.text()?;
                Some(serde_json::from_str(text.trim_start_matches('+')).unwrap_or(text.into()))
            }
            _ => self.text().map(Json::String),
        }
    }

    pub fn non_empty_text(&self) -> Option<String> {
        let text = self.text()?;
        if text.is_empty() {
            return self.refuse("is empty", "give it a value, or leave the key out");
        }
        Some(text)
    }

    /// Reads text that fits an AMQP short string, as names and routing keys must.
    pub fn short_string(&self) -> Option<String> {
        let text = self.text()?;
        if text.len() > MAX_SHORT_STRING_BYTES {
            return self.refuse(format!("is {} bytes long", text.len()), "AMQP allows 255");
        }
        if text.contains('\0') {
            return self.refuse("has a NUL character", "take it out");
        }
        Some(text)
    }

    /// Reads a path on this machine, and resolves it.
    pub fn path(&self) -> Option<PathBuf> {
        self.assert_kind(Kind::Path);
        let written = self.non_empty_text()?;
        match written.split_once("://") {
            Some((scheme, _)) if !scheme.contains('/') => self.refuse(
                format!("must be a path on this machine, and {scheme}:// starts a URL"),
                "mount the storage, and name the folder or file there",
            ),
            _ => Some(self.resolve_path(&written)),
        }
    }

    /// Makes a relative path start from the configuration's folder.
    pub fn resolve_path(&self, path: &str) -> PathBuf {
        self.reader.folder.join(path)
    }

    pub fn flag(&self) -> Option<bool> {
        self.assert_kind(Kind::Flag);
        self.parse("is not true or false", |text| match &*text.to_lowercase() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err("write true or false".to_owned()),
        })
    }

    /// Reads a whole number in the declared range.
    pub fn number<T: TryFrom<u32>>(&self) -> Option<T> {
        let Kind::Number(min, max) = self.kind else {
            panic!("{} is not declared as a number", self.path);
        };
        self.parse("is not an allowed number", |text| {
            if let Ok(number) = text.parse::<u32>()
                && (min..=max).contains(&number)
                && let Ok(number) = T::try_from(number)
            {
                return Ok(number);
            }
            Err(format!("write a whole number from {min} to {max}"))
        })
    }

    /// Reads a size in the declared range, and returns it in bytes.
    pub fn size(&self) -> Option<usize> {
        let Kind::Size(min, max) = self.kind else {
            panic!("{} is not declared as a size", self.path);
        };
        self.parse("is not an allowed size", |written| {
            if let Ok(size) = written.parse::<bytesize::ByteSize>()
                && let Ok(bytes) = usize::try_from(size.0)
                && (min..=max).contains(&bytes)
            {
                return Ok(bytes);
            }
            Err(format!(
                "write a size with its unit, from \"{}\" to \"{}\"",
                text::size(min),
                text::size(max)
            ))
        })
    }

    /// Reads a duration, and rounds it down to whole milliseconds.
    pub fn duration(&self) -> Option<Duration> {
        self.assert_kind(Kind::Duration);
        self.parse("is not an allowed duration", parse_duration)
    }

    /// Reads a duration or `"forever"`. The inner `None` stands for `"forever"`.
    pub fn duration_or_forever(&self) -> Option<Option<Duration>> {
        self.assert_kind(Kind::DurationOrForever);
        if self.text()? == "forever" {
            return Some(None);
        }
        let duration = self.with_value(Kind::Duration, self.raw).duration()?;
        Some(Some(duration))
    }

    /// Reads a URL that has one of `schemes`. It may hold a password, so no message repeats it.
    pub fn url(&self, schemes: &[&str]) -> Option<Secret> {
        let written = self.text()?.trim().to_owned();
        self.check_url(&written, schemes)?;
        Some(Secret::new(written))
    }

    /// Refuses this value unless `written` is a URL that has one of `schemes`.
    pub fn check_url(&self, written: &str, schemes: &[&str]) -> Option<()> {
        let hint = format!(
            "write {}://user:password@host:port, and percent-encode any @ : / ? # in the password",
            schemes[0]
        );
        let url = match url::Url::parse(written) {
            Ok(url) => url,
            Err(error) => return self.refuse(format!("is not a URL: {error}"), hint),
        };
        if !schemes.contains(&url.scheme()) {
            let complaint = format!("must start with {}://", schemes.join(":// or "));
            return self.refuse(complaint, hint);
        }
        // An unescaped / ? or # in a password ends the authority early. The rest of the password
        // would then be logged as a path.
        if url.fragment().is_some() || url[url::Position::BeforePath..].contains('@') {
            return self.refuse("is not a URL", hint);
        }
        Some(())
    }

    /// Returns the text of the PEM file that this value names. The file must have a block with
    /// this `label`, such as `CERTIFICATE`.
    pub fn pem_file(&self, label: &str) -> Option<String> {
        let path = self.path()?;
        let pem = match self.reader.read_file(&path) {
            Ok(pem) => pem,
            Err(error) => {
                let complaint = format!("cannot be read: {}: {error}", path.display());
                return self.refuse(complaint, "paths start from this file's folder");
            }
        };
        self.reader.note_setting(&self.path, &pem);
        if !pem.contains(&format!("{label}-----")) || pem.contains("ENCRYPTED") {
            let hint = "the file must be PEM, and not encrypted";
            return self.refuse(format!("has no {label} in it"), hint);
        }
        Some(pem)
    }

    pub fn selector(&self) -> Option<Selector> {
        self.assert_kind(Kind::Selector);
        self.parse("is not a selector", str::parse)
    }

    /// Reads the name of one of an enum's variants.
    pub fn choice<T: FromStr + strum::VariantNames>(&self) -> Option<T> {
        self.assert_kind(Kind::Choice(T::VARIANTS));
        let text = self.text()?;
        match text.parse() {
            Ok(choice) => Some(choice),
            Err(_) => self.refuse_choice(&text, T::VARIANTS),
        }
    }

    /// Refuses `text`, and suggests the nearest of `choices`.
    pub fn refuse_choice<T>(&self, text: &str, choices: &[&str]) -> Option<T> {
        let problem = self.problem(format!("cannot be \"{text}\""));
        self.report(problem.suggest(text, choices.iter().copied()))
    }

    /// Reads the value with `parse`, whose error is a hint. The message quotes the value, so the
    /// value must not be a secret.
    pub fn parse<T>(
        &self,
        complaint: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let written = self.text()?;
        match parse(written.trim()) {
            Ok(value) => Some(value),
            Err(hint) => {
                let quoted = text::shorten(&written, MAX_QUOTED_BYTES);
                self.refuse(format!("{complaint}: \"{quoted}\""), hint)
            }
        }
    }

    /// Returns an item with the same name and position, and another value.
    fn with_value(&self, kind: Kind, raw: Raw<'a>) -> Self {
        Self {
            kind,
            raw,
            ..self.clone()
        }
    }

    /// Makes the tests fail if a key is read as one kind and declared as another.
    fn assert_kind(&self, kind: Kind) {
        debug_assert_eq!(self.kind, kind, "{} is declared otherwise", self.path);
    }
}

/// The error is a hint on how to correct the text.
fn parse_duration(written: &str) -> Result<Duration, String> {
    let Ok(duration) = humantime::parse_duration(written) else {
        let examples = r#""500ms", "30s", "5m", "2h" or "7d""#;
        return Err(format!("write a number with its unit, such as {examples}"));
    };
    // humantime reads a capital M as months, but someone who writes 5M for a delay means minutes.
    if written.ends_with('M') {
        return Err("write m for minutes, and months as days".to_owned());
    }
    if !(MIN_DURATION..=MAX_DURATION).contains(&duration) {
        let max = text::duration(MAX_DURATION);
        return Err(format!("it must be from 1ms to {max}"));
    }
    Ok(Duration::from_millis(duration.as_millis() as u64))
}
