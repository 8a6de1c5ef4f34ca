//! What plugins can call, one capability to a file. Each is denied until it is granted.

mod context;
pub mod files;
pub mod log;
mod outbox;
mod unavailable;
pub mod wasi;

use wasmtime::component::{HasSelf, Linker};

use super::{
    state::State,
    wit::{self, ErrorKind, HostError},
};

pub fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    type Whole = HasSelf<State>;
    wit::types::add_to_linker::<_, Whole>(linker, |state| state)?;
    wit::context::add_to_linker::<_, Whole>(linker, |state| state)?;
    wit::files::add_to_linker::<_, Whole>(linker, |state| state)?;
    wit::outbox::add_to_linker::<_, Whole>(linker, |state| state)?;
    wit::http::add_to_linker::<_, Whole>(linker, |state| state)?;
    wit::kv::add_to_linker::<_, Whole>(linker, |state| state)?;
    wit::sql::add_to_linker::<_, Whole>(linker, |state| state)?;
    wasmtime_wasi::p2::add_to_linker_async(linker)
}

impl wit::types::Host for State {}

impl State {
    /// Passes `grant` through, or refuses with the setting that would allow `what`.
    fn granted<T>(&self, grant: Option<T>, what: impl FnOnce() -> String, setting: &str) -> Result<T, HostError> {
        let name = &self.plugin.name;
        crate::telemetry::metrics::capability_called(name, setting, grant.is_some() && self.call.is_handler);
        let refusal = match grant {
            Some(grant) if self.call.is_handler => return Ok(grant),
            _ if !self.call.is_handler => format!("a classifier may not {}", what()),
            _ => format!("plugin {name} may not {}; grant it in plugins.{name}.allow.{setting}", what()),
        };
        Err(HostError::new(ErrorKind::Denied, refusal))
    }
}

/// A guest's text, short enough to quote in an error.
fn quoted(text: &str) -> String {
    format!("\"{}\"", crate::message::text::shorten(text, 200))
}
