//! `[categories]`: the kinds of failure, and what happens to a task that fails in each way.

use std::time::Duration;

use strum::VariantNames;

use super::{
    Pattern,
    item::Item,
    key::{Key, Kind},
    retry::{self, RetryOverride},
    section::Section,
};
use crate::model::{Action, Severity, category};

/// The defaults are for a new category. A built-in category has its own, in [`built_in`].
pub(super) const KEYS: &[Key] = &[
    Key::new("patterns", Kind::List(&Kind::Text)).description(
        "A failure has this category if its reason contains one of these texts, in any letter \
         case. `\"429\"` and `\"500-599\"` match only whole numbers.",
    ),
    Key::new("action", Kind::Choice(Action::VARIANTS))
        .default("retry")
        .description("What happens to a task that fails with this category."),
    Key::new("severity", Kind::Choice(Severity::VARIANTS))
        .default("medium")
        .description("The severity that the category's dead letters are marked with."),
    Key::new("retry", Kind::Table(retry::OVERRIDE_KEYS))
        .default_note("the route's")
        .description(
            "The category's own `delays`, and a `max_attempts` that can only lower the route's.",
        ),
    Key::new("skip_tiers", Kind::Number(0, 100))
        .default("0")
        .description("How many of the first delays to skip, so that the first retry waits longer."),
    Key::new("on_process", Kind::Choice(OnProcess::VARIANTS))
        .default("keep")
        .description(
            "What `dlq process` does with the category's dead letters. `\"retry-later\"` retries \
             them after the longest delay.",
        ),
    Key::new("retry_window", Kind::DurationOrForever)
        .default("forever")
        .description("`dlq process` keeps a dead letter that failed longer ago than this."),
];

/// A kind of failure. [`KEYS`] describes each field.
#[derive(Clone, Debug)]
pub struct Category {
    pub name: String,
    pub patterns: Vec<Pattern>,
    pub action: Action,
    pub severity: Severity,
    pub retry: RetryOverride,
    pub skip_tiers: u32,
    pub on_process: OnProcess,
    /// `None` sets no limit on a letter's age.
    pub retry_window: Option<Duration>,
}

/// What `dlq process` does with a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum OnProcess {
    Retry,
    /// The letter is retried through the longest wait queue.
    RetryLater,
    Archive,
    Keep,
}

/// All the categories of a configuration.
#[derive(Clone, Debug)]
pub struct Categories {
    /// The user's categories in the file's order, and then the built-in ones other than `unknown`.
    known: Vec<Category>,
    unknown: Category,
}

impl Categories {
    pub(super) fn read(section: &Section) -> Self {
        let mut built_in = built_in();
        let mut unknown = Category::built_in(category::UNKNOWN, Action::Retry, Severity::High, &[]);
        let mut known = Vec::new();
        for (name, item) in section.entries() {
            let table = item.section();
            if name == unknown.name {
                unknown.amend(&table);
            } else if let Some(category) = built_in.iter_mut().find(|other| other.name == name) {
                category.amend(&table);
            } else {
                let mut category = Category::with_defaults(name, &table);
                category.amend(&table);
                known.push(category);
            }
        }
        known.append(&mut built_in);
        Self { known, unknown }
    }

    /// Returns the categories in the order in which their patterns are tried.
    pub fn iter(&self) -> impl Iterator<Item = &Category> {
        self.known.iter().chain([&self.unknown])
    }

    /// Returns the category of this name, or `unknown` if there is no such category.
    pub fn get(&self, name: &str) -> &Category {
        let found = self.known.iter().find(|category| category.name == name);
        found.unwrap_or(&self.unknown)
    }

    /// Returns the first category that has a pattern which `reason` matches.
    pub fn matching(&self, reason: &str) -> Option<&Category> {
        let reason = reason.to_lowercase();
        self.iter().find(|category| {
            let mut patterns = category.patterns.iter();
            patterns.any(|pattern| pattern.is_in(&reason))
        })
    }
}

impl Category {
    fn built_in(name: &str, action: Action, severity: Severity, patterns: &[&str]) -> Self {
        Self {
            name: name.to_owned(),
            patterns: patterns.iter().copied().map(Pattern::new).collect(),
            action,
            severity,
            retry: RetryOverride::default(),
            skip_tiers: 0,
            on_process: OnProcess::Keep,
            retry_window: None,
        }
    }

    fn with_defaults(name: &str, section: &Section) -> Self {
        Self {
            name: name.to_owned(),
            patterns: Vec::new(),
            action: section.read_default("action", Item::choice),
            severity: section.read_default("severity", Item::choice),
            retry: RetryOverride::default(),
            skip_tiers: section.read_default("skip_tiers", Item::number),
            on_process: section.read_default("on_process", Item::choice),
            retry_window: section.read_default("retry_window", Item::duration_or_forever),
        }
    }

    /// Replaces each field that `section` sets.
    fn amend(&mut self, section: &Section) {
        if let Some(list) = section.get("patterns") {
            self.patterns = list.list_of(|item| Some(Pattern::new(&item.non_empty_text()?)));
        }
        if let Some(action) = section.read("action", Item::choice) {
            self.action = action;
        }
        if let Some(severity) = section.read("severity", Item::choice) {
            self.severity = severity;
        }
        if let Some(on_process) = section.read("on_process", Item::choice) {
            self.on_process = on_process;
        }
        if let Some(retry_window) = section.read("retry_window", Item::duration_or_forever) {
            self.retry_window = retry_window;
        }
        self.retry = RetryOverride::read(&section.section("retry"));
        if let Some(skip_tiers) = section.read("skip_tiers", Item::number) {
            self.skip_tiers = skip_tiers;
        }
    }
}

/// Returns the built-in categories other than `unknown`, in the order in which they are tried.
fn built_in() -> Vec<Category> {
    let mut transient = Category::built_in(
        category::TRANSIENT,
        Action::Retry,
        Severity::Medium,
        &[
            "timeout",
            "timed out",
            "connection",
            "network",
            "ECONNREFUSED",
            "DNS",
        ],
    );
    transient.on_process = OnProcess::Retry;
    transient.retry_window = Some(Duration::from_secs(2 * 3600));

    let mut validation = Category::built_in(
        category::VALIDATION,
        Action::DeadLetter,
        Severity::Low,
        &[
            "validation",
            "invalid",
            "malformed",
            "missing required",
            "400",
        ],
    );
    validation.on_process = OnProcess::Archive;

    let processing = Category::built_in(
        category::PROCESSING,
        Action::DeadLetter,
        Severity::Medium,
        &["processing", "calculation", "parse", "transform"],
    );

    let infrastructure = Category::built_in(
        category::INFRASTRUCTURE,
        Action::Retry,
        Severity::Critical,
        &["database", "mongo", "transaction", "filesystem", "disk"],
    );

    let mut partner_api = Category::built_in(
        category::PARTNER_API,
        Action::Retry,
        Severity::High,
        &["partner api", "authentication", "401", "403", "500-599"],
    );
    partner_api.skip_tiers = 1;
    partner_api.on_process = OnProcess::RetryLater;

    vec![
        transient,
        validation,
        processing,
        infrastructure,
        partner_api,
    ]
}
