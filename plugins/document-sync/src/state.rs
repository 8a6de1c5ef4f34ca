//! The state of one mirrored row, into which events can be merged in any order.
//!
//! Each field keeps the value from the latest event that gave it one. A CREATE or a DELETE wipes
//! every value that is older than itself. Neither rule depends on when an event arrives.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A row's values as text, by column name. `None` stands for null.
pub type Fields = BTreeMap<String, Option<String>>;

/// What an event does to its row. Of two actions with the same time, the one that is later in this
/// list wins.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Action {
    #[serde(alias = "create")]
    Create,
    #[serde(alias = "update")]
    Update,
    #[serde(alias = "delete")]
    Delete,
}

impl Action {
    /// Returns the number that breaks a tie between events. It is stored, so it must not change.
    pub fn rank(self) -> u8 {
        self as u8
    }
}

/// An event's place in the order of events. Versions compare by time, and then by rank.
///
/// A version is stored as the JSON array `[time_ms, rank]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(from = "(i64, u8)", into = "(i64, u8)")]
pub struct Version {
    /// The event's time, in epoch milliseconds.
    time_ms: i64,
    rank: u8,
}

impl Version {
    pub fn new(time_ms: i64, rank: u8) -> Self {
        Self { time_ms, rank }
    }
}

impl From<(i64, u8)> for Version {
    fn from((time_ms, rank): (i64, u8)) -> Self {
        Self { time_ms, rank }
    }
}

impl From<Version> for (i64, u8) {
    fn from(version: Version) -> Self {
        (version.time_ms, version.rank)
    }
}

/// The effect of one event on one row.
#[derive(Clone)]
pub struct Change {
    pub action: Action,
    pub version: Version,
    /// Whether the event had no time of its own, so that `version` has the time of its handling.
    pub is_untimed: bool,
    pub fields: Fields,
}

/// Everything that the events so far have said about one row.
///
/// This is stored as JSON in `SYNC_STATE`, and later versions of the plugin must be able to read
/// it. The names and shapes of its fields are therefore fixed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct State {
    /// The version of the latest event, and whether that event was a DELETE.
    latest: Option<(Version, bool)>,
    /// The version of the latest CREATE or DELETE.
    wiped: Option<Version>,
    /// The time, in epoch milliseconds, that was given to the latest event with no time of its own.
    untimed: Option<i64>,
    /// For each column, the version of the event that set it, and its value.
    fields: BTreeMap<String, (Version, Option<String>)>,
}

impl State {
    /// Merges a change into the state, by the rules at the top of this file.
    pub fn merge(&mut self, change: Change) {
        let mut version = change.version;
        if change.is_untimed {
            // Two such events that are handled in the same millisecond must keep their order.
            if let Some(previous_ms) = self.untimed {
                version.time_ms = version.time_ms.max(previous_ms + 1);
            }
            self.untimed = Some(version.time_ms);
        }
        let is_delete = change.action == Action::Delete;
        self.latest = self.latest.max(Some((version, is_delete)));
        if change.action != Action::Update {
            self.wiped = self.wiped.max(Some(version));
        }
        for (name, value) in change.fields {
            // Pairs compare by version first. If the versions are equal, the greater value wins.
            let new = (version, value);
            if self.fields.get(&name).is_none_or(|old| *old < new) {
                self.fields.insert(name, new);
            }
        }
        if let Some(wiped) = self.wiped {
            self.fields.retain(|_, (version, _)| *version >= wiped);
        }
    }

    /// Returns whether the latest event was a DELETE.
    pub fn is_deleted(&self) -> bool {
        self.latest.is_some_and(|(_, is_delete)| is_delete)
    }

    /// Returns whether any event has set or wiped the column. If none has, a row that existed
    /// before the mirroring began keeps its own value in that column.
    pub fn knows(&self, column: &str) -> bool {
        self.wiped.is_some() || self.fields.contains_key(column)
    }

    /// Returns the column's value, or `None` if the value is null or not known.
    pub fn value(&self, column: &str) -> Option<&str> {
        let (_, value) = self.fields.get(column)?;
        value.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::{Action::*, *};

    fn change(action: Action, time_ms: i64, fields: &[(&str, &str)]) -> Change {
        let fields = fields
            .iter()
            .map(|(name, value)| (name.to_string(), Some(value.to_string())))
            .collect();
        Change {
            action,
            version: Version::new(time_ms, action.rank()),
            is_untimed: false,
            fields,
        }
    }

    fn merged(changes: impl IntoIterator<Item = Change>) -> State {
        let mut state = State::default();
        for change in changes {
            state.merge(change);
        }
        state
    }

    /// Returns the events in one of their possible orders. Each `number` below the factorial of
    /// their count gives a different order.
    fn permutation(events: &[Change], mut number: usize) -> Vec<Change> {
        let mut remaining = events.to_vec();
        let mut order = Vec::new();
        while !remaining.is_empty() {
            let choices = remaining.len();
            order.push(remaining.remove(number % choices));
            number /= choices;
        }
        order
    }

    #[test]
    fn every_order_of_events_gives_the_same_state() {
        let events = [
            change(Create, 1, &[("a", "1"), ("c", "1")]),
            change(Delete, 2, &[]),
            change(Update, 2, &[("c", "2")]),
            change(Create, 3, &[("a", "3")]),
            change(Update, 4, &[("b", "x")]),
            change(Update, 4, &[("b", "y")]),
        ];
        let expected = merged(events.clone());
        assert!(["a", "b", "c"].iter().all(|name| expected.knows(name)));
        assert_eq!(
            ["a", "b", "c"].map(|name| expected.value(name)),
            [Some("3"), Some("y"), None]
        );
        for number in 0..720 {
            let mut order = permutation(&events, number);
            // Repeating an event must change nothing either.
            order.push(events[0].clone());
            assert_eq!(merged(order), expected);
        }
    }

    #[test]
    fn a_delete_wins_a_tie_and_events_with_no_time_keep_their_order() {
        assert!(
            merged([
                change(Delete, 5, &[]),
                change(Update, 5, &[]),
                change(Create, 5, &[])
            ])
            .is_deleted()
        );
        let untimed = [
            change(Delete, 5, &[]),
            change(Create, 5, &[("a", "z")]),
            change(Update, 5, &[("a", "b")]),
        ];
        let state = merged(untimed.map(|change| Change {
            is_untimed: true,
            ..change
        }));
        assert!(!state.is_deleted());
        assert_eq!(state.value("a"), Some("b"));
    }

    #[test]
    fn the_stored_format_does_not_change() {
        let state = merged([change(Create, 1, &[]), change(Update, 2, &[("a", "x")])]);
        let stored =
            r#"{"latest":[[2,1],false],"wiped":[1,0],"untimed":null,"fields":{"a":[[2,1],"x"]}}"#;
        assert_eq!(serde_json::to_string(&state).unwrap(), stored);
        assert_eq!(serde_json::from_str::<State>(stored).unwrap(), state);
    }
}
