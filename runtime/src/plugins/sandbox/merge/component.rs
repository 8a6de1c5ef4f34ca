//! Rewriting a component around its merged module.
//!
//! The new component has three parts:
//!
//! 1. All that can be defined without a core instance, such as types and most imports.
//! 2. The merged module, and its one instance.
//! 3. The rest. It begins with the first definition that needs something from that instance.
//!
//! A module that imports from the third part is kept apart. Nearly every component has one, which
//! hands the other modules those of the host's functions that need their memory.

use std::collections::{BTreeMap, HashMap, HashSet};

use wasm_encoder::{
    Alias, CanonicalFunctionSection, Component, ComponentAliasSection, ComponentExportSection,
    ComponentImportSection, ComponentInstanceSection, ComponentSection, ComponentSectionId,
    ComponentTypeSection, InstanceSection, ModuleArg, RawSection,
    reencode::{Reencode, ReencodeComponent},
};
use wasmparser::{CanonicalFunction, ComponentAlias, Instance, InstantiationArg, Parser, Payload};

use super::{
    ByKind, Item, Kind, Origin, Result, Unsupported,
    module::{HOST, Merger, Source},
    nth, unsupported,
};

/// The second part defines these before any other core module or instance.
const MERGED_MODULE: u32 = 0;
const HOST_INSTANCE: u32 = 0;
const MERGED_INSTANCE: u32 = 1;

/// What a core instance of the original has become.
enum CoreInstance<'a> {
    /// Only its exports are left.
    Dissolved(HashMap<&'a str, Item>),
    /// The new component has it at this index.
    Kept(u32),
}

#[derive(Default)]
struct Rewriter<'a> {
    merger: Merger<'a>,
    /// The original's core modules. Each is taken when it is instantiated.
    modules: Vec<Option<&'a [u8]>>,
    instances: Vec<CoreInstance<'a>>,
    /// The original's core index spaces.
    items: ByKind<Vec<Item>>,

    first_part: Vec<u8>,
    third_part: Vec<u8>,
    /// How many core functions the first part has. Only those can be imported by the merged module.
    first_part_functions: u32,
    /// The lengths of the new component's core index spaces.
    item_counts: ByKind<u32>,
    kept_modules: u32,
    kept_instances: u32,
    /// The index that the new component gives to each item that it takes from the merged instance.
    aliases: HashMap<Item, u32>,

    /// The tables and memories that a kept module may have written to as it was instantiated.
    shared_with_kept: HashSet<Item>,
    has_kept_start_function: bool,
}

pub fn rewrite(component: &[u8]) -> Result<Vec<u8>> {
    let mut rewriter = Rewriter::default();
    let mut depth = 0;
    for payload in Parser::new(0).parse_all(component) {
        let payload = payload?;
        match payload {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            _ if depth == 1 => rewriter.add_section(component, payload)?,
            Payload::InstanceSection(_) => return Err(unsupported("a component inside it")),
            _ => {}
        }
    }
    rewriter.finish()
}

impl<'a> Rewriter<'a> {
    fn add_section(&mut self, component: &'a [u8], payload: Payload<'a>) -> Result<()> {
        match payload {
            Payload::ModuleSection {
                unchecked_range, ..
            } => self.modules.push(component.get(unchecked_range)),
            Payload::InstanceSection(instances) => {
                for instance in instances {
                    let instance = self.add_instance(instance?)?;
                    self.instances.push(instance);
                }
            }
            Payload::ComponentAliasSection(aliases) => {
                for alias in aliases {
                    self.add_alias(alias?)?;
                }
            }
            Payload::ComponentCanonicalSection(functions) => {
                for function in functions {
                    self.add_function(function?)?;
                }
            }
            Payload::ComponentTypeSection(types) => {
                let mut section = ComponentTypeSection::new();
                self.parse_component_type_section(&mut section, types)?;
                self.emit(&section);
            }
            Payload::ComponentImportSection(imports) => {
                let mut section = ComponentImportSection::new();
                self.parse_component_import_section(&mut section, imports)?;
                self.emit(&section);
            }
            Payload::ComponentExportSection(exports) => {
                let mut section = ComponentExportSection::new();
                self.parse_component_export_section(&mut section, exports)?;
                self.emit(&section);
            }
            Payload::ComponentInstanceSection(instances) => {
                let mut section = ComponentInstanceSection::new();
                self.parse_component_instance_section(&mut section, instances)?;
                self.emit(&section);
            }
            Payload::ComponentSection {
                unchecked_range, ..
            } => self.emit(&RawSection {
                id: ComponentSectionId::Component.into(),
                data: &component[unchecked_range],
            }),
            Payload::CustomSection(_) => {}
            _ => return Err(unsupported("an unusual section")),
        }
        Ok(())
    }

    fn add_alias(&mut self, alias: ComponentAlias<'a>) -> Result<()> {
        if let ComponentAlias::CoreInstanceExport {
            kind,
            instance_index,
            name,
        } = alias
        {
            let item = self.export_of(instance_index, name, Kind::of(kind)?)?;
            self.items[item.kind].push(item);
        } else {
            let alias = self.component_alias(alias)?;
            if let Alias::InstanceExport { kind, .. } = alias
                && kind == wasm_encoder::ComponentExportKind::Module
            {
                return Err(unsupported("a module from another component"));
            }
            self.emit(ComponentAliasSection::new().alias(alias));
        }
        Ok(())
    }

    fn add_function(&mut self, function: CanonicalFunction) -> Result<()> {
        let is_core_function = !matches!(function, CanonicalFunction::Lift { .. });
        let mut section = CanonicalFunctionSection::new();
        self.parse_component_canonical(&mut section, function)?;
        self.emit(&section);
        if is_core_function {
            let item = self.next_item(Kind::Function);
            self.items[Kind::Function].push(item);
            if !self.is_in_third_part() {
                self.first_part_functions += 1;
            }
        }
        Ok(())
    }

    fn add_instance(&mut self, instance: Instance<'a>) -> Result<CoreInstance<'a>> {
        match instance {
            Instance::Instantiate { module_index, args } => self.instantiate(module_index, &args),
            Instance::FromExports(exports) => {
                let mut items = HashMap::new();
                for export in exports {
                    let item = nth(&self.items[Kind::of(export.kind)?], export.index)?;
                    items.insert(export.name, *item);
                }
                Ok(CoreInstance::Dissolved(items))
            }
        }
    }

    fn instantiate(&mut self, module: u32, args: &[InstantiationArg]) -> Result<CoreInstance<'a>> {
        // Each further instance would need a copy of the code, which could fill the host's memory.
        let bytes = self.modules.get_mut(module as usize).and_then(Option::take);
        let source = Source::parse(bytes.ok_or(unsupported("two instances of one module"))?)?;
        let args: HashMap<_, _> = args.iter().map(|arg| (arg.name, arg.index)).collect();
        let mut imports = Vec::new();
        for import in &source.imports {
            let instance = args.get(import.module);
            let instance = instance.ok_or(unsupported("an import that nothing provides"))?;
            imports.push(self.export_of(*instance, import.name, import.kind)?);
        }
        if self.can_merge(&source, &imports) {
            Ok(CoreInstance::Dissolved(self.merger.add(source, &imports)?))
        } else {
            self.keep(&source, &imports)
        }
    }

    /// Merging a module moves its instantiation before that of every kept module. So the module
    /// must run no code at that time, and must not be able to tell the difference.
    fn can_merge(&self, source: &Source, imports: &[Item]) -> bool {
        let is_available = |item: &Item| match item.origin {
            Origin::Merged { .. } => !self.shared_with_kept.contains(item),
            Origin::Component { index } => {
                item.kind == Kind::Function && index < self.first_part_functions
            }
        };
        !source.has_start_function
            && !self.has_kept_start_function
            && imports.iter().all(is_available)
    }

    fn keep(&mut self, source: &Source<'a>, imports: &[Item]) -> Result<CoreInstance<'a>> {
        self.has_kept_start_function |= source.has_start_function;
        let mut by_module: BTreeMap<&str, BTreeMap<&str, _>> = BTreeMap::new();
        for (import, item) in source.imports.iter().zip(imports) {
            if matches!(item.kind, Kind::Table | Kind::Memory) {
                self.shared_with_kept.insert(*item);
            }
            let entry = (item.kind, self.index_in_component(*item));
            let names = by_module.entry(import.module).or_default();
            names.insert(import.name, entry);
        }

        self.kept_modules += 1;
        self.emit(&RawSection {
            id: ComponentSectionId::CoreModule.into(),
            data: source.bytes,
        });
        let mut section = InstanceSection::new();
        let mut args = Vec::new();
        for (module, names) in by_module {
            let items = names.into_iter();
            section.export_items(items.map(|(name, (kind, index))| (name, kind.into(), index)));
            args.push((module, ModuleArg::Instance(self.next_instance())));
        }
        section.instantiate(MERGED_MODULE + self.kept_modules, args);
        self.emit(&section);
        Ok(CoreInstance::Kept(self.next_instance()))
    }

    /// Finds an export of one of the original's core instances.
    fn export_of(&mut self, instance: u32, name: &str, kind: Kind) -> Result<Item> {
        match *nth(&self.instances, instance)? {
            CoreInstance::Dissolved(ref exports) => {
                let item = exports.get(name).copied();
                item.ok_or(unsupported("an import that nothing provides"))
            }
            CoreInstance::Kept(instance) => {
                self.emit_alias(instance, name, kind);
                Ok(self.next_item(kind))
            }
        }
    }

    /// Returns the item's index in the new component, and first gives it one if it has none.
    fn index_in_component(&mut self, item: Item) -> u32 {
        if let Origin::Component { index } = item.origin {
            return index;
        }
        if let Some(index) = self.aliases.get(&item) {
            return *index;
        }
        let index = self.item_counts[item.kind];
        self.next_item(item.kind);
        self.aliases.insert(item, index);
        let name = self.merger.export(item);
        self.emit_alias(MERGED_INSTANCE, &name, item.kind);
        index
    }

    fn renumber(&mut self, kind: Kind, index: u32) -> Result<u32> {
        let item = *nth(&self.items[kind], index)?;
        Ok(self.index_in_component(item))
    }

    fn next_item(&mut self, kind: Kind) -> Item {
        let index = self.item_counts[kind];
        self.item_counts[kind] += 1;
        let origin = Origin::Component { index };
        Item { kind, origin }
    }

    fn next_instance(&mut self) -> u32 {
        self.kept_instances += 1;
        MERGED_INSTANCE + self.kept_instances
    }

    fn is_in_third_part(&self) -> bool {
        self.kept_modules > 0 || !self.aliases.is_empty()
    }

    fn emit_alias(&mut self, instance: u32, name: &str, kind: Kind) {
        let alias = Alias::CoreInstanceExport {
            instance,
            kind: kind.into(),
            name,
        };
        self.emit(ComponentAliasSection::new().alias(alias));
    }

    fn emit(&mut self, section: &impl ComponentSection) {
        if self.is_in_third_part() {
            section.append_to_component(&mut self.third_part);
        } else {
            section.append_to_component(&mut self.first_part);
        }
    }

    fn finish(self) -> Result<Vec<u8>> {
        let mut instances = InstanceSection::new();
        let host_functions = self.merger.host_functions();
        instances.export_items(
            host_functions.map(|index| (index.to_string(), Kind::Function.into(), index)),
        );
        instances.instantiate(MERGED_MODULE, [(HOST, ModuleArg::Instance(HOST_INSTANCE))]);
        let module = RawSection {
            id: ComponentSectionId::CoreModule.into(),
            data: &self.merger.finish()?,
        };

        let mut bytes = Component::new().finish();
        bytes.extend(self.first_part);
        module.append_to_component(&mut bytes);
        instances.append_to_component(&mut bytes);
        bytes.extend(self.third_part);
        Ok(bytes)
    }
}

impl Reencode for Rewriter<'_> {
    type Error = Unsupported;

    fn function_index(&mut self, index: u32) -> Result<u32> {
        self.renumber(Kind::Function, index)
    }

    fn memory_index(&mut self, index: u32) -> Result<u32> {
        self.renumber(Kind::Memory, index)
    }

    fn table_index(&mut self, index: u32) -> Result<u32> {
        self.renumber(Kind::Table, index)
    }
}

impl ReencodeComponent for Rewriter<'_> {
    /// The original's modules are gone. An index that is out of range makes the result invalid, so
    /// a component that passes a module on is run as it is.
    fn module_index(&mut self, _: u32) -> u32 {
        u32::MAX
    }

    fn outer_module_index(&mut self, _: u32, _: u32) -> u32 {
        u32::MAX
    }
}
