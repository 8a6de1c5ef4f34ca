//! The state that all the tables of one file share while the file is read.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use toml::de::DeTable;

use super::{
    Environment, Problem, Span,
    key::{Key, Kind},
    section::Section,
    version::Version,
};

/// Collects a file's problems, and everything outside the file that its values came from.
pub struct Reader<'a> {
    environment: &'a Environment,
    /// The folder that relative paths start from.
    pub folder: PathBuf,
    problems: RefCell<Vec<Problem>>,
    /// The variables and files that have been read.
    used: RefCell<Environment>,
    /// Every file that was asked for, whether or not it could be read.
    named_files: RefCell<BTreeSet<PathBuf>>,
    /// The value of each key that the user has set, by the key's dotted name.
    settings: RefCell<BTreeMap<String, String>>,
    /// The names of list elements, such as `routes.orders` for `routes[2]`.
    element_names: RefCell<BTreeMap<String, String>>,
    has_doubts: Cell<bool>,
    partners: RefCell<Vec<String>>,
}

impl<'a> Reader<'a> {
    pub fn new(environment: &'a Environment, folder: PathBuf) -> Self {
        Self {
            environment,
            folder,
            problems: RefCell::default(),
            used: RefCell::default(),
            named_files: RefCell::default(),
            settings: RefCell::default(),
            element_names: RefCell::default(),
            has_doubts: Cell::new(false),
            partners: RefCell::default(),
        }
    }

    /// Returns the file's top-level table, which may have these `keys`.
    pub fn root(&'a self, table: &'a DeTable<'a>, keys: &'static [Key]) -> Section<'a> {
        let kind = Kind::Table(keys);
        Section::new(self, String::new(), Span::File, kind, Some(table))
    }

    pub fn report(&self, problem: Problem) {
        self.problems.borrow_mut().push(problem);
    }

    pub fn problem_count(&self) -> usize {
        self.problems.borrow().len()
    }

    pub fn take_problems(&self) -> Vec<Problem> {
        self.problems.take()
    }

    /// Notes a mistake that leaves it unclear which tasks the file's routes are meant to take. An
    /// unknown key, for example, may be a misspelt `owner`.
    pub(super) fn note_doubt(&self) {
        self.has_doubts.set(true);
    }

    pub(super) fn has_doubts(&self) -> bool {
        self.has_doubts.get()
    }

    /// Notes the partners that a route is for, which counts even if the route has an error.
    pub(super) fn note_partners(&self, partners: &[String]) {
        self.partners.borrow_mut().extend_from_slice(partners);
    }

    pub(super) fn take_partners(&self) -> Vec<String> {
        self.partners.take()
    }

    pub(super) fn variable(&self, name: &str) -> Option<&'a str> {
        let value = self.environment.variables.get(name)?;
        let mut used = self.used.borrow_mut();
        used.variables.insert(name.to_owned(), value.clone());
        Some(value)
    }

    /// Reads a text file. Every key of this file that names `path` gets the same text.
    pub(super) fn read_file(&self, path: &Path) -> Result<String, String> {
        self.named_files.borrow_mut().insert(path.to_owned());
        let mut used = self.used.borrow_mut();
        if let Some(contents) = used.files.get(path) {
            return Ok(contents.clone());
        }
        let contents = self.environment.read_file(path)?;
        used.files.insert(path.to_owned(), contents.clone());
        Ok(contents)
    }

    pub(super) fn take_named_files(&self) -> Vec<PathBuf> {
        self.named_files.take().into_iter().collect()
    }

    /// Notes a key's value, so that a reload can say which keys have changed.
    pub(super) fn note_setting(&self, key: &str, value: &str) {
        let mut settings = self.settings.borrow_mut();
        settings.insert(key.to_owned(), value.to_owned());
    }

    /// Names the element of a list at `path`. Otherwise, taking out one element would seem to
    /// change all those after it.
    pub(super) fn name_element(&self, path: &str, name: &str) {
        let list = path.split('[').next().unwrap_or(path);
        let mut names = self.element_names.borrow_mut();
        names.insert(path.to_owned(), format!("{list}.{name}"));
        self.note_setting(path, "");
    }

    /// Returns the version of the file that has been read, whose text is `source`.
    pub(super) fn take_version(&self, source: String) -> Version {
        let names = self.element_names.take();
        let mut settings = BTreeMap::new();
        for (key, value) in self.settings.take() {
            let (element, rest) = key.split_at(key.find(']').map_or(0, |index| index + 1));
            let element = names.get(element).map_or(element, String::as_str);
            settings.insert(format!("{element}{rest}"), value);
        }
        Version::new(source, self.used.take(), settings)
    }
}
