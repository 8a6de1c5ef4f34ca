//! Publishes messages. Every publish is mandatory, persistent and confirmed, and any number of
//! confirms can be outstanding.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesOrdered};
use lapin::{
    Channel,
    options::{BasicPublishOptions, ConfirmSelectOptions},
};
use tokio::sync::{Mutex, Semaphore};

use super::{
    Broker, BrokerError, PublishError,
    connect::{LazySession, Session},
    wire,
};
use crate::model::{Message, text};

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(30);
/// This many bytes of the header frame are left free for `x-death`, which the broker adds without
/// checking the frame's size.
const HEADER_RESERVE: usize = 4096;
/// A larger body gets a dedicated channel. It may be over the broker's limit, and the broker would
/// then close the channel.
const MAX_SHARED_CHANNEL_BODY: usize = 1 << 20;
const MAX_DEDICATED_CHANNELS: usize = 8;
/// A shared channel is kept for at least this long. A full queue rejects every message, and must
/// not cost a new channel for each.
const MIN_CHANNEL_LIFETIME: Duration = Duration::from_secs(1);

/// A channel in confirm mode that carries the publishes to one exchange.
struct SharedChannel {
    session: Arc<Session>,
    channel: Channel,
    opened_at: Instant,
}

impl SharedChannel {
    fn is_usable(&self) -> bool {
        self.channel.status().connected() && !self.session.is_out_of_channels()
    }
}

/// The connection that publishes, and its channels.
pub struct Publisher {
    pub session: LazySession,
    /// Each exchange has a channel, so that a missing or forbidden exchange disturbs no other.
    shared_channels: Mutex<HashMap<String, SharedChannel>>,
    dedicated_permits: Semaphore,
    /// Each publish carries a unique number in a header, by which it is recognised if the broker
    /// returns it.
    next_stamp: AtomicI64,
}

/// The broker's answers to messages that were sent together.
#[derive(Default)]
pub struct Confirms {
    /// How many were confirmed before the first that was not.
    pub in_a_row: usize,
    /// Whether the queue turned any of them away.
    pub has_refusal: bool,
}

impl Broker {
    /// Succeeds once a queue has taken responsibility for the message. While the broker blocks
    /// publishers, this waits.
    pub async fn publish(&self, message: &Message) -> Result<(), PublishError> {
        let publisher = &self.publisher;
        if message.body.len() <= MAX_SHARED_CHANNEL_BODY {
            let (session, channel) = publisher.shared_channel(&message.exchange).await?;
            match publisher.send(&session, &channel, message).await {
                // A refusal closes the channel, which fails every publish on it. Only another try
                // on a dedicated channel tells whether the refusal was for this message.
                Err(_) if session.is_open() && !channel.status().connected() => {}
                Err(
                    error
                    @ (PublishError::Rejected | PublishError::Broker(BrokerError::Timeout(_))),
                ) => {
                    publisher.retire_channel(&message.exchange).await;
                    return Err(error);
                }
                outcome => return outcome,
            }
        }
        Box::pin(publisher.send_on_dedicated_channel(message)).await
    }

    /// Sends messages to one exchange in their order, without waiting for each confirm.
    /// Some messages after the first unconfirmed one may have arrived too.
    ///
    /// It stops before a message that needs a channel of its own or has too many headers, and does
    /// not say why a message failed. [`Self::publish`] does both.
    pub async fn publish_in_order(&self, messages: &[&Message]) -> Confirms {
        let publisher = &self.publisher;
        let Some(first) = messages.first() else {
            return Confirms::default();
        };
        let Ok((session, channel)) = publisher.shared_channel(&first.exchange).await else {
            return Confirms::default();
        };
        let can_be_sent = |message: &Message| {
            message.body.len() <= MAX_SHARED_CHANNEL_BODY
                && wire::header_frame_size(message) <= room_for_headers(&session)
                && wire::properties(message, 0).is_ok()
        };
        // A send queues its frames when it is first polled, and this set first polls in order.
        let sends: FuturesOrdered<_> = messages
            .iter()
            .take_while(|message| can_be_sent(message))
            .map(|message| publisher.send(&session, &channel, message))
            .collect();
        let confirms: Vec<_> = sends.collect().await;
        let is_refusal = |confirm: &Result<_, _>| matches!(confirm, Err(PublishError::Rejected));
        Confirms {
            in_a_row: confirms
                .iter()
                .take_while(|confirm| confirm.is_ok())
                .count(),
            has_refusal: confirms.iter().any(is_refusal),
        }
    }
}

impl Publisher {
    pub fn new(session: LazySession) -> Self {
        Self {
            session,
            shared_channels: Mutex::default(),
            dedicated_permits: Semaphore::new(MAX_DEDICATED_CHANNELS),
            next_stamp: AtomicI64::new(1),
        }
    }

    async fn shared_channel(&self, exchange: &str) -> Result<(Arc<Session>, Channel), BrokerError> {
        let mut channels = self.shared_channels.lock().await;
        if let Some(shared) = channels.get(exchange)
            && shared.is_usable()
        {
            return Ok((shared.session.clone(), shared.channel.clone()));
        }
        channels.retain(|_, shared| shared.is_usable());
        let (session, channel) = Box::pin(self.open_channel()).await?;
        let shared = SharedChannel {
            session: session.clone(),
            channel: channel.clone(),
            opened_at: Instant::now(),
        };
        channels.insert(exchange.to_owned(), shared);
        Ok((session, channel))
    }

    /// Stops using the exchange's shared channel, which closes once its publishes have ended.
    ///
    /// On RabbitMQ 3.10, a quorum queue refuses a channel for ever if that channel first published
    /// to it during an election.
    async fn retire_channel(&self, exchange: &str) {
        let mut channels = self.shared_channels.lock().await;
        channels.retain(|name, shared| {
            name != exchange || shared.opened_at.elapsed() < MIN_CHANNEL_LIFETIME
        });
    }

    async fn open_channel(&self) -> Result<(Arc<Session>, Channel), BrokerError> {
        let session = self.session.reserve_channel().await?;
        let channel =
            with_timeout_unless_blocked(&session, session.connection.create_channel()).await??;
        with_timeout_unless_blocked(
            &session,
            channel.confirm_select(ConfirmSelectOptions::default()),
        )
        .await??;
        Ok((session, channel))
    }

    async fn send_on_dedicated_channel(&self, message: &Message) -> Result<(), PublishError> {
        let _permit = self.dedicated_permits.acquire().await;
        let (session, channel) = self.open_channel().await?;
        self.send(&session, &channel, message).await
    }

    /// Publishes on `channel`, and waits for the broker's confirm.
    async fn send(
        &self,
        session: &Session,
        channel: &Channel,
        message: &Message,
    ) -> Result<(), PublishError> {
        let size = wire::header_frame_size(message);
        let room = room_for_headers(session);
        if size > room {
            return Err(PublishError::TooLarge(format!(
                "its headers take {}, and a frame has room for {}",
                text::size(size),
                text::size(room)
            )));
        }
        let stamp = self.next_stamp.fetch_add(1, Relaxed);
        let exchange = wire::short_string(&message.exchange)?;
        let routing_key = wire::short_string(&message.routing_key)?;
        let properties = wire::properties(message, stamp)?;
        let options = BasicPublishOptions {
            mandatory: true,
            immediate: false,
        };
        let confirmed = async {
            channel
                .basic_publish(exchange, routing_key, options, &message.body, properties)
                .await?
                .await
        };
        let confirmation = with_timeout_unless_blocked(session, confirmed).await;
        let was_returned = session.returned_stamps.lock().remove(&stamp);
        let confirmation = confirmation??;
        if was_returned {
            Err(PublishError::Unroutable)
        } else if confirmation.is_ack() {
            Ok(())
        } else {
            Err(PublishError::Rejected)
        }
    }
}

fn room_for_headers(session: &Session) -> usize {
    let frame_max = session.connection.configuration().frame_max() as usize;
    frame_max - HEADER_RESERVE.min(frame_max / 4)
}

/// Waits for `work`, and gives up on a silent broker. It keeps waiting for a broker that has said
/// that it is blocking publishers, because publishing again would only queue a duplicate behind the
/// first message.
async fn with_timeout_unless_blocked<T>(
    session: &Session,
    work: impl Future<Output = T>,
) -> Result<T, BrokerError> {
    let mut work = std::pin::pin!(work);
    let mut was_blocked = false;
    loop {
        if let Ok(done) = tokio::time::timeout(CONFIRM_TIMEOUT, &mut work).await {
            return Ok(done);
        }
        let is_blocked = session.connection.status().blocked();
        if !was_blocked && !is_blocked {
            return Err(BrokerError::Timeout(CONFIRM_TIMEOUT));
        }
        was_blocked = is_blocked;
    }
}
