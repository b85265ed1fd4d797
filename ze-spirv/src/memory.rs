//! The local and private variables of a module, and the functions that reach them.

use std::collections::{HashMap, HashSet};

type Id = u32;

/// The bytes that the variables of a kernel and of the functions that it calls take.
///
/// A driver may need less, if it optimises a variable away, or more, for padding and for values
/// that don't fit in registers. An array whose length is a specialisation constant counts as empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct DeclaredMemory {
    /// The local memory of each work-group, without that of the kernel's `local` arguments.
    pub local: u64,
    /// The private memory of each work item.
    pub private: u64,
}

/// A graph whose nodes are functions, local variables, and constants that point into those.
#[derive(Clone, Default)]
pub(crate) struct MemoryGraph {
    nodes: HashMap<Id, Node>,
}

#[derive(Clone, Default)]
struct Node {
    own: DeclaredMemory,
    uses: Vec<Id>,
}

impl MemoryGraph {
    pub fn add_local(&mut self, variable: Id, bytes: u64) {
        self.nodes.entry(variable).or_default().own.local = bytes;
    }

    pub fn add_private(&mut self, function: Id, bytes: u64) {
        let total = &mut self.nodes.entry(function).or_default().own.private;
        *total = total.saturating_add(bytes);
    }

    /// Records that `user` reaches whatever `used` reaches.
    pub fn connect(&mut self, user: Id, used: Id) {
        self.nodes.entry(user).or_default().uses.push(used);
    }

    /// Adds up all that a function reaches, and counts each variable once.
    pub fn total(&self, function: Id) -> DeclaredMemory {
        let (mut total, mut pending) = (DeclaredMemory::default(), vec![function]);
        let mut seen = HashSet::from([function]);
        while let Some(id) = pending.pop() {
            if let Some(Node { own, uses }) = self.nodes.get(&id) {
                total.local = total.local.saturating_add(own.local);
                total.private = total.private.saturating_add(own.private);
                pending.extend(uses.iter().filter(|&&it| seen.insert(it)));
            }
        }
        total
    }
}
