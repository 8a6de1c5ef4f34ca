//! Consumes a queue. Each subscription has its own connection, so that losing the connection resets
//! all of the subscription's state.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use futures_util::{FutureExt, Stream, StreamExt, future::BoxFuture, stream::Fuse};
use lapin::{
    Channel, Consumer,
    options::{BasicCancelOptions, BasicConsumeOptions, BasicQosOptions},
    types::FieldTable,
};
use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Broker, BrokerError, Lock,
    acks::Acks,
    assembler::RawDelivery,
    connect::{Session, with_timeout},
    declare::read_depth,
    inbox::Inbox,
    window::{Admission, PrefetchWindow},
    wire,
};
use crate::model::Message;

/// A stream of deliveries from one queue, which keeps their total size within a budget.
pub struct Subscription {
    queue: String,
    session: Session,
    state: ConsumerState,
    window: PrefetchWindow,
    /// The prefetch as of the latest log line, so that only changes are logged.
    logged_prefetch: u16,
    last_tag: u64,
    shared: Arc<Shared>,
    /// The task that sends the acknowledgements.
    ack_writer: JoinHandle<lapin::Result<()>>,
    /// Dropping this cancels [`Shared::ended`].
    end_guard: DropGuard,
}

/// The state of a subscription's consumer.
///
/// A prefetch is fixed for a consumer's life, so changing it takes a new consumer. The subscription
/// cannot slow the broker by not reading the socket instead, because the broker would drop the
/// connection after 30 s.
///
/// Deliveries arrive in the session's inbox. lapin's stream only says when the consumer has ended.
enum ConsumerState {
    /// Deliveries arrive. A change of the prefetch leads to `Cancelling`.
    Consuming(Fuse<Consumer>),
    /// The consumer's last deliveries arrive. The end of its stream leads to `Starting`.
    Cancelling(Fuse<Consumer>),
    /// A new consumer starts once the budget has room, which leads to `Consuming`.
    Starting(BoxFuture<'static, Result<Consumer, BrokerError>>),
}

/// How a delivery that is not acknowledged gets back to its queue.
enum Requeue {
    /// It is put back at once, by itself.
    Singly,
    /// It ends the subscription, by cancelling this token. The broker then puts all the
    /// unacknowledged deliveries back in their order, which single requeues would upset. For the
    /// same reason no delivery is refused, so the prefetch is never fitted to a budget.
    Together(CancellationToken),
}

/// The state that a subscription shares with its receipts.
struct Shared {
    channel: Channel,
    acks: Arc<Acks>,
    /// The total size of the deliveries that count against the budget.
    held_bytes: watch::Sender<usize>,
    ended: CancellationToken,
    requeue: Requeue,
}

/// A message from a queue, with the receipt that settles it.
pub struct Delivery {
    pub message: Message,
    pub receipt: Receipt,
}

/// The right to acknowledge one delivery. Dropping an unused receipt puts the message back in its
/// queue.
pub struct Receipt {
    /// The number of deliveries of this size that can be unsettled at once.
    pub prefetch: u16,
    tag: u64,
    /// The part of the subscription's budget that the delivery takes.
    bytes: AtomicUsize,
    is_acked: bool,
    shared: Arc<Shared>,
}

impl Broker {
    /// Starts to consume a queue. The subscription keeps at most `prefetch` deliveries unsettled,
    /// of at most `budget` bytes together.
    pub async fn subscribe(
        &self,
        queue: &str,
        prefetch: u16,
        budget: usize,
    ) -> Result<Subscription, BrokerError> {
        let session = self.connector.open(&format!("consume {queue}")).await?;
        Subscription::start(session, queue, prefetch, budget, Requeue::Singly).await
    }
}

impl Lock {
    /// Consumes the locked queue on the lock's own connection, so that the two end together.
    pub async fn subscribe_in_order(self, prefetch: u16) -> Result<Subscription, BrokerError> {
        let requeue = Requeue::Together(CancellationToken::new());
        Subscription::start(self.session, &self.queue, prefetch, usize::MAX, requeue).await
    }
}

impl Subscription {
    async fn start(
        session: Session,
        queue: &str,
        prefetch: u16,
        budget: usize,
        requeue: Requeue,
    ) -> Result<Self, BrokerError> {
        let channel = with_timeout(session.connection.create_channel()).await?;
        session.inbox.subscribe(channel.id());
        let state = ConsumerState::Consuming(consume(&channel, queue, prefetch).await?.fuse());
        let acks = Acks::new(prefetch);
        let ended = CancellationToken::new();
        Ok(Self {
            queue: queue.to_owned(),
            session,
            state,
            window: PrefetchWindow::new(prefetch, budget),
            logged_prefetch: prefetch,
            last_tag: 0,
            ack_writer: tokio::spawn(acks.clone().write(channel.clone(), ended.clone())),
            end_guard: ended.clone().drop_guard(),
            shared: Arc::new(Shared {
                channel,
                acks,
                held_bytes: watch::Sender::new(0),
                ended,
                requeue,
            }),
        })
    }
}

async fn consume(channel: &Channel, queue: &str, prefetch: u16) -> Result<Consumer, BrokerError> {
    with_timeout(channel.basic_qos(prefetch, BasicQosOptions::default())).await?;
    with_timeout(channel.basic_consume(
        wire::short_string(queue)?,
        "".into(),
        BasicConsumeOptions::default(),
        FieldTable::default(),
    ))
    .await
}

/// Waits for a consumer's next delivery, and returns `None` once it has ended and has no more.
async fn next_delivery(
    inbox: &Inbox,
    consumer: &mut Fuse<impl Stream<Item = lapin::Result<lapin::message::Delivery>> + Unpin>,
) -> Result<Option<RawDelivery>, BrokerError> {
    tokio::select! {
        biased;
        delivery = inbox.next() => Ok(Some(delivery)),
        arrival = consumer.next() => match arrival.transpose()? {
            // The last deliveries may have arrived together with the end.
            None => Ok(inbox.try_next()),
            Some(_) => Err(went_astray()),
        },
    }
}

/// A later `multiple` ack would cover a delivery that has missed the inbox, so that ends the
/// subscription.
fn went_astray() -> BrokerError {
    BrokerError::Lost("a delivery went astray".to_owned())
}

/// Closes a channel without losing its last acknowledgements.
///
/// When many acknowledgements are in flight to a quorum queue, the broker holds the rest back, and
/// forgets them if the channel closes. So this first starts and cancels a consumer. Both requests
/// go through the queue's log, and therefore complete after everything that came before them. That
/// consumer may take one message, which then goes back.
pub(super) async fn close_after_acks(channel: &Channel, queue: &str) -> Result<(), BrokerError> {
    let barrier = consume(channel, queue, 1).await?;
    with_timeout(channel.basic_cancel(barrier.tag(), BasicCancelOptions::default())).await?;
    with_timeout(channel.close(200, "OK".into())).await
}

/// Closes a channel so that its unacknowledged deliveries go back in their order.
///
/// It cannot use [`close_after_acks`]. A quorum queue takes back at once a delivery that is on its
/// way to a cancelled consumer, which puts that message ahead of all the others. So this only gives
/// the acknowledgements the time of one request to the queue.
async fn close_in_order(channel: &Channel, queue: &str) -> Result<(), BrokerError> {
    with_timeout(read_depth(channel, queue)).await?;
    with_timeout(channel.close(200, "OK".into())).await
}

impl Subscription {
    /// Waits for the next delivery. This is cancel safe. After an error, the subscription cannot be
    /// used again.
    pub async fn next(&mut self) -> Result<Delivery, BrokerError> {
        loop {
            let arrival = match &mut self.state {
                ConsumerState::Consuming(consumer) | ConsumerState::Cancelling(consumer) => {
                    let next = next_delivery(&self.session.inbox, consumer);
                    match &self.shared.requeue {
                        Requeue::Singly => next.await?,
                        Requeue::Together(abandoned) => abandoned
                            .run_until_cancelled(next)
                            .await
                            .ok_or(BrokerError::Abandoned)??,
                    }
                }
                ConsumerState::Starting(starting) => {
                    self.state = ConsumerState::Consuming(starting.await?.fuse());
                    continue;
                }
            };
            match arrival {
                Some(delivery) => {
                    let held_bytes = *self.shared.held_bytes.borrow();
                    let receipt = self.receive(&delivery)?;
                    let admission = self.window.admit(delivery.envelope.len(), held_bytes);
                    if admission != Admission::Accept {
                        self.stop_consumer();
                    }
                    // A refused delivery goes back to the queue when its receipt is dropped.
                    if admission != Admission::Refuse {
                        return Ok(Delivery {
                            message: wire::open_envelope(delivery.envelope.into()),
                            receipt,
                        });
                    }
                }
                None if !self.shared.channel.status().connected() => {
                    return Err(BrokerError::Lost("the channel closed".to_owned()));
                }
                None if matches!(self.state, ConsumerState::Consuming(_)) => {
                    return Err(BrokerError::Cancelled(self.queue.clone()));
                }
                None => self.start_consumer(),
            }
        }
    }

    /// Counts a delivery against the budget, and returns its receipt.
    fn receive(&mut self, delivery: &RawDelivery) -> Result<Receipt, BrokerError> {
        let tag = delivery.tag;
        let bytes = delivery.envelope.len();
        if tag != self.last_tag + 1 {
            return Err(went_astray());
        }
        self.last_tag = tag;
        self.shared.acks.open(tag);
        self.shared.update_held_bytes(|held| held + bytes);
        let prefetch = self.window.prefetch.min(self.window.prefetch_for(bytes));
        Ok(Receipt {
            prefetch,
            tag,
            bytes: AtomicUsize::new(bytes),
            is_acked: false,
            shared: self.shared.clone(),
        })
    }

    /// Asks the broker to cancel the consumer. The consumer's stream ends when the broker has
    /// agreed, or when the channel is gone.
    fn stop_consumer(&mut self) {
        let ConsumerState::Consuming(consumer) = &self.state else {
            return;
        };
        let channel = self.shared.channel.clone();
        let tag = consumer.get_ref().tag();
        tokio::spawn(async move {
            channel
                .basic_cancel(tag, BasicCancelOptions::default())
                .await
        });
        // The stream is moved and not cloned, because a clone would not know if it has ended.
        let placeholder = ConsumerState::Starting(pending().boxed());
        if let ConsumerState::Consuming(consumer) = std::mem::replace(&mut self.state, placeholder)
        {
            self.state = ConsumerState::Cancelling(consumer);
        }
    }

    /// Starts a consumer with the window's current prefetch, as soon as the budget has room.
    fn start_consumer(&mut self) {
        let channel = self.shared.channel.clone();
        let queue = self.queue.clone();
        let mut held_bytes = self.shared.held_bytes.subscribe();
        let max_held_bytes = self.window.restart();
        let prefetch = self.window.prefetch;
        if self.logged_prefetch != prefetch {
            self.logged_prefetch = prefetch;
            tracing::info!(
                queue,
                prefetch,
                "fitting the prefetch to the size of the messages (limits.in_flight)"
            );
        }
        let starting = async move {
            let _ = held_bytes.wait_for(|held| *held <= max_held_bytes).await;
            consume(&channel, &queue, prefetch).await
        };
        self.state = ConsumerState::Starting(starting.boxed());
    }

    /// Changes how many bytes the unsettled deliveries may take together.
    pub fn set_budget(&mut self, bytes: usize) {
        if let Requeue::Singly = self.shared.requeue {
            self.window.budget = bytes;
        }
    }

    /// Starts a new consumer if the prefetch has been lowered for large messages. The broker counts
    /// a prefetch for each consumer, so deliveries that are still running then no longer use it up.
    pub fn renew_lowered_prefetch(&mut self) {
        if self.window.is_lowered() {
            self.stop_consumer();
        }
    }

    /// Asks for no more deliveries, and puts back the deliveries that arrived but were not taken.
    ///
    /// An ordered subscription only discards further deliveries. It keeps its consumer until it is
    /// closed, so that other replicas see that the queue is taken.
    pub async fn cancel(&mut self) {
        if let Requeue::Together(_) = self.shared.requeue {
            return self.session.inbox.abandon();
        }
        self.stop_consumer();
        while let ConsumerState::Cancelling(consumer) = &mut self.state
            && let Ok(Some(delivery)) = next_delivery(&self.session.inbox, consumer).await
            && self.receive(&delivery).is_ok()
        {}
    }

    /// Sends the acknowledgements that are due, and closes the connection. The broker requeues
    /// every other delivery.
    pub async fn close(self) {
        drop(self.end_guard);
        self.session.inbox.abandon();
        let flush = async {
            with_timeout(async { self.ack_writer.await.unwrap_or(Ok(())) }).await?;
            let channel = &self.shared.channel;
            match self.shared.requeue {
                Requeue::Singly => close_after_acks(channel, &self.queue).await,
                Requeue::Together(_) => close_in_order(channel, &self.queue).await,
            }
        };
        if self.session.is_open() && flush.await.is_ok() {
            self.session.close().await;
        }
    }
}

impl Shared {
    /// Changes `held_bytes`, and notifies only if a new consumer is waiting for room. Usually none
    /// is, and a notification has a cost even then.
    fn update_held_bytes(&self, change: impl FnOnce(usize) -> usize) {
        self.held_bytes.send_if_modified(|held| {
            *held = change(*held);
            self.held_bytes.receiver_count() > 0
        });
    }
}

impl Receipt {
    /// Acknowledges the delivery. Call this only once the message's outcome is durable.
    pub fn ack(mut self) {
        self.is_acked = true;
    }

    /// Stops counting the delivery against the subscription's budget, because the caller now
    /// accounts for its memory. That leaves room for the deliveries behind it.
    pub fn leave_budget(&self) {
        let bytes = self.bytes.swap(0, Relaxed);
        self.shared.update_held_bytes(|held| held - bytes);
    }

    /// Returns whether an acknowledgement can still reach the broker. If not, the broker will
    /// deliver the message again.
    pub fn is_live(&self) -> bool {
        self.shared.channel.status().connected() && !self.shared.ended.is_cancelled()
    }

    /// Completes when the subscription has ended.
    pub async fn lost(&self) {
        self.shared.ended.cancelled().await;
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        match &self.shared.requeue {
            Requeue::Together(abandoned) if !self.is_acked => abandoned.cancel(),
            _ => self.shared.acks.finish(self.tag, self.is_acked),
        }
        self.leave_budget();
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Poll, Waker};

    use futures_util::stream::poll_fn;

    use super::*;

    #[tokio::test]
    async fn deliveries_that_arrive_together_with_a_consumers_end_are_taken_before_it() {
        let inbox = Inbox::default();
        let mut consumer = poll_fn(|_| {
            for tag in [1, 2] {
                assert!(inbox.try_put(1, Waker::noop()));
                let envelope = vec![0];
                inbox.deliver(&mut vec![RawDelivery { tag, envelope }]);
            }
            Poll::Ready(None)
        })
        .fuse();

        for expected in [Some(1), Some(2), None] {
            let delivery = next_delivery(&inbox, &mut consumer).await.unwrap();
            assert_eq!(delivery.map(|delivery| delivery.tag), expected);
        }
    }
}
