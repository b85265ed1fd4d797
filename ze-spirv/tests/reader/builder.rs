//! Builds the modules that no compiler at hand emits. Instructions go in the order of the calls.

use spirv::{AddressingModel, ExecutionModel, MemoryModel, Op, StorageClass};
use ze_spirv::{Module, ParamKind};

pub struct Builder {
    pub words: Vec<u32>,
    pub void: u32,
    pub int: u32,
    /// `global int*`.
    pub pointer: u32,
}

/// Where the header keeps the bound on ids.
pub const BOUND: usize = 3;

pub fn string(text: &str) -> Vec<u32> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize(text.len() / 4 * 4 + 4, 0);
    let words = bytes.as_chunks().0.iter();
    words.copied().map(u32::from_le_bytes).collect()
}

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl Builder {
    pub fn new() -> Self {
        Self::with_addressing(AddressingModel::Physical64)
    }

    pub fn with_addressing(addressing: AddressingModel) -> Self {
        let mut b = Self {
            words: vec![spirv::MAGIC_NUMBER, 0x0001_0600, 0, 1, 0],
            void: 0,
            int: 0,
            pointer: 0,
        };
        let model = [addressing as u32, MemoryModel::OpenCL as u32];
        b.op(Op::MemoryModel, &model);
        b.void = b.declare(Op::TypeVoid, &[]);
        b.int = b.declare(Op::TypeInt, &[32, 0]);
        b.pointer = b.pointer_to(StorageClass::CrossWorkgroup, b.int);
        b
    }

    pub fn id(&mut self) -> u32 {
        self.words[BOUND] += 1;
        self.words[BOUND] - 1
    }

    /// The id that the next result will have, for annotations to refer to.
    pub fn next_id(&self) -> u32 {
        self.words[BOUND]
    }

    pub fn raw(&mut self, opcode: u32, operands: &[u32]) {
        let length = u16::try_from(operands.len() + 1).unwrap();
        self.words.push(u32::from(length) << 16 | opcode);
        self.words.extend(operands);
    }

    pub fn op(&mut self, op: Op, operands: &[u32]) {
        self.raw(op as u32, operands);
    }

    /// An instruction whose last operand is a string.
    pub fn text(&mut self, op: Op, operands: &[u32], text: &str) {
        self.op(op, &[operands, &string(text)].concat());
    }

    /// An instruction with a result and no type.
    pub fn declare(&mut self, op: Op, operands: &[u32]) -> u32 {
        let id = self.id();
        self.op(op, &[&[id], operands].concat());
        id
    }

    /// An instruction with a result of a type.
    pub fn value(&mut self, op: Op, ty: u32, operands: &[u32]) -> u32 {
        let id = self.id();
        self.op(op, &[&[ty, id], operands].concat());
        id
    }

    pub fn pointer_to(&mut self, storage: StorageClass, pointee: u32) -> u32 {
        self.declare(Op::TypePointer, &[storage as u32, pointee])
    }

    pub fn entry_point(&mut self, function: u32, name: &str) {
        let model = ExecutionModel::Kernel as u32;
        self.text(Op::EntryPoint, &[model, function], name);
    }

    /// Defines a function. `body` is given the parameters, whose ids follow the next two.
    pub fn function(&mut self, types: &[u32], body: impl FnOnce(&mut Self, &[u32])) -> u32 {
        let signature = self.declare(Op::TypeFunction, &[&[self.void], types].concat());
        let function = self.value(Op::Function, self.void, &[0, signature]);
        let param = |&ty| self.value(Op::FunctionParameter, ty, &[]);
        let params: Vec<u32> = types.iter().map(param).collect();
        self.declare(Op::Label, &[]);
        body(self, &params);
        self.op(Op::Return, &[]);
        self.op(Op::FunctionEnd, &[]);
        function
    }

    /// Defines a kernel named `k`.
    pub fn kernel(&mut self, types: &[u32], body: impl FnOnce(&mut Self, &[u32])) -> u32 {
        let function = self.function(types, body);
        self.entry_point(function, "k");
        function
    }

    pub fn bytes(&self) -> Vec<u8> {
        bytes(&self.words)
    }

    pub fn parse(&self) -> Module {
        Module::parse(&self.bytes()).unwrap()
    }

    /// What the first parameter of the first kernel takes.
    pub fn first_param(&self) -> ParamKind {
        self.parse().kernels()[0].params[0].kind.clone()
    }

    /// How a kernel takes a value of this type.
    pub fn as_param(&mut self, ty: u32) -> ParamKind {
        self.kernel(&[ty], |_, _| {});
        self.first_param()
    }
}
