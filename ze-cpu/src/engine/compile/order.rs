//! Orders a function's blocks so that diverged work items meet again.
//!
//! A batch always runs its earliest waiting block. So if every jump goes forward, work items that
//! took different paths arrive at a join before any goes past it. A loop's blocks are kept together,
//! and all its backward jumps go through one latch at its end: an iteration then starts only when the
//! last has finished for everyone, and the code after the loop only when nobody is left inside.
//!
//! The order also puts each definition before its uses, whatever order the module has.

use std::collections::HashMap;

use crate::engine::error::{Result, refuse};
use crate::engine::limits::MAX_NESTING;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Block(usize),
    /// The end of the loop that this block heads.
    Latch(usize),
}

/// Orders the blocks that block 0 can reach.
pub fn order(successors: &[Vec<usize>]) -> Result<Vec<Step>> {
    let reachable = reverse_postorder(successors);
    let mut predecessors = vec![Vec::new(); successors.len()];
    for &block in &reachable {
        for &successor in &successors[block] {
            predecessors[successor].push(block);
        }
    }
    let mut steps = Vec::new();
    place(&reachable, &predecessors, 0, &mut steps)?;
    Ok(steps)
}

fn reverse_postorder(successors: &[Vec<usize>]) -> Vec<usize> {
    let mut seen = vec![false; successors.len()];
    let mut finished = Vec::new();
    let mut path = vec![(0, successors[0].iter())];
    seen[0] = true;
    while let Some((block, rest)) = path.last_mut() {
        match rest.rfind(|&&next| !seen[next]) {
            Some(&next) => {
                seen[next] = true;
                path.push((next, successors[next].iter()));
            }
            None => {
                finished.push(*block);
                path.pop();
            }
        }
    }
    finished.reverse();
    finished
}

/// Places blocks that are given in reverse postorder.
///
/// As in Kosaraju's algorithm, the remaining blocks that can reach the first remaining one are its
/// strongly connected component: a loop that it heads.
fn place(
    blocks: &[usize],
    predecessors: &[Vec<usize>],
    depth: usize,
    steps: &mut Vec<Step>,
) -> Result<()> {
    if depth > MAX_NESTING {
        refuse!("loops nest deeper than the limit of {MAX_NESTING}");
    }
    // Each block that has no place yet, and where it is in `blocks`.
    let mut remaining: HashMap<usize, usize> = blocks.iter().copied().zip(0..).collect();
    for &head in blocks {
        if remaining.remove(&head).is_none() {
            continue;
        }
        steps.push(Step::Block(head));
        let mut body = Vec::new();
        let mut unexplored = vec![head];
        while let Some(block) = unexplored.pop() {
            for predecessor in &predecessors[block] {
                if let Some(rank) = remaining.remove(predecessor) {
                    body.push(rank);
                    unexplored.push(*predecessor);
                }
            }
        }
        if !body.is_empty() || predecessors[head].contains(&head) {
            body.sort_unstable();
            let body: Vec<_> = body.into_iter().map(|rank| blocks[rank]).collect();
            place(&body, predecessors, depth + 1, steps)?;
            steps.push(Step::Latch(head));
        }
    }
    Ok(())
}
