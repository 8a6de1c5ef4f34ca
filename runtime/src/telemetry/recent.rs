//! The latest lines that plugins have logged, kept in memory for the admin API.
//!
//! Each partner has its own buffer, so a noisy partner pushes out only its own lines.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

use crate::model::text;

const MAX_PARTNERS: usize = 128;
const MAX_LINES_PER_PARTNER: usize = 100;
const MAX_TEXT_BYTES: usize = 1024;

/// Each partner's lines, oldest first. The key `None` is for tasks that have no partner.
type LinesByPartner = BTreeMap<Option<String>, VecDeque<Line>>;

static RECENT: Mutex<LinesByPartner> = Mutex::new(BTreeMap::new());
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// Identifies a line within this process. A task can log the same text twice in one millisecond, so
/// nothing else about a line does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LineId(u64);

/// One line that a plugin logged.
#[derive(Clone)]
pub struct Line {
    id: LineId,
    /// When the line was logged, in epoch milliseconds.
    pub at: i64,
    pub level: &'static str,
    pub plugin: String,
    pub partner: Option<String>,
    /// The task's id.
    pub task: String,
    pub queue: String,
    pub task_type: Option<String>,
    pub text: String,
    /// Whether the line's run failed, and the store now has a copy of the line.
    pub is_kept: bool,
}

/// The run that logs a line.
pub struct Source<'a> {
    pub plugin: &'a str,
    pub queue: &'a str,
    pub partner: Option<&'a str>,
    /// The task's id.
    pub task: &'a str,
    pub task_type: Option<&'a str>,
}

/// Keeps a line, and returns its id. If the partner's buffer is full, its oldest line is dropped.
pub fn add(at: i64, level: &'static str, source: &Source, line: &str) -> LineId {
    let id = LineId(NEXT_ID.fetch_add(1, Relaxed));
    let partner = source
        .partner
        .map(|name| text::shorten(name, MAX_TEXT_BYTES));
    let text = text::shorten(line, MAX_TEXT_BYTES);
    let mut recent = RECENT.lock();
    if recent.len() >= MAX_PARTNERS && !recent.contains_key(&partner) {
        evict_least_recent_partner(&mut recent);
    }
    let lines = recent.entry(partner.clone()).or_default();
    if lines.len() == MAX_LINES_PER_PARTNER {
        lines.pop_front();
    }
    lines.push_back(Line {
        id,
        at,
        level,
        plugin: source.plugin.to_owned(),
        partner,
        task: source.task.to_owned(),
        queue: source.queue.to_owned(),
        task_type: source
            .task_type
            .map(|name| text::shorten(name, MAX_TEXT_BYTES)),
        text,
        is_kept: false,
    });
    id
}

/// Notes that the store has a copy of each of these lines.
pub fn mark_kept(ids: &HashSet<LineId>) {
    for line in RECENT.lock().values_mut().flatten() {
        line.is_kept |= ids.contains(&line.id);
    }
}

/// Drops all lines of the partner that has gone longest without logging.
fn evict_least_recent_partner(recent: &mut LinesByPartner) {
    let least_recent = recent
        .iter()
        .min_by_key(|(_, lines)| lines.back().map(|line| line.at))
        .map(|(partner, _)| partner.clone());
    if let Some(partner) = least_recent {
        recent.remove(&partner);
    }
}

/// Returns the lines that `is_wanted` accepts, newest first.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_line_hides_no_other_line_of_the_same_millisecond() {
        let partner = Some("same-millisecond");
        let source = Source {
            plugin: "p",
            queue: "q",
            partner,
            task: "t",
            task_type: None,
        };
        let log = |text| add(7, "INFO", &source, text);
        let of_failed_run = log("starting");
        log("the canary failed");
        log("starting");

        mark_kept(&[of_failed_run].into());

        let unstored = lines(|line| line.partner.as_deref() == partner && !line.is_kept);
        let texts: Vec<_> = unstored.iter().map(|line| &line.text).collect();
        assert_eq!(texts, ["starting", "the canary failed"]);
    }
}
