use std::collections::{HashMap, HashSet};

use super::Id;

/// A directed graph. Its edges are stored reversed, so that one search finds all the nodes that can
/// reach a target.
#[derive(Default)]
pub(super) struct Graph {
    sources: HashMap<Id, Vec<Id>>,
}

impl Graph {
    pub fn connect(&mut self, from: Id, to: Id) {
        self.sources.entry(to).or_default().push(from);
    }

    /// The targets, and every node with a path to one. Follows each edge at most once.
    pub fn reaching(mut self, mut targets: HashSet<Id>) -> HashSet<Id> {
        let mut pending: Vec<Id> = targets.iter().copied().collect();
        while let Some(node) = pending.pop() {
            let sources = self.sources.remove(&node).unwrap_or_default();
            pending.extend(sources.into_iter().filter(|&source| targets.insert(source)));
        }
        targets
    }
}
