//! Reads a dead letter, whether the host, the broker or another program wrote it.
//!
//! | Subject | File |
//! | --- | --- |
//! | A letter's id | `id.rs` |
//! | When it failed | `time.rs` |
//! | What the broker recorded about it | `deaths.rs` |
//! | What other frameworks recorded about it | `frameworks.rs` |
//! | The letters that failed in the same way | `group.rs` |
//! | The copies that retry or move it | `copies.rs` |

mod copies;
mod deaths;
mod frameworks;
pub mod group;
mod id;
#[cfg(test)]
mod tests;
mod time;

use std::cell::LazyCell;

pub use copies::{redriven, relocated};
pub use deaths::hit_delivery_limit_at;
use deaths::reason_from_broker;
pub use id::{Occurrences, assigned_id, base_id, base_of, new_id};
pub use time::{failed_at, time_left};

use crate::{
    config::{Config, Queue},
    model::{Message, View, category, headers, text},
};

/// A label, such as a letter's partner or category, is cut to this length.
const MAX_LABEL_LENGTH: usize = 256;

/// What is known about a dead letter's failure.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Letter {
    pub id: String,
    /// The time of the failure in epoch milliseconds, or 0 if the message does not say.
    pub failed_at: i64,
    /// Whether an automatic round of `process` has already retried the message.
    pub auto_retried: bool,
    pub retries: u32,
    pub category: String,
    pub severity: String,
    pub task_type: Option<String>,
    pub partner: Option<String>,
    pub route: Option<String>,
    pub plugin: Option<String>,
    /// The digest of the plugin's version that failed.
    pub digest: Option<String>,
    pub code: Option<String>,
    pub reason: String,
}

impl Letter {
    /// Reads a letter from its message. What the headers do not say is worked out as the worker
    /// would have done it.
    pub fn read(config: &Config, queue: &Queue, view: &View, id: String) -> Self {
        let message = view.message;
        let reason = given_reason(message, Some(view));
        let category = label(message, headers::CATEGORY)
            .or_else(|| matching_category(config, reason.as_deref()?))
            .unwrap_or_else(|| category::UNKNOWN.to_owned());
        let severity = label(message, headers::SEVERITY)
            .unwrap_or_else(|| config.categories.get(&category).severity.to_string());
        // This may parse the body, so it is done only if a header is missing.
        let identity = LazyCell::new(|| queue.identify(view));
        let task_type = label(message, headers::TASK_TYPE)
            .or_else(|| identity.task_type.as_deref().map(shorten_label));
        let partner = label(message, headers::PARTNER)
            .or_else(|| identity.partner.as_deref().map(shorten_label));
        let reason = reason.unwrap_or_else(|| reason_from_broker(queue, message));
        Self {
            id,
            failed_at: failed_at(queue, message, Some(view)),
            auto_retried: message.headers.contains_key(headers::AUTO_RETRIED),
            retries: message.header_count(headers::RETRIES),
            category,
            severity,
            task_type,
            partner,
            route: label(message, headers::ROUTE),
            plugin: label(message, headers::PLUGIN),
            digest: label(message, headers::PLUGIN_DIGEST),
            code: label(message, headers::CODE),
            reason: text::shorten(&reason, config.limits.reason),
        }
    }
}

/// Returns the name of the category whose patterns match `reason`.
fn matching_category(config: &Config, reason: &str) -> Option<String> {
    let category = config.categories.matching(reason)?;
    Some(category.name.clone())
}

/// Returns the reason that the host or another program wrote into the message.
fn given_reason(message: &Message, view: Option<&View>) -> Option<String> {
    [headers::REASON, "x-error-message", "x-exception-message"]
        .into_iter()
        .find_map(|name| non_empty_header(message, name))
        .or_else(|| frameworks::reason(message, view))
}

fn label(message: &Message, header: &str) -> Option<String> {
    non_empty_header(message, header).map(|value| shorten_label(&value))
}

fn shorten_label(label: &str) -> String {
    text::shorten(label, MAX_LABEL_LENGTH)
}

fn non_empty_header(message: &Message, name: &str) -> Option<String> {
    message.header_text(name).filter(|value| !value.is_empty())
}
