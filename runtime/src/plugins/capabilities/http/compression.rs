//! Asking servers to compress their responses, and decompressing those within `limits.http`.

use std::io::{self, Read};

use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header};

use super::{
    Request, Response,
    session::{BodyBuffer, Session},
};
use crate::{
    model::body,
    plugins::{
        run_context::RunContext,
        sandbox::wit::{ErrorKind, HostError},
    },
};

const KNOWN_ENCODINGS: [&str; 4] = ["gzip", "x-gzip", "deflate", "zstd"];
const CHUNK_BYTES: usize = 64 << 10;
/// RFC 9659 limits zstd's window in HTTP to 8 MiB, and that bounds the decoder's memory.
const MAX_ZSTD_WINDOW_LOG: u32 = 23;

/// Returns the `Accept-Encoding` that the host adds to a request, if it adds one.
pub fn accepted_encodings(request: &Request, run: &RunContext) -> Option<HeaderValue> {
    // A range or a length would otherwise describe compressed bytes, which the plugin never sees.
    let is_about_bytes =
        request.method == Method::HEAD || request.headers.contains_key(header::RANGE);
    (is_left_to_host(request, run) && !is_about_bytes)
        .then(|| HeaderValue::from_static("gzip, deflate, zstd"))
}

/// A plugin decompresses responses itself if it sets `Accept-Encoding`. So does a plugin of
/// contract 1.0, which promised the bytes as the server sent them.
fn is_left_to_host(request: &Request, run: &RunContext) -> bool {
    !run.has_first_contract && !request.headers.contains_key(header::ACCEPT_ENCODING)
}

/// Decompresses a response, unless the plugin expects to do that.
/// A response in an encoding that the host does not know keeps its body and its headers.
pub async fn decompress(
    request: &Request,
    mut response: Response,
    run: &RunContext,
    session: &Session,
) -> Result<Response, HostError> {
    let Some(encoding) = response.headers().get(header::CONTENT_ENCODING) else {
        return Ok(response);
    };
    if !is_left_to_host(request, run)
        || response.status() == StatusCode::PARTIAL_CONTENT
        || response.body().is_empty()
    {
        return Ok(response);
    }
    let encoding = encoding.to_str().unwrap_or_default().to_ascii_lowercase();
    // The server has acted on the request, as it may have after a timeout, so that is the kind.
    let damaged = |error: io::Error| {
        let cause =
            format!("the response is marked as {encoding}, but does not decompress: {error}");
        request.error(ErrorKind::TimedOut, &cause)
    };
    if !KNOWN_ENCODINGS.contains(&encoding.as_str()) {
        return Ok(response);
    }
    // The compressed copy stops counting against `limits.http`, so a body that fits is never
    // refused for having been compressed. The lock keeps a run to one such copy at a time.
    let _only_copy = session.decompressing.lock().await;
    let compressed = std::mem::take(response.body_mut()).to_vec();
    let mut decoder = decoder(&encoding, &compressed).map_err(damaged)?;
    let mut body = BodyBuffer::default();
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        match decoder.read(&mut chunk).map_err(damaged)? {
            0 => break,
            length => session.append(&mut body, &chunk[..length])?,
        }
        // A large body must not keep other tasks off this thread.
        tokio::task::yield_now().await;
    }
    let headers = response.headers_mut();
    headers.remove(header::CONTENT_ENCODING);
    headers.insert(header::CONTENT_LENGTH, body.as_ref().len().into());
    Ok(response.map(|_| Bytes::from_owner(body)))
}

fn decoder<'a>(encoding: &str, bytes: &'a [u8]) -> io::Result<Box<dyn Read + Send + 'a>> {
    if encoding != "zstd" {
        return Ok(body::inflater(bytes));
    }
    let mut decoder = zstd::Decoder::with_buffer(bytes)?;
    decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
    Ok(Box::new(decoder))
}
