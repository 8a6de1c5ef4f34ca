//! What is known of one row, merged so that the order of events cannot matter: each field keeps the
//! value of the latest event that gave one, and a CREATE or DELETE wipes all that is older than itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// By column. `None` is null.
pub type Fields = BTreeMap<String, Option<String>>;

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

/// A time in epoch milliseconds, and a rank that breaks ties. In a full tie, a field takes the greater value.
pub type Version = (i64, u8);

#[derive(Clone)]
pub struct Change {
    pub action: Action,
    pub version: Version,
    /// Whether its time is only that of its handling.
    pub is_untimed: bool,
    pub fields: Fields,
}

/// This is stored, in SYNC_STATE: later versions must read it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct State {
    /// The latest event, and whether it was a DELETE.
    latest: Option<(Version, bool)>,
    /// The latest CREATE or DELETE.
    wiped: Option<Version>,
    /// The time given to the latest event that had none.
    untimed: Option<i64>,
    fields: BTreeMap<String, (Version, Option<String>)>,
}

impl State {
    pub fn merge(
        &mut self,
        Change {
            action,
            mut version,
            is_untimed,
            fields,
        }: Change,
    ) {
        if is_untimed {
            // Two that are handled in one millisecond keep their order.
            version.0 = version
                .0
                .max(self.untimed.map_or(i64::MIN, |last| last + 1));
            self.untimed = Some(version.0);
        }
        self.latest = self.latest.max(Some((version, action == Action::Delete)));
        self.wiped = self
            .wiped
            .max((action != Action::Update).then_some(version));
        for (name, value) in fields {
            let given = (version, value);
            if self.fields.get(&name).is_none_or(|known| *known < given) {
                self.fields.insert(name, given);
            }
        }
        self.fields
            .retain(|_, (version, _)| Some(*version) >= self.wiped);
    }

    pub fn is_deleted(&self) -> bool {
        self.latest.is_some_and(|(_, is_delete)| is_delete)
    }

    /// `None` if no event has had a say in the column, so that a row from before the mirror keeps its own value.
    pub fn value(&self, column: &str) -> Option<Option<&str>> {
        self.fields
            .get(column)
            .map(|(_, value)| value.as_deref())
            .or(self.wiped.map(|_| None))
    }
}

#[cfg(test)]
mod tests {
    use super::{Action::*, *};

    fn change(action: Action, ts: i64, fields: &[(&str, &str)]) -> Change {
        let fields = fields
            .iter()
            .map(|(name, value)| (name.to_string(), Some(value.to_string())))
            .collect();
        Change {
            action,
            version: (ts, action as u8),
            is_untimed: false,
            fields,
        }
    }

    fn merged(changes: impl IntoIterator<Item = Change>) -> State {
        let mut state = State::default();
        changes.into_iter().for_each(|change| state.merge(change));
        state
    }

    #[test]
    fn every_order_of_events_gives_one_state() {
        let events = [
            change(Create, 1, &[("a", "1"), ("c", "1")]),
            change(Delete, 2, &[]),
            change(Update, 2, &[("c", "2")]),
            change(Create, 3, &[("a", "3")]),
            change(Update, 4, &[("b", "x")]),
            change(Update, 4, &[("b", "y")]),
        ];
        let expected = merged(events.clone());
        assert_eq!(
            ["a", "b", "c"].map(|name| expected.value(name).unwrap()),
            [Some("3"), Some("y"), None]
        );
        for mut permutation in 0..720 {
            let mut left = events.to_vec();
            let order = (1..=events.len()).rev().map(|choices| {
                let choice = permutation % choices;
                permutation /= choices;
                left.remove(choice)
            });
            assert_eq!(merged(order.chain([events[0].clone()])), expected);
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
        assert_eq!(
            (state.is_deleted(), state.value("a")),
            (false, Some(Some("b")))
        );
    }
}
