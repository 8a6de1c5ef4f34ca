//! Reading a dead-letter queue in a way that finds a policy's delivery limit before it costs letters.
//!
//! Each pass puts the letters back, and a quorum queue discards a letter that has been put back more
//! often than its limit. AMQP does not show a limit that a policy sets. So one letter, the leader, is
//! kept well ahead of the others: before a pass ends, it puts that letter back alone and waits for it
//! to return. If the leader does not return, the reader publishes it again from memory, and every
//! replica stops reading the queue.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{Dlq, DlqError};
use crate::{
    config::{Queue, QueueKind},
    letters::{base_id, failed_at, relocated},
    model::{Message, headers, millis, now_ms},
    rabbitmq::{Lock, QueueScan, Tag, drift::DeclaredQueue},
};

/// How many more times than any other letter the leader is put back. RabbitMQ's default limit is 20.
const LEAD: u32 = 25;
/// A pass that stops early must read on to make the test, so only one in this many does.
const PASSES_BETWEEN_TESTS: u32 = 5;
const MOST_RETURNS_IN_A_TEST: u32 = 200;
/// Mistaking a slow leader for a discarded one would stop all work on the queue, so the queue must prove empty this often.
const LOOKS_FOR_LEADER: u32 = 4;
/// How much of a queue stays in memory, to be rescued if its letters turn out to be past the limit already.
const KEPT_LETTERS: usize = 1000;
const KEPT_BYTES: usize = 8 << 20;
/// A letter this near its expiry cannot lead, since expiring would look like being discarded.
const NEAR_EXPIRY: Duration = Duration::from_secs(30 * 60);

/// What the tests of one queue remember from pass to pass.
#[derive(Default)]
pub struct LimitTests {
    /// How many more passes may stop early before the next test.
    untested_passes_left: u32,
    /// The leader as it was last seen. The end of a pass puts it back unwatched, which may have discarded it.
    last_leader: Option<Message>,
}

pub struct Reader<'a> {
    dlq: &'a Dlq,
    queue: &'a Arc<Queue>,
    tests: std::sync::Arc<Mutex<LimitTests>>,
    found: DeclaredQueue,
    pass: QueueScan<'a>,
    /// The first of the letters that the pass holds.
    kept: BTreeMap<Tag, Message>,
    kept_bytes: usize,
    /// The delivery counts of the other letters that the pass holds.
    unkept_counts: BTreeMap<Tag, u32>,
    /// Of the letters that the pass holds, the one that has been put back most often.
    leader: Option<(Message, Tag)>,
    /// The most times that any other letter has been put back.
    runner_up_count: u32,
    /// The last test's leader, until this pass meets it.
    missing_leader: Option<Message>,
    has_delivery_counts: bool,
    is_at_end: bool,
}

impl Dlq {
    /// The lock on a dead-letter queue that is not known to discard what is put back.
    pub(super) async fn lock_to_read(&self, queue: &Queue) -> Result<Lock, DlqError> {
        let topology = &self.topology;
        let name = &queue.dead_letter_queue;
        // Another replica may have cleared the limit since this host last asked the store.
        if self.policy_limits.has(queue) {
            self.refuse_policy_limit(queue).await?;
        }
        if !topology.holds(name, DeclaredQueue::is_safe_to_scan) {
            topology.declare(&self.config.get(), queue).await?;
            if !topology.holds(name, DeclaredQueue::is_safe_to_scan) {
                return Err(DlqError::Unreadable(name.clone()));
            }
        }
        Ok(self.broker.lock(name).await?)
    }

    /// Fails if any replica has found that a policy gives the dead-letter queue a delivery limit.
    pub(super) async fn refuse_policy_limit(&self, queue: &Queue) -> Result<(), DlqError> {
        self.policy_limits.refresh(queue).await;
        self.refuse_known_policy_limit(queue)
    }

    /// Fails if this host already knows of such a limit. It does not ask the store.
    pub(super) fn refuse_known_policy_limit(&self, queue: &Queue) -> Result<(), DlqError> {
        if self.policy_limits.has(queue) {
            let dead_letter_queue = queue.dead_letter_queue.clone();
            return Err(DlqError::PolicyLimit {
                queue: queue.name.clone(),
                dead_letter_queue,
            });
        }
        Ok(())
    }

    pub(super) async fn reader<'a>(
        &'a self,
        queue: &'a Arc<Queue>,
        lock: &'a Lock,
    ) -> Result<Reader<'a>, DlqError> {
        let name = &queue.dead_letter_queue;
        // The last holder of the lock may have just found a limit.
        self.refuse_policy_limit(queue).await?;
        let tests = self.freshness(queue).limit_tests.clone();
        let missing_leader = tests.lock().last_leader.clone();
        Ok(Reader {
            tests,
            missing_leader,
            runner_up_count: 0,
            dlq: self,
            queue,
            found: self
                .topology
                .found(name)
                .ok_or_else(|| DlqError::Unreadable(name.clone()))?,
            pass: lock.scan().await?,
            kept: BTreeMap::new(),
            kept_bytes: 0,
            unkept_counts: BTreeMap::new(),
            leader: None,
            has_delivery_counts: false,
            is_at_end: false,
        })
    }
}

impl Reader<'_> {
    pub async fn next(&mut self) -> Result<Option<(Message, Tag)>, DlqError> {
        let next = self.pass.next().await?;
        match &next {
            Some((letter, tag)) => self.hold(letter, *tag),
            None => self.is_at_end = true,
        }
        Ok(next)
    }

    /// Removes letters from the queue.
    pub async fn remove(&mut self, tags: Vec<Tag>) -> Result<(), DlqError> {
        for tag in &tags {
            self.kept_bytes -= self.kept.remove(tag).map_or(0, |letter| letter.body.len());
            self.unkept_counts.remove(tag);
        }
        if let Some((removed, _)) = self.leader.take_if(|(_, tag)| tags.contains(tag)) {
            self.tests
                .lock()
                .last_leader
                .take_if(|last| is_same(self.queue, last, &removed));
            let candidates = self
                .kept
                .iter()
                .filter(|(_, letter)| !self.may_expire(letter));
            let next = candidates.max_by_key(|(_, letter)| letter.delivery_count());
            self.leader = next.map(|(tag, letter)| (letter.clone(), *tag));
        }
        Ok(self.pass.remove(tags).await?)
    }

    /// Gives the remaining letters back. It fails if the caller reached the end without having seen them all.
    pub async fn end(mut self) -> Result<(), DlqError> {
        let is_whole = self.is_at_end;
        let tested = if self.is_test_due() {
            self.test_for_limit().await
        } else {
            Ok(())
        };
        self.pass.end(is_whole).await?;
        // Only a quorum queue counts deliveries. The header may have come with the letter, so the broker is asked.
        if self.has_delivery_counts && self.found.kind == QueueKind::Classic {
            self.dlq
                .topology
                .declare(&self.dlq.config.get(), self.queue)
                .await?;
        }
        tested
    }

    fn hold(&mut self, letter: &Message, tag: Tag) {
        let count = letter.delivery_count();
        self.has_delivery_counts |= count > 0;
        if self.found.kind == QueueKind::Classic {
            return;
        }
        self.missing_leader
            .take_if(|missing| is_same(self.queue, missing, letter));
        self.keep(letter, tag);
        // Among equals the last one leads, because the test moves the leader behind the others.
        let leading_count = self
            .leader
            .as_ref()
            .map_or(0, |(leader, _)| leader.delivery_count());
        if count >= leading_count && !self.may_expire(letter) {
            self.leader = Some((letter.clone(), tag));
            self.runner_up_count = self.runner_up_count.max(leading_count);
        } else {
            self.runner_up_count = self.runner_up_count.max(count);
        }
    }

    fn keep(&mut self, letter: &Message, tag: Tag) {
        if self.kept.len() < KEPT_LETTERS && self.kept_bytes + letter.body.len() <= KEPT_BYTES {
            self.kept_bytes += letter.body.len();
            self.kept.insert(tag, letter.clone());
        } else {
            self.unkept_counts.insert(tag, letter.delivery_count());
        }
    }

    fn may_expire(&self, letter: &Message) -> bool {
        // On a copy of the host's, an expiration only stands for what is left of the queue's own TTL.
        let own_ttl = letter
            .properties
            .expiration
            .as_ref()
            .filter(|_| !letter.headers.contains_key(headers::FORMAT));
        let age = Some(failed_at(self.queue, letter, None))
            .filter(|time| *time > 0)
            .map_or(0, |time| now_ms() - time);
        // A letter that is long past its TTL and still here must have arrived later than it failed.
        let is_near = |ttl: i64| ttl.min((ttl - age).abs()) < millis(NEAR_EXPIRY);
        own_ttl
            .and_then(|ttl| ttl.parse().ok())
            .into_iter()
            .chain(self.found.ttl().map(millis))
            .any(is_near)
    }

    /// A pass that has read everything always tests, since a policy can be set at any time.
    fn is_test_due(&self) -> bool {
        let mut tests = self.tests.lock();
        tests.untested_passes_left = tests.untested_passes_left.saturating_sub(1);
        self.found.kind == QueueKind::Quorum
            && (self.is_at_end || tests.untested_passes_left == 0)
            && !self.pass.has_other_consumers()
            && !self.dlq.stop.is_cancelled()
    }

    async fn test_for_limit(&mut self) -> Result<(), DlqError> {
        // A letter that is put back goes behind the others that wait, so the pass must hold them all.
        while !self.is_at_end {
            self.next().await?;
        }
        let Some((mut leader, mut tag)) = self.leader.take() else {
            return Ok(());
        };
        self.kept.remove(&tag);
        self.unkept_counts.remove(&tag);
        // If a limit took the last leader, going further than that one did will meet the same limit.
        let past_missing = self
            .missing_leader
            .as_ref()
            .map_or(0, |last| last.delivery_count() + PASSES_BETWEEN_TESTS);
        let goal = past_missing.max(self.runner_up_count.saturating_add(LEAD));
        for returns in 0..MOST_RETURNS_IN_A_TEST {
            // Should this pass be cut off before the leader returns, the next test still has the letter.
            self.tests.lock().last_leader = Some(leader.clone());
            match self.put_back_alone(&leader, tag).await? {
                Some(returned) => (leader, tag) = returned,
                // If the first return failed, the limit may be anywhere below, and any letter past it.
                None if returns == 0 => return self.rescue(leader, 0).await,
                None => return self.rescue(leader.clone(), leader.delivery_count()).await,
            }
            // Until the next test the leader is put back unwatched, so it is not left just short of a likely limit.
            let count = leader.delivery_count();
            if count > goal
                && !(count..count.saturating_add(PASSES_BETWEEN_TESTS)).any(is_likely_limit)
            {
                break;
            }
        }
        *self.tests.lock() = LimitTests {
            untested_passes_left: PASSES_BETWEEN_TESTS,
            last_leader: Some(leader),
        };
        Ok(())
    }

    /// Returns the letter as it was delivered again, or `None` if the broker discarded it.
    async fn put_back_alone(
        &mut self,
        letter: &Message,
        tag: Tag,
    ) -> Result<Option<(Message, Tag)>, DlqError> {
        self.pass.put_back(tag).await?;
        for _ in 0..LOOKS_FOR_LEADER {
            while let Some((arrival, tag)) = self.pass.next().await? {
                if is_same(self.queue, letter, &arrival) {
                    return Ok(Some((arrival, tag)));
                }
                self.keep(&arrival, tag);
            }
            self.pass.extend();
        }
        Ok(None)
    }

    /// Stops all reading of the queue, and saves the letters that the limit has discarded or is about to.
    /// Those that have been put back `doomed_from` times or more will be discarded as this pass ends.
    async fn rescue(&mut self, discarded: Message, doomed_from: u32) -> Result<(), DlqError> {
        let name = &self.queue.dead_letter_queue;
        let limits = &self.dlq.policy_limits;
        limits.note(self.queue);
        // With a limit of 0, a copy that reached this pass would be discarded too. If the broker
        // does not answer, the copies must be published all the same.
        let _ = self.pass.stop_receiving().await;
        let replaced = self.replace_with_copies(discarded, doomed_from).await;
        limits.refresh(self.queue).await;
        let letters = self
            .unkept_counts
            .values()
            .filter(|count| **count >= doomed_from)
            .count();
        if letters > 0 {
            tracing::error!(
                queue = name,
                letters,
                "a policy's delivery limit may have discarded dead letters"
            );
        }
        replaced
    }

    /// Publishes copies of the discarded and doomed letters. A copy's delivery count starts again.
    async fn replace_with_copies(
        &mut self,
        discarded: Message,
        doomed_from: u32,
    ) -> Result<(), DlqError> {
        self.republish(&discarded).await?;
        *self.tests.lock() = LimitTests::default();
        let met_limit =
            |last: &Message| last.delivery_count() + PASSES_BETWEEN_TESTS >= doomed_from;
        if let Some(last) = self.missing_leader.take().filter(met_limit) {
            self.republish(&last).await?;
        }
        for (tag, letter) in std::mem::take(&mut self.kept) {
            if letter.delivery_count() >= doomed_from {
                self.republish(&letter).await?;
                self.pass.remove([tag]).await?;
            }
        }
        Ok(())
    }

    /// A letter that the queue will not take goes into the archive.
    async fn republish(&mut self, letter: &Message) -> Result<(), DlqError> {
        let copy = relocated(self.queue, letter, &self.queue.dead_letter_queue);
        if self.dlq.publish(self.queue, &copy).await.is_err() {
            self.dlq.archive.write(self.queue, vec![copy]).await?;
        }
        Ok(())
    }
}

/// Whether two deliveries are of one letter, or of identical ones.
fn is_same(queue: &Queue, one: &Message, other: &Message) -> bool {
    one.body == other.body && base_id(queue, one) == base_id(queue, other)
}

/// Whether someone would choose this number as a delivery limit.
fn is_likely_limit(count: u32) -> bool {
    count.is_multiple_of(10) || count.is_multiple_of(25) || count.is_power_of_two()
}
