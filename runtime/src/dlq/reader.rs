//! Reading a dead-letter queue in a way that finds a policy's delivery limit before it costs letters.
//!
//! Each pass puts the letters back, and a quorum queue discards a letter that has been put back more
//! often than its limit. AMQP does not show a limit that a policy sets. So before a pass ends, it puts
//! back the most-read letter alone, several times, while it keeps that letter in memory. If the letter
//! does not return, the reader publishes it again and the host stops reading the queue.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use super::{Dlq, DlqError};
use crate::{
    broker::{Lock, Pass, Tag},
    config::{Queue, QueueKind},
    message::{Message, millis, now_ms},
    policy::{
        drift::Found,
        letter::{base_id, failed_at, relocated},
    },
};

/// The first test finds every limit up to this one. RabbitMQ's default is 20.
const SMALL_LIMITS: u32 = 25;
/// How much of a queue stays in memory, to be rescued if its letters turn out to be past the limit already.
const KEPT_LETTERS: usize = 1000;
const KEPT_BYTES: usize = 8 << 20;
/// A letter this near its expiry is not used for the test, since expiring would look like being discarded.
const NEAR_EXPIRY: Duration = Duration::from_secs(30 * 60);

pub struct Reader<'a> {
    dlq: &'a Dlq,
    queue: &'a Arc<Queue>,
    found: Found,
    pass: Pass<'a>,
    /// The first of the letters that the pass holds.
    kept: BTreeMap<Tag, Message>,
    kept_bytes: usize,
    /// Of the letters that the pass holds, the one that has been put back most often.
    most_read: Option<(Message, Tag)>,
    has_delivery_counts: bool,
    is_at_end: bool,
}

impl Dlq {
    /// The lock on a dead-letter queue that is not known to discard what is put back.
    pub(super) async fn lock_to_read(&self, queue: &Queue) -> Result<Lock, DlqError> {
        let topology = &self.services.topology;
        let name = &queue.dead_letter_queue;
        if topology.has_policy_limit(name) {
            return Err(DlqError::PolicyLimit(name.clone()));
        }
        if !topology.holds(name, Found::is_safe_to_read) {
            topology.declare(&self.services.config(), queue).await?;
            if !topology.holds(name, Found::is_safe_to_read) {
                return Err(DlqError::Unreadable(name.clone()));
            }
        }
        Ok(self.services.broker.lock(name).await?)
    }

    pub(super) async fn reader<'a>(&'a self, queue: &'a Arc<Queue>, lock: &'a Lock) -> Result<Reader<'a>, DlqError> {
        let name = &queue.dead_letter_queue;
        // The last holder of the lock may have just found a limit.
        if self.services.topology.has_policy_limit(name) {
            return Err(DlqError::PolicyLimit(name.clone()));
        }
        Ok(Reader {
            dlq: self,
            queue,
            found: self.services.topology.found(name).ok_or_else(|| DlqError::Unreadable(name.clone()))?,
            pass: lock.pass().await?,
            kept: BTreeMap::new(),
            kept_bytes: 0,
            most_read: None,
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
        }
        if self.most_read.take_if(|(_, tag)| tags.contains(tag)).is_some() {
            let candidates = self.kept.iter().filter(|(_, letter)| !self.may_expire(letter));
            let next = candidates.max_by_key(|(_, letter)| letter.delivery_count());
            self.most_read = next.map(|(tag, letter)| (letter.clone(), *tag));
        }
        Ok(self.pass.remove(tags).await?)
    }

    /// Gives the remaining letters back. It fails if the caller reached the end without having seen them all.
    pub async fn end(mut self) -> Result<(), DlqError> {
        let is_whole = self.is_at_end;
        let tested = if self.is_test_due() { self.test_for_limit().await } else { Ok(()) };
        self.pass.end(is_whole).await?;
        // Only a quorum queue counts deliveries. The header may have come with the letter, so the broker is asked.
        if self.has_delivery_counts && self.found.kind == QueueKind::Classic {
            self.dlq.services.topology.declare(&self.dlq.services.config(), self.queue).await?;
        }
        tested
    }

    fn hold(&mut self, letter: &Message, tag: Tag) {
        self.has_delivery_counts |= letter.delivery_count() > 0;
        if self.found.kind == QueueKind::Classic {
            return;
        }
        if self.kept.len() < KEPT_LETTERS && self.kept_bytes + letter.body.len() <= KEPT_BYTES {
            self.kept_bytes += letter.body.len();
            self.kept.insert(tag, letter.clone());
        }
        // Among equals the last is taken, because the test moves the letter behind the others.
        let leads = self.most_read.as_ref().is_none_or(|(most, _)| letter.delivery_count() >= most.delivery_count());
        if leads && !self.may_expire(letter) {
            self.most_read = Some((letter.clone(), tag));
        }
    }

    fn may_expire(&self, letter: &Message) -> bool {
        let age = Some(failed_at(self.queue, letter, None)).filter(|time| *time > 0).map_or(0, |time| now_ms() - time);
        let is_near = |ttl| millis(ttl) - age < millis(NEAR_EXPIRY);
        letter.properties.expiration.is_some() || self.found.ttl().is_some_and(is_near)
    }

    /// A scan always tests, since a policy can be set at any time. A pass that stopped early would have to
    /// read on, so it tests only when a letter is about to be put back more often than any has survived.
    fn is_test_due(&self) -> bool {
        let Some((letter, _)) = &self.most_read else { return false };
        let count = letter.delivery_count();
        let survived = self.dlq.catalogues[&self.queue.name].returns_survived.load(Relaxed);
        let is_useful = self.is_at_end || (count >= survived && is_likely_limit(count));
        is_useful && !self.pass.has_other_consumers() && !self.dlq.services.stop.is_cancelled()
    }

    async fn test_for_limit(&mut self) -> Result<(), DlqError> {
        // A letter that is put back goes behind the others that wait, so the pass must hold them all.
        while !self.is_at_end {
            self.next().await?;
        }
        let Some((mut letter, mut tag)) = self.most_read.take() else { return Ok(()) };
        let survived = &self.dlq.catalogues[&self.queue.name].returns_survived;
        let first_count = letter.delivery_count();
        loop {
            let count = letter.delivery_count();
            self.kept.remove(&tag);
            match self.put_back_alone(&letter, tag).await? {
                Some(returned) => (letter, tag) = returned,
                // If the first return failed, the limit may be anywhere below, and any letter past it.
                None => return self.rescue(letter, if count == first_count { 0 } else { count }).await,
            }
            let next = letter.delivery_count();
            let known = survived.fetch_max(next, Relaxed);
            // The pass's own end puts the letter back unwatched, so the count must not be left at a likely limit.
            if next <= count || next < known || !is_likely_limit(next) {
                return Ok(());
            }
        }
    }

    /// Returns the letter as it was delivered again, or `None` if the broker discarded it.
    async fn put_back_alone(&mut self, letter: &Message, tag: Tag) -> Result<Option<(Message, Tag)>, DlqError> {
        let id = base_id(self.queue, letter);
        self.pass.put_back(tag).await?;
        while let Some((arrival, tag)) = self.pass.next().await? {
            if base_id(self.queue, &arrival) == id {
                return Ok(Some((arrival, tag)));
            }
        }
        Ok(None)
    }

    /// Publishes the discarded letter again, and replaces the letters that have been put back `doomed_from`
    /// times or more with copies, whose counts start again.
    async fn rescue(&mut self, discarded: Message, doomed_from: u32) -> Result<(), DlqError> {
        let name = &self.queue.dead_letter_queue;
        self.dlq.services.topology.note_policy_limit(name, Some(discarded.delivery_count()));
        self.republish(&discarded).await?;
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
            self.dlq.services.archive.write(self.queue, vec![copy]).await?;
        }
        Ok(())
    }
}

/// Whether someone would choose this number as a delivery limit.
fn is_likely_limit(count: u32) -> bool {
    count <= SMALL_LIMITS || count.is_multiple_of(5) || count.is_power_of_two()
}
