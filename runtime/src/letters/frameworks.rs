//! Reads why and when a message failed from the places where well-known RabbitMQ frameworks record
//! it.

use Source::{Body, Header, InHeader, PythonTraceback};
use serde_json::Value as Json;

use crate::model::{Message, Selector, View, parse_time};

/// The `type` property of the message that EasyNetQ wraps a failed message in.
const EASYNETQ_ERROR: &str = "EasyNetQ.SystemMessages.Error";
const SYMFONY_ERROR: &str = r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\ErrorDetailsStamp";
const SYMFONY_REDELIVERY: &str =
    r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\RedeliveryStamp";

/// A place in a message where a framework writes a piece of text.
enum Source {
    Header(&'static str),
    /// A header that holds a table or JSON, and a JSON pointer into that. If the header holds a
    /// list, the pointer applies to its last item.
    InHeader(&'static str, &'static str),
    /// A JSON pointer into the body. It applies only to the messages that the function accepts.
    Body(fn(&Message) -> bool, &'static str),
    /// The exception at the end of the traceback that another source holds.
    PythonTraceback(&'static Source),
}

/// A message's reason is the text of the first of these sources that the message has.
const REASON_SOURCES: [Source; 17] = [
    Header("MT-Fault-Message"),                  // MassTransit
    Header("NServiceBus.ExceptionInfo.Message"), // NServiceBus
    Header("rbs2-error-details"),                // Rebus
    Header("exception-message"),                 // Wolverine
    Header("cap-exception"),                     // CAP
    Header("reason_poisoned"),                   // Watermill
    InHeader(SYMFONY_ERROR, "/exceptionMessage"),
    InHeader("rascal", "/error/message"),
    InHeader("retry_info", "/error_message"), // Sneakers
    InHeader("retry_info", "/error"),
    Body(is_easynetq_error, "/Exception"),
    PythonTraceback(&Body(was_dead_lettered, "/options/traceback")), // Dramatiq
    // An exception with no message still has a type or a trace.
    Header("MT-Fault-ExceptionType"),
    Header("NServiceBus.ExceptionInfo.ExceptionType"),
    Header("exception-type"),
    Header("x-exception-stacktrace"), // Spring AMQP
    InHeader(SYMFONY_ERROR, "/exceptionClass"),
];

const TIME_SOURCES: [Source; 6] = [
    Header("MT-Fault-Timestamp"),
    Header("NServiceBus.TimeOfFailure"),
    Header("failed-at"), // Wolverine
    InHeader(SYMFONY_REDELIVERY, "/redeliveredAt"),
    InHeader("retry_info", "/failed_at"),
    Body(is_easynetq_error, "/DateTime"),
];

/// Returns the reason that a framework recorded. `view` is needed only for the frameworks that
/// write into the body.
pub fn reason(message: &Message, view: Option<&View>) -> Option<String> {
    REASON_SOURCES
        .iter()
        .find_map(|source| source.read(message, view))
        .or_else(|| masstransit_skip_reason(message))
}

fn masstransit_skip_reason(message: &Message) -> Option<String> {
    let was_skipped = message.header_text("MT-Reason")? == "dead-letter";
    was_skipped.then(|| "MassTransit skipped it, because no consumer takes its type".to_owned())
}

/// Returns the time of the failure that a framework recorded, in epoch milliseconds.
pub fn failed_at(message: &Message, view: Option<&View>) -> Option<i64> {
    TIME_SOURCES.iter().find_map(|source| {
        let written = source.read(message, view)?;
        parse_time(&written).or_else(|| parse_nservicebus_time(&written))
    })
}

/// Parses NServiceBus's own format, such as `2026-01-05 10:06:20:123456 Z`.
fn parse_nservicebus_time(written: &str) -> Option<i64> {
    let (seconds, fraction) = written.strip_suffix(" Z")?.rsplit_once(':')?;
    parse_time(&format!("{seconds}.{fraction}Z"))
}

fn is_easynetq_error(message: &Message) -> bool {
    message
        .properties
        .kind
        .as_deref()
        .is_some_and(|kind| kind.starts_with(EASYNETQ_ERROR))
}

fn was_dead_lettered(message: &Message) -> bool {
    message.headers.contains_key("x-death")
}

/// Returns the lines after a traceback's last frame. The frames would hide the reason, and their
/// file names could match a category's patterns.
fn final_exception(traceback: &str) -> String {
    let Some((_, last_frame)) = traceback.rsplit_once("\n  File ") else {
        return traceback.to_owned();
    };
    let exception: Vec<_> = last_frame
        .lines()
        .skip(1)
        .skip_while(|line| line.starts_with(' '))
        .collect();
    exception.join("\n")
}

impl Source {
    /// Returns the text in this place, unless it is missing or blank.
    fn read(&self, message: &Message, view: Option<&View>) -> Option<String> {
        let text = match self {
            Header(name) => message.header_text(name),
            InHeader(name, pointer) => {
                let json: Json = serde_json::from_str(&message.header_text(name)?).ok()?;
                let item = json
                    .as_array()
                    .and_then(|items| items.last())
                    .unwrap_or(&json);
                Some(item.pointer(pointer)?.as_str()?.to_owned())
            }
            Body(applies, pointer) if applies(message) => {
                view?.select(&pointer.parse::<Selector>().ok()?)
            }
            Body(..) => None,
            PythonTraceback(source) => Some(final_exception(&source.read(message, view)?)),
        };
        text.filter(|text| !text.trim().is_empty())
    }
}
