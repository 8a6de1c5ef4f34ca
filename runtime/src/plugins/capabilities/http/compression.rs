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
    plugins::sandbox::wit::{ErrorKind, HostError},
};

const CHUNK_BYTES: usize = 64 << 10;
/// RFC 9659 limits zstd's window in HTTP to 8 MiB, and that bounds the decoder's memory.
const MAX_ZSTD_WINDOW_LOG: u32 = 23;

/// Returns the `Accept-Encoding` that the host adds to a request, if it adds one.
pub fn accepted_encodings(request: &Request) -> Option<HeaderValue> {
    // A range or a length would otherwise describe compressed bytes, which the plugin never sees.
    let is_about_bytes =
        request.method == Method::HEAD || request.headers.contains_key(header::RANGE);
    let is_left_to_host = !request.headers.contains_key(header::ACCEPT_ENCODING);
    (is_left_to_host && !is_about_bytes).then(|| HeaderValue::from_static("gzip, deflate, zstd"))
}

/// Decompresses a response, unless the plugin has set `Accept-Encoding` and so expects to do that.
/// A response in an encoding that the host does not know keeps its body and its headers.
pub async fn decompress(
    request: &Request,
    mut response: Response,
    session: &Session,
) -> Result<Response, HostError> {
    let Some(encoding) = response.headers().get(header::CONTENT_ENCODING) else {
        return Ok(response);
    };
    if request.headers.contains_key(header::ACCEPT_ENCODING)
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
    let Some(mut decoder) = decoder(&encoding, response.body()).map_err(damaged)? else {
        return Ok(response);
    };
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
    drop(decoder);
    let headers = response.headers_mut();
    headers.remove(header::CONTENT_ENCODING);
    headers.insert(header::CONTENT_LENGTH, body.as_ref().len().into());
    Ok(response.map(|_| Bytes::from_owner(body)))
}

fn decoder<'a>(encoding: &str, bytes: &'a [u8]) -> io::Result<Option<Box<dyn Read + Send + 'a>>> {
    Ok(match encoding {
        "gzip" | "x-gzip" | "deflate" => Some(body::inflater(bytes)),
        "zstd" => {
            let mut decoder = zstd::Decoder::with_buffer(bytes)?;
            decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
            Some(Box::new(decoder))
        }
        _ => None,
    })
}
