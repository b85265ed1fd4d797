//! Orders a function's blocks so that diverged work items reconverge.
//!
//! A batch always runs the earliest block that any of its work items waits at. If every jump goes
//! forward, work items that took different paths therefore all arrive at a join before any goes
//! past it. A loop's blocks are kept together, and all its backward jumps go through one block at
//! its end, the *latch*. An iteration then starts only when every work item has finished the
//! previous one, and the code after the loop only when all have left it.
//!
//! The order also puts each definition before its uses, whatever order the module has.

use std::collections::HashMap;

use crate::engine::error::{Result, bail};
use crate::engine::limits::MAX_NESTING;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Block(usize),
    /// The latch of the loop whose header is this block.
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

/// Appends `blocks`, which are in reverse postorder, to `steps`.
///
/// As in Kosaraju's algorithm, the remaining blocks that can reach the first remaining block form
/// its strongly connected component. That component is a loop, with the first block as its header.
fn place(
    blocks: &[usize],
    predecessors: &[Vec<usize>],
    depth: usize,
    steps: &mut Vec<Step>,
) -> Result<()> {
    if depth > MAX_NESTING {
        bail!("loops nest deeper than the limit of {MAX_NESTING}");
    }
    // The blocks that have not been appended yet, each with its index in `blocks`.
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
