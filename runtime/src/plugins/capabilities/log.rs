//! A plugin's log lines and standard streams: capped for each run, with its secrets taken out.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    config,
    config::Limits,
    model::text,
    plugins::sandbox::{Observer, redact, state::Call, wit::context::Level},
    telemetry::recent,
};

/// What a line costs beside its text, so that empty lines are not free.
const LINE_COST: usize = 64;
const LONGEST_LINE: usize = 8 * 1024;

#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Err,
}

/// Shared with WASI's streams.
#[derive(Clone)]
pub struct Log(Arc<Mutex<Inner>>);

struct Inner {
    plugin: Arc<config::Plugin>,
    limits: Limits,
    task_id: String,
    partner: Option<String>,
    /// Takes the lines in place of the log.
    observer: Option<Arc<Observer>>,
    /// `None` once the cap has been reported.
    room: Option<usize>,
    /// The line that each [`Stream`] is in the middle of.
    partial: [Vec<u8>; 2],
    last_words: String,
}

impl Log {
    pub fn new(plugin: Arc<config::Plugin>, limits: Limits) -> Self {
        Self(Arc::new(Mutex::new(Inner {
            plugin,
            limits,
            task_id: String::new(),
            partner: None,
            observer: None,
            room: None,
            partial: Default::default(),
            last_words: String::new(),
        })))
    }

    pub fn begin(&self, call: &Call) {
        let mut log = self.0.lock();
        log.task_id.clone_from(&call.task_id);
        log.partner.clone_from(&call.partner);
        log.observer.clone_from(&call.observer);
        log.room = Some(log.limits.log);
        log.last_words.clear();
    }

    pub fn write(&self, level: Level, line: &str) {
        let mut log = self.0.lock();
        // The SDK's panic hook has no standard error to write to.
        if level == Level::Error && line.starts_with("panicked at") {
            log.last_words = text::shorten(&redact(&log.plugin, line), log.limits.reason);
        }
        log.emit(level, line);
    }

    pub fn write_bytes(&self, stream: Stream, bytes: &[u8]) {
        let mut log = self.0.lock();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            // Twice what is shown, so that a secret that straddles the cut is still recognised.
            let line = &mut log.partial[stream as usize];
            line.extend(
                piece
                    .iter()
                    .take((2 * LONGEST_LINE).saturating_sub(line.len())),
            );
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

    /// The end of standard error, or the panic that was logged.
    pub fn last_words(&self) -> Option<String> {
        Some(self.0.lock().last_words.trim().to_owned()).filter(|words| !words.is_empty())
    }
}

impl Inner {
    fn end_line(&mut self, stream: Stream) {
        let bytes = std::mem::take(&mut self.partial[stream as usize]);
        let line = String::from_utf8_lossy(bytes.trim_ascii_end());
        match stream {
            _ if line.is_empty() => {}
            Stream::Out => self.emit(Level::Info, &line),
            Stream::Err => {
                let kept = self.limits.reason / 2;
                self.last_words = format!(
                    "{}\n{}",
                    self.last_words,
                    text::shorten(&redact(&self.plugin, &line), kept / 2)
                );
                self.last_words.drain(
                    ..self
                        .last_words
                        .ceil_char_boundary(self.last_words.len().saturating_sub(kept)),
                );
                self.emit(Level::Warn, &line);
            }
        }
    }

    fn emit(&mut self, level: Level, line: &str) {
        macro_rules! at {
            ($level:expr) => {
                if let Some(observer) = self.observer.clone() {
                    observer.transcript.lock().logs.extend(self.admit(line).map(|text| ($level.as_str(), text)));
                } else if tracing::enabled!(target: "plugin", $level) && let Some(text) = self.admit(line) {
                    tracing::event!(target: "plugin", $level, plugin = self.plugin.name, task = self.task_id, text);
                    recent::add($level.as_str(), &self.plugin.name, self.partner.as_deref(), &self.task_id, &text);
                }
            };
        }
        match level {
            Level::Trace => at!(tracing::Level::TRACE),
            Level::Debug => at!(tracing::Level::DEBUG),
            Level::Info => at!(tracing::Level::INFO),
            Level::Warn => at!(tracing::Level::WARN),
            Level::Error => at!(tracing::Level::ERROR),
        }
    }

    /// What to show for `line`, given the room that is left.
    fn admit(&mut self, line: &str) -> Option<String> {
        self.room = self
            .room?
            .checked_sub(LINE_COST + line.len().min(LONGEST_LINE));
        Some(match self.room {
            Some(_) => text::shorten(&redact(&self.plugin, line), LONGEST_LINE),
            None => {
                format!(
                    "(the rest of this run's log is dropped: over {}, limits.log)",
                    text::size(self.limits.log)
                )
            }
        })
    }
}
