//! A plugin's log lines and standard streams. They are capped for each run, and secrets are
//! removed.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use crate::{
    model::{now_ms, text},
    plugins::{
        Record, recording::Audience, redact, run_context::RunContext, sandbox::wit::context::Level,
    },
    telemetry::recent::{self, LineId},
};

/// Each line counts for this much more than its text, so that empty lines are not free.
const LINE_OVERHEAD_BYTES: usize = 64;
const MAX_LINE_BYTES: usize = 8 * 1024;

/// One of a guest's two standard output streams.
#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Err,
}

/// An instance's log. WASI's streams hold clones of it, and outlive a run in a reused instance.
#[derive(Clone)]
pub struct Log(Arc<Mutex<RunLog>>);

struct RunLog {
    run: Arc<RunContext>,
    /// What is left of `limits.log`. It is `None` once the log has said that the rest is dropped.
    remaining_bytes: Option<usize>,
    /// The unfinished line of each [`Stream`].
    partial_lines: [Vec<u8>; 2],
    last_error_output: String,
}

impl Log {
    pub fn new(run: Arc<RunContext>) -> Self {
        Self(Arc::new(Mutex::new(RunLog::new(run))))
    }

    pub fn begin_run(&self, run: Arc<RunContext>) {
        *self.0.lock() = RunLog::new(run);
    }

    pub fn write(&self, level: Level, line: &str) {
        let mut log = self.0.lock();
        // The Rust SDK logs a panic this way, because its plugins have no standard error.
        if level == Level::Error && line.starts_with("panicked at") {
            log.last_error_output = log.sanitize(line, log.run.limits.reason);
        }
        log.emit(level, line);
    }

    pub fn write_bytes(&self, stream: Stream, bytes: &[u8]) {
        let mut log = self.0.lock();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            // Twice what is shown is kept, so that a secret which straddles the cut is still found.
            let line = &mut log.partial_lines[stream as usize];
            let room = (2 * MAX_LINE_BYTES).saturating_sub(line.len());
            line.extend(piece.iter().take(room));
            if piece.ends_with(b"\n") {
                log.end_line(stream);
            }
        }
    }

    pub fn flush(&self) {
        let mut log = self.0.lock();
        log.end_line(Stream::Out);
        log.end_line(Stream::Err);
    }

    /// Returns the end of standard error or the logged panic, to explain a crash.
    pub fn last_error_output(&self) -> Option<String> {
        let output = self.0.lock().last_error_output.trim().to_owned();
        (!output.is_empty()).then_some(output)
    }
}

impl RunLog {
    fn new(run: Arc<RunContext>) -> Self {
        Self {
            remaining_bytes: Some(run.limits.log),
            run,
            partial_lines: Default::default(),
            last_error_output: String::new(),
        }
    }

    fn end_line(&mut self, stream: Stream) {
        let bytes = std::mem::take(&mut self.partial_lines[stream as usize]);
        let line = String::from_utf8_lossy(bytes.trim_ascii_end());
        if line.is_empty() {
            return;
        }
        match stream {
            Stream::Out => self.emit(Level::Info, &line),
            Stream::Err => {
                self.remember_error_output(&line);
                self.emit(Level::Warn, &line);
            }
        }
    }

    fn remember_error_output(&mut self, line: &str) {
        let max_bytes = self.run.limits.reason / 2;
        let line = self.sanitize(line, max_bytes / 2);
        let output = &mut self.last_error_output;
        output.push('\n');
        output.push_str(&line);
        let excess = output.ceil_char_boundary(output.len().saturating_sub(max_bytes));
        output.drain(..excess);
    }

    /// Sends a line to the run's observer if it has one, and otherwise to the host's log. The
    /// tape gets the line whatever its level, in case the run fails.
    fn emit(&mut self, level: Level, line: &str) {
        if self.run.observer.is_some() {
            return self.send_to_observer(level, line);
        }
        let at = now_ms();
        let recent_id = self.send_to_host_log(at, level, line);
        let tape = &self.run.tape;
        tape.add_line(at, level_name(level), audience(level), line, recent_id);
    }

    fn send_to_observer(&mut self, level: Level, line: &str) {
        if let Some(text) = self.charge(line)
            && let Some(observer) = &self.run.observer
        {
            observer.record(Record::Item {
                field: "logs",
                value: json!({"level": level_name(level), "text": text}),
            });
        }
    }

    /// Returns the id of the line's copy among the recent lines. There is no copy if the line's
    /// level is off, or if the log is over its limit.
    fn send_to_host_log(&mut self, at: i64, level: Level, line: &str) -> Option<LineId> {
        if !is_enabled(level) {
            return None;
        }
        let text = self.charge(line)?;
        let plugin = &self.run.plugin.name;
        let task = &self.run.task_id;
        match level {
            Level::Trace => tracing::trace!(target: "plugin", plugin, task, text),
            Level::Debug => tracing::debug!(target: "plugin", plugin, task, text),
            Level::Info => tracing::info!(target: "plugin", plugin, task, text),
            Level::Warn => tracing::warn!(target: "plugin", plugin, task, text),
            Level::Error => tracing::error!(target: "plugin", plugin, task, text),
        }
        let source = recent::Source {
            plugin,
            queue: &self.run.queue,
            partner: self.run.partner.as_deref(),
            task,
            task_type: Some(&self.run.task_type),
        };
        let id = recent::add(at, level_name(level), &source, &text);
        // Once the log is over its limit, `text` is the notice that says so, and not the line.
        self.remaining_bytes.is_some().then_some(id)
    }

    /// Counts a line against `limits.log`, and returns the text to show for it, if any.
    fn charge(&mut self, line: &str) -> Option<String> {
        let cost = LINE_OVERHEAD_BYTES + line.len().min(MAX_LINE_BYTES);
        self.remaining_bytes = self.remaining_bytes?.checked_sub(cost);
        if self.remaining_bytes.is_some() {
            return Some(self.sanitize(line, MAX_LINE_BYTES));
        }
        let limit = text::size(self.run.limits.log);
        Some(format!(
            "(the rest of this run's log is dropped: over {limit}, limits.log)"
        ))
    }

    fn sanitize(&self, line: &str, max_bytes: usize) -> String {
        text::shorten(&redact(&self.run.plugin, line), max_bytes)
    }
}

/// An author who writes a debugging line does not expect other partners to read it.
fn audience(level: Level) -> Audience {
    match level {
        Level::Trace | Level::Debug if !is_enabled(level) => Audience::Recording,
        _ => Audience::Task,
    }
}

/// `tracing` needs each level to be a constant, so each has a line of its own.
fn is_enabled(level: Level) -> bool {
    match level {
        Level::Trace => tracing::enabled!(target: "plugin", tracing::Level::TRACE),
        Level::Debug => tracing::enabled!(target: "plugin", tracing::Level::DEBUG),
        Level::Info => tracing::enabled!(target: "plugin", tracing::Level::INFO),
        Level::Warn => tracing::enabled!(target: "plugin", tracing::Level::WARN),
        Level::Error => tracing::enabled!(target: "plugin", tracing::Level::ERROR),
    }
}

fn level_name(level: Level) -> &'static str {
    match level {
        Level::Trace => "TRACE",
        Level::Debug => "DEBUG",
        Level::Info => "INFO",
        Level::Warn => "WARN",
        Level::Error => "ERROR",
    }
}
