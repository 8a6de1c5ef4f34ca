//! What plugins can call, one capability to a file. Each is denied until it is granted.

mod context;
pub mod files;
pub mod http;
mod kv;
pub mod log;
mod mail;
mod outbox;
mod sql;
pub mod wasi;
mod wasi_http;

use wasmtime::component::{HasSelf, Linker};

use super::sandbox::{
    state::State,
    wit,
    wit::{ErrorKind, HostError},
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
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)
}

impl wit::types::Host for State {}

impl State {
    fn granted<T>(
        &self,
        grant: Option<T>,
        what: impl FnOnce() -> String,
        setting: &str,
    ) -> Result<T, HostError> {
        granted(
            &self.plugin.name,
            self.call.is_handler,
            grant,
            what,
            setting,
        )
    }
}

/// Passes `grant` through, or refuses with the setting that would allow `what`.
fn granted<T>(
    plugin: &str,
    is_handler: bool,
    grant: Option<T>,
    what: impl FnOnce() -> String,
    setting: &str,
) -> Result<T, HostError> {
    crate::telemetry::metrics::capability_called(plugin, setting, grant.is_some() && is_handler);
    let refusal = match grant {
        Some(grant) if is_handler => return Ok(grant),
        _ if !is_handler => format!("a classifier may not {}", what()),
        _ => format!(
            "plugin {plugin} may not {}; grant it in plugins.{plugin}.allow.{setting}",
            what()
        ),
    };
    Err(HostError::new(ErrorKind::Denied, refusal))
}

fn invalid(message: impl Into<String>) -> HostError {
    HostError::new(ErrorKind::Invalid, message)
}

fn over_limit(message: String) -> HostError {
    HostError::new(ErrorKind::OverLimit, message)
}

/// A guest's text, short enough to quote in an error.
fn quoted(text: &str) -> String {
    format!("\"{}\"", crate::model::text::shorten(text, 200))
}
