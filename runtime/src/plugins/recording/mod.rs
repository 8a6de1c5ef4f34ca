//! Recordings, from which a failed run can be replayed.
//!
//! Every run of a handler has a [`Tape`], which collects its calls to the host with their answers,
//! its readings of the clock, its random seed and its log. The tape is dropped if the run succeeds.
//! If the task becomes a dead letter, the tape is turned into a [`Recording`], without its secrets.
//! A [`Playback`] later answers another run's calls from that recording.
//!
//! | Subject | File |
//! | --- | --- |
//! | What a call asks | `question.rs` |
//! | What it is answered | `answer.rs` |
//! | Collecting a run's calls | `tape.rs` |
//! | Recognising tokens and cookies | `credentials.rs` |
//! | Removing those and the plugin's secrets | `scrub.rs` |
//! | Answering calls from a recording | `playback.rs` |
//!
//! The JSON of a recording is a stored format. Authors keep it in their projects as test cases.

mod answer;
mod credentials;
mod playback;
mod question;
mod scrub;
mod tape;
#[cfg(test)]
mod tests;

pub use answer::{Answer, Recordable};
pub use playback::{Matching, Playback, Played, PlayedCall, Source};
pub use question::{Question, excerpt};
use scrub::Scrubber;
use serde::{Deserialize, Serialize};
pub use tape::{Audience, Clock, Tape, Taped, TaskLine, shorten_log_line};

use crate::{
    config::{Limits, Route, Settings},
    model::{Failure, Fields, Task, millis, now_ms, text},
};

const FORMAT_VERSION: u32 = 1;

/// Everything that a failed run got from the host, except the body of its message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recording {
    pub format_version: u32,
    /// When the run ended, in epoch milliseconds.
    pub ended_at: i64,
    pub route: String,
    pub plugin: RecordedPlugin,
    pub task: RecordedTask,
    /// The route's and the plugin's settings.
    pub settings: Settings,
    /// The name of each secret, with the placeholder that stands for its value.
    pub secrets: Settings,
    /// The calls, in the order in which they began.
    pub calls: Vec<Call>,
    /// What the wall clock showed each time that it was read, in epoch microseconds.
    pub wall_clock: Vec<u64>,
    /// The same for the monotonic clock, in microseconds since the instance was made.
    pub monotonic_clock: Vec<u64>,
    /// All of the run's random bytes came from this seed. It is written in hexadecimal.
    pub random_seed: Option<String>,
    pub log: Vec<LogLine>,
    /// How many lines came before those in `log`, and were not kept.
    pub dropped_lines: u64,
    /// Whether the run's later calls or clock readings did not fit.
    pub cut_short: bool,
    pub failure: RecordedFailure,
}

/// The plugin that failed, and the limits that it ran under.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedPlugin {
    pub name: String,
    pub sha256: String,
    pub timeout_ms: u64,
    pub memory_bytes: usize,
    pub max_reason_bytes: usize,
    /// Whether the instance may have handled other messages before, and kept state from them.
    pub reused: bool,
}

/// The task as the plugin received it. [`Task`] describes the fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedTask {
    pub id: String,
    pub task_type: String,
    pub queue: String,
    pub partner: Option<String>,
    pub attempt: u32,
    pub max_attempts: u32,
    pub properties: Fields,
    pub headers: Fields,
}

/// One call, with its answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub ask: Question,
    /// This is `None` if the run ended before the answer came.
    pub answer: Option<Answer>,
}

/// How the run failed, before any classifier saw the failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedFailure {
    pub reason: String,
    pub category: Option<String>,
    pub code: Option<String>,
}

/// One line that a run logged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogLine {
    /// When it was logged, in epoch milliseconds.
    pub at: i64,
    pub level: String,
    pub text: String,
}

impl Recording {
    /// Builds the recording of a run of the route's handler, whose version has this `digest`.
    /// Removing the secrets takes time in proportion to the tape's size.
    pub fn new(
        route: &Route,
        digest: &str,
        limits: &Limits,
        task: Task,
        failure: Failure,
        taped: Taped,
    ) -> Self {
        let plugin = &route.handler.plugin;
        let mut settings = plugin.settings.clone();
        settings.extend(Settings::clone(&route.settings));
        let mut scrubber = Scrubber::new(plugin, &task.body);
        let mut recording = Self {
            format_version: FORMAT_VERSION,
            ended_at: now_ms(),
            route: route.name.clone(),
            plugin: RecordedPlugin {
                name: plugin.name.clone(),
                sha256: digest.to_owned(),
                timeout_ms: millis(plugin.timeout).unsigned_abs(),
                memory_bytes: plugin.memory,
                max_reason_bytes: limits.reason,
                reused: plugin.reuse > 1,
            },
            task: RecordedTask {
                id: task.id,
                task_type: task.task_type,
                queue: task.queue,
                partner: task.partner,
                attempt: task.attempt,
                max_attempts: task.max_attempts,
                properties: task.properties,
                headers: task.headers,
            },
            settings,
            secrets: scrubber.placeholders(),
            log: taped.whole_log(plugin),
            dropped_lines: taped.dropped_lines,
            random_seed: taped.random_seed().map(hex::encode),
            calls: taped.calls,
            wall_clock: taped.wall_clock,
            monotonic_clock: taped.monotonic_clock,
            cut_short: taped.is_cut_short,
            failure: RecordedFailure {
                reason: failure.reason,
                category: failure.category,
                code: failure.code,
            },
        };
        scrubber.scrub_recording(&mut recording);
        recording
    }

    /// Reads a recording's JSON. The error completes "the recording cannot be read: ...".
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Versioned {
            format_version: u32,
        }
        let json = text::decode_file(json)?;
        let versioned: Versioned =
            serde_json::from_str(&json).map_err(|error| error.to_string())?;
        if versioned.format_version != FORMAT_VERSION {
            return Err(format!(
                "its format is version {}, and this Wharfage knows only {FORMAT_VERSION}; \
                 upgrade Wharfage",
                versioned.format_version
            ));
        }
        serde_json::from_str(&json).map_err(|error| error.to_string())
    }
}

impl RecordedTask {
    /// Returns the task to give to a plugin that replays the run.
    pub fn with_body(&self, body: bytes::Bytes) -> Task {
        let recorded = self.clone();
        Task {
            id: recorded.id,
            task_type: recorded.task_type,
            queue: recorded.queue,
            partner: recorded.partner,
            attempt: recorded.attempt,
            max_attempts: recorded.max_attempts,
            properties: recorded.properties,
            headers: recorded.headers,
            body,
            ..Task::default()
        }
    }
}
