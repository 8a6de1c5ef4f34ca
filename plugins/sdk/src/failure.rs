//! [`Failure`], which a handler returns to fail its task, and the conversions that `?` uses.

use std::{error::Error, fmt, io, iter, num, str, string, time::Duration};

use crate::{
    ErrorKind, HostError,
    bindings::wharfage::plugin::types,
    task::{find_field, to_millis},
};

/// The result of a handler, or of a step in one. An `Err` that the handler returns fails the task.
pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// The names of the built-in failure categories.
///
/// A failure's category decides whether the host retries the message or dead-letters it. The
/// comments here give the defaults. The host's configuration can define more categories.
pub mod category {
    /// The problem is likely to go away by itself. The task is retried.
    pub const TRANSIENT: &str = "transient";
    /// The message itself is wrong. It is dead-lettered at once.
    pub const VALIDATION: &str = "validation";
    /// The work went wrong, and would go wrong again. The message is dead-lettered at once.
    pub const PROCESSING: &str = "processing";
    /// One of the platform's own services, such as a database, is down. The task is retried, and
    /// the failure's severity is critical.
    pub const INFRASTRUCTURE: &str = "infrastructure";
    /// A partner's API failed. The task is retried after a longer wait, one retry tier later.
    pub const PARTNER_API: &str = "partner_api";
}

/// The reason that a task failed, with hints that tell the host what to do next.
///
/// Make a failure with the constructor for its [`category`], and add to it with the `with_`
/// methods:
///
/// ```
/// # use wharfage_sdk::Failure;
/// let failure = Failure::validation("the quantity is negative")
///     .with_code("negative_quantity")
///     .with_detail("quantity", -3);
/// assert_eq!(failure.detail("quantity"), Some("-3"));
/// ```
///
/// The `?` operator also converts any error into a failure. It looks through the error and its
/// chain of sources, and takes the category from the first one that is in this table:
///
/// | Error | Category |
/// | --- | --- |
/// | JSON, a number, a boolean or UTF-8 that does not parse | `validation` |
/// | A conversion between integer types that is out of range | `processing` |
/// | A [`HostError`] of the kind `Invalid` | `validation` |
/// | A [`HostError`] of the kind `NotFound`, `Unavailable` or `TimedOut` | `transient` |
/// | A [`HostError`] of the kind `Denied`, `Conflict` or `OverLimit` | `processing` |
/// | A [`HostError`] of the kind `Other` | `infrastructure` |
/// | A [`sql::Error`](crate::sql::Error) | See that type. |
///
/// Any other error gives a failure with no category. The host then chooses a category by matching
/// the reason against its patterns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failure {
    /// An explanation for people to read. It becomes the dead letter's `x-error-reason` header.
    pub reason: String,
    /// A name from [`category`], or a category that the host's configuration defines. If this is
    /// `None`, the host chooses the category.
    pub category: Option<String>,
    /// A short, stable name for this kind of failure. The host groups failures by their code.
    pub code: Option<String>,
    /// The shortest time that the host must wait, if it retries the task.
    pub retry_after: Option<Duration>,
    /// Named facts for classifiers and operators, such as an HTTP status.
    pub details: Vec<(String, String)>,
}

impl Failure {
    /// Makes a failure with no category. The host chooses a category for it.
    pub fn new(reason: impl fmt::Display) -> Self {
        Self {
            reason: reason.to_string(),
            ..Self::default()
        }
    }

    /// Makes a failure in the category [`category::TRANSIENT`].
    pub fn transient(reason: impl fmt::Display) -> Self {
        Self::new(reason).with_category(category::TRANSIENT)
    }

    /// Makes a failure in the category [`category::VALIDATION`].
    pub fn validation(reason: impl fmt::Display) -> Self {
        Self::new(reason).with_category(category::VALIDATION)
    }

    /// Makes a failure in the category [`category::PROCESSING`].
    pub fn processing(reason: impl fmt::Display) -> Self {
        Self::new(reason).with_category(category::PROCESSING)
    }

    /// Makes a failure in the category [`category::INFRASTRUCTURE`].
    pub fn infrastructure(reason: impl fmt::Display) -> Self {
        Self::new(reason).with_category(category::INFRASTRUCTURE)
    }

    /// Makes a failure in the category [`category::PARTNER_API`].
    pub fn partner_api(reason: impl fmt::Display) -> Self {
        Self::new(reason).with_category(category::PARTNER_API)
    }

    /// Sets the category, which decides whether the task is retried.
    pub fn with_category(self, category: impl Into<String>) -> Self {
        Self {
            category: Some(category.into()),
            ..self
        }
    }

    /// Sets the code, which is a short, stable name for this kind of failure.
    pub fn with_code(self, code: impl Into<String>) -> Self {
        Self {
            code: Some(code.into()),
            ..self
        }
    }

    /// Sets the shortest time that the host must wait, if it retries the task.
    pub fn with_retry_after(self, time: Duration) -> Self {
        Self {
            retry_after: Some(time),
            ..self
        }
    }

    /// Adds a named fact for classifiers and operators, such as an HTTP status.
    pub fn with_detail(mut self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        self.details.push((name.into(), value.to_string()));
        self
    }

    /// Returns the value of the first detail that has this name.
    pub fn detail(&self, name: &str) -> Option<&str> {
        find_field(&self.details, name)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl<E: Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        let mut failure = Self::default();
        let outermost: &(dyn Error + 'static) = &error;
        for cause in iter::successors(Some(outermost), |&error| cause_of(error)) {
            // An `io::Error` prints as the error that it wraps, which comes next in the chain.
            if wrapped_by_io_error(cause).is_some() {
                continue;
            }
            let host_error = cause.downcast_ref::<HostError>();
            // The generated `Display` of a host error is a debug dump, so use its message.
            let text = match host_error {
                Some(host_error) => host_error.message.clone(),
                None => cause.to_string(),
            };
            if failure.reason.is_empty() {
                failure.reason = text;
            } else if !failure.reason.contains(&text) {
                failure.reason = format!("{}: {text}", failure.reason);
            }
            if failure.category.is_none() {
                failure.category = category_of(cause).map(str::to_owned);
            }
            if failure.code.is_none() {
                failure.code = host_error.map(code_of);
            }
        }
        failure
    }
}

/// Returns the next error in the chain of causes. `Error::source` is not enough, because for an
/// `io::Error` it skips the wrapped error.
fn cause_of<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match wrapped_by_io_error(error) {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    }
}

/// Returns the inner error, if `error` is an `io::Error` that wraps another error.
fn wrapped_by_io_error<'a>(
    error: &'a (dyn Error + 'static),
) -> Option<&'a (dyn Error + Send + Sync + 'static)> {
    error.downcast_ref::<io::Error>()?.get_ref()
}

/// Implements the table in the documentation of [`Failure`], for one error in the chain.
fn category_of(error: &(dyn Error + 'static)) -> Option<&'static str> {
    if let Some(error) = error.downcast_ref::<crate::sql::Error>() {
        return Some(error.category());
    }
    if let Some(error) = error.downcast_ref::<HostError>() {
        return Some(match error.kind {
            ErrorKind::Invalid => category::VALIDATION,
            ErrorKind::NotFound | ErrorKind::Unavailable | ErrorKind::TimedOut => {
                category::TRANSIENT
            }
            ErrorKind::Denied | ErrorKind::Conflict | ErrorKind::OverLimit => category::PROCESSING,
            ErrorKind::Other => category::INFRASTRUCTURE,
        });
    }
    if is_parse_error(error) {
        Some(category::VALIDATION)
    } else if error.is::<num::TryFromIntError>() {
        Some(category::PROCESSING)
    } else {
        None
    }
}

fn is_parse_error(error: &(dyn Error + 'static)) -> bool {
    if let Some(error) = error.downcast_ref::<serde_json::Error>() {
        return !error.is_io();
    }
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return error.kind() == io::ErrorKind::InvalidData;
    }
    error.is::<num::ParseIntError>()
        || error.is::<num::ParseFloatError>()
        || error.is::<str::ParseBoolError>()
        || error.is::<str::Utf8Error>()
        || error.is::<string::FromUtf8Error>()
}

/// Returns the remote system's own code, such as a SQLSTATE, or else the name of the error's kind.
fn code_of(error: &HostError) -> String {
    let kind = match error.kind {
        ErrorKind::Denied => "denied",
        ErrorKind::NotFound => "not_found",
        ErrorKind::Invalid => "invalid",
        ErrorKind::Conflict => "conflict",
        ErrorKind::Unavailable => "unavailable",
        ErrorKind::TimedOut => "timed_out",
        ErrorKind::OverLimit => "over_limit",
        ErrorKind::Other => "other",
    };
    error.code.clone().unwrap_or_else(|| kind.to_owned())
}

/// Adds `.context("…")` to `Result` and `Option`, to say what the plugin was doing when it failed.
///
/// ```
/// # use wharfage_sdk::Context;
/// let failure = "x".parse::<u8>().context("quantity").unwrap_err();
/// assert_eq!(failure.reason, "quantity: invalid digit found in string");
/// ```
pub trait Context<T> {
    /// On a `Result`, converts the error into a [`Failure`] and puts `what` in front of its reason.
    ///
    /// On an `Option`, turns `None` into a `validation` failure whose reason is `what`.
    fn context(self, what: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Failure>> Context<T> for Result<T, E> {
    fn context(self, what: impl fmt::Display) -> Result<T> {
        self.map_err(Into::into).map_err(|failure| Failure {
            reason: format!("{what}: {}", failure.reason),
            ..failure
        })
    }
}

impl<T> Context<T> for Option<T> {
    fn context(self, what: impl fmt::Display) -> Result<T> {
        self.ok_or_else(|| Failure::validation(what))
    }
}

impl From<Failure> for types::Failure {
    fn from(failure: Failure) -> Self {
        Self {
            reason: failure.reason,
            category: failure.category,
            code: failure.code,
            retry_after_ms: failure.retry_after.map(to_millis),
            details: failure.details,
        }
    }
}

/// Converts the failure that the host passes to a classifier.
pub(crate) fn from_host(failure: types::Failure) -> Failure {
    Failure {
        reason: failure.reason,
        category: failure.category,
        code: failure.code,
        retry_after: failure.retry_after_ms.map(Duration::from_millis),
        details: failure.details,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(failure: Failure) -> String {
        format!(
            "{} [{}/{}]",
            failure.reason,
            failure.category.unwrap_or_default(),
            failure.code.unwrap_or_default()
        )
    }

    #[test]
    fn the_question_mark_finds_the_category_through_wrappers() {
        let missing = HostError {
            kind: ErrorKind::NotFound,
            code: None,
            message: "a.igc does not exist".into(),
        };
        assert_eq!(
            summary(io::Error::other(missing).into()),
            "a.igc does not exist [transient/not_found]"
        );
        assert_eq!(
            summary("x".parse::<u8>().context("quantity").unwrap_err()),
            "quantity: invalid digit found in string [validation/]"
        );
        assert_eq!(
            summary(None::<u8>.context("no address").unwrap_err()),
            "no address [validation/]"
        );
        assert_eq!(summary(io::Error::other("strange").into()), "strange [/]");
    }
}
