//! Consuming a queue. Each subscription has its own connection, so that losing one resets all of its state.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use lapin::{
    Channel, Consumer,
    options::{BasicCancelOptions, BasicConsumeOptions, BasicQosOptions},
    types::FieldTable,
};
use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Broker, BrokerError,
    acks::Acks,
    connect::{Session, with_timeout},
    window::{Verdict, Window},
    wire,
};
use crate::model::Message;

pub struct Subscription {
    queue: String,
    session: Session,
    flow: Flow,
    window: Window,
    logged_prefetch: u16,
    last_tag: u64,
    shared: Arc<Shared>,
    writer: JoinHandle<lapin::Result<()>>,
    /// Fires [`Shared::ended`].
    end: DropGuard,
}

/// A prefetch is fixed for a consumer's life, so changing it goes round these three. Not reading
/// the socket instead would have the broker drop the connection after 30 s.
enum Flow {
    Consuming(Consumer),
    Cancelling(Consumer),
    Starting(BoxFuture<'static, Result<Consumer, BrokerError>>),
}

struct Shared {
    channel: Channel,
    acks: Arc<Acks>,
    /// The bytes of the deliveries whose receipts are alive.
    held: watch::Sender<usize>,
    ended: CancellationToken,
}

pub struct Delivery {
    pub message: Message,
    pub receipt: Receipt,
}

/// The right to acknowledge one delivery. Dropped unused, it puts the message back in its queue.
pub struct Receipt {
    /// How many deliveries of its size can be unsettled at once.
    pub prefetch: u16,
    tag: u64,
    /// How much of the subscription's budget the delivery takes.
    bytes: AtomicUsize,
    is_settled: bool,
    shared: Arc<Shared>,
}

impl Broker {
    /// Keeps at most `prefetch` deliveries unsettled, of at most `budget` bytes together.
    pub async fn subscribe(
        &self,
        queue: &str,
        prefetch: u16,
        budget: usize,
    ) -> Result<Subscription, BrokerError> {
        let session = self.connector.open(&format!("consume {queue}")).await?;
        let channel = with_timeout(session.connection.create_channel()).await?;
        let flow = Flow::Consuming(consume(&channel, queue, prefetch).await?);
        let (acks, ended) = (Acks::new(prefetch), CancellationToken::new());
        Ok(Subscription {
            queue: queue.to_owned(),
            session,
            flow,
            window: Window::new(prefetch, budget),
            logged_prefetch: prefetch,
            last_tag: 0,
            writer: tokio::spawn(acks.clone().write(channel.clone(), ended.clone())),
            end: ended.clone().drop_guard(),
            shared: Arc::new(Shared {
                channel,
                acks,
                held: watch::Sender::new(0),
                ended,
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

/// Closes a channel without losing its last acknowledgements. With many of them in flight to a quorum
/// queue the broker holds the rest back, and forgets those when the channel closes. Starting and
/// cancelling a consumer both go through the queue's log, so they end after all that came before.
/// That consumer may take one message, which then goes back.
pub(super) async fn close_after_acks(channel: &Channel, queue: &str) -> Result<(), BrokerError> {
    let barrier = consume(channel, queue, 1).await?;
    with_timeout(channel.basic_cancel(barrier.tag(), BasicCancelOptions::default())).await?;
    with_timeout(channel.close(200, "OK".into())).await
}

impl Subscription {
    /// Safe to cancel. After an error the subscription is of no more use.
    pub async fn next(&mut self) -> Result<Delivery, BrokerError> {
        loop {
            let arrival = match &mut self.flow {
                Flow::Consuming(consumer) | Flow::Cancelling(consumer) => consumer.next().await,
                Flow::Starting(starting) => {
                    self.flow = Flow::Consuming(starting.await?);
                    continue;
                }
            };
            match arrival {
                Some(delivery) => {
                    let held = *self.shared.held.borrow();
                    let (data, receipt) = self.receive(delivery?)?;
                    let verdict = self.window.judge(data.len(), held);
                    if verdict != Verdict::Accept {
                        self.stop_consumer();
                    }
                    if verdict != Verdict::Refuse {
                        return Ok(Delivery {
                            message: wire::open_envelope(data.into()),
                            receipt,
                        });
                    }
                }
                None if !self.shared.channel.status().connected() => {
                    return Err(BrokerError::Lost("the channel closed".to_owned()));
                }
                None if matches!(self.flow, Flow::Consuming(_)) => {
                    return Err(BrokerError::Cancelled(self.queue.clone()));
                }
                None => self.start_consumer(),
            }
        }
    }

    fn receive(
        &mut self,
        delivery: lapin::message::Delivery,
    ) -> Result<(Vec<u8>, Receipt), BrokerError> {
        let (tag, bytes) = (delivery.delivery_tag, delivery.data.len());
        // lapin drops what arrives for a cancelled consumer, and a `multiple` ack would cover it.
        if tag != self.last_tag + 1 {
            return Err(BrokerError::Lost("a delivery went astray".to_owned()));
        }
        self.last_tag = tag;
        self.session.inbox.take(bytes);
        self.shared.acks.open(tag);
        self.shared.change_held(|held| held + bytes);
        let prefetch = self.window.prefetch.min(self.window.fitting(bytes));
        Ok((
            delivery.data,
            Receipt {
                prefetch,
                tag,
                bytes: AtomicUsize::new(bytes),
                is_settled: false,
                shared: self.shared.clone(),
            },
        ))
    }

    /// The consumer's stream ends when the broker has agreed, or the channel is gone.
    fn stop_consumer(&mut self) {
        if let Flow::Consuming(consumer) = &self.flow {
            let (channel, tag) = (self.shared.channel.clone(), consumer.tag());
            tokio::spawn(async move {
                channel
                    .basic_cancel(tag, BasicCancelOptions::default())
                    .await
            });
            self.flow = Flow::Cancelling(consumer.clone());
        }
    }

    fn start_consumer(&mut self) {
        let (channel, queue, mut held) = (
            self.shared.channel.clone(),
            self.queue.clone(),
            self.shared.held.subscribe(),
        );
        let most = self.window.restart();
        let prefetch = self.window.prefetch;
        if std::mem::replace(&mut self.logged_prefetch, prefetch) != prefetch {
            tracing::info!(
                queue,
                prefetch,
                "fitting the prefetch to the size of the messages (limits.in_flight)"
            );
        }
        let starting = async move {
            let _ = held.wait_for(|held| *held <= most).await;
            consume(&channel, &queue, prefetch).await
        };
        self.flow = Flow::Starting(starting.boxed());
    }

    pub fn set_budget(&mut self, bytes: usize) {
        self.window.budget = bytes;
    }

    /// Starts a new consumer if the prefetch has been lowered for large messages. The broker counts
    /// a prefetch for each consumer, so deliveries that are still running then no longer use it up.
    pub fn renew_lowered_prefetch(&mut self) {
        if self.window.is_lowered() {
            self.stop_consumer();
        }
    }

    /// Asks for no more deliveries, and puts back those that arrived but were not taken.
    pub async fn cancel(&mut self) {
        self.stop_consumer();
        while let Flow::Cancelling(consumer) = &mut self.flow
            && let Some(Ok(delivery)) = consumer.next().await
            && self.receive(delivery).is_ok()
        {}
    }

    /// Sends the acknowledgements that are due, and closes. The broker requeues everything else.
    pub async fn close(self) {
        drop(self.end);
        self.session.inbox.abandon();
        let flush = async {
            with_timeout(async { self.writer.await.unwrap_or(Ok(())) }).await?;
            close_after_acks(&self.shared.channel, &self.queue).await
        };
        if self.session.is_open() && flush.await.is_ok() {
            self.session.close().await;
        }
    }
}

impl Shared {
    /// Telling nobody is not free, and mostly nobody waits.
    fn change_held(&self, change: impl FnOnce(usize) -> usize) {
        self.held.send_if_modified(|held| {
            *held = change(*held);
            self.held.receiver_count() > 0
        });
    }
}

impl Receipt {
    /// Call this only once the message's outcome is durable.
    pub fn ack(mut self) {
        self.is_settled = true;
    }

    /// Stops counting the delivery against the subscription's budget, because the caller now
    /// accounts for its memory. That leaves room for the deliveries behind it.
    pub fn leave_budget(&self) {
        let bytes = self.bytes.swap(0, Relaxed);
        self.shared.change_held(|held| held - bytes);
    }

    /// Whether an acknowledgement can still reach the broker. If not, it will deliver the message again.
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
        self.shared.acks.finish(self.tag, self.is_settled);
        self.leave_budget();
    }
}
