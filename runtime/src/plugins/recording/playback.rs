//! Answering a run's calls from a recording.
//!
//! A call is matched by what it asks, and not by its position, so a corrected plugin can add, drop
//! and reorder calls. Calls that ask the same get their recorded answers in order.

use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Answer, Clock, Question, Recording, scrub::Scrubber};
use crate::{config::Plugin, model::code};

/// How closely a call must match, and what happens if it does not.
#[derive(Clone, Copy, PartialEq)]
pub enum Matching {
    /// Nothing else can answer, as on an author's machine. A request whose body has changed gets
    /// the answer to the old one, and a write that was not recorded is assumed to succeed.
    Offline,
    /// Only the very same call is answered, because a trial must not promise what it has not seen.
    /// A refusal is not repeated either, since the plugin may have got the grant since.
    Exact,
}

/// One run's progress through a recording.
pub struct Playback {
    pub recording: Recording,
    matching: Matching,
    began: Instant,
    progress: Mutex<Progress>,
}

struct Progress {
    scrubber: Scrubber,
    /// Whether each recorded call has been used.
    is_used: Vec<bool>,
    /// How many readings of each [`Clock`] the run has had.
    readings: [usize; 2],
    calls: Vec<PlayedCall>,
}

/// A call that the replayed run has made.
#[derive(Clone, Debug)]
pub struct PlayedCall {
    pub question: Question,
    pub source: Source,
}

/// Where the answer to a call came from. A number is a place among the recording's calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Recorded(usize),
    /// The run read something more often than the recorded run did, and got the last answer again.
    Repeated(usize),
    /// The recorded request had the same method and URL, but another body.
    OtherBody(usize),
    /// The recorded run made this call too, but the recording has no answer to it.
    Unanswered(usize),
    /// The call is a new message, mail or key, which needs no answer.
    NewEffect,
    /// The call is a new write, which is assumed to have changed one row or key.
    Assumed,
    /// A reply in the test case answered it.
    TestCase,
    Missing,
}

impl Source {
    pub fn has_no_answer(self) -> bool {
        matches!(self, Self::Unanswered(_) | Self::Missing)
    }
}

/// What to do with a call.
pub enum Played {
    Answer(Answer),
    /// The call only adds to the run's effects, so it is made as usual.
    Collect,
    /// The recorded run timed out while it waited for this call, so this run waits too.
    Hang,
    /// The recorded run failed while this call was still under way, so it has no answer.
    Overtaken,
    /// The recording has no answer.
    Missing,
}

impl Playback {
    /// `plugin` is the configuration of the plugin that is going to run.
    pub fn new(
        recording: Recording,
        task_body: &Bytes,
        plugin: &Plugin,
        matching: Matching,
    ) -> Self {
        let progress = Progress {
            scrubber: Scrubber::new(plugin, task_body),
            is_used: vec![false; recording.calls.len()],
            readings: [0; 2],
            calls: Vec::new(),
        };
        Self {
            recording,
            matching,
            began: Instant::now(),
            progress: Mutex::new(progress),
        }
    }

    pub fn play(&self, mut question: Question) -> Played {
        let mut progress = self.progress.lock();
        progress.scrubber.scrub_question(&mut question);
        let source = self.find(&question, &mut progress.is_used);
        let played = match (source, self.answer_from(source)) {
            (_, Some(error @ Answer::Error { .. })) => Played::Answer(error),
            _ if question.is_effect() => Played::Collect,
            (_, Some(answer)) => Played::Answer(answer),
            (Source::Assumed, _) => {
                assumed_answer(&question).map_or(Played::Missing, Played::Answer)
            }
            (Source::Recorded(_), None) => Played::Hang,
            (Source::Unanswered(_), _) if !self.recording.cut_short => Played::Overtaken,
            _ => Played::Missing,
        };
        progress.calls.push(PlayedCall { question, source });
        played
    }

    /// Notes a call that a test case's own reply has answered.
    pub fn note_answered_by_case(&self, mut question: Question) {
        let mut progress = self.progress.lock();
        progress.scrubber.scrub_question(&mut question);
        let source = Source::TestCase;
        progress.calls.push(PlayedCall { question, source });
    }

    /// Returns the recorded answer that a call with this source was given.
    pub fn answer_from(&self, source: Source) -> Option<Answer> {
        match source {
            Source::Recorded(place) | Source::Repeated(place) | Source::OtherBody(place) => {
                self.recording.calls[place].answer.clone()
            }
            _ => None,
        }
    }

    /// Returns the next reading of a clock, in microseconds. After the recorded readings, the clock
    /// runs on from the last one, so that a plugin which waits for a time does not wait for ever.
    pub fn read_clock(&self, clock: Clock) -> u64 {
        let recording = &self.recording;
        let (readings, start) = match clock {
            Clock::Wall => {
                let ended_at = u64::try_from(recording.ended_at).unwrap_or(0);
                (&recording.wall_clock, ended_at.saturating_mul(1000))
            }
            Clock::Monotonic => (&recording.monotonic_clock, 0),
        };
        let taken = &mut self.progress.lock().readings[clock as usize];
        *taken += 1;
        readings.get(*taken - 1).copied().unwrap_or_else(|| {
            let elapsed = self.began.elapsed().as_micros() as u64;
            readings.last().unwrap_or(&start).saturating_add(elapsed)
        })
    }

    pub fn random_seed(&self) -> [u8; 32] {
        // If the recorded run drew no random bytes, a fixed seed keeps every replay the same.
        let mut seed = [0; 32];
        if let Some(digits) = &self.recording.random_seed {
            let _ = hex::decode_to_slice(digits, &mut seed);
        }
        seed
    }

    /// Returns the calls that the run has made so far.
    pub fn calls(&self) -> Vec<PlayedCall> {
        self.progress.lock().calls.clone()
    }

    fn find(&self, question: &Question, is_used: &mut [bool]) -> Source {
        let is_offline = self.matching == Matching::Offline;
        let calls = &self.recording.calls;
        let is_usable = |place: &usize| {
            let answer = calls[*place].answer.as_ref();
            is_offline || !answer.is_some_and(Answer::is_denial)
        };
        let is_same = |place: &usize| calls[*place].ask.asks_the_same(question);
        let places = (0..calls.len()).filter(is_usable);
        let unused = || places.clone().filter(|place| !is_used[*place]);

        if let Some(place) = unused().find(is_same) {
            is_used[place] = true;
            return if calls[place].answer.is_some() || self.has_timed_out() {
                Source::Recorded(place)
            } else {
                Source::Unanswered(place)
            };
        }
        let is_answered = |place: &usize| calls[*place].answer.is_some();
        if question.only_reads()
            && let Some(place) = places.clone().filter(is_answered).rfind(is_same)
        {
            return Source::Repeated(place);
        }
        let is_similar = |place: &usize| calls[*place].ask.is_same_request_but_for_body(question);
        if is_offline && let Some(place) = unused().filter(is_answered).find(is_similar) {
            is_used[place] = true;
            return Source::OtherBody(place);
        }
        if question.is_effect() {
            Source::NewEffect
        } else if is_offline && assumed_answer(question).is_some() {
            Source::Assumed
        } else {
            Source::Missing
        }
    }

    /// Returns whether a call that has no answer is one that the run was still waiting for.
    fn has_timed_out(&self) -> bool {
        let recording = &self.recording;
        !recording.cut_short && recording.failure.code.as_deref() == Some(code::TIMEOUT)
    }
}

fn assumed_answer(question: &Question) -> Option<Answer> {
    match question {
        Question::SwapKey { .. } => Some(Answer::Swapped(true)),
        Question::Execute(_) => Some(Answer::Rows {
            columns: Vec::new(),
            rows: Vec::new(),
            changed: 1,
        }),
        _ => None,
    }
}
