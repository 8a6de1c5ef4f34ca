//! The socket as lapin sees it. A subscription's deliveries are taken out and put in the [`Inbox`],
//! and [`super::frames`] filters the other frames. Reading pauses while the inbox is full.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use async_rs::{Tokio, traits::Reactor, util::DummyIO};
use bytes::{Buf, BytesMut};
use futures_util::{AsyncRead, AsyncWrite, FutureExt, Stream};
use lapin::AsyncTcpStream;
use tokio::{sync::oneshot, time::Sleep};

use super::{
    assembler::{Assembler, RawDelivery},
    frames::{Filter, Frame, HEARTBEAT_FRAME},
    inbox::Inbox,
};

const READ_SIZE: usize = 128 * 1024;

type Socket = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

/// A socket whose incoming frames go through a [`Filter`]. Writes go to the socket unchanged.
pub struct FilteredStream {
    socket: Socket,
    filter: Filter,
    assembler: Assembler,
    /// Deliveries go to the inbox in batches, so that their consumer is woken once a batch.
    assembled: Vec<RawDelivery>,
    inbox: Arc<Inbox>,
    /// Fires when the connection's owner is dropped, and makes the next read fail. Otherwise lapin
    /// would wait for a dead peer to confirm the close.
    disconnect: futures_util::future::Fuse<oneshot::Receiver<()>>,
    read_buffer: Vec<u8>,
    /// The bytes that have been read from the socket, and not yet filtered.
    input: BytesMut,
    /// The filtered bytes. lapin has read those before `output_position`.
    output: Vec<u8>,
    output_position: usize,
}

impl FilteredStream {
    pub fn new(
        socket: Socket,
        filter: Filter,
        inbox: Arc<Inbox>,
        disconnect: oneshot::Receiver<()>,
    ) -> Self {
        Self {
            socket,
            filter,
            assembler: Assembler::default(),
            assembled: Vec::new(),
            inbox,
            disconnect: disconnect.fuse(),
            read_buffer: vec![0; READ_SIZE],
            input: BytesMut::new(),
            output: Vec::new(),
            output_position: 0,
        }
    }

    /// Takes whole frames from the input. It is pending if the inbox is full.
    fn poll_filter(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(frame) = Frame::first(&self.input)? {
            let is_for_inbox = self.inbox.is_subscribed_to(frame.channel) && frame.is_of_delivery();
            let announced_size = if is_for_inbox {
                self.assembler.announced_size(&frame)
            } else {
                self.filter.announced_size(&frame)
            };
            if announced_size.is_some_and(|bytes| !self.inbox.try_put(bytes, cx.waker())) {
                return Poll::Pending;
            }
            let discard = self.inbox.is_abandoned();
            if is_for_inbox {
                self.assembled.extend(self.assembler.push(&frame, discard)?);
                // A broker that is sending deliveries sends no heartbeats, and lapin closes a
                // connection from which it reads nothing. So the host makes one up.
                if self.output.is_empty() {
                    self.output.extend(HEARTBEAT_FRAME);
                }
            } else {
                self.filter.process(&frame, discard, &mut self.output)?;
            }
            let length = frame.whole.len();
            self.input.advance(length);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for FilteredStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if this.disconnect.poll_unpin(cx).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        while this.output_position == this.output.len() {
            this.output.clear();
            this.output_position = 0;
            let filtered = this.poll_filter(cx)?;
            this.inbox.deliver(&mut this.assembled);
            if this.output.is_empty() {
                ready!(filtered);
                match ready!(Pin::new(&mut this.socket).poll_read(cx, &mut this.read_buffer))? {
                    0 => return Poll::Ready(Ok(0)),
                    read => this.input.extend_from_slice(&this.read_buffer[..read]),
                }
            }
        }
        let copied = io::Read::read(&mut &this.output[this.output_position..], buffer)?;
        this.output_position += copied;
        Poll::Ready(Ok(copied))
    }
}

impl AsyncWrite for FilteredStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(cx)
    }
}

/// A reactor that tells lapin that its stream is a [`FilteredStream`], and gives lapin tokio's
/// timers. It cannot open a socket.
#[derive(Clone, Debug)]
pub struct FilteredReactor(pub Tokio);

impl Reactor for FilteredReactor {
    type TcpStream = FilteredStream;
    type Sleep = Sleep;

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<DummyIO, _>(io::ErrorKind::Unsupported.into())
    }

    fn sleep(&self, duration: Duration) -> Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, duration: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(duration)
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<FilteredStream>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
