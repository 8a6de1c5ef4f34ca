//! `[categories]`: the kinds of failure, and what follows from each.

use std::{ops::RangeInclusive, time::Duration};

use super::{item::Item, retry::RetryOverride, section::Section};
use crate::model::{Action, Severity, category};

#[derive(Clone, Debug)]
pub struct Category {
    pub name: String,
    pub patterns: Vec<Pattern>,
    pub action: Action,
    pub severity: Severity,
    pub retry: RetryOverride,
    /// How many of the delays to pass over.
    pub skip_tiers: u32,
    pub on_process: OnProcess,
    /// `process` keeps letters that failed longer ago than this.
    pub retry_window: Option<Duration>,
}

/// What `process` does with a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum OnProcess {
    Retry,
    /// Through the longest wait queue.
    RetryLater,
    Archive,
    Keep,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    /// In lower case.
    Text(String),
    Numbers(RangeInclusive<u64>),
}

impl Pattern {
    fn new(written: &str) -> Self {
        let (low, high) = written.split_once('-').unwrap_or((written, written));
        match (low.parse(), high.parse()) {
            (Ok(low), Ok(high)) if low <= high => Self::Numbers(low..=high),
            _ => Self::Text(written.to_lowercase()),
        }
    }
}

/// The user's categories in the file's order, then the built-in ones.
#[derive(Debug)]
pub struct Categories {
    matched: Vec<Category>,
    unknown: Category,
}

impl Categories {
    pub(super) fn read(section: &Section) -> Self {
        use Action::*;
        use Severity::*;
        let mut built_in = vec![
            Category {
                on_process: OnProcess::Retry,
                retry_window: Some(Duration::from_secs(2 * 3600)),
                ..Category::new(
                    category::TRANSIENT,
                    "timeout,timed out,connection,network,ECONNREFUSED,DNS",
                    Retry,
                    Medium,
                )
            },
            Category {
                on_process: OnProcess::Archive,
                ..Category::new(
                    category::VALIDATION,
                    "validation,invalid,malformed,missing required,400",
                    DeadLetter,
                    Low,
                )
            },
            Category::new(
                category::PROCESSING,
                "processing,calculation,parse,transform",
                DeadLetter,
                Medium,
            ),
            Category::new(
                category::INFRASTRUCTURE,
                "database,mongo,transaction,filesystem,disk",
                Retry,
                Critical,
            ),
            Category {
                skip_tiers: 1,
                on_process: OnProcess::RetryLater,
                ..Category::new(
                    category::PARTNER_API,
                    "partner api,authentication,401,403,500-599",
                    Retry,
                    High,
                )
            },
        ];
        let mut unknown = Category::new(category::UNKNOWN, "", Retry, High);
        let mut matched = Vec::new();
        for (name, item) in section.entries() {
            match built_in
                .iter_mut()
                .chain([&mut unknown])
                .find(|category| category.name == name)
            {
                Some(category) => category.amend(&item.section()),
                None => {
                    let mut category = Category::new(name, "", Retry, Medium);
                    category.amend(&item.section());
                    matched.push(category);
                }
            }
        }
        matched.append(&mut built_in);
        Self { matched, unknown }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Category> {
        self.matched.iter().chain([&self.unknown])
    }

    /// The category of that name; one that is not defined is `unknown`.
    pub fn get(&self, name: &str) -> &Category {
        self.matched
            .iter()
            .find(|category| category.name == name)
            .unwrap_or(&self.unknown)
    }
}

impl Category {
    fn new(name: &str, patterns: &str, action: Action, severity: Severity) -> Self {
        let patterns = patterns.split_terminator(',').map(Pattern::new).collect();
        Self {
            name: name.to_owned(),
            patterns,
            action,
            severity,
            retry: RetryOverride::default(),
            skip_tiers: 0,
            on_process: OnProcess::Keep,
            retry_window: None,
        }
    }

    fn amend(&mut self, section: &Section) {
        if let Some(patterns) = section.list("patterns", |item| Some(Pattern::new(&item.word()?))) {
            self.patterns = patterns;
        }
        self.action = section.read("action", Item::choice).unwrap_or(self.action);
        self.severity = section
            .read("severity", Item::choice)
            .unwrap_or(self.severity);
        self.on_process = section
            .read("on_process", Item::choice)
            .unwrap_or(self.on_process);
        self.retry_window = section
            .read("retry_window", Item::duration_or_forever)
            .unwrap_or(self.retry_window);
        self.retry = RetryOverride::read(&section.section("retry"));
        self.skip_tiers = section
            .read("skip_tiers", |item| item.number(0..=100))
            .unwrap_or(self.skip_tiers);
    }
}
