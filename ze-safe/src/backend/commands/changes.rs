//! Finds the changes that turn one version of a recorded list into another.

use std::iter::zip;
use std::sync::Arc;

use crate::backend::ffi::Mutations;
use crate::backend::objects::ObjectTable;
use crate::protocol::{Argument, Launch, Shape, Step};
use crate::types::{Id, Span};

/// One change to a recorded launch. An argument comes with the index of its parameter.
pub(super) enum Change<'a> {
    Value(u32, &'a [u8]),
    Buffer(u32, Span),
    Shape { kernel: Id, shape: Shape },
    Offset([u32; 3]),
}

impl Change<'_> {
    pub(super) fn kind(&self) -> Mutations {
        match self {
            Self::Value(..) | Self::Buffer(..) => Mutations::ARGUMENTS,
            Self::Shape { .. } => Mutations::GROUPS,
            Self::Offset(_) => Mutations::OFFSET,
        }
    }
}

/// Returns the changes, each with the index of its step, or `None` if the versions differ in a way
/// that can't be applied to a mutable list.
pub(super) fn between<'a>(
    old: &[Arc<Step<'static>>],
    new: &'a [Arc<Step<'static>>],
    objects: &ObjectTable,
) -> Option<Vec<(usize, Change<'a>)>> {
    if old.len() != new.len() {
        return None;
    }
    let mut changes = Vec::new();
    for (index, (old, new)) in zip(old, new)
        .enumerate()
        .filter(|(_, (old, new))| old != new)
    {
        let ((old, old_offset), (new, offset)) =
            old.as_direct_launch().zip(new.as_direct_launch())?;
        let mut add = |change| changes.push((index, change));
        let (kernel, shape) = (new.kernel(), new.shape());
        if old.kernel() != kernel {
            return None;
        }
        if old.shape() != shape {
            add(Change::Shape { kernel, shape });
        }
        if old_offset != offset {
            add(Change::Offset(offset));
        }
        compare_arguments(old, new, objects, add)?;
    }
    Some(changes)
}

/// Passes each changed argument to `add`, or returns `None` if one can't be patched. A buffer can be
/// replaced only by another in the same kind of memory. Local memory, null pointers and indirect
/// accesses can't be changed, because the driver sets up more than the argument for those.
fn compare_arguments<'a>(
    old: &Launch<'_>,
    new: &'a Launch<'_>,
    objects: &ObjectTable,
    mut add: impl FnMut(Change<'a>),
) -> Option<()> {
    let kind = |span: Span| objects.memory(span.allocation).ok().map(|it| it.kind);
    // An empty growable buffer is passed as a null pointer.
    let is_null = |span: Span| objects.clamp(span).len == 0;
    let (mut old, mut index) = (old.arguments().iter(), 0);
    for new in new.arguments().iter() {
        let new = new.unpack();
        match (old.next()?.unpack(), new) {
            (old, new) if old == new => {}
            (Argument::Value(_), Argument::Value(bytes)) => add(Change::Value(index, bytes)),
            (Argument::Buffer(old), Argument::Buffer(new))
                if is_null(old.span) || is_null(new.span) =>
            {
                return None;
            }
            (Argument::Buffer(old), Argument::Buffer(new))
                if kind(old.span).is_none_or(|old| Some(old) == kind(new.span)) =>
            {
                add(Change::Buffer(index, new.span));
            }
            _ => return None,
        }
        index += u32::from(!matches!(new, Argument::Indirect(_)));
    }
    old.next().is_none().then_some(())
}
