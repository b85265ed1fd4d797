//! Checks the arguments of copies, fills and hints, and turns them into a [`Step`] that a stream submits
//! or a recorder stores. An operation on zero bytes gives `None`.

use bytemuck::Pod;

use crate::api::buffer::{AsView, View};
use crate::api::{Buffer, Context, Region, SharedBuffer};
use crate::protocol::Step;
use crate::types::{Advice, Error, Result, Span, overlap};

pub(crate) fn copy<T, A, B>(
    context: &Context,
    from: &Buffer<T, A>,
    to: &Buffer<T, B>,
) -> Result<Option<Step<'static>>> {
    check_lengths(from.len(), to.len())?;
    let view = to.view();
    let (from, to) = (from.view().span_in(context)?, to.view().span_in(context)?);
    let Some((from, to)) = from.zip(to) else {
        return Ok(None);
    };
    check_no_overlap(view, from, to)?;
    Ok(Some(Step::Copy { from, to }))
}

pub(crate) fn copy_region<T, const N: usize>(
    context: &Context,
    from: &Region<'_, T, N>,
    to: &Region<'_, T, N>,
    extent: [usize; N],
) -> Result<Option<Step<'static>>> {
    let view = to.view();
    let (from, to) = (from.layout(context, extent)?, to.layout(context, extent)?);
    let Some((from, to)) = from.zip(to) else {
        return Ok(None);
    };
    check_no_overlap(view, from.span, to.span)?;
    Ok(Some(Step::CopyRegion {
        from: from.span,
        from_pitch: from.pitch,
        to: to.span,
        to_pitch: to.pitch,
        extent: to.extent,
    }))
}

pub(crate) fn fill<'a, T: Pod, M>(
    context: &Context,
    buffer: &Buffer<T, M>,
    value: &'a T,
) -> Result<Option<Step<'a>>> {
    let span = buffer.view().span_in(context)?;
    Ok(span.map(|to| Step::Fill {
        to,
        pattern: bytemuck::bytes_of(value).into(),
    }))
}

pub(crate) fn prefetch<T>(
    context: &Context,
    buffer: &SharedBuffer<T>,
) -> Result<Option<Step<'static>>> {
    Ok(buffer.view().span_in(context)?.map(Step::Prefetch))
}

pub(crate) fn advise<T>(
    context: &Context,
    buffer: &SharedBuffer<T>,
    advice: Advice,
) -> Result<Option<Step<'static>>> {
    let span = buffer.view().span_in(context)?;
    Ok(span.map(|span| Step::Advise(span, advice)))
}

/// A write for a recorder, which has to keep the data. It is a fill whose pattern is all the data.
pub(crate) fn recorded_write<'a, T: Pod, M>(
    context: &Context,
    buffer: &Buffer<T, M>,
    data: &'a [T],
) -> Result<Option<Step<'a>>> {
    /// Each of the driver's copies of a list keeps the data in pinned memory.
    const MAX_BYTES: usize = 1 << 20;

    check_lengths(data.len(), buffer.len())?;
    let (span, bytes) = (buffer.view().span_in(context)?, size_of_val(data));
    if bytes > MAX_BYTES {
        return Err(Error::invalid(
            format!("can't record a write of {bytes} bytes, because the limit is {MAX_BYTES}"),
            "put the data in a buffer, and record a copy from it",
        ));
    }
    Ok(span.map(|to| Step::Fill {
        to,
        pattern: bytemuck::cast_slice(data).into(),
    }))
}

pub(crate) fn check_lengths(from: usize, to: usize) -> Result<()> {
    if from == to {
        return Ok(());
    }
    Err(Error::invalid(
        format!("can't copy {from} elements into {to}"),
        "take a `slice` of the longer side",
    ))
}

fn check_no_overlap(buffer: &View, from: Span, to: Span) -> Result<()> {
    if from.allocation == to.allocation && overlap(&from.range(), &to.range()) {
        let problem = format!(
            "a copy from bytes {:?} to bytes {:?} of {} overlaps itself",
            from.range(),
            to.range(),
            buffer.label()
        );
        return Err(Error::invalid(problem, "copy through another buffer"));
    }
    Ok(())
}
