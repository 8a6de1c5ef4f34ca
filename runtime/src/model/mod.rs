//! The types that the rest of the host shares: messages, tasks, outcomes and failures.
//!
//! They depend on no broker's client and on no sandbox.

pub mod body;
pub mod charset;
pub mod headers;
mod hold;
mod id;
mod json;
mod message;
mod order;
pub mod payload;
mod retry_state;
pub mod search;
mod selector;
mod task;
pub mod text;
mod time;
mod value;
mod view;
mod waiting;

pub use hold::HoldReason;
pub use id::{fingerprint, random_id};
pub use message::{MAX_SHORT_STRING_BYTES, Message, PROPERTY_NAMES, Properties};
pub use order::{OrderKey, Sequence};
pub use retry_state::{Attempt, RetryState};
pub use selector::Selector;
pub use task::{
    Action, Failure, Fields, Identity, Outcome, Progress, Severity, Task, Verdict, category, code,
};
pub use time::{DAY_MS, HOUR_MS, MINUTE_MS, epoch_ms, millis, now_ms, parse_time};
pub use value::{Table, Value};
pub use view::View;
pub use waiting::{TaskState, WaitReason, Waiting};
