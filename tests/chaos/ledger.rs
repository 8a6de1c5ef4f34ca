//! What each message is, and what has been seen of it.

use std::{collections::BTreeSet, fmt};

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Succeeds with no effect, so that the only witness is the host's log.
    Quiet,
    Publishing,
    /// Fails once or twice, and then publishes.
    Flaky,
    /// Sets a key and publishes, on a tracked route.
    Tracked,
    Mailing,
    /// Fails on every attempt.
    Poison,
    /// Fails in a way that is not retried.
    Invalid,
}

#[derive(Clone, Copy)]
pub enum Sign {
    /// The producer sent it, whether or not that was confirmed.
    Sent,
    Confirmed,
    LoggedDone,
    LoggedParked,
    Output,
    Letter,
    File,
}

pub struct Ledger {
    kinds: Vec<Kind>,
    /// How often each sign has been seen of each message.
    signs: Vec<[u16; 7]>,
    /// Confirmed, and with no sign yet of an ending.
    pub outstanding: usize,
    /// Rises with every sign.
    pub activity: u64,
}

#[derive(Default)]
pub struct Verdict {
    handled: usize,
    dead_lettered: usize,
    archived: usize,
    gave_up: usize,
    duplicated: usize,
    sent_again: usize,
    lost: Vec<usize>,
    stuck: Vec<usize>,
    wrong: Vec<usize>,
}

pub fn random(seed: u64) -> impl FnMut(usize) -> usize {
    let mut generator = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_be_bytes().repeat(4));
    move |limit| generator.next_u64() as usize % limit
}

impl Ledger {
    pub fn new(messages: usize, seed: u64) -> Self {
        let mut below = random(seed);
        let kind = |_| match below(1000) {
            0..10 => Kind::Poison,
            10..20 => Kind::Invalid,
            20..25 => Kind::Mailing,
            25..50 => Kind::Tracked,
            50..150 => Kind::Flaky,
            150..650 => Kind::Publishing,
            _ => Kind::Quiet,
        };
        Self {
            kinds: (0..messages).map(kind).collect(),
            signs: vec![[0; 7]; messages],
            outstanding: 0,
            activity: 0,
        }
    }

    pub fn kind(&self, id: usize) -> Kind {
        self.kinds[id]
    }

    pub fn note(&mut self, id: usize, sign: Sign) {
        let was_outstanding = self.is_outstanding(id);
        self.signs[id][sign as usize] += 1;
        self.outstanding =
            self.outstanding + usize::from(self.is_outstanding(id)) - usize::from(was_outstanding);
        self.activity += 1;
    }

    /// One that comes again because the witness's own acknowledgement was lost is no duplicate of the host's.
    pub fn note_output(&mut self, id: usize, is_redelivered: bool) {
        if !is_redelivered || self.count(id, Sign::Output) == 0 {
            self.note(id, Sign::Output);
        }
    }

    fn count(&self, id: usize, sign: Sign) -> u16 {
        self.signs[id][sign as usize]
    }

    /// A task that publishes counts as handled by its message, and with the host's word if a later step could fail.
    fn handlings(&self, id: usize) -> u16 {
        match self.kinds[id] {
            Kind::Quiet => self.count(id, Sign::LoggedDone),
            Kind::Mailing | Kind::Tracked if self.count(id, Sign::LoggedDone) == 0 => 0,
            _ => self.count(id, Sign::Output),
        }
    }

    fn is_outstanding(&self, id: usize) -> bool {
        let parked = [Sign::LoggedParked, Sign::Letter, Sign::File]
            .iter()
            .any(|sign| self.count(id, *sign) > 0);
        self.count(id, Sign::Confirmed) > 0 && self.handlings(id) == 0 && !parked
    }

    /// The host's word that it parked a message counts for nothing here: the letter or the file must have been read.
    pub fn verdict(&self, still_queued: &BTreeSet<usize>) -> Verdict {
        let mut verdict = Verdict {
            stuck: still_queued.iter().copied().collect(),
            ..Verdict::default()
        };
        for id in 0..self.kinds.len() {
            let (handled, letters, files) = (
                self.handlings(id),
                self.count(id, Sign::Letter),
                self.count(id, Sign::File),
            );
            let must_fail = matches!(self.kinds[id], Kind::Poison | Kind::Invalid);
            match (handled, letters, files) {
                (0, 0, 0) if still_queued.contains(&id) => {}
                (0, 0, 0) => verdict.lost.push(id),
                (0, 0, _) => verdict.archived += 1,
                (0, ..) => verdict.dead_lettered += 1,
                _ => verdict.handled += 1,
            }
            verdict.gave_up += usize::from(!must_fail && handled == 0 && letters + files > 0);
            verdict.duplicated += usize::from(handled + letters + files > 1);
            verdict.sent_again += usize::from(self.count(id, Sign::Sent) > 1);
            if must_fail && handled + self.count(id, Sign::LoggedDone) > 0 {
                verdict.wrong.push(id);
            }
        }
        verdict
    }
}

impl Verdict {
    pub fn is_sound(&self) -> bool {
        self.lost.is_empty()
            && self.stuck.is_empty()
            && self.wrong.is_empty()
            && self.gave_up <= self.handled / 100
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let some = |ids: &[usize]| {
            if ids.is_empty() {
                String::new()
            } else {
                format!("{:?}", &ids[..ids.len().min(10)])
            }
        };
        let rows = [
            ("handled", self.handled, String::new()),
            ("dead-lettered", self.dead_lettered, String::new()),
            ("archived", self.archived, String::new()),
            (
                "gave up",
                self.gave_up,
                "of those two, good ones that the faults ran out of attempts".to_owned(),
            ),
            (
                "duplicated",
                self.duplicated,
                format!("the producer itself sent {} again", self.sent_again),
            ),
            ("wrongly done", self.wrong.len(), some(&self.wrong)),
            ("stuck", self.stuck.len(), some(&self.stuck)),
            ("lost", self.lost.len(), some(&self.lost)),
        ];
        f.write_str(
            &rows
                .map(|(name, count, more)| format!("{name:14} {count:<8} {more}"))
                .join("\n"),
        )
    }
}
