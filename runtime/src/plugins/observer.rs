//! Watching a run, for `plugin run`, `plugin test`, `plugin replay` and `trial`.

use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value as Json;

use super::{capabilities::http::Replies, recording::Playback};

/// Collects what a run does, and can stand in for the outside world.
#[derive(Default)]
pub struct Observer {
    /// With `None`, the run's calls are performed as they are in production.
    pub simulation: Option<Simulation>,
    /// A recording, which answers the handler's calls before the simulation is asked.
    pub playback: Option<Playback>,
    /// The time since the Unix epoch at which the plugin's clock stands still.
    pub now: Option<Duration>,
    /// The number from which the run's random bytes come.
    pub seed: Option<u64>,
    pub transcript: Mutex<Transcript>,
}

/// How the calls that would reach the outside world are answered.
pub enum Simulation {
    /// No HTTP request is sent. Each one is answered from a test case's replies.
    Fixtures(Replies),
    /// Calls that only read are performed, and nothing is changed.
    Trial,
    /// Nothing outside the run is reached, and no grant is needed. The replies are a test case's,
    /// and override the recording.
    Replay(Replies),
}

/// What an observed run did. Secrets are removed from its log lines, but from nothing else.
#[derive(Default)]
pub struct Transcript {
    pub records: Vec<Record>,
    /// The requests that the simulation could not answer.
    pub unanswered: Vec<String>,
    /// The most memory that an instance used, in bytes.
    pub peak_memory: usize,
}

/// One fact for the report of a run. `field` names a field of the report's JSON.
pub enum Record {
    /// Sets the field.
    Value { field: &'static str, value: Json },
    /// Appends an item to the field, which is a list.
    Item { field: &'static str, value: Json },
    /// Inserts an entry into the field, which is an object.
    Entry {
        field: &'static str,
        key: String,
        value: Json,
    },
}

impl Observer {
    pub fn new(simulation: Option<Simulation>) -> Self {
        Self {
            simulation,
            ..Self::default()
        }
    }

    pub fn record(&self, record: Record) {
        self.transcript.lock().records.push(record);
    }
}

/// Shows bytes in a report as text.
pub fn as_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Shows bytes in a report as the JSON that they hold, or as null.
pub fn as_json(bytes: &[u8]) -> Json {
    serde_json::from_slice(bytes).unwrap_or_default()
}
