//! Builds small kernels from instructions that Debian's compilers and assembler don't know.

use std::collections::HashMap;

use spirv::{BuiltIn, Decoration, ExecutionMode, LinkageType, Op, StorageClass};

use super::harness::{Rig, build};

/// A module with one kernel, `k`.
#[derive(Default)]
pub struct Assembler {
    last_id: u32,
    declared: HashMap<Vec<u32>, u32>,
    annotations: Vec<u32>,
    globals: Vec<u32>,
    parameters: Vec<u32>,
    body: Vec<u32>,
    pub sub_group_size: Option<u32>,
}

fn encode(opcode: u32, operands: &[u32]) -> Vec<u32> {
    [&[(operands.len() as u32 + 1) << 16 | opcode], operands].concat()
}

fn text(text: &str) -> Vec<u32> {
    let bytes = [text.as_bytes(), &[0; 4]].concat();
    let (words, _) = bytes.as_chunks();
    words.iter().copied().map(u32::from_le_bytes).collect()
}

impl Assembler {
    fn id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    /// Declares a type, or with `ty` a constant or variable, unless the same one exists.
    pub fn declare(&mut self, op: Op, ty: Option<u32>, operands: &[u32]) -> u32 {
        let key = [&[op as u32], ty.as_slice(), operands].concat();
        if let Some(&id) = self.declared.get(&key) {
            return id;
        }
        let id = self.id();
        self.declared.insert(key, id);
        let operands = [ty.as_slice(), &[id], operands].concat();
        self.globals.extend(encode(op as u32, &operands));
        id
    }

    pub fn ty(&mut self, op: Op, operands: &[u32]) -> u32 {
        self.declare(op, None, operands)
    }

    pub fn int(&mut self, bits: u32) -> u32 {
        self.ty(Op::TypeInt, &[bits, 0])
    }

    pub fn vector(&mut self, element: u32, count: usize) -> u32 {
        match count {
            1 => element,
            _ => self.ty(Op::TypeVector, &[element, count as u32]),
        }
    }

    pub fn pointer(&mut self, class: StorageClass, pointee: u32) -> u32 {
        self.ty(Op::TypePointer, &[class as u32, pointee])
    }

    /// A constant of 32 bits.
    pub fn number(&mut self, value: u32) -> u32 {
        let int = self.int(32);
        self.declare(Op::Constant, Some(int), &[value])
    }

    /// A value that is uninitialised in the work item with this index, and `value` in the others.
    pub fn unset_in(&mut self, item: u32, ty: u32, value: u32) -> u32 {
        let (int, long) = (self.int(32), self.int(64));
        let index = self.built_in(BuiltIn::LocalInvocationIndex, long);
        let operands = [self.value(Op::UConvert, int, &[index]), self.number(item)];
        let (boolean, unset) = (self.ty(Op::TypeBool, &[]), self.value(Op::Undef, ty, &[]));
        let is_chosen = self.value(Op::IEqual, boolean, &operands);
        self.value(Op::Select, ty, &[is_chosen, unset, value])
    }

    /// Adds a parameter that points to global memory.
    pub fn buffer(&mut self, element: u32) -> u32 {
        let (ty, id) = (
            self.pointer(StorageClass::CrossWorkgroup, element),
            self.id(),
        );
        self.parameters
            .extend(encode(Op::FunctionParameter as u32, &[ty, id]));
        id
    }

    /// Adds an instruction that has no result.
    pub fn statement(&mut self, op: Op, operands: &[u32]) {
        self.body.extend(encode(op as u32, operands));
    }

    /// Adds an instruction that has a result.
    pub fn value(&mut self, op: Op, ty: u32, operands: &[u32]) -> u32 {
        self.value_by_opcode(op as u32, ty, operands)
    }

    pub fn value_by_opcode(&mut self, opcode: u32, ty: u32, operands: &[u32]) -> u32 {
        let id = self.id();
        self.body
            .extend(encode(opcode, &[&[ty, id], operands].concat()));
        id
    }

    pub fn decorate(&mut self, id: u32, decoration: Decoration, operands: &[u32]) {
        let operands = [&[id, decoration as u32], operands].concat();
        self.annotations
            .extend(encode(Op::Decorate as u32, &operands));
    }

    /// Calls an imported function.
    pub fn call(&mut self, symbol: &str, ty: u32, arguments: &[u32]) -> u32 {
        let id = self.id();
        let linkage = [text(symbol), vec![LinkageType::Import as u32]].concat();
        self.decorate(id, Decoration::LinkageAttributes, &linkage);
        self.globals
            .extend(encode(Op::Function as u32, &[ty, id, 0, 0]));
        self.globals.extend(encode(Op::FunctionEnd as u32, &[]));
        self.value(Op::FunctionCall, ty, &[&[id], arguments].concat())
    }

    pub fn built_in(&mut self, built_in: BuiltIn, ty: u32) -> u32 {
        let pointer = self.pointer(StorageClass::Input, ty);
        let variable = self.declare(Op::Variable, Some(pointer), &[StorageClass::Input as u32]);
        self.decorate(variable, Decoration::BuiltIn, &[built_in as u32]);
        self.value(Op::Load, ty, &[variable])
    }

    /// Adds a buffer that has one `ty` for each work item, and returns a pointer to this one's.
    fn own_element(&mut self, ty: u32) -> u32 {
        let (buffer, long) = (self.buffer(ty), self.int(64));
        let index = self.built_in(BuiltIn::LocalInvocationIndex, long);
        let pointer = self.pointer(StorageClass::CrossWorkgroup, ty);
        self.value(Op::PtrAccessChain, pointer, &[buffer, index])
    }

    /// Adds a buffer from which each work item loads one value.
    pub fn input(&mut self, ty: u32) -> u32 {
        let pointer = self.own_element(ty);
        self.value(Op::Load, ty, &[pointer])
    }

    /// Adds a buffer to which each work item stores one value.
    pub fn output(&mut self, ty: u32, value: u32) {
        let pointer = self.own_element(ty);
        self.statement(Op::Store, &[pointer, value]);
    }

    /// The module, as SPIR-V 1.6.
    pub fn finish(mut self) -> Vec<u8> {
        let (void, kernel, label) = (self.ty(Op::TypeVoid, &[]), self.id(), self.id());
        let op = |op: Op, operands: &[u32]| encode(op as u32, operands);
        let mode = |size| {
            op(
                Op::ExecutionMode,
                &[kernel, ExecutionMode::SubgroupSize as u32, size],
            )
        };
        let sections = [
            vec![spirv::MAGIC_NUMBER, 0x0001_0600, 0, self.id(), 0],
            op(Op::MemoryModel, &[2, 2]),
            op(Op::EntryPoint, &[6, kernel, text("k")[0]]),
            self.sub_group_size.map(mode).unwrap_or_default(),
            self.annotations,
            self.globals,
            op(Op::Function, &[void, kernel, 0, 0]),
            self.parameters,
            op(Op::Label, &[label]),
            self.body,
            op(Op::Return, &[]),
            op(Op::FunctionEnd, &[]),
        ];
        sections
            .concat()
            .into_iter()
            .flat_map(u32::to_le_bytes)
            .collect()
    }

    /// Runs one group on buffers with these contents, and returns the contents of the last one.
    #[track_caller]
    pub fn run(self, items: usize, contents: &[&[u8]]) -> Vec<u8> {
        match self.try_run(items, contents) {
            Ok(last) => last,
            Err(report) => panic!("{report}"),
        }
    }

    /// The same, but returns the build's log or the fault's report if there is one.
    pub fn try_run(self, items: usize, contents: &[&[u8]]) -> Result<Vec<u8>, String> {
        let rig = Rig::new(build(&self.finish())?);
        let buffers: Vec<_> = contents.iter().map(|bytes| rig.upload(bytes)).collect();
        let arguments: Vec<_> = buffers.iter().map(|buffer| buffer.argument()).collect();
        rig.try_run("k", [1, items as u32], &arguments)?;
        Ok(buffers.last().unwrap().read())
    }
}

/// Packs numbers of `bits` bits each into bytes, starting with the lowest bits.
pub fn pack(bits: u32, numbers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let each_bit = |number: u64| (0..bits).map(move |bit| (number >> bit & 1) as u8);
    let all: Vec<_> = numbers.into_iter().flat_map(each_bit).collect();
    let byte = |bits: &[u8]| bits.iter().rfold(0, |byte, bit| byte << 1 | bit);
    all.chunks(8).map(byte).collect()
}
