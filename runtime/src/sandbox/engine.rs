//! The one engine that all plugins share, and compiling for it.

use std::{borrow::Cow, time::Duration};

use wasmtime::{
    Config, Enabled, Engine, Module, PoolingAllocationConfig,
    component::{Component, Linker},
};

use super::{capabilities, state::State, turns::Turns};

/// How often a running guest is asked to let others run.
const TICK: Duration = Duration::from_millis(5);
const MEMORIES_PER_INSTANCE: u32 = 4;
const TABLES_PER_INSTANCE: u32 = 16;
const MODULES_PER_INSTANCE: u32 = 128;
pub(super) const TABLE_ELEMENTS: usize = 200_000;

pub struct Sandbox {
    engine: Engine,
    pub(super) linker: Linker<State>,
    pub(super) turns: Turns,
}

impl Sandbox {
    /// Makes room for `instances` at once. Where the address space is too small for a pool of
    /// that size, instances are allocated on demand, which is slower.
    pub fn new(instances: u32) -> Result<Self, String> {
        Self::build(instances.max(1)).map_err(|error| format!("cannot start the sandbox: {error:#}"))
    }

    fn build(instances: u32) -> wasmtime::Result<Self> {
        let engine = Engine::new(common().allocation_strategy(pool(instances))).or_else(|error| {
            tracing::warn!(
                error = format!("{error:#}"),
                "no address space for a pool of instances; allocating them on demand"
            );
            Engine::new(
                common().memory_reservation(0).memory_reservation_for_growth(16 << 20).memory_guard_size(64 << 10),
            )
        })?;
        // On a thread of its own, since spinning guests can occupy all of tokio's.
        let ticking = engine.weak();
        std::thread::Builder::new().name("epoch".to_owned()).spawn(move || {
            while let Some(()) = ticking.upgrade().map(|engine| engine.increment_epoch()) {
                std::thread::sleep(TICK);
            }
        })?;
        let mut linker = Linker::new(&engine);
        capabilities::link(&mut linker)?;
        Ok(Self { engine, linker, turns: Turns::new() })
    }

    /// Takes seconds for a large plugin: keep it off the async threads.
    pub(super) fn compile(&self, bytes: &[u8]) -> Result<Component, String> {
        let component = match bytes {
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
                // wit-component panics on a file that is cut short.
                Module::validate(&self.engine, bytes)
                    .map_err(|error| format!("the file is damaged or cut short: {error:#}"))?;
                Cow::Owned(wrap_module(bytes)?)
            }
            [0, b'a', b's', b'm', ..] => Cow::Borrowed(bytes),
            [] => return Err("the file is empty".to_owned()),
            _ => return Err("the file is not WebAssembly".to_owned()),
        };
        Component::from_binary(&self.engine, &component).map_err(|error| format!("it does not compile: {error:#}"))
    }
}

/// A module from wit-bindgen carries its interface in a custom section, which is enough to wrap it.
fn wrap_module(module: &[u8]) -> Result<Vec<u8>, String> {
    let encoded =
        wit_component::ComponentEncoder::default().module(module).and_then(|encoder| encoder.validate(true).encode());
    encoded.map_err(|error| match format!("{error:#}") {
        why if why.contains("wasi_snapshot_preview1") => {
            "it needs WASI 0.1; build it for wasm32-unknown-unknown or wasm32-wasip2".to_owned()
        }
        why => format!("the module was not built against plugin.wit: {why}"),
    })
}

fn common() -> Config {
    let mut config = Config::new();
    config.epoch_interruption(true).wasm_memory64(false);
    config
}

fn pool(instances: u32) -> PoolingAllocationConfig {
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
        .linear_memory_keep_resident(1 << 20)
        .table_keep_resident(64 << 10)
        .pagemap_scan(Enabled::Auto);
    pool
}
