//! Publishing: mandatory, persistent and confirmed, with any number of confirms outstanding.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use lapin::{
    Channel,
    options::{BasicPublishOptions, ConfirmSelectOptions},
};
use tokio::sync::{Mutex, Semaphore};

use super::{
    Broker, BrokerError, PublishError,
    connect::{Link, Session},
    wire,
};
use crate::model::{Message, text};

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(30);
/// Left in the header frame for the `x-death` that the broker adds without checking.
const HEADROOM: usize = 4096;
/// A larger body may be over the broker's limit, which closes the channel.
const SHARES_A_CHANNEL: usize = 1 << 20;
const CHANNELS_ALONE: usize = 8;
/// A full queue refuses everything, and must not cost a new channel for each message.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);

type Opened = (Arc<Session>, Channel, Instant);

pub struct Publisher {
    pub link: Link,
    /// One for each exchange, so that a missing or forbidden one disturbs no other.
    channels: Mutex<HashMap<String, Opened>>,
    alone: Semaphore,
    stamps: AtomicI64,
}

impl Broker {
    /// Succeeds once a queue has taken responsibility for the message. While the broker blocks
    /// publishers, this waits.
    pub async fn publish(&self, message: &Message) -> Result<(), PublishError> {
        let publisher = &self.publisher;
        if message.body.len() <= SHARES_A_CHANNEL {
            let (session, channel) = publisher.shared_channel(&message.exchange).await?;
            match publisher.send(&session, &channel, message).await {
                // A refusal closes the channel under every publish on it. Only trying alone tells whose it was.
                Err(_) if session.is_open() && !channel.status().connected() => {}
                Err(
                    error @ (PublishError::Rejected | PublishError::Broker(BrokerError::Silent(_))),
                ) => {
                    publisher.retire(&message.exchange).await;
                    return Err(error);
                }
                outcome => return outcome,
            }
        }
        Box::pin(publisher.send_alone(message)).await
    }
}

impl Publisher {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            channels: Mutex::default(),
            alone: Semaphore::new(CHANNELS_ALONE),
            stamps: AtomicI64::new(1),
        }
    }

    async fn shared_channel(&self, exchange: &str) -> Result<(Arc<Session>, Channel), BrokerError> {
        let mut channels = self.channels.lock().await;
        let is_usable =
            |(session, channel, _): &Opened| channel.status().connected() && !session.is_spent();
        if let Some((session, channel, _)) =
            channels.get(exchange).filter(|opened| is_usable(opened))
        {
            return Ok((session.clone(), channel.clone()));
        }
        channels.retain(|_, opened| is_usable(opened));
        let (session, channel) = Box::pin(self.open_channel()).await?;
        channels.insert(
            exchange.to_owned(),
            (session.clone(), channel.clone(), Instant::now()),
        );
        Ok((session, channel))
    }

    /// On RabbitMQ 3.10 a channel that first meets a quorum queue during an election is refused by it for ever.
    /// The channel closes once the publishes that are on it have ended.
    async fn retire(&self, exchange: &str) {
        self.channels
            .lock()
            .await
            .retain(|name, (.., opened)| name != exchange || opened.elapsed() < SHORTEST_LIFE);
    }

    async fn open_channel(&self) -> Result<(Arc<Session>, Channel), BrokerError> {
        let session = self.link.reserve_channel().await?;
        let channel = unless_stalled(&session, session.connection.create_channel()).await??;
        unless_stalled(
            &session,
            channel.confirm_select(ConfirmSelectOptions::default()),
        )
        .await??;
        Ok((session, channel))
    }

    async fn send_alone(&self, message: &Message) -> Result<(), PublishError> {
        let _turn = self.alone.acquire().await;
        let (session, channel) = self.open_channel().await?;
        self.send(&session, &channel, message).await
    }

    async fn send(
        &self,
        session: &Session,
        channel: &Channel,
        message: &Message,
    ) -> Result<(), PublishError> {
        let frame_max = session.connection.configuration().frame_max() as usize;
        let (size, room) = (
            wire::header_frame_size(message),
            frame_max - HEADROOM.min(frame_max / 4),
        );
        if size > room {
            return Err(PublishError::TooLarge(format!(
                "its headers take {}, and a frame has room for {}",
                text::size(size),
                text::size(room)
            )));
        }
        let stamp = self.stamps.fetch_add(1, Relaxed);
        let (exchange, routing_key) = (
            wire::short(&message.exchange)?,
            wire::short(&message.routing_key)?,
        );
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
        let confirmation = unless_stalled(session, confirmed).await;
        let was_returned = session.returns.lock().remove(&stamp);
        match confirmation?? {
            _ if was_returned => Err(PublishError::Unroutable),
            confirmation if confirmation.is_ack() => Ok(()),
            _ => Err(PublishError::Rejected),
        }
    }
}

/// Gives up on a silent broker, but not on one that has said that it is blocking publishers:
/// publishing again would only queue a duplicate behind the first.
async fn unless_stalled<T>(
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
        if !std::mem::replace(&mut was_blocked, is_blocked) && !is_blocked {
            return Err(BrokerError::Silent(CONFIRM_TIMEOUT));
        }
    }
}
