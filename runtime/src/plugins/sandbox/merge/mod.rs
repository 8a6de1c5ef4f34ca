//! Merging a component's core modules into one, so that a fresh instance is quick to make.
//!
//! A Python plugin has a dozen modules, which are linked again for every instance. Most of that
//! time goes into their shared table of functions. wasmtime fills a table lazily only if the module
//! that defines the table also lists its entries, at constant offsets. Merging makes that so.
//!
//! The result behaves as the original does. The sandbox's safety does not depend on this code,
//! because wasmtime validates the result as it would any other plugin.

mod component;
mod module;
mod renumber;
#[cfg(test)]
mod tests;

use wasm_encoder::reencode;
use wasmparser::{ExternalKind, Parser, Validator};

/// Something in a component that cannot be merged. Such a component is run as it is.
#[derive(Debug, thiserror::Error)]
#[error("it has {0}")]
pub struct Unsupported(&'static str);

type Result<T> = std::result::Result<T, reencode::Error<Unsupported>>;

/// The kinds of thing that a core module can import and export.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Function,
    Table,
    Memory,
    Global,
}

/// A function, table, memory or global, named by where it is defined.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Item {
    kind: Kind,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    /// One of the merged modules defines the item. `index` counts from the first item of this kind
    /// that any of them defines.
    Merged { index: u32 },
    /// The new component has the item at this index.
    Component { index: u32 },
}

/// Returns a component that does what `component` does, with as few core modules as possible.
pub fn merge_modules(component: &[u8]) -> Result<Vec<u8>> {
    // This checks that the modules fit together. It leaves the functions' bodies to wasmtime.
    let mut validator = Validator::new();
    for payload in Parser::new(0).parse_all(component) {
        validator.payload(&payload?)?;
    }
    component::rewrite(component)
}

fn unsupported(what: &'static str) -> reencode::Error<Unsupported> {
    reencode::Error::UserError(Unsupported(what))
}

fn nth<T>(list: &[T], index: u32) -> Result<&T> {
    list.get(index as usize)
        .ok_or_else(|| unsupported("an index that is out of range"))
}

/// One value for each [`Kind`].
#[derive(Clone, Default)]
struct ByKind<T>([T; 4]);

impl<T> std::ops::Index<Kind> for ByKind<T> {
    type Output = T;

    fn index(&self, kind: Kind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> std::ops::IndexMut<Kind> for ByKind<T> {
    fn index_mut(&mut self, kind: Kind) -> &mut T {
        &mut self.0[kind as usize]
    }
}

impl Kind {
    fn of(kind: ExternalKind) -> Result<Self> {
        match kind {
            ExternalKind::Func => Ok(Self::Function),
            ExternalKind::Table => Ok(Self::Table),
            ExternalKind::Memory => Ok(Self::Memory),
            ExternalKind::Global => Ok(Self::Global),
            _ => Err(unsupported("a tag or an exact function")),
        }
    }
}

impl From<Kind> for wasm_encoder::ExportKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Function => Self::Func,
            Kind::Table => Self::Table,
            Kind::Memory => Self::Memory,
            Kind::Global => Self::Global,
        }
    }
}
