//! Failing a task.

use std::{error::Error, fmt, io, num, str, string, time::Duration};

use crate::{
    ErrorKind, HostError,
    bindings::wharfage::plugin::types,
    task::{field, millis},
};

/// A result whose error fails the task.
pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// The built-in categories. The host's configuration can define more.
pub mod category {
    /// Likely to pass by itself. Retried.
    pub const TRANSIENT: &str = "transient";
    /// The message is wrong. Dead-lettered at once.
    pub const VALIDATION: &str = "validation";
    /// The work went wrong, and would again. Dead-lettered at once.
    pub const PROCESSING: &str = "processing";
    /// Something of the platform's is down. Retried, and critical.
    pub const INFRASTRUCTURE: &str = "infrastructure";
    /// A partner's API failed. Retried, one tier later.
    pub const PARTNER_API: &str = "partner_api";
}

/// Why a task failed.
///
/// `?` makes one from any error, and takes the category from the first cause that it knows:
///
/// | Error | Category |
/// | --- | --- |
/// | JSON, number, boolean or UTF-8 that does not parse; [`ErrorKind::Invalid`] | `validation` |
/// | [`ErrorKind::NotFound`], `Unavailable`, `TimedOut` | `transient` |
/// | [`ErrorKind::Denied`], `Conflict`, `OverLimit`; a number out of range | `processing` |
/// | [`ErrorKind::Other`] | `infrastructure` |
/// | [`sql::Error`](crate::sql::Error) | as it says |
/// | anything else | none: the host matches the reason against its patterns |
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failure {
    /// For people. It becomes the dead letter's `x-error-reason`.
    pub reason: String,
    /// One of [`category`], or one that the configuration defines.
    pub category: Option<String>,
    /// A short, stable name for this kind of failure.
    pub code: Option<String>,
    /// If the task is retried, not before this much time has passed.
    pub retry_after: Option<Duration>,
    /// Facts for classifiers and operators.
    pub details: Vec<(String, String)>,
}

impl Failure {
    /// A failure for the host to classify.
    pub fn new(reason: impl fmt::Display) -> Self {
        Self {
            reason: reason.to_string(),
            ..Self::default()
        }
    }

    /// A failure of [`category::TRANSIENT`].
    pub fn transient(reason: impl fmt::Display) -> Self {
        Self::new(reason).with_category(category::TRANSIENT)
    }

    /// A failure of [`category::VALIDATION`].
    pub fn validation(reason: impl fmt::Display) -> Self {
        Self::new(reason).with_category(category::VALIDATION)
    }

    /// A failure of [`category::PROCESSING`].
    pub fn processing(reason: impl fmt::Display) -> Self {
        Self::new(reason).with_category(category::PROCESSING)
    }

    /// A failure of [`category::INFRASTRUCTURE`].
    pub fn infrastructure(reason: impl fmt::Display) -> Self {
        Self::new(reason).with_category(category::INFRASTRUCTURE)
    }

    /// A failure of [`category::PARTNER_API`].
    pub fn partner_api(reason: impl fmt::Display) -> Self {
        Self::new(reason).with_category(category::PARTNER_API)
    }

    /// Sets the category.
    pub fn with_category(self, category: impl Into<String>) -> Self {
        Self {
            category: Some(category.into()),
            ..self
        }
    }

    /// Sets the code.
    pub fn with_code(self, code: impl Into<String>) -> Self {
        Self {
            code: Some(code.into()),
            ..self
        }
    }

    /// Sets the least time before a retry.
    pub fn with_retry_after(self, time: Duration) -> Self {
        Self {
            retry_after: Some(time),
            ..self
        }
    }

    /// Adds a detail.
    pub fn with_detail(mut self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        self.details.push((name.into(), value.to_string()));
        self
    }

    /// The value of a detail.
    pub fn detail(&self, name: &str) -> Option<&str> {
        field(&self.details, name)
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
        for cause in std::iter::successors(Some(&error as &(dyn Error + 'static)), cause_of) {
            let of_host = cause.downcast_ref::<HostError>();
            // `io::Error` prints as what it wraps, and a host error's own `Display` is a debug dump.
            let text = match (
                of_host,
                cause
                    .downcast_ref::<io::Error>()
                    .and_then(io::Error::get_ref),
            ) {
                (Some(of_host), _) => of_host.message.clone(),
                (None, Some(_)) => continue,
                (None, None) => cause.to_string(),
            };
            if !failure.reason.contains(&text) {
                failure.reason = if failure.reason.is_empty() {
                    text
                } else {
                    format!("{}: {text}", failure.reason)
                };
            }
            failure.category = failure
                .category
                .or_else(|| category_of(cause).map(str::to_owned));
            failure.code = failure.code.or_else(|| of_host.map(code_of));
        }
        failure
    }
}

/// `io::Error::source` skips the error that it wraps.
fn cause_of<'a>(error: &&'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error
        .downcast_ref::<io::Error>()
        .and_then(io::Error::get_ref)
    {
        Some(wrapped) => Some(wrapped),
        None => (*error).source(),
    }
}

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
    let does_not_parse = error
        .downcast_ref::<serde_json::Error>()
        .is_some_and(|error| !error.is_io())
        || error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::InvalidData)
        || error.is::<num::ParseIntError>()
        || error.is::<num::ParseFloatError>()
        || error.is::<str::ParseBoolError>()
        || error.is::<str::Utf8Error>()
        || error.is::<string::FromUtf8Error>();
    does_not_parse.then_some(category::VALIDATION).or(error
        .is::<num::TryFromIntError>()
        .then_some(category::PROCESSING))
}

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

/// Says what was being done when something failed or was missing.
pub trait Context<T> {
    /// Puts `what` in front of an error's reason. For `None`, fails as `validation` with `what` as the reason.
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
    fn from(
        Failure {
            reason,
            category,
            code,
            retry_after,
            details,
        }: Failure,
    ) -> Self {
        Self {
            reason,
            category,
            code,
            retry_after_ms: retry_after.map(millis),
            details,
        }
    }
}

pub(crate) fn from_host(
    types::Failure {
        reason,
        category,
        code,
        retry_after_ms,
        details,
    }: types::Failure,
) -> Failure {
    Failure {
        reason,
        category,
        code,
        retry_after: retry_after_ms.map(Duration::from_millis),
        details,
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
