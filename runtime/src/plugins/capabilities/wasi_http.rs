//! `wasi:http`, so that `fetch` works. Requests and responses pass whole through the same gate as `http`.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
};

use super::{
    http::{Gate, Held, Request, Response},
    invalid,
    wasi::Wasi,
};
use crate::plugins::sandbox::{
    state::State,
    wit::{ErrorKind, HostError},
};

/// A guest can keep thousands of handles, each with so much in the host's memory.
const FIELDS_BYTES: usize = 32 << 10;
const CHUNK_BYTES: usize = 16 << 10;

type Finished = Box<dyn Future<Output = Result<(), Error>> + Send>;

pub struct WasiHttp {
    context: WasiHttpCtx,
    hooks: Hooks,
}

struct Hooks(Arc<Gate>);

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        let hooks = Hooks(self.gate().clone());
        let wasi = self
            .wasi
            .get_or_insert_with(|| Box::new(Wasi::new(&self.log)));
        let mut context = WasiHttpCtx::new();
        context.set_field_size_limit(FIELDS_BYTES);
        let http = wasi.http.insert(WasiHttp { context, hooks });
        WasiHttpCtxView {
            ctx: &mut http.context,
            hooks: &mut http.hooks,
            table: &mut wasi.handles,
        }
    }
}

impl WasiHttpHooks for Hooks {
    fn set_host_header(&mut self) -> bool {
        false
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        CHUNK_BYTES
    }

    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Finished,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Finished), Error>> + Send> {
        let gate = self.0.clone();
        Box::new(async move {
            let response = send(&gate, request, options.unwrap_or_default())
                .await
                .map_err(|error| {
                    let code = match error.kind {
                        ErrorKind::Denied => Error::HttpRequestDenied,
                        ErrorKind::Unavailable => Error::DestinationUnavailable,
                        ErrorKind::TimedOut => Error::HttpResponseTimeout,
                        _ => Error::InternalError(Some(error.message.clone())),
                    };
                    gate.note_untold(error);
                    code
                })?;
            let response = response.map(|body| Full::new(body).map_err(Error::from).boxed_unsync());
            Ok((response, Box::new(async { Ok(()) }) as Finished))
        })
    }
}

async fn send(
    gate: &Gate,
    request: http::Request<WasiBody>,
    options: RequestOptions,
) -> Result<Response, HostError> {
    let ((head, mut frames), mut body) = (request.into_parts(), Held::default());
    while let Some(frame) = frames.frame().await {
        let frame =
            frame.map_err(|error| invalid(format!("the request's body is wrong: {error}")))?;
        gate.hold(&mut body, frame.data_ref().map_or(&[], |data| data))?;
    }
    let request = Request {
        method: head.method,
        url: head
            .uri
            .to_string()
            .parse()
            .map_err(|error| invalid(format!("the request's URL is wrong: {error}")))?,
        headers: head.headers,
        body: Bytes::from_owner(body),
        timeout: options.first_byte_timeout,
    };
    gate.send(request).await
}
