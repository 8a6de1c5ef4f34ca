//! Watching a run for `plugin run`, `test` and `trial`, and answering its requests in place of the network.

use parking_lot::Mutex;

use super::{
    Request, Response,
    wit::{ErrorKind, HostError},
};
use crate::storage::databases::Value;

#[derive(Default)]
pub struct Observer {
    pub transcript: Mutex<Transcript>,
    /// With these, no request leaves. Each answers one, and those that are left were not asked for.
    pub replies: Option<Mutex<Vec<Reply>>>,
    /// Nothing may take effect: only GET and HEAD leave, and a swap of a key waits like any other write.
    pub is_trial: bool,
}

/// Secrets are taken out of the logs, and out of nothing else.
#[derive(Default)]
pub struct Transcript {
    /// Levels and lines.
    pub logs: Vec<(&'static str, String)>,
    /// Each with its status, or why it has none.
    pub requests: Vec<(Request, Result<u16, String>)>,
    /// The requests for which there was no reply.
    pub unanswered: Vec<String>,
    pub statements: Vec<Executed>,
    /// The keys that were written at once.
    pub swapped: Vec<(String, Vec<u8>)>,
    pub memory: usize,
}

pub struct Executed {
    pub database: String,
    pub sql: String,
    pub params: Vec<Value>,
    pub changed: Result<u64, String>,
}

pub struct Reply {
    /// `None` is any.
    pub method: Option<String>,
    /// With `*` at the end, any that starts so.
    pub url: String,
    /// An error says whether the request was sent before it failed.
    pub response: Result<Response, bool>,
}

impl Observer {
    /// `None` if the request is to leave.
    pub fn answer(&self, request: &Request) -> Option<Result<Response, HostError>> {
        if self.is_trial && ![http::Method::GET, http::Method::HEAD].contains(&request.method) {
            self.transcript
                .lock()
                .unanswered
                .push(request.method.to_string());
            return Some(Err(
                request.error(ErrorKind::Unavailable, "a trial sends only GET and HEAD")
            ));
        }
        let (mut replies, url) = (self.replies.as_ref()?.lock(), request.url.as_str());
        let fits = |reply: &Reply| {
            reply
                .method
                .as_ref()
                .is_none_or(|method| method.eq_ignore_ascii_case(request.method.as_str()))
                && match reply.url.strip_suffix('*') {
                    Some(start) => url.starts_with(start),
                    None => reply
                        .url
                        .parse()
                        .is_ok_and(|whole: url::Url| whole == request.url),
                }
        };
        Some(
            match replies
                .iter()
                .position(fits)
                .map(|index| replies.remove(index).response)
            {
                Some(Ok(response)) => Ok(response),
                Some(Err(true)) => Err(request.error(ErrorKind::TimedOut, "no answer came")),
                Some(Err(false)) => Err(request.error(ErrorKind::Unavailable, "cannot connect")),
                None => {
                    self.transcript
                        .lock()
                        .unanswered
                        .push(format!("{} {url}", request.method));
                    Err(request.error(
                        ErrorKind::Unavailable,
                        "no request leaves in this rehearsal",
                    ))
                }
            },
        )
    }
}
