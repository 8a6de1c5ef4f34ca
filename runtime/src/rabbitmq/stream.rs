//! The socket as lapin sees it: filtered by [`super::frames`], and paused while the [`Inbox`] is full.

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
    frames::{Filter, Frame},
    inbox::Inbox,
};

const READ_SIZE: usize = 128 * 1024;

type Socket = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

pub struct Filtered {
    socket: Socket,
    filter: Filter,
    inbox: Arc<Inbox>,
    /// Fires when the connection's owner is dropped. lapin would wait on a dead peer to say goodbye.
    cut: futures_util::future::Fuse<oneshot::Receiver<()>>,
    scratch: Vec<u8>,
    input: BytesMut,
    output: Vec<u8>,
    handed_over: usize,
}

impl Filtered {
    pub fn new(
        socket: Socket,
        filter: Filter,
        inbox: Arc<Inbox>,
        cut: oneshot::Receiver<()>,
    ) -> Self {
        Self {
            socket,
            filter,
            inbox,
            cut: cut.fuse(),
            scratch: vec![0; READ_SIZE],
            input: BytesMut::new(),
            output: Vec::new(),
            handed_over: 0,
        }
    }

    /// Moves whole frames from the input to the output. Pending if the inbox is full.
    fn poll_filter(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(frame) = Frame::first(&self.input)? {
            if self
                .filter
                .announced(&frame)
                .is_some_and(|bytes| !self.inbox.put(bytes, cx.waker()))
            {
                return Poll::Pending;
            }
            self.filter
                .pass(&frame, self.inbox.is_abandoned(), &mut self.output)?;
            let length = frame.whole.len();
            self.input.advance(length);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Filtered {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if this.cut.poll_unpin(cx).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        while this.handed_over == this.output.len() {
            this.output.clear();
            this.handed_over = 0;
            let filtered = this.poll_filter(cx)?;
            if this.output.is_empty() {
                ready!(filtered);
                match ready!(Pin::new(&mut this.socket).poll_read(cx, &mut this.scratch))? {
                    0 => return Poll::Ready(Ok(0)),
                    read => this.input.extend_from_slice(&this.scratch[..read]),
                }
            }
        }
        let copied = io::Read::read(&mut &this.output[this.handed_over..], buffer)?;
        this.handed_over += copied;
        Poll::Ready(Ok(copied))
    }
}

impl AsyncWrite for Filtered {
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

/// Tells lapin that its stream is a [`Filtered`], and lends it tokio's timers. It opens nothing.
#[derive(Clone, Debug)]
pub struct FilteredReactor(pub Tokio);

impl Reactor for FilteredReactor {
    type TcpStream = Filtered;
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
    ) -> impl Future<Output = io::Result<Filtered>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
