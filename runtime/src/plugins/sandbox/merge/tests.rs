//! Each component here is run before and after merging, and must give the same answer.

use wasmparser::{ElementKind, Operator, Parser, Payload};
use wasmtime::{
    Engine, Store,
    component::{Component, Linker},
};

use super::merge_modules;
use crate::plugins::sandbox::engine;

/// This module has the memory and the table, as the main module of a Python plugin does.
const MAIN: &str = r#"
    (core module $main
        (memory (export "memory") 1)
        (table (export "table") 8 funcref)
        (global (export "base") i32 (i32.const 4))
        (global (export "counter") (mut i32) (i32.const 1000))
        (type $get (func (result i32)))
        (data (i32.const 5) "\01")
        (func (export "call") (param i32) (result i32) (call_indirect (type $get) (local.get 0))))
    (core instance $main (instantiate $main))"#;

/// Builds a component from [`MAIN`] and `rest`, which must define the core instance `$last`.
fn component(rest: &str) -> Vec<u8> {
    let text = format!(
        r#"(component
            (import "seven" (func $seven (result u32)))
            {MAIN} {rest}
            (func (export "run") (result u32) (canon lift (core func $last "run"))))"#
    );
    wat::parse_str(text).unwrap()
}

fn run(engine: &Engine, component: &Component) -> u32 {
    let mut linker = Linker::new(engine);
    let seven = |_: wasmtime::StoreContextMut<()>, (): ()| Ok((7_u32,));
    linker.root().func_wrap("seven", seven).unwrap();
    let mut store = Store::new(engine, ());
    let instance = linker.instantiate(&mut store, component).unwrap();
    let function = instance.get_typed_func::<(), (u32,)>(&mut store, "run");
    function.unwrap().call(&mut store, ()).unwrap().0
}

/// Asserts that the component answers `expected` either way, and returns the merged component.
#[track_caller]
fn assert_answers(original: &[u8], expected: u32) -> Vec<u8> {
    let engine = Engine::default();
    let merged = merge_modules(original).unwrap();
    for bytes in [original, &merged] {
        let component = Component::from_binary(&engine, bytes).unwrap();
        assert_eq!(run(&engine, &component), expected);
    }
    merged
}

fn payloads(component: &[u8]) -> impl Iterator<Item = Payload<'_>> {
    Parser::new(0).parse_all(component).map(Result::unwrap)
}

fn count_modules(component: &[u8]) -> usize {
    let is_module = |payload: &Payload| matches!(payload, Payload::ModuleSection { .. });
    payloads(component).filter(is_module).count()
}

const LIBRARY: &str = r#"
    (core func $seven (canon lower (func $seven)))
    (core module $library
        (type (func (param f64)))
        (import "host" "seven" (func $seven (result i32)))
        (import "main" "memory" (memory 1))
        (import "main" "table" (table 1 funcref))
        (import "main" "base" (global $base i32))
        (import "main" "counter" (global $counter (mut i32)))
        (import "main" "call" (func $call (param i32) (result i32)))
        (global $second i32 (i32.add (global.get $base) (i32.const 1)))
        (elem (global.get $base) func $seven $read)
        (data (global.get $base) "\00\14")
        (data $later "\2c\01")
        (func $read (result i32) (i32.load8_u (global.get $second)))
        (func (export "run") (result i32)
            (memory.init $later (i32.const 100) (i32.const 0) (i32.const 2))
            (global.set $counter (i32.add (global.get $counter) (i32.load16_u (i32.const 100))))
            (global.get $counter)
            (block (param i32) (result i32) (i32.add (call $call (global.get $base))))
            (i32.add (call $call (global.get $second)))))
    (core instance $last (instantiate $library
        (with "main" (instance $main))
        (with "host" (instance (export "seven" (func $seven))))))"#;

#[test]
fn a_library_joins_its_main_module_and_its_entries_get_constant_offsets() {
    let merged = assert_answers(&component(LIBRARY), 1327);

    assert_eq!(count_modules(&merged), 1);
    let mut offsets = Vec::new();
    for payload in payloads(&merged) {
        let Payload::ElementSection(elements) = payload else {
            continue;
        };
        for element in elements {
            if let ElementKind::Active { offset_expr, .. } = element.unwrap().kind {
                offsets.push(offset_expr.get_operators_reader().read().unwrap());
            }
        }
    }
    assert_eq!(offsets, [Operator::I32Const { value: 4 }]);
}

#[test]
fn a_module_with_a_memory_and_a_table_of_its_own_keeps_them_apart() {
    let own = r#"
        (core module $own
            (import "main" "memory" (memory $theirs 1))
            (func (export "theirs") (result i32) (i32.load8_u $theirs (i32.const 5))))
        (core instance $own (instantiate $own (with "main" (instance $main))))
        (core module $other
            (import "own" "theirs" (func $theirs (result i32)))
            (memory 1)
            (table 1 funcref)
            (elem (i32.const 0) $theirs)
            (func (export "run") (result i32)
                (i32.store8 (i32.const 5) (i32.const 50))
                (i32.add (i32.load8_u (i32.const 5)) (call_indirect (result i32) (i32.const 0)))))
        (core instance $last (instantiate $other (with "own" (instance $own))))"#;

    assert_eq!(count_modules(&assert_answers(&component(own), 51)), 1);
}

#[test]
fn modules_still_write_to_a_shared_memory_in_their_order() {
    let last = r#"
        (core module $last
            (import "main" "memory" (memory 1))
            (data (i32.const 5) "\03")
            (func (export "run") (result i32) (i32.load8_u (i32.const 5))))
        (core instance $last (instantiate $last (with "main" (instance $main))))"#;
    let with_start_function = r#"
        (core module $early
            (import "main" "memory" (memory 1))
            (func $start (i32.store8 (i32.const 5) (i32.const 2)))
            (start $start))
        (core instance (instantiate $early (with "main" (instance $main))))"#;
    let with_late_import = r#"
        (core func $seven (canon lower (func $seven) (memory (core memory $main "memory"))))
        (core module $early
            (import "host" "seven" (func (result i32)))
            (import "main" "memory" (memory 1))
            (data (i32.const 5) "\02"))
        (core instance (instantiate $early
            (with "main" (instance $main))
            (with "host" (instance (export "seven" (func $seven))))))"#;

    for early in [with_start_function, with_late_import] {
        let merged = assert_answers(&component(&format!("{early} {last}")), 3);
        assert_eq!(count_modules(&merged), 3);
    }
}

#[test]
fn a_component_that_cannot_be_merged_is_compiled_as_it_is() {
    let twice = component(
        r#"(core module $twice (func (export "run") (result i32) (i32.const 2)))
           (core instance (instantiate $twice))
           (core instance $last (instantiate $twice))"#,
    );

    let error = merge_modules(&twice).unwrap_err();
    assert_eq!(error.to_string(), "it has two instances of one module");
    let engine = Engine::default();
    assert_eq!(run(&engine, &engine::compile(&engine, &twice).unwrap()), 2);
}

#[test]
fn a_module_cannot_name_a_segment_of_the_module_after_it() {
    let invalid = component(
        r#"(core module $early (data "a") (func (data.drop 1)))
           (core instance (instantiate $early))
           (core module $last (data "b") (func (export "run") (result i32) (i32.const 2)))
           (core instance $last (instantiate $last))"#,
    );

    let error = engine::compile(&Engine::default(), &invalid).err().unwrap();
    assert!(error.contains("unknown data segment 1"), "{error}");
}

proptest::proptest! {
    #![proptest_config(crate::fuzz::seeded())]

    #[test]
    fn a_damaged_component_is_refused_or_gives_a_well_formed_one(
        bytes in crate::fuzz::damaged(component(LIBRARY)),
    ) {
        if let Ok(merged) = merge_modules(&bytes) {
            proptest::prop_assert!(count_modules(&merged) >= 1);
        }
    }
}
