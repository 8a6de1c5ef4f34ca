//! Walks the file's tables and collects every problem. Serde would stop at the first problem.
//!
//! A key is read by its name, and its declaration supplies the rest. Reading a key that is not
//! declared is a bug, so it panics. A test in `schema` reads every table to find such bugs.

use std::{cell::RefCell, time::Duration};

use toml::de::DeTable;

use super::{
    Problem, Span,
    item::{Item, Raw},
    key::{Key, Kind, Variable, WhenAbsent},
    reader::Reader,
};

/// A table of the file. A table that the file leaves out reads as an empty one.
///
/// Dropping a section reports each key that nothing has read as unknown. So the code that reads a
/// table must ask for all of its keys, even after an error.
pub struct Section<'a> {
    reader: &'a Reader<'a>,
    /// The table's dotted name, such as `queues.tasks.retry`.
    path: String,
    pub span: Span,
    kind: Kind,
    table: Option<&'a DeTable<'a>>,
    /// The hint for an unknown key lists these names, in this order.
    names_read: RefCell<Vec<&'a str>>,
}

impl<'a> Section<'a> {
    pub fn new(
        reader: &'a Reader<'a>,
        path: String,
        span: Span,
        kind: Kind,
        table: Option<&'a DeTable<'a>>,
    ) -> Self {
        Self {
            reader,
            path,
            span,
            kind,
            table,
            names_read: RefCell::default(),
        }
    }

    pub fn reader(&self) -> &'a Reader<'a> {
        self.reader
    }

    /// Returns the value that the user gave a key, in its variable or else in the file. If the key
    /// is declared as required and is missing, this reports an error.
    pub fn get(&self, name: &str) -> Option<Item<'a>> {
        let key = self.declaration(name);
        let written = self.written(key.name, key.kind);
        let item = match key.variable {
            Some(Variable::Value(variable)) => self.variable(variable, key.kind).or(written),
            _ => written,
        };
        if item.is_none()
            && let WhenAbsent::Required { example } = key.when_absent
        {
            self.report_missing(name, example);
        }
        item
    }

    /// Like [`Self::get`], but requires a key that its declaration does not. The hint for a missing
    /// key shows `example` as its value.
    pub fn require(&self, name: &str, example: &str) -> Option<Item<'a>> {
        let item = self.get(name);
        if item.is_none() {
            self.report_missing(name, example);
        }
        item
    }

    /// Returns a key's value, if the user gave one and `read` accepts it.
    pub fn read<T>(&self, name: &str, read: impl FnOnce(&Item<'a>) -> Option<T>) -> Option<T> {
        read(&self.get(name)?)
    }

    /// Returns a key's value, or its default if the user gave none or `read` refuses it.
    pub fn read_or_default<T>(&self, name: &str, read: impl Fn(&Item<'a>) -> Option<T>) -> T {
        match self.read(name, &read) {
            Some(value) => value,
            None => self.read_default(name, read),
        }
    }

    /// Returns a key's declared default, whatever the user gave.
    pub fn read_default<T>(&self, name: &str, read: impl FnOnce(&Item<'a>) -> Option<T>) -> T {
        let key = self.declaration(name);
        let raw = match key.when_absent {
            WhenAbsent::Default(text) => Raw::Text(text),
            WhenAbsent::DefaultList(texts) => Raw::TextList(texts),
            _ => panic!("{} is declared without a default", self.path_to(name)),
        };
        let item = Item::new(self.reader, self.path_to(name), Span::File, key.kind, raw);
        read(&item).unwrap_or_else(|| panic!("the default of {} is invalid", self.path_to(name)))
    }

    /// Returns each element of a list that `read` accepts. A missing list is empty.
    pub fn read_list<T>(&self, name: &str, read: impl FnMut(&Item<'a>) -> Option<T>) -> Vec<T> {
        self.list(name).iter().filter_map(read).collect()
    }

    /// Returns the duration that a key's [`Variable::Count`] gives, if that variable is set.
    pub fn read_count_variable(&self, name: &str) -> Option<Duration> {
        let Variable::Count {
            name, unit, max, ..
        } = self.declaration(name).variable?
        else {
            return None;
        };
        let count: u32 = self.variable(name, Kind::Number(1, max))?.number()?;
        Some(unit * count)
    }

    /// Returns the elements of a list. A missing list is empty.
    pub fn list(&self, name: &str) -> Vec<Item<'a>> {
        self.get(name).map(|item| item.list()).unwrap_or_default()
    }

    /// Returns the table under a key.
    pub fn section(&self, name: &str) -> Self {
        if let Some(item) = self.get(name) {
            return item.section();
        }
        let path = self.path_to(name);
        let kind = self.declaration(name).kind;
        Self::new(self.reader, path, self.span.clone(), kind, None)
    }

    /// Returns every entry of a table whose keys the user chooses.
    pub fn entries(&self) -> Vec<(&'a str, Item<'a>)> {
        let value_kind = match self.kind {
            Kind::Map(kind) => *kind,
            Kind::Any => Kind::Any,
            _ => panic!("{} is not declared as a map", self.path),
        };
        let mut entries = Vec::new();
        for key in self.table.into_iter().flat_map(|table| table.keys()) {
            let name = &**key.get_ref();
            if let Some(item) = self.written(name, value_kind) {
                self.reader.note_setting(&self.path_to(name), "");
                entries.push((name, item));
            }
        }
        entries
    }

    fn declaration(&self, name: &str) -> &'static Key {
        if let Kind::Table(keys) | Kind::TextOrTable(keys) = self.kind
            && let Some(key) = keys.iter().find(|key| key.name == name)
        {
            return key;
        }
        panic!("{} is read, but is not declared", self.path_to(name))
    }

    /// Returns the value that the file has under `name`, and records that the name is known.
    fn written(&self, name: &'a str, kind: Kind) -> Option<Item<'a>> {
        self.names_read.borrow_mut().push(name);
        let (key, value) = self.table?.get_key_value(name)?;
        let span = Span::Offset(key.span().start);
        let raw = Raw::Toml(value.get_ref());
        Some(Item::new(self.reader, self.path_to(name), span, kind, raw))
    }

    fn variable(&self, name: &str, kind: Kind) -> Option<Item<'a>> {
        let value = self
            .reader
            .variable(name)
            .filter(|value| !value.is_empty())?;
        let raw = Raw::Text(value);
        self.reader.note_setting(name, value);
        // A message reads "AMQP_URL: error: its value is not a URL".
        let span = Span::Elsewhere(name.to_owned());
        let path = "its value".to_owned();
        Some(Item::new(self.reader, path, span, kind, raw))
    }

    /// Reports a missing key, unless the whole table is missing.
    fn report_missing(&self, name: &str, example: &str) {
        if self.table.is_some() {
            let message = format!("{} has no `{name}`", self.path);
            let hint = format!("add {name} = {example}");
            let problem = Problem::error(self.span.clone(), message).hint(hint);
            self.reader.report(problem);
        }
    }

    fn path_to(&self, name: &str) -> String {
        if self.path.is_empty() {
            name.to_owned()
        } else {
            format!("{}.{name}", self.path)
        }
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        let known = self.names_read.borrow();
        for key in self.table.into_iter().flat_map(|table| table.keys()) {
            let name = &**key.get_ref();
            if !known.contains(&name) {
                let message = format!("unknown key {}", self.path_to(name));
                let problem = Problem::error(Span::Offset(key.span().start), message);
                let problem = if name == "include" {
                    problem
                        .hint("`include` goes at the top of the main file, above every [heading]")
                } else {
                    problem.suggest(name, known.iter().copied())
                };
                self.reader.report(problem);
                self.reader.note_doubt();
            }
        }
    }
}
