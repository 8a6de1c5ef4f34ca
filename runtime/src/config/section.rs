//! Walking the file's tables while collecting every problem, where serde would stop at the first.

use std::{cell::RefCell, path::PathBuf};

use toml::de::DeTable;

use super::{
    Environment, Place, Problem,
    item::{Item, Raw},
};

pub struct Reader<'a> {
    pub environment: &'a Environment,
    /// What relative paths start from.
    pub folder: PathBuf,
    problems: RefCell<Vec<Problem>>,
    #[cfg(test)]
    pub shapes: RefCell<Vec<(String, Shape)>>,
}

/// How a key was asked for, or its value read. A test makes the JSON Schema from these.
#[derive(Clone, PartialEq)]
pub enum Shape {
    Key,
    Required,
    Table,
    /// A table whose keys are the user's own.
    Map,
    List,
    Anything,
    Text,
    Flag,
    Number(String, String),
    Choice(&'static [&'static str]),
    /// A number and its unit.
    Quantity,
}

impl<'a> Reader<'a> {
    pub fn new(environment: &'a Environment, folder: PathBuf) -> Self {
        Self {
            environment,
            folder,
            problems: RefCell::default(),
            #[cfg(test)]
            shapes: RefCell::default(),
        }
    }

    pub fn note(&self, _path: &str, _shape: Shape) {
        #[cfg(test)]
        self.shapes.borrow_mut().push((_path.to_owned(), _shape));
    }

    pub fn root(&'a self, table: &'a DeTable<'a>) -> Section<'a> {
        Section::new(self, String::new(), Place::File, Some(table))
    }

    pub fn report(&self, problem: Problem) {
        self.problems.borrow_mut().push(problem);
    }

    pub fn problem_count(&self) -> usize {
        self.problems.borrow().len()
    }

    pub fn finish(&self) -> Vec<Problem> {
        self.problems.take()
    }
}

/// A table, or the absence of one. When it is dropped, keys that nothing asked for are reported.
pub struct Section<'a> {
    reader: &'a Reader<'a>,
    path: String,
    pub place: Place,
    table: Option<&'a DeTable<'a>>,
    asked: RefCell<Vec<&'a str>>,
}

impl<'a> Section<'a> {
    pub fn new(
        reader: &'a Reader<'a>,
        path: String,
        place: Place,
        table: Option<&'a DeTable<'a>>,
    ) -> Self {
        reader.note(&path, Shape::Table);
        Self {
            reader,
            path,
            place,
            table,
            asked: RefCell::default(),
        }
    }

    pub fn reader(&self) -> &'a Reader<'a> {
        self.reader
    }

    pub fn get(&self, key: &'a str) -> Option<Item<'a>> {
        self.asked.borrow_mut().push(key);
        self.reader.note(&self.path_to(key), Shape::Key);
        let (name, value) = self.table?.get_key_value(key)?;
        Some(Item::new(
            self.reader,
            self.path_to(key),
            Place::Offset(name.span().start),
            Raw::Toml(value.get_ref()),
        ))
    }

    /// The key's value, if it is there and `read` accepts it.
    pub fn read<T>(&self, key: &'a str, read: impl FnOnce(&Item<'a>) -> Option<T>) -> Option<T> {
        read(&self.get(key)?)
    }

    /// Each value of a list that `read` accepts.
    pub fn list<T>(
        &self,
        key: &'a str,
        read: impl FnMut(&Item<'a>) -> Option<T>,
    ) -> Option<Vec<T>> {
        Some(self.get(key)?.list().iter().filter_map(read).collect())
    }

    pub fn require(&self, key: &'a str, example: &str) -> Option<Item<'a>> {
        self.reader.note(&self.path_to(key), Shape::Required);
        let item = self.get(key);
        if item.is_none() && self.table.is_some() {
            let problem =
                Problem::error(self.place.clone(), format!("{} has no `{key}`", self.path));
            self.reader
                .report(problem.hint(format!("add {key} = {example}")));
        }
        item
    }

    /// An environment variable that overrides a key of this table.
    pub fn variable(&self, name: &str) -> Option<Item<'a>> {
        let value = self.reader.environment.get(name)?;
        Some(Item::new(
            self.reader,
            "its value".to_owned(),
            Place::Elsewhere(name.to_owned()),
            Raw::Variable(value),
        ))
    }

    /// The variable if it is set, or else the key.
    pub fn overridden(&self, key: &'a str, variable: &str) -> Option<Item<'a>> {
        let written = self.get(key);
        self.variable(variable).or(written)
    }

    pub fn section(&self, key: &'a str) -> Self {
        match self.get(key) {
            Some(item) => item.section(),
            None => Self::new(self.reader, self.path_to(key), self.place.clone(), None),
        }
    }

    /// Every entry of a table whose keys are the user's own.
    pub fn entries(&self) -> Vec<(&'a str, Item<'a>)> {
        self.reader.note(&self.path, Shape::Map);
        let keys = self.table.into_iter().flat_map(|table| table.keys());
        keys.filter_map(|key| Some((&**key.get_ref(), self.get(key.get_ref())?)))
            .collect()
    }

    fn path_to(&self, key: &str) -> String {
        if self.path.is_empty() {
            key.to_owned()
        } else {
            format!("{}.{key}", self.path)
        }
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        let asked = self.asked.borrow();
        for key in self.table.into_iter().flat_map(|table| table.keys()) {
            let name = &**key.get_ref();
            if !asked.contains(&name) {
                let problem = Problem::error(
                    Place::Offset(key.span().start),
                    format!("unknown key {}", self.path_to(name)),
                );
                self.reader
                    .report(problem.suggest(name, asked.iter().copied()));
            }
        }
    }
}
