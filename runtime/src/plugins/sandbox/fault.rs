//! Turning what went wrong in a guest into a [`Failure`] that is bounded and free of secrets.

use std::collections::HashSet;

use wasmtime::{FrameInfo, PoolConcurrencyLimitError, Trap, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use super::memory::OverMemory;
use crate::{
    model::{Failure, category, code, text},
    plugins::{Plugin, redact},
    resources,
};

const DETAILS: usize = 16;
const NAME_BYTES: usize = 64;
const DETAIL_BYTES: usize = 512;
const FRAMES: usize = 12;
/// Frames that only say how a panic is delivered.
const PANIC_MACHINERY: [&str; 6] = [
    "std::panicking",
    "core::panicking",
    "__rust",
    "rust_panic",
    "std::sys::backtrace",
    "abort",
];

pub fn sanitize(plugin: &Plugin, text: &str, limit: usize) -> String {
    text::shorten(&redact(&plugin.config, text), limit)
}

/// A plugin's code cannot pass for one of the host's.
pub fn plugin_code(plugin: &Plugin, code: Option<String>) -> Option<String> {
    let code = code.filter(|code| !code.is_empty())?;
    let prefix = if code.starts_with(code::PREFIX) {
        "plugin."
    } else {
        ""
    };
    Some(format!("{prefix}{}", sanitize(plugin, &code, NAME_BYTES)))
}

/// A failure that the handler returned.
pub fn reported(plugin: &Plugin, failure: Failure) -> Failure {
    let detail = |(name, value): &(String, String)| {
        (
            sanitize(plugin, name, NAME_BYTES),
            sanitize(plugin, value, DETAIL_BYTES),
        )
    };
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
            .map(|name| text::shorten(&name, 256)),
        code: plugin_code(plugin, failure.code),
        retry_after: failure.retry_after,
        details: failure.details.iter().take(DETAILS).map(detail).collect(),
    }
}

pub fn timed_out(plugin: &Plugin) -> Failure {
    let (name, timeout) = (&plugin.config.name, text::duration(plugin.config.timeout));
    Failure::host(
        category::TRANSIENT,
        code::TIMEOUT,
        format!("plugin {name} timed out after {timeout} (plugins.{name}.timeout)"),
    )
}

/// `last_error_output` is what the guest last wrote to standard error, or logged as a panic.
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
    let trap = error.downcast_ref::<Trap>();
    let (code, what) = match (trap, last_error_output.as_deref()) {
        _ if error.downcast_ref::<OverMemory>().is_some() => (
            code::MEMORY,
            format!(
                "went over its memory limit of {} (plugins.{name}.memory)",
                text::size(plugin.config.memory)
            ),
        ),
        _ if trap == Some(&Trap::StackOverflow) || ran_off_its_stack(error) => {
            (code::STACK_OVERFLOW, "overflowed its stack".to_owned())
        }
        (Some(Trap::UnreachableCodeReached), Some(words))
            if let Some((_, rest)) = words.rsplit_once("panicked at") =>
        {
            (code::PANIC, format!("panicked at{rest}"))
        }
        (_, words) => {
            let cause = match error.downcast_ref::<I32Exit>() {
                Some(exit) => format!("exited with status {}", exit.0),
                None => format!("crashed: {}", error.root_cause()),
            };
            (
                code::TRAP,
                words.map_or(cause.clone(), |words| format!("{cause}\n{words}")),
            )
        }
    };
    // A long message leaves room for the backtrace.
    let limit = plugin.limits.reason;
    let reason =
        sanitize(plugin, &format!("plugin {name} {what}"), limit * 3 / 4) + &backtrace(error);
    Failure::host(category::PROCESSING, code, sanitize(plugin, &reason, limit))
}

/// Rust and C keep a second stack at the bottom of linear memory. Overflowing that one wraps the
/// address around to just under 4 GiB, which wasmtime gives only in its message. For a bulk copy it
/// gives no address, and the sign is a backtrace full of the same few functions.
fn ran_off_its_stack(error: &wasmtime::Error) -> bool {
    let fault_address = error.chain().find_map(|cause| {
        let text = cause.to_string();
        u64::from_str_radix(
            text.strip_prefix("memory fault at wasm address 0x")?
                .split(' ')
                .next()?,
            16,
        )
        .ok()
    });
    match fault_address {
        Some(address) => address.abs_diff(1 << 32) < 16 << 20,
        None => {
            let functions: HashSet<_> = frames(error).iter().map(FrameInfo::func_index).collect();
            let is_recursing =
                frames(error).len() >= 16 && functions.len() <= frames(error).len() / 2;
            is_recursing && error.downcast_ref() == Some(&Trap::MemoryOutOfBounds)
        }
    }
}

fn frames(error: &wasmtime::Error) -> &[FrameInfo] {
    error
        .downcast_ref::<WasmBacktrace>()
        .map(WasmBacktrace::frames)
        .unwrap_or_default()
}

fn backtrace(error: &wasmtime::Error) -> String {
    let names = frames(error).iter().filter_map(|frame| {
        Some(format!(
            "{:#}",
            rustc_demangle::demangle(frame.func_name()?)
        ))
    });
    let mut names: Vec<_> = names
        .skip_while(|name| PANIC_MACHINERY.iter().any(|part| name.contains(part)))
        .collect();
    names.dedup();
    names
        .iter()
        .take(FRAMES)
        .map(|name| format!("\n  at {}", text::shorten(name, 200)))
        .collect()
}
