//! The declaration of a configuration key.
//!
//! Each table of the file has a list of [`Key`]s beside the function that reads the table. The
//! reader, the JSON Schema and the tables in docs/configuration.md all come from those lists.
//!
//! To add a key, declare it in its table's list, give the struct a field, and read the key by its
//! name. Then run the tests with `INSTA_UPDATE=always`, which updates docs/configuration.md.

use std::time::Duration;

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;
pub const GIB: usize = 1024 * MIB;

/// Everything that is known about one key before a file is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub when_absent: WhenAbsent,
    pub variable: Option<Variable>,
    /// Editors show this text as it is, so it has no links.
    pub description: &'static str,
}

/// The type of a value, with its range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Text,
    Path,
    Selector,
    Flag,
    /// A whole number, from the first bound to the second.
    Number(u32, u32),
    /// A size with its unit. The bounds are in bytes.
    Size(usize, usize),
    Duration,
    DurationOrForever,
    /// One of these names.
    Choice(&'static [&'static str]),
    /// Any TOML value.
    Any,
    /// An array. A single value counts as an array of one.
    List(&'static Kind),
    /// A table whose keys the user chooses.
    Map(&'static Kind),
    /// A table with these keys.
    Table(&'static [Key]),
    /// Either text, or a table with these keys.
    TextOrTable(&'static [Key]),
}

/// What it means to leave a key out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WhenAbsent {
    /// The setting has no value.
    Unset,
    /// Leaving the key out is an error, and the hint shows `example` as its value.
    Required { example: &'static str },
    /// This text is read as if the user had written it.
    Default(&'static str),
    /// This list is read as if the user had written it.
    DefaultList(&'static [&'static str]),
    /// The code that reads the key decides. The manual shows this note in place of a default.
    Explained(&'static str),
}

/// An environment variable that overrides a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variable {
    /// The variable of this name is written in the same way as the key.
    Value(&'static str),
    /// The key is a duration, and the variable is a number of units from 1 to `max`.
    Count {
        name: &'static str,
        unit: Duration,
        unit_name: &'static str,
        max: u32,
    },
}

impl Key {
    pub const fn new(name: &'static str, kind: Kind) -> Self {
        Self {
            name,
            kind,
            when_absent: WhenAbsent::Unset,
            variable: None,
            description: "",
        }
    }

    pub const fn required(mut self, example: &'static str) -> Self {
        self.when_absent = WhenAbsent::Required { example };
        self
    }

    pub const fn default(mut self, value: &'static str) -> Self {
        self.when_absent = WhenAbsent::Default(value);
        self
    }

    pub const fn default_list(mut self, values: &'static [&'static str]) -> Self {
        self.when_absent = WhenAbsent::DefaultList(values);
        self
    }

    /// Sets the note of [`WhenAbsent::Explained`].
    pub const fn default_note(mut self, note: &'static str) -> Self {
        self.when_absent = WhenAbsent::Explained(note);
        self
    }

    pub const fn variable(mut self, variable: Variable) -> Self {
        self.variable = Some(variable);
        self
    }

    pub const fn description(mut self, description: &'static str) -> Self {
        self.description = description;
        self
    }
}
