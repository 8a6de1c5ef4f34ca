//! Tests of the lines, with a model of the broker in place of a real one.

use std::{collections::VecDeque, time::Duration};

use proptest::prelude::*;
use tokio::{sync::oneshot, time::Instant};

use super::{
    line::{Answer, GRACE_IF_SENT},
    lines::{Limits, Lines, Return},
};
use crate::{
    fuzz::seeded,
    model::{HoldReason, OrderKey, Sequence},
};

const DELAY: Duration = Duration::from_secs(5);
const STEP: Duration = Duration::from_millis(100);
const SLOT_WAIT: Duration = Duration::from_secs(600);

fn lines(prefetch: usize, now: Instant) -> Lines {
    let limits = Limits {
        prefetch,
        shortest_delay: DELAY,
        slot_wait: SLOT_WAIT,
    };
    Lines::new(limits, now)
}

fn key(name: impl ToString) -> OrderKey {
    OrderKey::new(None, name.to_string())
}

#[derive(Clone)]
struct Task {
    key: OrderKey,
    index: usize,
    failures_left: u8,
    sequence: Option<Sequence>,
}

/// A work queue, one wait queue and a consumer. Each run takes one step.
struct Model {
    lines: Lines,
    now: Instant,
    prefetch: usize,
    work_queue: VecDeque<Task>,
    wait_queue: VecDeque<(Instant, Task)>,
    in_memory: Vec<(Task, oneshot::Receiver<Answer>)>,
    published: usize,
    /// The key and the index of each task that has succeeded, in that order.
    succeeded: Vec<(OrderKey, usize)>,
}

impl Model {
    fn new(prefetch: usize) -> Self {
        let now = Instant::now();
        Self {
            lines: lines(prefetch, now),
            now,
            prefetch,
            work_queue: VecDeque::new(),
            wait_queue: VecDeque::new(),
            in_memory: Vec::new(),
            published: 0,
            succeeded: Vec::new(),
        }
    }

    fn publish(&mut self, key: OrderKey, failures: u8) {
        self.work_queue.push_back(Task {
            key,
            index: self.published,
            failures_left: failures,
            sequence: None,
        });
        self.published += 1;
    }

    fn step(&mut self) {
        self.now += STEP;
        while let Some((_, task)) = self.wait_queue.pop_front_if(|(due, _)| *due <= self.now) {
            self.work_queue.push_back(task);
        }
        while self.in_memory.len() < self.prefetch
            && let Some(task) = self.work_queue.pop_front()
        {
            let answer = match task.sequence {
                None => self.lines.join(&task.key, self.now),
                Some(sequence) => match self.lines.rejoin(&task.key, sequence, self.now) {
                    Return::InLine(answer) => answer,
                    _ => panic!("a task has lost its place"),
                },
            };
            self.in_memory.push((task, answer));
        }
        assert!(self.lines.review(self.now).is_empty(), "no task vanishes");

        let mut answered = Vec::new();
        for (task, mut receiver) in std::mem::take(&mut self.in_memory) {
            match receiver.try_recv() {
                Ok(answer) => answered.push((task, answer)),
                Err(_) => self.in_memory.push((task, receiver)),
            }
        }
        for (task, answer) in answered {
            self.obey(task, answer);
        }
    }

    fn obey(&mut self, mut task: Task, answer: Answer) {
        let due_at = self.now + DELAY;
        let numbering = match answer {
            Answer::Run if task.failures_left == 0 => {
                self.lines.finish(&task.key, self.now);
                return self.succeeded.push((task.key, task.index));
            }
            Answer::Run => {
                task.failures_left -= 1;
                self.lines.block(&task.key, due_at, self.now)
            }
            Answer::Leave { numbering, .. } => numbering,
        };
        task.sequence = numbering.map(|new| new.sequence).or(task.sequence);
        self.wait_queue.push_back((due_at, task));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_task_succeeds_and_those_of_a_key_do_so_in_order(
        prefetch in 1..12_usize,
        tasks in prop::collection::vec((0..4_u8, 0..12_u8, 0..20_u8), 1..60),
    ) {
        let mut model = Model::new(prefetch);
        for (number, luck, pause) in &tasks {
            let partner = (number % 2 == 0).then(|| "ACME".to_owned());
            model.publish(OrderKey::new(partner, number.to_string()), luck.saturating_sub(9));
            (0..pause.saturating_sub(10)).for_each(|_| model.step());
        }
        let deadline = model.now + 4 * DELAY * tasks.len() as u32;
        while model.succeeded.len() < tasks.len() {
            prop_assert!(model.now < deadline, "the queue is stuck");
            model.step();
        }
        for (at, (key, index)) in model.succeeded.iter().enumerate() {
            let mut later = model.succeeded[at..].iter();
            prop_assert!(later.all(|(other, later)| other != key || later >= index));
        }
        prop_assert_eq!(model.lines.blocked_keys(), 0);
    }
}

#[test]
fn a_busy_key_catches_up_after_a_failure_and_leaves_room_for_others_meanwhile() {
    let mut model = Model::new(64);
    model.publish(key("busy"), 4);
    // The busy key gets a task at every other step, and can run one at every step.
    for step in 0..3000 {
        model.publish(key(if step % 2 == 0 { "busy" } else { "other" }), 0);
        model.step();
        if step == 190 {
            assert!(model.succeeded.len() > 90, "the other key flows");
            assert!(model.wait_queue.len() > 60, "the blocked key leaves memory");
        }
    }
    assert_eq!(model.lines.blocked_keys(), 0);
    assert!(model.published - model.succeeded.len() < 3);
}

#[test]
fn a_task_has_vanished_only_once_the_queue_has_been_read_well_past_its_time() {
    let start = Instant::now();
    let mut lines = lines(8, start);
    lines.join(&key("k"), start);
    let first = lines
        .block(&key("k"), start + DELAY, start)
        .unwrap()
        .sequence;

    let much_later = start + 10 * GRACE_IF_SENT;
    assert!(
        lines.review(much_later).is_empty(),
        "a backlog may be ahead of it"
    );
    lines.note_delivered_until(start + GRACE_IF_SENT);
    assert!(lines.review(much_later).is_empty());

    // A later task goes round once, which shows how far the queue has been read.
    let Ok(Answer::Leave { numbering, .. }) = lines.join(&key("k"), much_later).try_recv() else {
        panic!("a task must not wait in memory for one that is overdue");
    };
    let second = numbering.unwrap().sequence;
    let now = much_later + DELAY;
    lines.rejoin(&key("k"), second, now);

    assert_eq!(lines.review(now), [(key("k"), first)]);
    assert!(matches!(
        lines.rejoin(&key("k"), first, now),
        Return::Unknown
    ));
    let Return::InLine(mut answer) = lines.rejoin(&key("k"), second, now + DELAY) else {
        panic!("the second task keeps its place");
    };
    assert!(matches!(answer.try_recv(), Ok(Answer::Run)));
    assert!(matches!(
        lines.rejoin(&key("k"), second, now + DELAY),
        Return::Duplicate
    ));
}

#[test]
fn a_slow_key_leaves_memory_between_two_runs_if_it_crowds_out_partners_or_waits_too_long() {
    let partners_key = OrderKey::new(Some("ACME".to_owned()), "k".to_owned());
    for (key, waited, must_leave) in [
        (partners_key.clone(), DELAY, false),
        (partners_key, 2 * DELAY, true),
        (key("k"), 2 * DELAY, false),
        (key("k"), 2 * SLOT_WAIT, true),
    ] {
        let start = Instant::now();
        let mut lines = lines(8, start);
        let mut answers: Vec<_> = (0..8).map(|_| lines.join(&key, start)).collect();
        lines.review(start + waited);
        assert!(
            answers[1].try_recv().is_err(),
            "none may leave while the first is running"
        );

        lines.finish(&key, start + waited);

        let has_left = matches!(
            answers[1].try_recv().unwrap(),
            Answer::Leave {
                reason: HoldReason::KeyCongested,
                ..
            }
        );
        assert_eq!(has_left, must_leave, "{key:?} after {waited:?}");
    }
}
