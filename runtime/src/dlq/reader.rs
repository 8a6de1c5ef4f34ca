//! Scans a dead-letter queue in a way that finds a policy's delivery limit before it costs letters.
//!
//! Each scan puts the letters back, and a quorum queue discards a letter that has been put back
//! more often than its limit. AMQP does not show a limit that a policy sets, so the reader tests
//! for one.
//!
//! It keeps the delivery count of one letter, the *test letter*, well above that of the others.
//! Before a scan ends, the reader puts that letter back alone, and waits for it to return. If the
//! test letter does not return, the reader publishes it again from memory, and every replica stops
//! reading the queue.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{Dlq, DlqError};
use crate::{
    config::{Queue, QueueKind},
    letters::{base_id, failed_at, relocated},
    model::{Message, headers, millis, now_ms},
    rabbitmq::{Lock, QueueScan, Tag, drift::DeclaredQueue},
};

/// The test letter is put back this many more times than any other letter. RabbitMQ's default limit
/// is 20.
const TEST_MARGIN: u32 = 25;
/// A scan that stops early must read on to make the test, so only one in this many does.
const SCANS_BETWEEN_TESTS: u32 = 5;
const MAX_PUT_BACKS_PER_TEST: u32 = 200;
/// The test letter counts as discarded once the queue has proved empty this many times. Mistaking a
/// slow letter for a discarded one would stop all work on the queue.
const EMPTY_READS_TO_CONFIRM_DISCARD: u32 = 4;
/// This much of a queue stays in memory, so that it can be published again if its letters turn out
/// to be past the limit already.
const MAX_KEPT_LETTERS: usize = 1000;
const MAX_KEPT_BYTES: usize = 8 << 20;
/// A letter this near its expiry cannot be the test letter, because expiring would look like being
/// discarded.
const EXPIRY_MARGIN: Duration = Duration::from_secs(30 * 60);

/// What the test for a delivery limit remembers from one scan of a queue to the next.
#[derive(Default)]
pub struct LimitTestState {
    /// This many more scans may stop early before the next test.
    untested_scans_left: u32,
    /// The test letter as it was last seen. The end of a scan puts it back without waiting for its
    /// return, so the broker may have discarded it since.
    last_test_letter: Option<Message>,
}

/// A scan of a dead-letter queue, which tests for a delivery limit before it ends.
pub struct Reader<'a> {
    dlq: &'a Dlq,
    queue: &'a Arc<Queue>,
    limit_test: Arc<Mutex<LimitTestState>>,
    /// The dead-letter queue as the broker has it.
    declared: DeclaredQueue,
    scan: QueueScan<'a>,
    /// The first letters that the scan holds, which are kept in memory.
    kept: BTreeMap<Tag, Message>,
    kept_bytes: usize,
    /// The delivery counts of the other letters that the scan holds.
    unkept_counts: BTreeMap<Tag, u32>,
    /// Of the letters that the scan holds, this one has been put back most often.
    test_letter: Option<(Message, Tag)>,
    /// The highest delivery count of any other letter.
    max_other_count: u32,
    /// The letter of the previous test, for as long as this scan has not received it.
    missing_test_letter: Option<Message>,
    has_delivery_counts: bool,
    is_at_end: bool,
}

impl Dlq {
    /// Locks a dead-letter queue for a scan. It fails if the queue is known to have a delivery
    /// limit.
    pub(super) async fn lock_to_read(&self, queue: &Queue) -> Result<Lock, DlqError> {
        let name = &queue.dead_letter_queue;
        // Another replica may have cleared the limit since this host last asked the store.
        if self.policy_limits.is_limited(queue) {
            self.check_policy_limit(queue).await?;
        }
        if !self
            .topology
            .is_declared_and(name, DeclaredQueue::is_safe_to_scan)
        {
            self.topology.declare(&self.config.get(), queue).await?;
            if !self
                .topology
                .is_declared_and(name, DeclaredQueue::is_safe_to_scan)
            {
                return Err(DlqError::Unreadable(name.clone()));
            }
        }
        Ok(self.broker.lock(name).await?)
    }

    /// Fails if any replica has found that a policy gives the dead-letter queue a delivery limit.
    pub(super) async fn check_policy_limit(&self, queue: &Queue) -> Result<(), DlqError> {
        self.policy_limits.refresh(queue).await;
        self.check_known_policy_limit(queue)
    }

    /// Fails if this host already knows of such a limit. It does not ask the store.
    pub(super) fn check_known_policy_limit(&self, queue: &Queue) -> Result<(), DlqError> {
        if self.policy_limits.is_limited(queue) {
            return Err(DlqError::PolicyLimit {
                queue: queue.name.clone(),
                dead_letter_queue: queue.dead_letter_queue.clone(),
            });
        }
        Ok(())
    }

    /// Starts a scan under a lock from [`Self::lock_to_read`]. The caller must finish it with
    /// [`Reader::end`].
    pub(super) async fn open_reader<'a>(
        &'a self,
        queue: &'a Arc<Queue>,
        lock: &'a Lock,
    ) -> Result<Reader<'a>, DlqError> {
        let name = &queue.dead_letter_queue;
        // The last holder of the lock may have just found a limit.
        self.check_policy_limit(queue).await?;
        let limit_test = self.sync_state(queue).limit_test.clone();
        let missing_test_letter = limit_test.lock().last_test_letter.clone();
        let Some(declared) = self.topology.declared_queue(name) else {
            return Err(DlqError::Unreadable(name.clone()));
        };
        let scan = lock.scan().await?;
        Ok(Reader {
            dlq: self,
            queue,
            limit_test,
            declared,
            scan,
            kept: BTreeMap::new(),
            kept_bytes: 0,
            unkept_counts: BTreeMap::new(),
            test_letter: None,
            max_other_count: 0,
            missing_test_letter,
            has_delivery_counts: false,
            is_at_end: false,
        })
    }
}

impl Reader<'_> {
    /// Returns the next letter, or `None` at the end of the queue.
    pub async fn next(&mut self) -> Result<Option<(Message, Tag)>, DlqError> {
        let next = self.scan.next().await?;
        match &next {
            Some((letter, tag)) => self.note_delivery(letter, *tag),
            None => self.is_at_end = true,
        }
        Ok(next)
    }

    /// Removes letters from the queue. If the test letter is among them, another takes its place.
    pub async fn remove(&mut self, tags: Vec<Tag>) -> Result<(), DlqError> {
        for tag in &tags {
            if let Some(letter) = self.kept.remove(tag) {
                self.kept_bytes -= letter.body.len();
            }
            self.unkept_counts.remove(tag);
        }
        if let Some((removed, _)) = self.test_letter.take_if(|(_, tag)| tags.contains(tag)) {
            self.limit_test
                .lock()
                .last_test_letter
                .take_if(|last| is_same_letter(self.queue, last, &removed));
            self.test_letter = self.choose_test_letter();
        }
        Ok(self.scan.remove(tags).await?)
    }

    /// Tests for a delivery limit if a test is due, and puts the remaining letters back. It fails
    /// if the caller reached the end without having seen every letter.
    pub async fn end(mut self) -> Result<(), DlqError> {
        let must_be_complete = self.is_at_end;
        let tested = if self.count_down_to_test() {
            self.test_for_limit().await
        } else {
            Ok(())
        };
        self.scan.end(must_be_complete).await?;
        // Only a quorum queue counts deliveries, so this queue may no longer be a classic one. The
        // header may also have come with the letter, so the reader asks the broker.
        if self.has_delivery_counts && self.declared.kind == QueueKind::Classic {
            self.dlq
                .topology
                .declare(&self.dlq.config.get(), self.queue)
                .await?;
        }
        tested
    }

    fn note_delivery(&mut self, letter: &Message, tag: Tag) {
        let count = letter.delivery_count();
        self.has_delivery_counts |= count > 0;
        if self.declared.kind == QueueKind::Classic {
            return;
        }
        self.missing_test_letter
            .take_if(|missing| is_same_letter(self.queue, missing, letter));
        self.keep(letter, tag);
        let test_letter_count = match &self.test_letter {
            Some((test_letter, _)) => test_letter.delivery_count(),
            None => 0,
        };
        // Among equal counts the last letter is chosen, because a test moves its letter behind the
        // others.
        if count >= test_letter_count && !self.may_expire(letter) {
            self.test_letter = Some((letter.clone(), tag));
            self.max_other_count = self.max_other_count.max(test_letter_count);
        } else {
            self.max_other_count = self.max_other_count.max(count);
        }
    }

    /// Keeps the letter in memory if there is room, and otherwise only its delivery count.
    fn keep(&mut self, letter: &Message, tag: Tag) {
        if self.kept.len() < MAX_KEPT_LETTERS
            && self.kept_bytes + letter.body.len() <= MAX_KEPT_BYTES
        {
            self.kept_bytes += letter.body.len();
            self.kept.insert(tag, letter.clone());
        } else {
            self.unkept_counts.insert(tag, letter.delivery_count());
        }
    }

    /// Returns the kept letter with the highest delivery count, of those that will not expire soon.
    fn choose_test_letter(&self) -> Option<(Message, Tag)> {
        let (tag, letter) = self
            .kept
            .iter()
            .filter(|(_, letter)| !self.may_expire(letter))
            .max_by_key(|(_, letter)| letter.delivery_count())?;
        Some((letter.clone(), *tag))
    }

    /// Returns whether the letter is near the end of its own TTL, or of the queue's.
    fn may_expire(&self, letter: &Message) -> bool {
        // On a copy that the host made, an expiration only stands for what is left of the queue's
        // TTL.
        let own_ttl: Option<i64> = match &letter.properties.expiration {
            Some(ttl) if !letter.headers.contains_key(headers::FORMAT) => ttl.parse().ok(),
            _ => None,
        };
        let queue_ttl = self.declared.ttl().map(millis);
        let failed_at = failed_at(self.queue, letter, None);
        let age = if failed_at > 0 {
            now_ms() - failed_at
        } else {
            0
        };
        // A letter that is long past its TTL and still here must have arrived later than it failed.
        // That is why the distance from the TTL counts in both directions.
        [own_ttl, queue_ttl]
            .into_iter()
            .flatten()
            .any(|ttl| ttl.min((ttl - age).abs()) < millis(EXPIRY_MARGIN))
    }

    /// Counts this scan, and returns whether it should make the test. A scan that has read
    /// everything does not wait for its turn, because a policy can be set at any time.
    fn count_down_to_test(&self) -> bool {
        let mut state = self.limit_test.lock();
        state.untested_scans_left = state.untested_scans_left.saturating_sub(1);
        self.declared.kind == QueueKind::Quorum
            && (self.is_at_end || state.untested_scans_left == 0)
            && !self.scan.has_other_consumers()
            && !self.dlq.stop.is_cancelled()
    }

    /// Puts the test letter back until its count is far enough ahead, or the broker discards it.
    async fn test_for_limit(&mut self) -> Result<(), DlqError> {
        // A letter that is put back goes behind the letters that wait, so the scan must hold them
        // all.
        while !self.is_at_end {
            self.next().await?;
        }
        let Some((mut letter, mut tag)) = self.test_letter.take() else {
            return Ok(());
        };
        self.kept.remove(&tag);
        self.unkept_counts.remove(&tag);
        // If a limit discarded the previous test letter, going past its count will meet that limit.
        let past_missing = match &self.missing_test_letter {
            Some(missing) => missing.delivery_count() + SCANS_BETWEEN_TESTS,
            None => 0,
        };
        let goal = past_missing.max(self.max_other_count.saturating_add(TEST_MARGIN));
        for returns in 0..MAX_PUT_BACKS_PER_TEST {
            // If this scan is cut off before the letter returns, the next test still has a copy.
            self.limit_test.lock().last_test_letter = Some(letter.clone());
            let Some(returned) = self.put_back_alone(&letter, tag).await? else {
                // If the letter never returned, the limit may be anywhere below its count, and any
                // other letter may be past the limit too.
                let at_risk_from = if returns == 0 {
                    0
                } else {
                    letter.delivery_count()
                };
                return self.handle_discard(letter, at_risk_from).await;
            };
            (letter, tag) = returned;
            // The scans before the next test put the letter back without waiting for its return, so
            // its count must not be left just short of a likely limit.
            let count = letter.delivery_count();
            let is_near_likely_limit =
                (count..count.saturating_add(SCANS_BETWEEN_TESTS)).any(is_likely_limit);
            if count > goal && !is_near_likely_limit {
                break;
            }
        }
        *self.limit_test.lock() = LimitTestState {
            untested_scans_left: SCANS_BETWEEN_TESTS,
            last_test_letter: Some(letter),
        };
        Ok(())
    }

    /// Returns the letter as it was delivered again, or `None` if the broker discarded it.
    async fn put_back_alone(
        &mut self,
        letter: &Message,
        tag: Tag,
    ) -> Result<Option<(Message, Tag)>, DlqError> {
        self.scan.put_back(tag).await?;
        for _ in 0..EMPTY_READS_TO_CONFIRM_DISCARD {
            while let Some((arrival, tag)) = self.scan.next().await? {
                if is_same_letter(self.queue, letter, &arrival) {
                    return Ok(Some((arrival, tag)));
                }
                self.keep(&arrival, tag);
            }
            self.scan.extend();
        }
        Ok(None)
    }

    /// Stops all reading of the queue, and saves the letters that the limit has discarded or is
    /// about to discard. A letter whose delivery count is `at_risk_from` or more would be discarded
    /// as this scan ends.
    async fn handle_discard(
        &mut self,
        discarded: Message,
        at_risk_from: u32,
    ) -> Result<(), DlqError> {
        self.dlq.policy_limits.note_found(self.queue);
        // With a limit of 0, a copy that reached this scan would be discarded too. If the broker
        // does not answer, the copies must be published all the same.
        let _ = self.scan.stop_receiving().await;
        let replaced = self.replace_with_copies(discarded, at_risk_from).await;
        self.dlq.policy_limits.refresh(self.queue).await;
        let unsaved = self
            .unkept_counts
            .values()
            .filter(|count| **count >= at_risk_from)
            .count();
        if unsaved > 0 {
            tracing::error!(
                queue = self.queue.dead_letter_queue,
                letters = unsaved,
                "a policy's delivery limit may have discarded dead letters"
            );
        }
        replaced
    }

    /// Publishes copies of the discarded letter and of the letters at risk. A copy's delivery count
    /// starts again from zero.
    async fn replace_with_copies(
        &mut self,
        discarded: Message,
        at_risk_from: u32,
    ) -> Result<(), DlqError> {
        self.republish(&discarded).await?;
        *self.limit_test.lock() = LimitTestState::default();
        // The previous test letter is restored only if the limit can explain why it is missing.
        if let Some(missing) = self.missing_test_letter.take()
            && missing.delivery_count() + SCANS_BETWEEN_TESTS >= at_risk_from
        {
            self.republish(&missing).await?;
        }
        for (tag, letter) in std::mem::take(&mut self.kept) {
            if letter.delivery_count() >= at_risk_from {
                self.republish(&letter).await?;
                self.scan.remove([tag]).await?;
            }
        }
        Ok(())
    }

    /// Publishes a copy to the dead-letter queue. If that fails, the copy goes into the archive.
    async fn republish(&mut self, letter: &Message) -> Result<(), DlqError> {
        let copy = relocated(self.queue, letter, &self.queue.dead_letter_queue);
        if self.dlq.publish(self.queue, &copy).await.is_err() {
            self.dlq.archive.write(self.queue, vec![copy]).await?;
        }
        Ok(())
    }
}

/// Returns whether two deliveries are of the same letter, or of identical letters.
fn is_same_letter(queue: &Queue, one: &Message, other: &Message) -> bool {
    one.body == other.body && base_id(queue, one) == base_id(queue, other)
}

/// Returns whether someone would choose this number as a delivery limit.
fn is_likely_limit(count: u32) -> bool {
    count.is_multiple_of(10) || count.is_multiple_of(25) || count.is_power_of_two()
}
