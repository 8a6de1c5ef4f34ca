//! Turning what went wrong in a guest into a [`Failure`] that has a bounded size and no secrets.

use std::collections::HashSet;

use wasmtime::{FrameInfo, PoolConcurrencyLimitError, Trap, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use super::memory::MemoryLimitExceeded;
use crate::{
    model::{Failure, category, code, text},
    plugins::{Plugin, redact},
    resources,
};

const MAX_DETAILS: usize = 16;
const MAX_NAME_BYTES: usize = 64;
const MAX_DETAIL_BYTES: usize = 512;
const MAX_CATEGORY_BYTES: usize = 256;
const MAX_FRAMES: usize = 12;
const MAX_FRAME_NAME_BYTES: usize = 200;
/// Parts of the names of functions that only deliver a panic. A backtrace starts after them.
const PANIC_RUNTIME_FRAMES: [&str; 6] = [
    "std::panicking",
    "core::panicking",
    "__rust",
    "rust_panic",
    "std::sys::backtrace",
    "abort",
];

/// Rust's standard library and the crate jiff panic with these words where there is no clock.
pub const NO_CLOCK_PANICS: [&str; 2] = [
    "time not implemented on this platform",
    "getting the current time in wasm32-unknown-unknown",
];

/// Removes the plugin's secrets from `text`, and cuts it to `limit` bytes.
pub fn sanitize(plugin: &Plugin, text: &str, limit: usize) -> String {
    text::shorten(&redact(&plugin.config, text), limit)
}

/// Sanitizes a failure code that a plugin gave. A code that starts like the host's codes gets a
/// prefix, so that it cannot be taken for one of them.
pub fn sanitize_code(plugin: &Plugin, code: Option<String>) -> Option<String> {
    let code = code.filter(|code| !code.is_empty())?;
    let prefix = if code.starts_with(code::PREFIX) {
        "plugin."
    } else {
        ""
    };
    Some(format!(
        "{prefix}{}",
        sanitize(plugin, &code, MAX_NAME_BYTES)
    ))
}

/// Sanitizes a failure that the handler returned.
pub fn sanitize_failure(plugin: &Plugin, failure: Failure) -> Failure {
    let mut details = Vec::new();
    for (name, value) in failure.details.iter().take(MAX_DETAILS) {
        details.push((
            sanitize(plugin, name, MAX_NAME_BYTES),
            sanitize(plugin, value, MAX_DETAIL_BYTES),
        ));
    }
    let reason = if failure.reason.trim().is_empty() {
        "the handler failed and gave no reason"
    } else {
        &failure.reason
    };
    Failure {
        reason: sanitize(plugin, reason, plugin.limits.reason),
        category: failure
            .category
            .filter(|name| !name.is_empty())
            .map(|name| text::shorten(&name, MAX_CATEGORY_BYTES)),
        code: sanitize_code(plugin, failure.code),
        retry_after: failure.retry_after,
        details,
    }
}

/// Returns the failure for a run that went over the plugin's timeout.
pub fn timed_out(plugin: &Plugin) -> Failure {
    let name = &plugin.config.name;
    let timeout = text::duration(plugin.config.timeout);
    Failure::host(
        category::TRANSIENT,
        code::TIMEOUT,
        format!("plugin {name} timed out after {timeout} (plugins.{name}.timeout)"),
    )
}

/// Returns the failure for a run that could not start or did not return. `last_error_output` is
/// what the guest last wrote to standard error, or logged as a panic.
pub fn trapped(
    plugin: &Plugin,
    error: &wasmtime::Error,
    last_error_output: Option<String>,
) -> Failure {
    let name = &plugin.config.name;
    if error.downcast_ref::<PoolConcurrencyLimitError>().is_some()
        || error.chain().any(resources::is_shortage)
    {
        return Failure::host(
            category::INFRASTRUCTURE,
            code::SANDBOX,
            format!("no room to start plugin {name}: {error:#}"),
        );
    }
    let (code, description) = describe_trap(plugin, error, last_error_output.as_deref());
    let limit = plugin.limits.reason;
    // The summary gets only three quarters of the limit, to leave room for the backtrace.
    let summary = format!("plugin {name} {description}");
    let reason = sanitize(plugin, &summary, limit * 3 / 4) + &backtrace(error);
    Failure::host(category::PROCESSING, code, sanitize(plugin, &reason, limit))
}

/// Returns the failure code for a trap, and words that complete "plugin NAME ...".
fn describe_trap(
    plugin: &Plugin,
    error: &wasmtime::Error,
    last_error_output: Option<&str>,
) -> (&'static str, String) {
    if let Some(exceeded) = error.downcast_ref::<MemoryLimitExceeded>() {
        let (limit, key) = match exceeded {
            MemoryLimitExceeded::OfPlugin => (
                plugin.config.memory,
                format!("plugins.{}.memory", plugin.config.name),
            ),
            MemoryLimitExceeded::OfHost(limit) => (*limit, "limits.plugin_memory".to_owned()),
        };
        let description = format!(
            "went over its memory limit of {} ({key})",
            text::size(limit)
        );
        return (code::MEMORY, description);
    }
    let trap = error.downcast_ref::<Trap>();
    if trap == Some(&Trap::StackOverflow) || overflowed_shadow_stack(error) {
        return (code::STACK_OVERFLOW, "overflowed its stack".to_owned());
    }
    // A Rust panic ends in an `unreachable` instruction. Only the guest's output tells it apart.
    if trap == Some(&Trap::UnreachableCodeReached)
        && let Some(output) = last_error_output
        && let Some((_, rest)) = output.rsplit_once("panicked at")
    {
        let advice = clock_advice(rest, error).unwrap_or_default();
        return (code::PANIC, format!("panicked at{rest}{advice}"));
    }
    let cause = match error.downcast_ref::<I32Exit>() {
        Some(exit) => format!("exited with status {}", exit.0),
        None => format!("crashed: {}", error.root_cause()),
    };
    match last_error_output {
        Some(output) => (code::TRAP, format!("{cause}\n{output}")),
        None => (code::TRAP, cause),
    }
}

/// If a Rust guest panicked because it asked its system for the time, names the crate that asked.
fn clock_advice(panic: &str, error: &wasmtime::Error) -> Option<String> {
    NO_CLOCK_PANICS
        .iter()
        .find(|words| panic.contains(**words))?;
    let culprit = caller_of_std(&frame_names(error))?;
    Some(format!(
        ". {culprit}, or a call that was inlined into it, needs the system's clock, which \
         wasm32-unknown-unknown lacks. Take the time from context::now(), or build with --target \
         wasm32-wasip2"
    ))
}

/// Names the innermost code in a backtrace that is not Rust's standard library.
fn caller_of_std(frame_names: &[String]) -> Option<String> {
    let mut crates = frame_names
        .iter()
        .filter_map(|name| name.trim_start_matches('<').split_once("::"));
    let (name, _) = crates.find(|(name, _)| !["std", "core", "alloc"].contains(name))?;
    Some(match name {
        // The SDK never asks the system, but the plugin's handler is often inlined into it.
        "wharfage_sdk" => "The plugin's handler".to_owned(),
        _ => format!("The crate {name}"),
    })
}

/// Returns whether the guest overflowed its shadow stack, which is a second stack that Rust and C
/// keep at the bottom of linear memory.
///
/// Such an overflow wraps the address around to just under 4 GiB. For a bulk copy wasmtime gives no
/// address, and the sign is then a backtrace that is full of the same few functions.
fn overflowed_shadow_stack(error: &wasmtime::Error) -> bool {
    let fault_address = error
        .chain()
        .find_map(|cause| parse_fault_address(&cause.to_string()));
    if let Some(address) = fault_address {
        return address.abs_diff(1 << 32) < 16 << 20;
    }
    let frames = frames(error);
    let functions: HashSet<_> = frames.iter().map(FrameInfo::func_index).collect();
    let is_recursing = frames.len() >= 16 && functions.len() <= frames.len() / 2;
    is_recursing && error.downcast_ref() == Some(&Trap::MemoryOutOfBounds)
}

/// Reads the address of a memory fault from an error's message. wasmtime gives it nowhere else.
fn parse_fault_address(message: &str) -> Option<u64> {
    let rest = message.strip_prefix("memory fault at wasm address 0x")?;
    let digits = rest.split(' ').next()?;
    u64::from_str_radix(digits, 16).ok()
}

fn frames(error: &wasmtime::Error) -> &[FrameInfo] {
    error
        .downcast_ref::<WasmBacktrace>()
        .map(WasmBacktrace::frames)
        .unwrap_or_default()
}

/// Returns the names of the guest's frames, innermost first. Consecutive repeats are there once.
fn frame_names(error: &wasmtime::Error) -> Vec<String> {
    let mut names: Vec<_> = frames(error)
        .iter()
        .filter_map(|frame| frame.func_name())
        .map(|name| format!("{:#}", rustc_demangle::demangle(name)))
        .skip_while(|name| PANIC_RUNTIME_FRAMES.iter().any(|part| name.contains(part)))
        .collect();
    names.dedup();
    names
}

/// Formats the guest's innermost frames, one to a line.
fn backtrace(error: &wasmtime::Error) -> String {
    frame_names(error)
        .iter()
        .take(MAX_FRAMES)
        .map(|name| format!("\n  at {}", text::shorten(name, MAX_FRAME_NAME_BYTES)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::caller_of_std;

    #[test]
    fn a_call_for_the_time_is_blamed_on_its_crate_and_never_on_the_sdk() {
        let caller = |frame: &str| {
            let frames = [
                "<std::time::Instant>::now",
                frame,
                "wharfage_sdk::export::handle",
            ];
            caller_of_std(&frames.map(str::to_owned)).unwrap()
        };
        assert_eq!(caller("<uuid::Uuid>::now_v7"), "The crate uuid");
        assert_eq!(
            caller("core::ops::FnOnce::call_once"),
            "The plugin's handler"
        );
    }
}
