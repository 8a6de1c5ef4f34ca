//! Changing the indices in one module to those of the merged module.

use std::ops::Range;

use wasm_encoder::{
    CodeSection, ConstExpr, GlobalSection,
    reencode::{Reencode, utils},
};
use wasmparser::{FunctionBody, Operator};

use super::{ByKind, Kind, Result, Unsupported, nth, unsupported};

/// The block type of a block that takes and returns nothing.
const EMPTY_BLOCK: u8 = 0x40;

pub struct Renumberer<'a> {
    /// The new index of each of the module's items.
    pub items: ByKind<Vec<u32>>,
    /// The new indices of the module's types, and of its element and data segments.
    pub types: Range<u32>,
    pub elements: Range<u32>,
    pub data: Range<u32>,
    /// The value of each global of the merged module so far, if it is a constant `i32`.
    pub constants: &'a mut Vec<Option<i32>>,
}

impl Renumberer<'_> {
    /// Works out an expression such as "my place in the table, plus 3".
    fn evaluate(&self, expression: &wasmparser::ConstExpr) -> Option<i32> {
        let mut stack = Vec::new();
        for operator in expression.get_operators_reader() {
            let value = match operator.ok()? {
                Operator::I32Const { value } => value,
                Operator::I32Add => i32::wrapping_add(stack.pop()?, stack.pop()?),
                Operator::GlobalGet { global_index } => {
                    let index = self.items[Kind::Global].get(global_index as usize)?;
                    (*self.constants.get(*index as usize)?)?
                }
                Operator::End => break,
                _ => return None,
            };
            stack.push(value);
        }
        stack.pop()
    }

    /// Returns whether an instruction's bytes stay as they are. Nine in ten do, and copying those
    /// is much quicker than encoding them again.
    fn is_unchanged(&self, instruction: &[u8]) -> bool {
        match instruction {
            // These are `else`, `end`, the branches, `return`, `drop` and `select`.
            [0x05 | 0x0b..=0x0f | 0x1a | 0x1b, ..] => true,
            // These are `block`, `loop` and `if`.
            [0x02..=0x04, EMPTY_BLOCK] => true,
            // These use locals, or are constants or arithmetic.
            [0x20..=0x22 | 0x41..=0xc4, ..] => true,
            // These load from, or store in, the module's first memory.
            [0x28..=0x3e, 0..0x40, ..] => self.items[Kind::Memory].first() == Some(&0),
            _ => false,
        }
    }
}

fn nth_of(indices: &Range<u32>, index: u32) -> Result<u32> {
    let found = indices.clone().nth(index as usize);
    found.ok_or_else(|| unsupported("an index that is out of range"))
}

impl Reencode for Renumberer<'_> {
    type Error = Unsupported;

    fn function_index(&mut self, index: u32) -> Result<u32> {
        nth(&self.items[Kind::Function], index).copied()
    }

    fn table_index(&mut self, index: u32) -> Result<u32> {
        nth(&self.items[Kind::Table], index).copied()
    }

    fn memory_index(&mut self, index: u32) -> Result<u32> {
        nth(&self.items[Kind::Memory], index).copied()
    }

    fn global_index(&mut self, index: u32) -> Result<u32> {
        nth(&self.items[Kind::Global], index).copied()
    }

    fn type_index(&mut self, index: u32) -> Result<u32> {
        nth_of(&self.types, index)
    }

    fn element_index(&mut self, index: u32) -> Result<u32> {
        nth_of(&self.elements, index)
    }

    fn data_index(&mut self, index: u32) -> Result<u32> {
        nth_of(&self.data, index)
    }

    fn const_expr(&mut self, expression: wasmparser::ConstExpr) -> Result<ConstExpr> {
        match self.evaluate(&expression) {
            Some(value) => Ok(ConstExpr::i32_const(value)),
            None => utils::const_expr(self, expression),
        }
    }

    fn parse_global(
        &mut self,
        globals: &mut GlobalSection,
        global: wasmparser::Global,
    ) -> Result<()> {
        let value = self.evaluate(&global.init_expr);
        self.constants.push(value.filter(|_| !global.ty.mutable));
        utils::parse_global(self, globals, global)
    }

    fn parse_function_body(&mut self, code: &mut CodeSection, body: FunctionBody) -> Result<()> {
        let mut function = self.new_function_with_parsed_locals(&body)?;
        let mut operators = body.get_operators_reader()?;
        let bytes = body.as_bytes();
        let offset = body.range().start;
        let mut copied_to = operators.original_position() - offset;
        while !operators.eof() {
            let start = operators.original_position() - offset;
            let operator = operators.read()?;
            let end = operators.original_position() - offset;
            if !self.is_unchanged(&bytes[start..end]) {
                function.raw(bytes[copied_to..start].iter().copied());
                function.instruction(&self.instruction(operator)?);
                copied_to = end;
            }
        }
        function.raw(bytes[copied_to..].iter().copied());
        code.function(&function);
        Ok(())
    }
}
