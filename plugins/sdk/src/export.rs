//! The macros that export a plugin's functions to the host, and the code that those macros call.

pub use crate::bindings::{
    classifying::exports::wharfage::plugin::classifier, exports::wharfage::plugin::handler,
    wharfage::plugin::types,
};
use crate::{Failure, Input, Outcome, Result, Task, Verdict, context};

/// Exports a function as the plugin's handler.
///
/// The function has the form `fn(&Task, T) -> Result` or `fn(&Task, T) -> Result<Outcome>`.
///
/// `T` is any type that can be deserialised from the message's JSON body. If the body does not
/// match `T`, the task fails as `validation` and the function is not called. To accept a body that
/// is not JSON, use [`Raw`](crate::Raw) for `T`.
///
/// Return an [`Outcome`] if the handler sometimes skips or defers a task.
#[macro_export]
macro_rules! handler {
    ($function:expr) => {
        const _: () = {
            use $crate::export::types;
            struct Exported;
            impl $crate::export::handler::Guest for Exported {
                fn handle(
                    task: types::Task,
                ) -> ::core::result::Result<types::Outcome, types::Failure> {
                    $crate::export::handle(&task, $function)
                }
            }
            // A native build exports nothing. This line stops it from reporting dead code.
            let _ = <Exported as $crate::export::handler::Guest>::handle;
            #[cfg(target_family = "wasm")]
            $crate::bindings::export_handler!(
                Exported with_types_in $crate::bindings
            );
        };
    };
}

/// Exports a function as the plugin's classifier.
///
/// The function has the form `fn(&Task, &Failure) -> Option<Verdict>`. The host calls it whenever
/// the route's handler fails, times out or crashes. Return a [`Verdict`] to say what should happen
/// to the message, or `None` to leave the decision to the host.
///
/// A classifier can use [`context`], and no other capability.
///
/// ```
/// use wharfage_sdk::{Failure, Task, Verdict, category};
///
/// fn classify(_: &Task, failure: &Failure) -> Option<Verdict> {
///     match failure.detail("status") {
///         Some("404") => Some(Verdict::new(category::TRANSIENT)),
///         _ => None,
///     }
/// }
///
/// wharfage_sdk::classifier!(classify);
/// ```
#[macro_export]
macro_rules! classifier {
    ($function:expr) => {
        const _: () = {
            use $crate::export::{classifier, types};
            struct Exported;
            impl classifier::Guest for Exported {
                fn classify(
                    task: types::Task,
                    failure: types::Failure,
                ) -> ::core::option::Option<classifier::Verdict> {
                    $crate::export::classify(&task, failure, $function)
                }
            }
            // A native build exports nothing. This line stops it from reporting dead code.
            let _ = <Exported as classifier::Guest>::classify;
            #[cfg(target_family = "wasm")]
            $crate::bindings::classifying::export_classifier!(
                Exported with_types_in $crate::bindings::classifying
            );
        };
    };
}

/// Parses the task's body, calls the plugin's handler, and converts its result for the host.
pub fn handle<T: Input, O: Into<Outcome>>(
    task: &Task,
    function: impl FnOnce(&Task, T) -> Result<O>,
) -> Result<types::Outcome, types::Failure> {
    set_up_logging();
    let input = T::from_task(task)?;
    let outcome: Outcome = function(task, input)?.into();
    Ok(outcome.into())
}

/// Calls the plugin's classifier, and converts its verdict for the host.
pub fn classify(
    task: &Task,
    failure: types::Failure,
    function: impl FnOnce(&Task, &Failure) -> Option<Verdict>,
) -> Option<classifier::Verdict> {
    set_up_logging();
    let failure = crate::failure::from_host(failure);
    function(task, &failure).map(Into::into)
}

/// Sends panics, and the macros of `log` and `tracing`, to the host's log.
pub(crate) fn set_up_logging() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        #[cfg(feature = "log")]
        crate::logger::install();
        // A native test must keep the hook with which its runner reports a failed assertion.
        if cfg!(target_family = "wasm") {
            std::panic::set_hook(Box::new(log_panic));
        }
    });
}

/// Logs a panic, because `wasm32-unknown-unknown` has no standard error. The host copies the logged
/// line into the dead letter.
fn log_panic(panic: &std::panic::PanicHookInfo) {
    let location = panic
        .location()
        .map(ToString::to_string)
        .unwrap_or_default();
    let message = panic.payload_as_str().unwrap_or("(no message)");
    context::error(format!("panicked at {location}: {message}"));
}
