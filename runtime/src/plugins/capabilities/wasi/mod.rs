//! The part of WASI 0.2 that plugins get.
//!
//! A plugin has clocks and randomness, and its standard output and standard error go to the log. It
//! has no environment variables, folders or sockets.

mod clocks_and_random;

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use clocks_and_random::ClocksAndRandom;
pub(super) use clocks_and_random::{draw_random, wall_time, wall_time_unrecorded};
use tokio::io::AsyncWrite;
use wasmtime::component::{HasSelf, Linker, ResourceTable};
use wasmtime_wasi::{
    WasiCtx, WasiCtxView, WasiView, async_trait,
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamResult, bindings::random::random},
};

use super::{
    context::{Log, Stream},
    http::WasiHttp,
};
use crate::plugins::{run_context::RunContext, sandbox::State};

/// How many resources, such as streams, an instance may have open at once.
const MAX_HANDLES: usize = 4096;
/// How many random bytes one call may ask for.
pub(super) const MAX_RANDOM_BYTES: u32 = 1 << 20;
/// How many bytes a guest is told that it may write to an output stream at once.
const MAX_WRITE_BYTES: usize = 64 << 10;

/// Offers WASI to a component, with our own source of secure random bytes in place of wasmtime's.
pub(super) fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    linker.allow_shadowing(true);
    random::add_to_linker::<_, HasSelf<State>>(linker, |state| state)?;
    linker.allow_shadowing(false);
    Ok(())
}

/// One instance's WASI state.
pub struct Wasi {
    context: WasiCtx,
    clocks_and_random: ClocksAndRandom,
    pub(super) handles: ResourceTable,
    pub(super) http: Option<WasiHttp>,
}

impl Wasi {
    /// Returns the instance's WASI state, and builds it at the first call.
    pub(super) fn of(state: &mut State) -> &mut Self {
        let new = || Box::new(Self::new(&state.log, state.run.clone()));
        state.wasi.get_or_insert_with(new)
    }

    pub fn begin_run(&self, run: Arc<RunContext>) {
        self.clocks_and_random.begin_run(run);
    }

    fn new(log: &Log, run: Arc<RunContext>) -> Self {
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(MAX_HANDLES);
        let clocks_and_random = ClocksAndRandom::new(run);
        let mut builder = WasiCtx::builder();
        clocks_and_random.add_to(&mut builder);
        let context = builder
            .stdout(LogWriter {
                log: log.clone(),
                stream: Stream::Out,
            })
            .stderr(LogWriter {
                log: log.clone(),
                stream: Stream::Err,
            })
            .max_random_size(MAX_RANDOM_BYTES.into())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .build();
        Self {
            context,
            clocks_and_random,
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

/// A guest's standard output or standard error, which writes to the plugin's log.
#[derive(Clone)]
struct LogWriter {
    log: Log,
    stream: Stream,
}

impl IsTerminal for LogWriter {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for LogWriter {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

impl OutputStream for LogWriter {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.log.write_bytes(self.stream, &bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_WRITE_BYTES)
    }
}

#[async_trait]
impl Pollable for LogWriter {
    async fn ready(&mut self) {}
}

impl AsyncWrite for LogWriter {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.log.write_bytes(self.stream, bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
