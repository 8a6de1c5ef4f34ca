//! The account of every message: what it should do, what has been seen of it, and how it ended.

use std::{collections::BTreeSet, fmt};

use crate::random::Random;

/// The report lists at most this many ids for each kind of problem.
const MAX_IDS_SHOWN: usize = 10;
/// An ordered message's key is the remainder of its id, divided by this.
pub const ORDER_KEYS: usize = 251;

/// What a message tells the test plugin to do.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The task succeeds with no effect, so the host's log is the only evidence of it.
    NoEffect,
    /// The task publishes a message.
    Publishing,
    /// The task fails once or twice, and then publishes.
    Flaky,
    /// The task sets a key and publishes, on a tracked route.
    Tracked,
    /// The task sends a mail and publishes.
    Mailing,
    /// The task fails on every attempt.
    Poison,
    /// The task fails in a way that is not retried.
    Invalid,
    /// The message goes through Kafka to the ordered queue. Its task publishes, and one in ten
    /// first fails twice.
    Ordered,
}

impl Kind {
    fn pick(random: &mut Random) -> Self {
        match random.below(1000) {
            0..10 => Self::Poison,
            10..20 => Self::Invalid,
            20..25 => Self::Mailing,
            25..50 => Self::Tracked,
            50..150 => Self::Flaky,
            150..650 => Self::Publishing,
            650..750 => Self::Ordered,
            _ => Self::NoEffect,
        }
    }
}

/// Something that the checker has seen happen to a message.
#[derive(Clone, Copy)]
pub enum Evidence {
    /// The producer sent the message, whether or not the broker confirmed it.
    Sent,
    /// The broker confirmed the message to the producer.
    Confirmed,
    /// A host logged that the task was done, or was a duplicate.
    LoggedDone,
    /// A host logged that it dead-lettered the message.
    LoggedDeadLettered,
    /// The message that the task publishes arrived in the output queue.
    Output,
    /// The checker took the message from the dead-letter queue.
    DeadLetter,
    /// The checker read the message in an archive file.
    ArchiveFile,
}

impl Evidence {
    /// The number of variants. `ArchiveFile` must stay the last.
    const COUNT: usize = Self::ArchiveFile as usize + 1;
}

/// The kind of each message, and the evidence about it. A message's id is its index.
pub struct Ledger {
    kinds: Vec<Kind>,
    /// How often each type of evidence has been seen, for each message.
    evidence: Vec<[u16; Evidence::COUNT]>,
    /// The number of messages that are confirmed, but not yet seen to be handled or dead-lettered.
    pub outstanding: usize,
    /// A counter that rises with all evidence, and with every log entry about a task. It stands
    /// still when the system is idle.
    pub activity: u64,
    /// For each key, the highest id whose task has succeeded.
    latest_of_key: [usize; ORDER_KEYS],
    out_of_order: Vec<usize>,
}

/// How the messages of a run ended.
#[derive(Default)]
pub struct Verdict {
    handled: usize,
    dead_lettered: usize,
    archived: usize,
    /// Good messages that were dead-lettered or archived, because faults used up their attempts.
    gave_up: usize,
    /// Messages that ended more than once.
    duplicated: usize,
    /// Messages that the producer sent more than once.
    sent_again: usize,
    /// The ids of messages that neither ended nor are in a queue.
    lost: Vec<usize>,
    /// The ids of messages that are still in the work queue, a wait queue or the archive queue.
    stuck: Vec<usize>,
    /// The ids of messages that should have failed, but were handled.
    wrongly_done: Vec<usize>,
    /// The ids of ordered messages that first succeeded after a later message of their key.
    out_of_order: Vec<usize>,
}

impl Ledger {
    /// Picks the kind of each message from `seed`.
    pub fn new(messages: usize, seed: u64) -> Self {
        let mut random = Random::new(seed);
        Self {
            kinds: (0..messages).map(|_| Kind::pick(&mut random)).collect(),
            evidence: vec![[0; Evidence::COUNT]; messages],
            outstanding: 0,
            activity: 0,
            latest_of_key: [0; ORDER_KEYS],
            out_of_order: Vec::new(),
        }
    }

    pub fn kind(&self, id: usize) -> Kind {
        self.kinds[id]
    }

    /// Adds one piece of evidence about a message.
    pub fn record(&mut self, id: usize, evidence: Evidence) {
        let was_outstanding = self.is_outstanding(id);
        self.evidence[id][evidence as usize] += 1;
        self.outstanding =
            self.outstanding + usize::from(self.is_outstanding(id)) - usize::from(was_outstanding);
        self.activity += 1;
    }

    /// Records a message from the output queue. The broker redelivers an output if the checker's
    /// own acknowledgement was lost. That is no duplicate of the host's, so it counts only once.
    pub fn record_output(&mut self, id: usize, is_redelivered: bool) {
        if self.kinds[id] == Kind::Ordered && self.count(id, Evidence::Output) == 0 {
            let latest = &mut self.latest_of_key[id % ORDER_KEYS];
            if id < *latest {
                self.out_of_order.push(id);
            }
            *latest = id.max(*latest);
        }
        if !is_redelivered || self.count(id, Evidence::Output) == 0 {
            self.record(id, Evidence::Output);
        }
    }

    fn count(&self, id: usize, evidence: Evidence) -> u16 {
        self.evidence[id][evidence as usize]
    }

    /// Returns how often a task was seen to succeed. A task that publishes is counted by its
    /// outputs. If a later step could still fail, a host must also have logged it as done.
    fn times_handled(&self, id: usize) -> u16 {
        match self.kinds[id] {
            Kind::NoEffect => self.count(id, Evidence::LoggedDone),
            Kind::Mailing | Kind::Tracked if self.count(id, Evidence::LoggedDone) == 0 => 0,
            _ => self.count(id, Evidence::Output),
        }
    }

    fn is_outstanding(&self, id: usize) -> bool {
        let is_dead = self.count(id, Evidence::LoggedDeadLettered) > 0
            || self.count(id, Evidence::DeadLetter) > 0
            || self.count(id, Evidence::ArchiveFile) > 0;
        self.count(id, Evidence::Confirmed) > 0 && self.times_handled(id) == 0 && !is_dead
    }

    /// Decides how each message ended. A host's log entry that it dead-lettered a message proves
    /// nothing here. The checker must have read the letter or its archive file.
    pub fn verdict(&self, still_queued: &BTreeSet<usize>) -> Verdict {
        let mut verdict = Verdict {
            stuck: still_queued.iter().copied().collect(),
            out_of_order: self.out_of_order.clone(),
            ..Verdict::default()
        };
        for id in 0..self.kinds.len() {
            let handled = self.times_handled(id);
            let letters = self.count(id, Evidence::DeadLetter);
            let files = self.count(id, Evidence::ArchiveFile);
            let must_fail = matches!(self.kinds[id], Kind::Poison | Kind::Invalid);
            if handled > 0 {
                verdict.handled += 1;
            } else if letters > 0 {
                verdict.dead_lettered += 1;
            } else if files > 0 {
                verdict.archived += 1;
            } else if !still_queued.contains(&id) {
                verdict.lost.push(id);
            }
            verdict.gave_up += usize::from(!must_fail && handled == 0 && letters + files > 0);
            verdict.duplicated += usize::from(handled + letters + files > 1);
            verdict.sent_again += usize::from(self.count(id, Evidence::Sent) > 1);
            if must_fail && handled + self.count(id, Evidence::LoggedDone) > 0 {
                verdict.wrongly_done.push(id);
            }
        }
        verdict
    }
}

impl Verdict {
    /// Returns whether no message is lost, stuck, wrongly done or out of order, and at most one good
    /// message ran out of attempts for every 100 that were handled.
    pub fn is_acceptable(&self) -> bool {
        self.lost.is_empty()
            && self.stuck.is_empty()
            && self.wrongly_done.is_empty()
            && self.out_of_order.is_empty()
            && self.gave_up <= self.handled / 100
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gave_up_note = "of those two, good ones that the faults ran out of attempts";
        let duplicated_note = format!("the producer itself sent {} again", self.sent_again);
        let rows = [
            row("handled", self.handled, ""),
            row("dead-lettered", self.dead_lettered, ""),
            row("archived", self.archived, ""),
            row("gave up", self.gave_up, gave_up_note),
            row("duplicated", self.duplicated, &duplicated_note),
            row_of_ids("wrongly done", &self.wrongly_done),
            row_of_ids("out of order", &self.out_of_order),
            row_of_ids("stuck", &self.stuck),
            row_of_ids("lost", &self.lost),
        ];
        f.write_str(&rows.join("\n"))
    }
}

/// Formats one line of the report.
fn row(name: &str, count: usize, note: &str) -> String {
    format!("{name:14} {count:<8} {note}")
}

/// Formats a line of the report that counts `ids`, and lists the first few.
fn row_of_ids(name: &str, ids: &[usize]) -> String {
    if ids.is_empty() {
        return row(name, 0, "");
    }
    let shown = &ids[..ids.len().min(MAX_IDS_SHOWN)];
    row(name, ids.len(), &format!("{shown:?}"))
}
