//! Finds the pointers that may be written through.
//!
//! Callers let two launches run at once on a buffer that both only read. Wrongly reporting "only
//! read" would cause a data race, while wrongly reporting "written" only costs a wait. So by
//! default, every operand of every instruction *escapes*, and counts as written, unless it is
//! listed here as only read or as *flowing* into another value. A pointer is written if it flows to
//! something that escapes.
//!
//! The order of instructions doesn't matter, so blocks may come in any order. `NoWrite` and `const`
//! are ignored, because a cast can remove them.
//!
//! Unoptimised code keeps each parameter in a variable. A variable that is only ever loaded and
//! stored directly is a *slot*: what is stored flows into it, and it flows into what is loaded.
//! Storing a pointer anywhere else is an escape.

use std::collections::HashSet;

use spirv::{Op, OpenclStd100Op};

use super::Id;
use super::graph::Graph;
use super::layout::Types;
use crate::Type;

#[derive(Default)]
pub(super) struct Writes {
    flows: Graph,
    escaped: HashSet<Id>,
    variables: HashSet<Id>,
    /// Values that are used other than as the pointer of a load or a store, and so can't be slots.
    exposed: HashSet<Id>,
    /// Each load's pointer and result.
    loads: Vec<(Id, Id)>,
    /// Each store's pointer and value.
    stores: Vec<(Id, Id)>,
}

impl Writes {
    /// Notes an instruction of `function`, given the operands that may be ids.
    pub fn instruction(&mut self, op: Option<Op>, ids: &[Id], function: Id, types: &Types) {
        use Op::*;
        let Some(op) = op else {
            return self.escape(ids);
        };
        match (op, ids) {
            (Load, &[_, result, pointer]) => self.loads.push((pointer, result)),
            (Store, &[pointer, value]) => self.store(pointer, value),

            (
                AccessChain | InBoundsAccessChain | PtrAccessChain | InBoundsPtrAccessChain,
                [_, result, base, indices @ ..],
            )
            | (
                UntypedAccessChainKHR
                | UntypedInBoundsAccessChainKHR
                | UntypedPtrAccessChainKHR
                | UntypedInBoundsPtrAccessChainKHR,
                [_, result, _, base, indices @ ..],
            ) => {
                self.flow(*base, *result);
                self.escape(indices);
            }
            (
                Bitcast
                | CopyObject
                | PtrCastToGeneric
                | GenericCastToPtr
                | GenericCastToPtrExplicit,
                &[ty, result, source],
            ) if types.data(ty) == Type::Pointer => self.flow(source, result),
            // A phi's labels flow too, which does no harm.
            (Phi, [_, result, sources @ ..]) | (Select, [_, result, _, sources @ ..]) => {
                for &source in sources {
                    self.flow(source, *result);
                }
            }
            // A function's id stands for what it returns.
            (ReturnValue, &[value]) => self.flow(value, function),

            (PtrEqual | PtrNotEqual, [_, _, pointers @ ..]) => self.exposed.extend(pointers),
            (UntypedPrefetchKHR | SubgroupBlockPrefetchINTEL, _) => self.read_only(ids, 0),
            (CopyMemory | CopyMemorySized, _) => self.read_only(ids, 1),
            (AtomicLoad | GenericPtrMemSemantics, _) => self.read_only(ids, 2),
            (SubgroupBlockReadINTEL | CooperativeMatrixLoadKHR, _) => self.read_only(ids, 2),
            (
                GroupAsyncCopy
                | UntypedGroupAsyncCopyKHR
                | Subgroup2DBlockLoadINTEL
                | Subgroup2DBlockLoadTransformINTEL
                | Subgroup2DBlockLoadTransposeINTEL
                | Subgroup2DBlockPrefetchINTEL,
                _,
            ) => self.read_only(ids, 4),

            _ => self.escape(ids),
        }
    }

    /// Notes a call to the `OpenCL.std` library.
    pub fn library_call(&mut self, op: Option<OpenclStd100Op>, arguments: &[Id]) {
        use OpenclStd100Op::*;
        match op {
            Some(vloadn | vload_half | vload_halfn | vloada_halfn) => self.read_only(arguments, 1),
            Some(prefetch) => self.read_only(arguments, 0),
            Some(printf) => self.exposed.extend(arguments),
            _ => self.escape(arguments),
        }
    }

    /// Notes a function's variable, given the operands among which its initial value may be.
    pub fn variable(&mut self, id: Id, initial: &[Id]) {
        self.variables.insert(id);
        for &value in initial {
            self.store(id, value);
        }
    }

    /// Notes a call to a function of this module, which has one parameter for each argument.
    pub fn call(&mut self, callee: Id, params: &[Id], arguments: &[Id], result: Id) {
        for (&argument, &param) in arguments.iter().zip(params) {
            self.flow(argument, param);
        }
        self.flow(callee, result);
    }

    pub fn escape(&mut self, ids: &[Id]) {
        self.escaped.extend(ids);
    }

    /// The values that may be written through.
    pub fn finish(mut self) -> HashSet<Id> {
        let mut slots = self.variables;
        slots.retain(|id| !self.exposed.contains(id) && !self.escaped.contains(id));
        for (pointer, result) in self.loads {
            if slots.contains(&pointer) {
                self.flows.connect(pointer, result);
            }
        }
        for (pointer, value) in self.stores {
            if slots.contains(&pointer) {
                self.flows.connect(value, pointer);
            } else {
                self.escaped.extend([pointer, value]);
            }
        }
        self.flows.reaching(self.escaped)
    }

    fn flow(&mut self, from: Id, to: Id) {
        self.exposed.extend([from, to]);
        self.flows.connect(from, to);
    }

    fn store(&mut self, pointer: Id, value: Id) {
        self.exposed.insert(value);
        self.stores.push((pointer, value));
    }

    /// The operand at `source` is only read through, and the others escape.
    fn read_only(&mut self, ids: &[Id], source: usize) {
        for (position, &id) in ids.iter().enumerate() {
            if position == source {
                self.exposed.insert(id);
            } else {
                self.escaped.insert(id);
            }
        }
    }
}
