//! Joining several core modules, whose imports are known, into one.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use wasm_encoder::{
    CodeSection, DataCountSection, DataSection, ElementSection, EntityType, ExportSection,
    FunctionSection, GlobalSection, ImportSection, MemorySection, Module, NameMap, NameSection,
    TableSection, TypeSection, reencode::Reencode,
};
use wasmparser::{KnownCustom, Name, NameSectionReader, Parser, Payload, TypeRef};

use super::{ByKind, Item, Kind, Origin, Result, nth, renumber::Renumberer, unsupported};

/// The merged module imports all of the component's functions under this name.
pub const HOST: &str = "host";

/// One of the original's core modules.
pub struct Source<'a> {
    pub bytes: &'a [u8],
    pub imports: Vec<Import<'a>>,
    pub has_start_function: bool,
    sections: Vec<Payload<'a>>,
}

pub struct Import<'a> {
    pub module: &'a str,
    pub name: &'a str,
    pub kind: Kind,
    /// The index of the import's type in its module, if it is a function.
    function_type: Option<u32>,
}

/// A module that has been added, with where each of its items is defined.
struct Member<'a> {
    sections: Vec<Payload<'a>>,
    items: ByKind<Vec<Item>>,
    /// The indices of its types in the merged module.
    types: Range<u32>,
    element_count: u32,
    data_count: u32,
}

/// Collects modules, and then writes them out as one.
#[derive(Default)]
pub struct Merger<'a> {
    members: Vec<Member<'a>>,
    /// How many items the members define.
    defined: ByKind<u32>,
    type_count: u32,
    /// The type of each function that a member imports from the component, by its index there.
    host_functions: BTreeMap<u32, u32>,
    exports: Vec<Item>,
}

/// The sections of the merged module.
#[derive(Default)]
struct Sections {
    types: TypeSection,
    functions: FunctionSection,
    tables: TableSection,
    memories: MemorySection,
    globals: GlobalSection,
    elements: ElementSection,
    code: CodeSection,
    data: DataSection,
    /// A backtrace in a dead letter shows these names.
    function_names: NameMap,
}

impl<'a> Source<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut source = Self {
            bytes,
            imports: Vec::new(),
            has_start_function: false,
            sections: Vec::new(),
        };
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        source.imports.push(Import::new(import?)?);
                    }
                }
                Payload::StartSection { .. } => source.has_start_function = true,
                Payload::TagSection(_) => return Err(unsupported("a tag")),
                section => source.sections.push(section),
            }
        }
        Ok(source)
    }
}

impl<'a> Import<'a> {
    fn new(import: wasmparser::Import<'a>) -> Result<Self> {
        let (kind, function_type) = match import.ty {
            TypeRef::Func(index) => (Kind::Function, Some(index)),
            TypeRef::Table(_) => (Kind::Table, None),
            TypeRef::Memory(_) => (Kind::Memory, None),
            TypeRef::Global(_) => (Kind::Global, None),
            _ => return Err(unsupported("a tag or an exact function")),
        };
        Ok(Self {
            module: import.module,
            name: import.name,
            kind,
            function_type,
        })
    }
}

impl<'a> Merger<'a> {
    /// Adds a module, and returns its exports. `imports` has an item for each of its imports.
    pub fn add(&mut self, source: Source<'a>, imports: &[Item]) -> Result<HashMap<&'a str, Item>> {
        let mut items = ByKind::<Vec<Item>>::default();
        for (import, item) in source.imports.iter().zip(imports) {
            items[item.kind].push(*item);
            if let (Origin::Component { index }, Some(ty)) = (item.origin, import.function_type) {
                self.host_functions.insert(index, self.type_count + ty);
            }
        }
        let mut exports = HashMap::new();
        let first_type = self.type_count;
        let mut element_count = 0;
        let mut data_count = 0;
        for section in &source.sections {
            let (kind, count) = match section {
                Payload::FunctionSection(section) => (Kind::Function, section.count()),
                Payload::TableSection(section) => (Kind::Table, section.count()),
                Payload::MemorySection(section) => (Kind::Memory, section.count()),
                Payload::GlobalSection(section) => (Kind::Global, section.count()),
                Payload::TypeSection(section) => {
                    for ty in section.clone().into_iter_err_on_gc_types() {
                        ty?;
                        self.type_count += 1;
                    }
                    continue;
                }
                Payload::ElementSection(section) => {
                    element_count = section.count();
                    continue;
                }
                Payload::DataSection(section) => {
                    data_count = section.count();
                    continue;
                }
                Payload::ExportSection(section) => {
                    for export in section.clone() {
                        let export = export?;
                        let item = nth(&items[Kind::of(export.kind)?], export.index)?;
                        exports.insert(export.name, *item);
                    }
                    continue;
                }
                _ => continue,
            };
            let first = self.defined[kind];
            self.defined[kind] += count;
            let origins = (first..first + count).map(|index| Origin::Merged { index });
            items[kind].extend(origins.map(|origin| Item { kind, origin }));
        }
        self.members.push(Member {
            sections: source.sections,
            items,
            types: first_type..self.type_count,
            element_count,
            data_count,
        });
        Ok(exports)
    }

    /// Makes the merged module export an item, and returns the export's name.
    pub fn export(&mut self, item: Item) -> String {
        self.exports.push(item);
        (self.exports.len() - 1).to_string()
    }

    /// Lists the component's functions that the merged module imports. A function's index is also
    /// the name of its import.
    pub fn host_functions(&self) -> impl ExactSizeIterator<Item = u32> {
        self.host_functions.keys().copied()
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        let mut imports = ImportSection::new();
        let mut import_indices = HashMap::new();
        for (index, ty) in &self.host_functions {
            import_indices.insert(*index, imports.len());
            imports.import(HOST, &index.to_string(), EntityType::Function(*ty));
        }
        // A module numbers its imports first, and the merged module imports only functions.
        let new_index = |item: &Item| match (item.origin, item.kind) {
            (Origin::Component { index }, _) => import_indices[&index],
            (Origin::Merged { index }, Kind::Function) => imports.len() + index,
            (Origin::Merged { index }, _) => index,
        };
        let new_indices = |items: &[Item]| items.iter().map(new_index).collect();
        let next_indices = |first, count| first..first + count;

        let mut sections = Sections::default();
        let mut constants = Vec::new();
        for member in &self.members {
            let mut renumberer = Renumberer {
                items: ByKind(member.items.0.each_ref().map(|items| new_indices(items))),
                types: member.types.clone(),
                elements: next_indices(sections.elements.len(), member.element_count),
                data: next_indices(sections.data.len(), member.data_count),
                constants: &mut constants,
            };
            let first_function = imports.len() + sections.functions.len();
            for section in &member.sections {
                sections.add(section, &mut renumberer, first_function)?;
            }
        }
        let mut exports = ExportSection::new();
        for (name, item) in self.exports.iter().enumerate() {
            exports.export(&name.to_string(), item.kind.into(), new_index(item));
        }
        Ok(sections.finish(&imports, &exports))
    }
}

impl Sections {
    /// `first_function` is the new index of the first function that the section's module defines.
    fn add(&mut self, section: &Payload, to: &mut Renumberer, first_function: u32) -> Result<()> {
        match section {
            Payload::TypeSection(types) => to.parse_type_section(&mut self.types, types.clone()),
            Payload::FunctionSection(functions) => {
                to.parse_function_section(&mut self.functions, functions.clone())
            }
            Payload::TableSection(tables) => {
                to.parse_table_section(&mut self.tables, tables.clone())
            }
            Payload::MemorySection(memories) => {
                to.parse_memory_section(&mut self.memories, memories.clone())
            }
            Payload::GlobalSection(globals) => {
                to.parse_global_section(&mut self.globals, globals.clone())
            }
            Payload::ElementSection(elements) => {
                to.parse_element_section(&mut self.elements, elements.clone())
            }
            Payload::CodeSectionEntry(body) => to.parse_function_body(&mut self.code, body.clone()),
            Payload::DataSection(data) => to.parse_data_section(&mut self.data, data.clone()),
            Payload::CustomSection(custom) => match custom.as_known() {
                KnownCustom::Name(names) => self.add_names(names, to, first_function),
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    fn add_names(
        &mut self,
        names: NameSectionReader,
        to: &mut Renumberer,
        first_function: u32,
    ) -> Result<()> {
        for names in names {
            let Name::Function(names) = names? else {
                continue;
            };
            for naming in names {
                let naming = naming?;
                let index = to.function_index(naming.index)?;
                // An imported function is named by the module that defines it.
                if index >= first_function {
                    self.function_names.append(index, naming.name);
                }
            }
        }
        Ok(())
    }

    fn finish(self, imports: &ImportSection, exports: &ExportSection) -> Vec<u8> {
        let mut names = NameSection::new();
        names.functions(&self.function_names);
        let count = self.data.len();
        let mut module = Module::new();
        module
            .section(&self.types)
            .section(imports)
            .section(&self.functions)
            .section(&self.tables)
            .section(&self.memories)
            .section(&self.globals)
            .section(exports)
            .section(&self.elements)
            .section(&DataCountSection { count })
            .section(&self.code)
            .section(&self.data)
            .section(&names);
        module.finish()
    }
}
