//! Collecting what one run gets from the host, in case the run fails.
//!
//! Nearly every run succeeds, so a tape allocates nothing until it has something to keep, and
//! secrets are looked for only after a failure.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use chacha20::{
    ChaCha20Rng,
    rand_core::{Rng, SeedableRng},
};
use parking_lot::Mutex;

use super::{Call, LogLine, Question, Recordable, Scrubber};
use crate::{
    config::{Limits, Plugin},
    model::text,
    plugins::redact,
    telemetry::recent::LineId,
};

/// The end of a log is kept, because that is where the cause of a failure usually is.
const MAX_LOG_LINES: usize = 100;
const MAX_LOG_LINE_BYTES: usize = 1024;
/// A plugin that waits by reading the clock must not use up the room for its calls.
const MAX_CLOCK_READINGS: usize = 4096;

/// One of the two clocks that a plugin can read.
#[derive(Clone, Copy)]
pub enum Clock {
    Wall,
    Monotonic,
}

/// What a run writes its calls and its log to.
pub struct Tape {
    /// This is false if the plugin has `record = false`. It becomes false when the tape is full,
    /// and when the run ends.
    takes_calls: AtomicBool,
    max_call_bytes: usize,
    max_log_bytes: usize,
    taped: Mutex<Option<Box<Taped>>>,
}

/// The contents of a [`Tape`]. They still have the plugin's secrets in them.
#[derive(Default)]
pub struct Taped {
    pub(super) calls: Vec<Call>,
    call_bytes: usize,
    pub(super) is_cut_short: bool,
    pub(super) wall_clock: Vec<u64>,
    pub(super) monotonic_clock: Vec<u64>,
    random: Option<Box<ChaCha20Rng>>,
    log: VecDeque<TapedLine>,
    log_bytes: usize,
    pub dropped_lines: u64,
}

/// Who may read a line of a run's log.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// Everyone who can see the task may read it.
    Task,
    /// Only those who may read the recording may read it.
    Recording,
}

struct TapedLine {
    at: i64,
    level: &'static str,
    audience: Audience,
    text: String,
    recent_id: Option<LineId>,
}

/// A line that goes into a task's history.
#[derive(Debug)]
pub struct TaskLine {
    pub line: LogLine,
    /// The line's copy among this process's recent lines, if it has one.
    pub recent_id: Option<LineId>,
}

impl Tape {
    pub fn new(takes_calls: bool, limits: &Limits) -> Self {
        Self {
            takes_calls: AtomicBool::new(takes_calls),
            max_call_bytes: limits.recording,
            max_log_bytes: limits.log,
            taped: Mutex::default(),
        }
    }

    pub fn takes_calls(&self) -> bool {
        self.takes_calls.load(Relaxed)
    }

    /// Notes that a call has begun, and returns its place for [`Self::answer`]. A call is noted
    /// before it is answered, so that the recording of a timeout shows what the run waited for.
    pub fn ask(&self, mut question: Question) -> Option<usize> {
        let bytes = question.size();
        self.edit(|taped| {
            self.has_room(taped, bytes).then(|| {
                taped.calls.push(Call {
                    ask: question,
                    answer: None,
                });
                taped.calls.len() - 1
            })
        })
    }

    pub fn answer(&self, place: usize, answer: &impl Recordable) {
        self.edit(|taped| {
            if self.has_room(taped, answer.size())
                && let Some(call) = taped.calls.get_mut(place)
            {
                call.answer = Some(answer.to_answer());
            }
        });
    }

    pub fn add_reading(&self, clock: Clock, micros: u64) {
        if !self.takes_calls() {
            return;
        }
        self.edit(|taped| {
            let readings = match clock {
                Clock::Wall => &mut taped.wall_clock,
                Clock::Monotonic => &mut taped.monotonic_clock,
            };
            if readings.len() < MAX_CLOCK_READINGS {
                readings.push(micros);
            } else {
                taped.is_cut_short = true;
            }
        });
    }

    pub fn add_line(
        &self,
        at: i64,
        level: &'static str,
        audience: Audience,
        line: &str,
        recent_id: Option<LineId>,
    ) {
        // Twice what is shown is kept, so that a secret which straddles the cut is still found.
        let line = &line[..line.floor_char_boundary(2 * MAX_LOG_LINE_BYTES)];
        self.edit(|taped| {
            taped.log_bytes += line.len();
            taped.log.push_back(TapedLine {
                at,
                level,
                audience,
                text: line.to_owned(),
                recent_id,
            });
            while taped.log.len() > MAX_LOG_LINES
                || (taped.log_bytes > self.max_log_bytes && taped.log.len() > 1)
            {
                let oldest = taped.log.pop_front();
                taped.log_bytes -= oldest.map_or(0, |line| line.text.len());
                taped.dropped_lines += 1;
            }
        });
    }

    /// Passes `draw` the run's random generator. `seed` is called the first time, and only the seed
    /// needs recording, however many bytes the run draws.
    pub fn with_random<T>(
        &self,
        seed: impl FnOnce() -> Option<[u8; 32]>,
        draw: impl FnOnce(&mut ChaCha20Rng) -> T,
    ) -> T {
        let new_generator = || Box::new(ChaCha20Rng::from_seed(seed().unwrap_or_else(new_seed)));
        self.edit(|taped| draw(taped.random.get_or_insert_with(new_generator)))
    }

    /// Takes no more calls or answers. Requests that the end of the run cuts off stay unanswered.
    pub fn stop(&self) {
        self.takes_calls.store(false, Relaxed);
    }

    /// Returns the contents, or `None` if the run gave the tape nothing to keep.
    pub fn take(&self) -> Option<Box<Taped>> {
        self.taped.lock().take()
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut Taped) -> T) -> T {
        edit(self.taped.lock().get_or_insert_default())
    }

    /// Counts `bytes` against `limits.recording`. The first item that does not fit stops the tape.
    fn has_room(&self, taped: &mut Taped, bytes: usize) -> bool {
        if !self.takes_calls() {
            return false;
        }
        if taped.call_bytes + bytes > self.max_call_bytes {
            taped.is_cut_short = true;
            self.stop();
            return false;
        }
        taped.call_bytes += bytes;
        true
    }
}

impl Taped {
    /// Returns the lines that go into the task's history, without secrets or credentials.
    pub fn task_log(&self, plugin: &Plugin, task_body: &Bytes) -> Vec<TaskLine> {
        let shown = self
            .log
            .iter()
            .filter(|line| line.audience == Audience::Task);
        let mut lines: Vec<_> = shown
            .map(|line| TaskLine {
                line: line.redacted(plugin),
                recent_id: line.recent_id,
            })
            .collect();
        if !lines.is_empty() {
            let mut scrubber = Scrubber::new(plugin, task_body);
            scrubber.learn_credentials(&self.calls);
            for TaskLine { line, .. } in &mut lines {
                scrubber.scrub_line(&mut line.text);
            }
        }
        lines
    }

    /// Returns every line. They have yet to be scrubbed.
    pub(super) fn whole_log(&self, plugin: &Plugin) -> Vec<LogLine> {
        self.log.iter().map(|line| line.redacted(plugin)).collect()
    }

    /// Returns about how many bytes the calls and their answers take.
    pub fn call_bytes(&self) -> usize {
        self.call_bytes
    }

    pub(super) fn random_seed(&self) -> Option<[u8; 32]> {
        self.random.as_ref().map(|random| random.get_seed())
    }
}

impl TapedLine {
    fn redacted(&self, plugin: &Plugin) -> LogLine {
        LogLine {
            at: self.at,
            level: self.level.to_owned(),
            text: shorten_log_line(&redact(plugin, &self.text)),
        }
    }
}

/// Cuts a line of a log to the length at which it is kept.
pub fn shorten_log_line(line: &str) -> String {
    text::shorten(line, MAX_LOG_LINE_BYTES)
}

fn new_seed() -> [u8; 32] {
    let mut seed = [0; 32];
    wasmtime_wasi::thread_rng().fill_bytes(&mut seed);
    seed
}
