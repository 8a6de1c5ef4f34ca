//! An engine for one version of a plugin, and compiling for it. With a pool of its own, a new version
//! takes no room from the old one, and all that the old one held goes with it.

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::Mutex;
use wasmtime::{
    Config, Enabled, Engine, EngineWeak, Module, PoolingAllocationConfig, component::Component,
};

/// How often a running guest is asked to let others run.
const TICK: Duration = Duration::from_millis(5);
const MEMORIES_PER_INSTANCE: u32 = 4;
const TABLES_PER_INSTANCE: u32 = 16;
const MODULES_PER_INSTANCE: u32 = 128;
pub(super) const TABLE_ELEMENTS: usize = 200_000;

/// The engines whose epochs advance. That takes a thread of its own, since spinning guests can occupy all of tokio's.
static TICKING: LazyLock<std::io::Result<Arc<Mutex<Vec<EngineWeak>>>>> = LazyLock::new(|| {
    let engines = Arc::<Mutex<Vec<EngineWeak>>>::default();
    let ticking = engines.clone();
    std::thread::Builder::new()
        .name("epoch".to_owned())
        .spawn(move || {
            loop {
                ticking
                    .lock()
                    .retain(|engine| engine.upgrade().inspect(Engine::increment_epoch).is_some());
                std::thread::sleep(TICK);
            }
        })?;
    Ok(engines)
});

/// Makes room for `instances` at once. Where the address space is too small for a pool of
/// that size, instances are allocated on demand, which is slower.
pub fn new(instances: u32) -> wasmtime::Result<Engine> {
    let common = || {
        let mut config = Config::new();
        config.epoch_interruption(true).wasm_memory64(false);
        config
    };
    let engine = Engine::new(common().allocation_strategy(pool(instances))).or_else(|error| {
        let error = format!("{error:#}");
        tracing::warn!(
            error,
            "no address space for a pool of instances; allocating them on demand"
        );
        Engine::new(
            common()
                .memory_reservation(0)
                .memory_reservation_for_growth(16 << 20)
                .memory_guard_size(64 << 10),
        )
    })?;
    TICKING
        .as_ref()
        .map_err(|error| wasmtime::format_err!("{error}"))?
        .lock()
        .push(engine.weak());
    Ok(engine)
}

/// Takes seconds for a large plugin: keep it off the async threads.
pub fn compile(engine: &Engine, bytes: &[u8]) -> Result<Component, String> {
    let component = match bytes {
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            // wit-component panics on a file that is cut short.
            Module::validate(engine, bytes)
                .map_err(|error| format!("the file is damaged or cut short: {error:#}"))?;
            Cow::Owned(wrap_module(bytes)?)
        }
        [0, b'a', b's', b'm', ..] => Cow::Borrowed(bytes),
        [] => return Err("the file is empty".to_owned()),
        _ => return Err("the file is not WebAssembly".to_owned()),
    };
    Component::from_binary(engine, &component)
        .map_err(|error| format!("it does not compile: {error:#}"))
}

/// A module from wit-bindgen carries its interface in a custom section, which is enough to wrap it.
fn wrap_module(module: &[u8]) -> Result<Vec<u8>, String> {
    let encoded = wit_component::ComponentEncoder::default()
        .module(module)
        .and_then(|encoder| encoder.validate(true).encode());
    encoded.map_err(|error| match format!("{error:#}") {
        why if why.contains("wasi_snapshot_preview1") => {
            "it needs WASI 0.1; build it for wasm32-unknown-unknown or wasm32-wasip2".to_owned()
        }
        why => format!("the module was not built against plugin.wit: {why}"),
    })
}

fn pool(instances: u32) -> PoolingAllocationConfig {
    // What is not kept is faulted in again, and Python writes to over 1 MiB in a run. Without the scan, all that is kept is copied.
    let resident = if PoolingAllocationConfig::is_pagemap_scan_available() {
        4 << 20
    } else {
        1 << 20
    };
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(instances)
        .total_stacks(instances)
        .total_core_instances(instances.saturating_mul(MODULES_PER_INSTANCE))
        .max_core_instances_per_component(MODULES_PER_INSTANCE)
        .total_memories(instances.saturating_mul(MEMORIES_PER_INSTANCE))
        .max_memories_per_component(MEMORIES_PER_INSTANCE)
        .max_memories_per_module(MEMORIES_PER_INSTANCE)
        .total_tables(instances.saturating_mul(TABLES_PER_INSTANCE))
        .max_tables_per_component(TABLES_PER_INSTANCE)
        .max_tables_per_module(TABLES_PER_INSTANCE)
        .table_elements(TABLE_ELEMENTS)
        .linear_memory_keep_resident(resident)
        .table_keep_resident(64 << 10)
        .pagemap_scan(Enabled::Auto);
    pool
}
