//! The API's requests, queries and replies. The host and the command line both use these types.
//!
//! Four rules keep released clients and hosts working:
//!
//! - A schema's name is released. A type with another name states it in `#[schema(as = Name)]`.
//! - A request or query refuses unknown fields, so that a misspelt one does not go unnoticed.
//! - A reply accepts unknown fields, which a newer host may send.
//! - A field that is added to a reply needs a default, because an older host does not send it.
//!
//! serde's `flatten` works with neither `deny_unknown_fields` nor `RawValue`.

mod actions;
mod archive;
mod audit;
mod error;
mod groups;
mod health;
mod holds;
mod keys;
mod letters;
mod logs;
mod overview;
mod plugins;
mod queues;
mod redrives;
mod selection;
mod sources;
mod tasks;
mod tokens;
mod trackers;

pub use self::{
    actions::*, archive::*, audit::*, error::*, groups::*, health::*, holds::*, keys::*,
    letters::*, logs::*, overview::*, plugins::*, queues::*, redrives::*, selection::Selection,
    sources::*, tasks::*, tokens::*, trackers::*,
};
