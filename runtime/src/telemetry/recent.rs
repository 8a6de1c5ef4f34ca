//! The latest lines that plugins have logged, kept for each partner so that a noisy one pushes out only its own.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;

use crate::model::{now_ms, text};

const PARTNERS: usize = 128;
const LINES: usize = 100;
const LONGEST_LINE: usize = 1024;

static RECENT: Mutex<BTreeMap<Option<String>, VecDeque<Line>>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub struct Line {
    pub at: i64,
    pub level: &'static str,
    pub plugin: String,
    pub partner: Option<String>,
    pub task: String,
    pub text: String,
}

pub fn add(level: &'static str, plugin: &str, partner: Option<&str>, task: &str, line: &str) {
    let (partner, text) = (
        partner.map(|name| text::shorten(name, LONGEST_LINE)),
        text::shorten(line, LONGEST_LINE),
    );
    let mut recent = RECENT.lock();
    if recent.len() >= PARTNERS && !recent.contains_key(&partner) {
        let quietest = recent
            .iter()
            .min_by_key(|(_, lines)| lines.back().map(|line| line.at));
        quietest
            .map(|(name, _)| name.clone())
            .map(|name| recent.remove(&name));
    }
    let lines = recent.entry(partner.clone()).or_default();
    if lines.len() == LINES {
        lines.pop_front();
    }
    lines.push_back(Line {
        at: now_ms(),
        level,
        plugin: plugin.to_owned(),
        partner,
        task: task.to_owned(),
        text,
    });
}

/// Newest first.
pub fn lines(is_wanted: impl Fn(&Line) -> bool) -> Vec<Line> {
    let mut lines: Vec<_> = RECENT
        .lock()
        .values()
        .flatten()
        .filter(|line| is_wanted(line))
        .cloned()
        .collect();
    lines.sort_by_key(|line| line.at);
    lines.reverse();
    lines
}
