//! The macros that export a plugin's functions, and what they expand to.

pub use crate::bindings::{
    classifying::exports::wharfage::plugin::classifier, exports::wharfage::plugin::handler,
    wharfage::plugin::types,
};
use crate::{Failure, Input, Outcome, Result, Task, Verdict, context};

/// Exports a `fn(&Task, T) -> Result` as the plugin's handler. `T` is any type that deserialises
/// from the body's JSON, or [`Raw`](crate::Raw). The result may also hold an [`Outcome`].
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
            // Keeps the function in use in a native build, which exports nothing.
    let _ = <Exported as $crate::export::handler::Guest>::handle;
            #[cfg(target_family = "wasm")]
            $crate::bindings::export_handler!(Exported with_types_in $crate::bindings);
        };
    };
}

/// Exports a `fn(&Task, &Failure) -> Option<Verdict>` as the plugin's classifier.
#[macro_export]
macro_rules! classifier {
    ($function:expr) => {
        const _: () = {
            use $crate::export::{classifier, types};
            struct Exported;
            impl classifier::Guest for Exported {
                fn classify(task: types::Task, failure: types::Failure) -> ::core::option::Option<classifier::Verdict> {
                    $crate::export::classify(&task, failure, $function)
                }
            }
            let _ = <Exported as classifier::Guest>::classify;
            #[cfg(target_family = "wasm")]
    $crate::bindings::classifying::export_classifier!(Exported with_types_in $crate::bindings::classifying);
        };
    };
}

pub fn handle<T: Input, O: Into<Outcome>>(
    task: &Task,
    function: impl FnOnce(&Task, T) -> Result<O>,
) -> Result<types::Outcome, types::Failure> {
    log_panics();
    Ok(function(task, T::from_task(task)?)?.into().into())
}

pub fn classify(
    task: &Task,
    failure: types::Failure,
    function: impl FnOnce(&Task, &Failure) -> Option<Verdict>,
) -> Option<classifier::Verdict> {
    log_panics();
    function(task, &crate::failure::from_host(failure)).map(Into::into)
}

/// `wasm32-unknown-unknown` has no standard error. The host puts this line into the dead letter.
fn log_panics() {
    static HOOK: std::sync::Once = std::sync::Once::new();
    HOOK.call_once(|| {
        std::panic::set_hook(Box::new(|panic| {
            let place = panic
                .location()
                .map(ToString::to_string)
                .unwrap_or_default();
            context::error(format!(
                "panicked at {place}: {}",
                panic.payload_as_str().unwrap_or("(no message)")
            ));
        }));
    });
}
