//! Replies that a test case gives in place of the network.

use parking_lot::Mutex;
use url::Url;

use super::{Request, Response};
use crate::plugins::sandbox::wit::{ErrorKind, HostError};

/// The replies that no request has taken yet. Each reply answers one request.
#[derive(Default)]
pub struct Replies(Mutex<Vec<Reply>>);

/// A prepared answer, and the requests that it fits.
pub struct Reply {
    /// `None` fits any method.
    pub method: Option<String>,
    /// With `*` at its end, this fits any URL that starts with the rest.
    pub url: String,
    pub answer: ReplyAnswer,
}

pub enum ReplyAnswer {
    Response(Response),
    /// The request was not sent.
    Unavailable,
    /// The request was sent, and no response came.
    TimedOut,
}

impl Replies {
    pub fn new(replies: Vec<Reply>) -> Self {
        Self(Mutex::new(replies))
    }

    pub fn take_unused(&self) -> Vec<Reply> {
        std::mem::take(&mut self.0.lock())
    }

    pub(super) fn has_reply_for(&self, request: &Request) -> bool {
        self.0.lock().iter().any(|reply| reply.fits(request))
    }

    /// Uses up the first reply that fits the request, if there is one.
    pub(super) fn answer(&self, request: &Request) -> Option<Result<Response, HostError>> {
        let mut replies = self.0.lock();
        let index = replies.iter().position(|reply| reply.fits(request))?;
        Some(match replies.remove(index).answer {
            ReplyAnswer::Response(response) => Ok(response),
            ReplyAnswer::Unavailable => {
                Err(request.error(ErrorKind::Unavailable, "cannot connect"))
            }
            ReplyAnswer::TimedOut => Err(request.error(ErrorKind::TimedOut, "no answer came")),
        })
    }
}

impl Reply {
    fn fits(&self, request: &Request) -> bool {
        let method = self.method.as_deref();
        if method.is_some_and(|method| !method.eq_ignore_ascii_case(request.method.as_str())) {
            return false;
        }
        match self.url.strip_suffix('*') {
            Some(prefix) => request.url.as_str().starts_with(prefix),
            None => Url::parse(&self.url).is_ok_and(|url| url == request.url),
        }
    }
}
