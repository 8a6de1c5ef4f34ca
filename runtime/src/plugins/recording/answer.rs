//! What the host answers to a call, as a recording keeps it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::excerpt;
use crate::{
    model::{Fields, payload, text},
    plugins::sandbox::wit::{ErrorKind, HostError},
    storage::databases::Value,
};

const ERROR_KINDS: [(ErrorKind, &str); 8] = [
    (ErrorKind::Denied, "denied"),
    (ErrorKind::NotFound, "not-found"),
    (ErrorKind::Invalid, "invalid"),
    (ErrorKind::Conflict, "conflict"),
    (ErrorKind::Unavailable, "unavailable"),
    (ErrorKind::TimedOut, "timed-out"),
    (ErrorKind::OverLimit, "over-limit"),
    (ErrorKind::Other, "other"),
];

/// What the host answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    /// The call succeeded, and returns nothing.
    Accepted,
    Response {
        status: u16,
        #[serde(default)]
        headers: Fields,
        #[serde(with = "payload")]
        body: Vec<u8>,
    },
    Size(u64),
    /// A part of a file, or the value of a key.
    Bytes(#[serde(with = "payload")] Vec<u8>),
    /// The key is not set.
    Absent,
    Swapped(bool),
    Rows {
        #[serde(default)]
        columns: Vec<String>,
        #[serde(default)]
        rows: Vec<Vec<Value>>,
        #[serde(default)]
        changed: u64,
    },
    Error {
        /// One of the names of `error-kind` in plugin.wit.
        kind: String,
        code: Option<String>,
        message: String,
    },
}

/// The result of a host call, which a recording can keep and give back.
pub trait Recordable: Sized {
    /// Returns about how many bytes the answer takes, so that a large one need not be copied.
    fn size(&self) -> usize {
        0
    }

    fn to_answer(&self) -> Answer;

    /// Returns `None` if `answer` is one for another kind of call.
    fn from_answer(answer: Answer) -> Option<Self>;
}

impl Answer {
    pub(super) fn is_denial(&self) -> bool {
        matches!(self, Self::Error { kind, .. } if error_kind(kind) == ErrorKind::Denied)
    }
}

/// Says what was answered, in one line.
impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Accepted => f.write_str("accepted"),
            Self::Response { status, body, .. } => write!(f, "{status} {}", excerpt(body)),
            Self::Size(bytes) => write!(f, "{bytes} bytes"),
            Self::Bytes(bytes) if bytes.is_empty() => f.write_str("no bytes"),
            Self::Bytes(bytes) => f.write_str(&excerpt(bytes)),
            Self::Absent => f.write_str("not set"),
            Self::Swapped(true) => f.write_str("swapped"),
            Self::Swapped(false) => f.write_str("not swapped"),
            Self::Rows {
                columns, changed, ..
            } if columns.is_empty() && *changed > 0 => write!(f, "{changed} changed"),
            Self::Rows { rows, .. } => {
                f.write_str(&text::count(rows.len() as u64, "row", "rows"))?;
                let Some(first) = rows.first() else {
                    return Ok(());
                };
                let values: Vec<_> = first.iter().map(Value::to_text).collect();
                write!(f, ", starting with {}", serde_json::json!(values))
            }
            Self::Error { kind, message, .. } => write!(f, "{kind}: {message}"),
        }
    }
}

fn error_kind(name: &str) -> ErrorKind {
    let known = ERROR_KINDS.iter().find(|(_, known)| *known == name);
    known.map_or(ErrorKind::Other, |(kind, _)| *kind)
}

impl<T: Recordable> Recordable for Result<T, HostError> {
    fn size(&self) -> usize {
        match self {
            Ok(answer) => answer.size(),
            Err(error) => error.message.len(),
        }
    }

    fn to_answer(&self) -> Answer {
        let error = match self {
            Ok(answer) => return answer.to_answer(),
            Err(error) => error,
        };
        let known = ERROR_KINDS.iter().find(|(kind, _)| *kind == error.kind);
        Answer::Error {
            kind: known.map_or("other", |(_, name)| name).to_owned(),
            code: error.code.clone(),
            message: error.message.clone(),
        }
    }

    fn from_answer(answer: Answer) -> Option<Self> {
        match answer {
            Answer::Error {
                kind,
                code,
                message,
            } => Some(Err(HostError {
                kind: error_kind(&kind),
                code,
                message,
            })),
            other => T::from_answer(other).map(Ok),
        }
    }
}

impl Recordable for () {
    fn to_answer(&self) -> Answer {
        Answer::Accepted
    }

    fn from_answer(answer: Answer) -> Option<Self> {
        (answer == Answer::Accepted).then_some(())
    }
}

impl Recordable for u64 {
    fn to_answer(&self) -> Answer {
        Answer::Size(*self)
    }

    fn from_answer(answer: Answer) -> Option<Self> {
        match answer {
            Answer::Size(bytes) => Some(bytes),
            _ => None,
        }
    }
}

impl Recordable for bool {
    fn to_answer(&self) -> Answer {
        Answer::Swapped(*self)
    }

    fn from_answer(answer: Answer) -> Option<Self> {
        match answer {
            Answer::Swapped(is_swapped) => Some(is_swapped),
            _ => None,
        }
    }
}

impl Recordable for Vec<u8> {
    fn size(&self) -> usize {
        self.len()
    }

    fn to_answer(&self) -> Answer {
        Answer::Bytes(self.clone())
    }

    fn from_answer(answer: Answer) -> Option<Self> {
        match answer {
            Answer::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }
}

impl<T: Recordable> Recordable for Option<T> {
    fn size(&self) -> usize {
        self.as_ref().map_or(0, T::size)
    }

    fn to_answer(&self) -> Answer {
        self.as_ref().map_or(Answer::Absent, T::to_answer)
    }

    fn from_answer(answer: Answer) -> Option<Self> {
        match answer {
            Answer::Absent => Some(None),
            other => T::from_answer(other).map(Some),
        }
    }
}
