//! The wasmtime engine, which all plugins share together with its pool of instances.

use std::{borrow::Cow, sync::LazyLock, time::Duration};

use wasmtime::{Config, Enabled, Engine, Module, PoolingAllocationConfig, component::Component};

use super::merge::merge_modules;

/// How many instances can exist at once, over all plugins.
pub(super) const MAX_INSTANCES: u32 = 4096;
/// How often a running guest is asked to let others run.
const EPOCH_INTERVAL: Duration = Duration::from_millis(5);
const MAX_MEMORIES_PER_INSTANCE: u32 = 4;
const MAX_TABLES_PER_INSTANCE: u32 = 16;
/// Nearly every plugin has one memory and a few tables, so the pool has room for this many for each
/// instance. Each memory takes 4 GiB of address space.
const POOLED_MEMORIES_PER_INSTANCE: u32 = 2;
const POOLED_TABLES_PER_INSTANCE: u32 = 4;
/// An ended instance leaves some of its memory resident, for the next instance of the same code.
/// Beyond this many such slots, other code takes them over, so idle plugins do not each keep one.
const MAX_WARM_SLOTS: u32 = 32;
const MAX_MODULES_PER_INSTANCE: u32 = 128;
pub(super) const MAX_TABLE_ELEMENTS: usize = 200_000;

/// Returns the process's engine.
pub fn shared() -> Result<&'static Engine, String> {
    static ENGINE: LazyLock<wasmtime::Result<Engine>> = LazyLock::new(start);
    ENGINE
        .as_ref()
        .map_err(|error| format!("cannot start the sandbox: {error:#}"))
}

/// If the address space is too small for the pool, the engine allocates instances on demand, which
/// is slower.
fn start() -> wasmtime::Result<Engine> {
    let base_config = || {
        let mut config = Config::new();
        // Only a native debugger reads the unwind tables, and loading them would make them
        // resident.
        config
            .epoch_interruption(true)
            .wasm_memory64(false)
            .native_unwind_info(false);
        config
    };
    let engine =
        Engine::new(base_config().allocation_strategy(pool_config())).or_else(|error| {
            let error = format!("{error:#}");
            tracing::warn!(
                error,
                "no address space for a pool of instances; allocating them on demand"
            );
            Engine::new(
                base_config()
                    .memory_reservation(0)
                    .memory_reservation_for_growth(16 << 20)
                    .memory_guard_size(64 << 10),
            )
        })?;

    // This needs a thread of its own, because guests that never yield can occupy all of tokio's.
    let ticking = engine.clone();
    std::thread::Builder::new()
        .name("epoch".to_owned())
        .spawn(move || {
            loop {
                ticking.increment_epoch();
                std::thread::sleep(EPOCH_INTERVAL);
            }
        })?;
    Ok(engine)
}

/// Compiles a component, or a plain module that was built against plugin.wit. This takes seconds
/// for a large plugin, so do not call it on an async thread.
pub fn compile(engine: &Engine, bytes: &[u8]) -> Result<Component, String> {
    let component = match bytes {
        // Version 1 after the magic number marks a plain module.
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            // The module is validated first, because wit-component panics on a truncated file.
            Module::validate(engine, bytes)
                .map_err(|error| format!("the file is damaged or cut short: {error:#}"))?;
            Cow::Owned(wrap_module(bytes)?)
        }
        [0, b'a', b's', b'm', ..] => Cow::Borrowed(bytes),
        [] => return Err("the file is empty".to_owned()),
        _ => return Err("the file is not WebAssembly".to_owned()),
    };
    let merged = merge_modules(&component).map_err(wasmtime::Error::from);
    let reason = match merged.and_then(|merged| Component::from_binary(engine, &merged)) {
        Ok(compiled) => return Ok(compiled),
        Err(reason) => format!("{reason:#}"),
    };
    // If the plugin is at fault, the original gives an error that its author can act on.
    let compiled = Component::from_binary(engine, &component)
        .map_err(|error| format!("it does not compile: {error:#}"))?;
    tracing::warn!(
        reason,
        "a plugin's modules cannot be merged, so its fresh instances are slower"
    );
    Ok(compiled)
}

/// Wraps a plain module in a component. A module from wit-bindgen describes its interface in a
/// custom section, and nothing more is needed.
fn wrap_module(module: &[u8]) -> Result<Vec<u8>, String> {
    let encoded = wit_component::ComponentEncoder::default()
        .module(module)
        .and_then(|encoder| encoder.validate(true).encode());
    encoded.map_err(|error| match format!("{error:#}") {
        why if why.contains("wasi_snapshot_preview1") => {
            "it needs WASI 0.1; build it for wasm32-unknown-unknown or wasm32-wasip2".to_owned()
        }
        why if why.contains("__wbindgen") => {
            "it imports __wbindgen functions, which need a browser; `wharfage plugin build` names \
             the crate that brings them in"
                .to_owned()
        }
        why => format!("the module was not built against plugin.wit: {why}"),
    })
}

fn pool_config() -> PoolingAllocationConfig {
    // This much of an instance's memory stays resident between runs. The rest is faulted in again,
    // and Python writes to over 1 MiB in a run. Without the pagemap scan, all resident memory is
    // copied after each run, so less is kept.
    let resident_bytes = if PoolingAllocationConfig::is_pagemap_scan_available() {
        4 << 20
    } else {
        1 << 20
    };
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(MAX_INSTANCES)
        .total_stacks(MAX_INSTANCES)
        .total_core_instances(MAX_INSTANCES * MAX_MODULES_PER_INSTANCE)
        .max_core_instances_per_component(MAX_MODULES_PER_INSTANCE)
        .total_memories(MAX_INSTANCES * POOLED_MEMORIES_PER_INSTANCE)
        .max_memories_per_component(MAX_MEMORIES_PER_INSTANCE)
        .max_memories_per_module(MAX_MEMORIES_PER_INSTANCE)
        .total_tables(MAX_INSTANCES * POOLED_TABLES_PER_INSTANCE)
        .max_tables_per_component(MAX_TABLES_PER_INSTANCE)
        .max_tables_per_module(MAX_TABLES_PER_INSTANCE)
        .table_elements(MAX_TABLE_ELEMENTS)
        .linear_memory_keep_resident(resident_bytes)
        .table_keep_resident(64 << 10)
        .max_unused_warm_slots(MAX_WARM_SLOTS)
        .pagemap_scan(Enabled::Auto);
    pool
}
