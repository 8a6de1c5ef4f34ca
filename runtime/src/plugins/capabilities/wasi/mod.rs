//! WASI 0.2 with clocks and randomness: no environment, folders or sockets.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use tokio::io::AsyncWrite;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{
    WasiCtx, WasiCtxView, WasiView, async_trait,
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamResult},
};

use super::{
    context::{Log, Stream},
    http::WasiHttp,
};
use crate::plugins::sandbox::State;

const HANDLES: usize = 4096;
const RANDOM_BYTES: u64 = 1 << 20;
const WRITE_BYTES: usize = 64 << 10;

pub struct Wasi {
    context: WasiCtx,
    pub(super) handles: ResourceTable,
    pub(super) http: Option<WasiHttp>,
}

impl Wasi {
    /// Returns the instance's WASI state, and builds it at the first call.
    pub(super) fn of(state: &mut State) -> &mut Self {
        let log = &state.log;
        state.wasi.get_or_insert_with(|| Box::new(Self::new(log)))
    }

    fn new(log: &Log) -> Self {
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(HANDLES);
        let context = WasiCtx::builder()
            .stdout(ToLog(log.clone(), Stream::Out))
            .stderr(ToLog(log.clone(), Stream::Err))
            .max_random_size(RANDOM_BYTES)
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .build();
        Self {
            context,
            handles,
            http: None,
        }
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let wasi = Wasi::of(self);
        WasiCtxView {
            ctx: &mut wasi.context,
            table: &mut wasi.handles,
        }
    }
}

#[derive(Clone)]
struct ToLog(Log, Stream);

impl IsTerminal for ToLog {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for ToLog {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

impl OutputStream for ToLog {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.0.write_bytes(self.1, &bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(WRITE_BYTES)
    }
}

#[async_trait]
impl Pollable for ToLog {
    async fn ready(&mut self) {}
}

impl AsyncWrite for ToLog {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.write_bytes(self.1, bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
