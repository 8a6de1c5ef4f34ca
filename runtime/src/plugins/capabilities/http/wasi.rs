//! `wasi:http`, which makes JavaScript's `fetch` work. Bodies are read whole, and not streamed.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
};

use super::{BodyBuffer, Request, Response, Session, parse_url};
use crate::plugins::{
    capabilities::wasi::Wasi,
    host_call::invalid,
    sandbox::{
        State,
        wit::{ErrorKind, HostError},
    },
};

// A guest can keep thousands of handles. These limits bound the host's memory behind each handle.
const MAX_FIELDS_BYTES: usize = 32 << 10;
const MAX_CHUNK_BYTES: usize = 16 << 10;

type Finished = Box<dyn Future<Output = Result<(), Error>> + Send>;

/// The state that wasmtime's `wasi:http` implementation needs.
pub struct WasiHttp {
    context: WasiHttpCtx,
    hooks: Hooks,
}

/// Sends wasmtime's outgoing requests through the run's session.
struct Hooks(Arc<Session>);

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        let hooks = Hooks(self.capabilities.http.session(&self.run));
        let mut context = WasiHttpCtx::new();
        context.set_field_size_limit(MAX_FIELDS_BYTES);
        let wasi = Wasi::of(self);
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
        MAX_CHUNK_BYTES
    }

    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Finished,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Finished), Error>> + Send> {
        let session = self.0.clone();
        Box::new(async move {
            match send(&session, request, options.unwrap_or_default()).await {
                Ok(response) => {
                    let response =
                        response.map(|body| Full::new(body).map_err(Error::from).boxed_unsync());
                    Ok((response, Box::new(async { Ok(()) }) as Finished))
                }
                Err(error) => {
                    let code = error_code(&error);
                    // A request that the end of the run cut off did not cause the run's failure.
                    if !session.closed.is_cancelled() {
                        *session.unreported_error.lock() = Some(error);
                    }
                    Err(code)
                }
            }
        })
    }
}

async fn send(
    session: &Arc<Session>,
    request: http::Request<WasiBody>,
    options: RequestOptions,
) -> Result<Response, HostError> {
    let (head, mut frames) = request.into_parts();
    let mut body = BodyBuffer::default();
    while let Some(frame) = frames.frame().await {
        let frame =
            frame.map_err(|error| invalid(format!("the request's body is wrong: {error}")))?;
        if let Some(data) = frame.data_ref() {
            session.append(&mut body, data)?;
        }
    }
    let request = Request {
        method: head.method,
        url: parse_url(&head.uri.to_string())?,
        headers: head.headers,
        body: Bytes::from_owner(body),
        timeout: options.first_byte_timeout,
    };
    session.send(request).await
}

fn error_code(error: &HostError) -> Error {
    match error.kind {
        ErrorKind::Denied => Error::HttpRequestDenied,
        ErrorKind::Unavailable => Error::DestinationUnavailable,
        ErrorKind::TimedOut => Error::HttpResponseTimeout,
        _ => Error::InternalError(Some(error.message.clone())),
    }
}
