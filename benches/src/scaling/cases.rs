//! The cases that run in both modes. Each includes the time to drop what it has created.

#![allow(unsafe_code, reason = "`run_raw` is how a case makes work fail")]

use std::time::Duration;

use anyhow::{Result, bail};
use tempfile::NamedTempFile;
use ze_safe::memory::Memory;
use ze_safe::raw::RawCall;
use ze_safe::{AnyBuffer, Buffer, Error, PointerTable, Promise};

use super::Case;
use super::fixture::{Fixture, many, repeat, rows};
use crate::safe;

pub fn all() -> Vec<Case> {
    [
        objects(),
        work(),
        recorded(),
        host_access(),
        time_outs(),
        saved(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn objects() -> Vec<Case> {
    vec![
        Case::new("contexts", 200, |it, n| {
            let buffers = many(n, |_| {
                let context = it.context.device().context()?;
                many(20, |_| context.device_buffer::<u8>(1))
            });
            Ok(buffers.map(drop)?)
        }),
        Case::new("contexts, one at a time", 500, |it, n| {
            repeat(n, || it.context.device().context())
        })
        .bounded(),
        Case::new("streams", 100, |it, n| {
            Ok(many(n, |_| it.context.stream()).map(drop)?)
        }),
        Case::new("streams, one at a time", 200, |it, n| {
            repeat(n, || {
                let stream = it.context.stream()?;
                it.launch(&stream)?;
                stream.synchronize()
            })
        })
        .bounded(),
        Case::new("streams that write one buffer", 50, |it, n| {
            let streams = many(n, |_| it.context.stream())?;
            many(4 * n, |index| it.launch(&streams[index % n]))?;
            Ok(it.stream.download(&it.cell).map(drop)?)
        }),
        Case::new("streams that read one buffer", 50, |it, n| {
            let streams = many(n, |_| it.context.stream())?;
            let outputs = many(n, |_| it.context.device_buffer::<u32>(1))?;
            // Each stream gets its launches in one burst. The CPU device has a thread for each stream,
            // and Linux takes longer to wake a thread the more of them are asleep.
            for (stream, output) in streams.iter().zip(&outputs) {
                repeat(100, || {
                    stream.launch(&it.sum, 1, (&it.cell, &it.cell, output))
                })?;
            }
            Ok(it.context.trim()?)
        }),
        Case::new("queues", 50, |it, n| {
            let mut recorder = it.context.recorder();
            recorder.fill(&it.cell, 1)?;
            let (list, queues) = (recorder.finish()?, many(n, |_| it.context.queue())?);
            Ok(queues.iter().try_for_each(|it| it.submit(&list)?.wait())?)
        }),
        Case::new("device buffers", 2000, |it, n| {
            many(n, |index| it.context.device_buffer::<u8>(1 + index % 999))?;
            Ok(it.context.trim()?)
        }),
        Case::new("host buffers", 2000, |it, n| {
            many(n, |_| it.context.host_buffer::<u8>(1))?;
            Ok(it.context.trim()?)
        }),
        Case::new("shared buffers", 2000, |it, n| {
            many(n, |_| it.context.shared_buffer::<u8>(1))?;
            Ok(it.context.trim()?)
        }),
        Case::new("slices", 100_000, |it, n| {
            Ok(rows(&it.context.device_buffer(2 * n)?).map(drop)?)
        }),
        Case::new("modules", 200, |it, n| {
            let binary = safe::build(&it.context)?.module().native_binary();
            Ok(many(n, |_| it.context.native_module(&binary)?.kernel("saxpy")).map(drop)?)
        }),
        Case::new("kernels", 20_000, |it, n| {
            Ok(many(n, |_| it.add.module().kernel("add")).map(drop)?)
        }),
        Case::new("events", 2000, |it, n| {
            let events = many(n, |_| {
                it.launch(&it.stream).and_then(|()| it.stream.record())
            })?;
            Ok(events.iter().rev().try_for_each(|it| it.wait())?)
        }),
        Case::new("events of a pool", 5000, |it, n| {
            let pool = it.context.event_pool(n)?;
            Ok(many(n, |_| pool.event()).map(drop)?)
        }),
        Case::new("promises", 10_000, |it, n| {
            Ok(many(n, |_| it.context.event().promise()).map(drop)?)
        }),
        Case::new("promises that hold two streams", 500, |it, n| {
            let other = it.context.stream()?;
            many(n, |_| {
                let promise = hold(it)?;
                it.launch(&it.stream)?;
                it.launch(&other).map(|()| promise)
            })?;
            Ok(other.synchronize()?)
        }),
    ]
}

fn work() -> Vec<Case> {
    vec![
        Case::new("launches", 10_000, |it, n| {
            repeat(n, || it.launch(&it.stream))?;
            Ok(it.stream.synchronize()?)
        }),
        Case::new("launches behind a promise", 5000, |it, n| {
            let promise = hold(it)?;
            repeat(n, || it.launch(&it.stream))?;
            promise.signal();
            Ok(it.stream.synchronize()?)
        }),
        Case::new("timed launches", 1000, |it, n| {
            let events = many(n, |_| it.stream.launch_timed(&it.add, 1, (&it.cell, 1u32)))?;
            Ok(events.iter().try_for_each(|it| it.elapsed().map(drop))?)
        }),
        Case::new("copies and fills", 5000, |it, n| {
            for row in rows(&it.context.device_buffer(2 * n)?)? {
                it.stream.fill(&row, 1)?;
                it.stream.copy(&row, &it.cell)?;
            }
            Ok(it.stream.synchronize()?)
        }),
        Case::new("uploads", 2000, |it, n| {
            many(n, |_| it.stream.upload(&[1u32; 64]))?;
            Ok(it.stream.synchronize()?)
        }),
        Case::new("downloads", 1000, |it, n| {
            repeat(n, || it.stream.download(&it.cell))
        })
        .bounded(),
        Case::new("KiB of one upload and download", 16 << 10, |it, n| {
            let buffer = it.stream.upload(&vec![1u8; n << 10])?;
            Ok(it.stream.download(&buffer).map(drop)?)
        }),
        Case::new("cleared errors", 10_000, |it, n| {
            fn fail(_: &RawCall<'_>) -> Result<(), String> {
                Err("this work fails on purpose".into())
            }
            repeat(n, || {
                // SAFETY: the function uses none of the driver's handles.
                let _failure = unsafe { it.stream.run_raw(fail, &[], &[]) };
                it.stream.clear_error()
            })
        })
        .bounded(),
        Case::new("pointer tables", 1000, |it, n| {
            many(n, |_| it.stream.pointer_table(&[&it.cell]))?;
            Ok(it.stream.synchronize()?)
        }),
        Case::new("host-written slices in a table", 2000, |it, n| {
            let rows = rows(&it.context.host_buffer(2 * n)?)?;
            rows.iter().try_for_each(|it| it.write().map(drop))?;
            it.stream
                .launch(&it.add_through_table, 1, (&table_of(it, &rows)?, 1u32))?;
            Ok(it.stream.synchronize()?)
        }),
    ]
}

fn recorded() -> Vec<Case> {
    vec![
        Case::new("recorded lists", 500, |it, n| {
            let lists = many(n, |_| {
                let mut recorder = it.context.recorder();
                recorder.launch(&it.add, 1, (&it.cell, 1u32))?;
                recorder.finish()
            })?;
            let queue = it.context.queue()?;
            many(n, |index| queue.submit(&lists[index]))?;
            Ok(queue.synchronize()?)
        }),
        Case::new("recorded steps", 2000, |it, n| {
            let (buffer, mut recorder) = (it.context.device_buffer(2 * n)?, it.context.recorder());
            rows(&buffer)?
                .iter()
                .try_for_each(|it| recorder.fill(it, 1))?;
            repeat(n, || {
                recorder.launch(&it.sum, 1, (&buffer, &buffer, &it.cell))
            })?;
            Ok(it.context.queue()?.submit(&recorder.finish()?)?.wait()?)
        }),
        Case::new("recorded launches with a table", 2000, |it, n| {
            let table = table_of(it, &rows(&it.context.device_buffer(2 * n)?)?)?;
            let mut recorder = it.context.recorder();
            repeat(n, || {
                recorder.launch(&it.add_through_table, 1, (&table, 1u32))
            })?;
            Ok(it.context.queue()?.submit(&recorder.finish()?)?.wait()?)
        }),
        Case::new("replays", 1000, |it, n| {
            let (mut recorder, queue) = (it.context.recorder(), it.context.queue()?);
            recorder.launch(&it.add, 1, (&it.cell, 1u32))?;
            let list = recorder.finish()?;
            repeat(n, || queue.submit(&list))
        })
        .bounded(),
    ]
}

fn host_access() -> Vec<Case> {
    vec![
        Case::new("write guards", 10_000, |it, n| {
            let rows = rows(&it.context.host_buffer(2 * n)?)?;
            Ok(many(n, |index| rows[index].write()).map(drop)?)
        }),
        Case::new("overlapping read guards", 10_000, |it, n| {
            let buffer = it.context.host_buffer::<u32>(n)?;
            let tails = many(n, |start| buffer.slice(start..))?;
            Ok(many(n, |index| tails[index].read()).map(drop)?)
        }),
    ]
}

fn time_outs() -> Vec<Case> {
    vec![
        Case::new("timed-out waits for a promise", 20_000, |it, n| {
            let event = it.context.event();
            let _promise = event.promise()?;
            time_out(n, || event.wait_timeout(Duration::ZERO))
        })
        .bounded(),
        Case::new("time-outs behind a promise", 2000, |it, n| {
            let _promise = hold(it)?;
            time_out_every_wait(it, n)
        })
        .bounded(),
        Case::new("time-outs behind a kernel", 2000, |it, n| {
            it.stall()?;
            time_out_every_wait(it, n)
        })
        .bounded()
        .stalling(),
    ]
}

fn saved() -> Vec<Case> {
    vec![
        Case::new("checkpoints", 1000, |it, n| {
            let rows = rows(&it.context.device_buffer(2 * n)?)?;
            Ok(rows
                .iter()
                .try_for_each(|row| it.stream.checkpoint(&[row]))?)
        }),
        // Each replaces all but one element of the one before.
        Case::new("overlapping checkpoints", 100, |it, n| {
            let (len, stream) = (1 << 16, &it.stream);
            let buffer = it.context.device_buffer::<u32>(len + n)?;
            many(n, |start| {
                stream.checkpoint(&[&buffer.slice(start..start + len)?])
            })?;
            Ok(())
        })
        .bounded(),
        Case::new("write_file", 1000, |it, n| {
            let _written = rows_from_file(it, n)?;
            Ok(it.stream.synchronize()?)
        }),
        Case::new("write_with", 5000, |it, n| {
            let rows = rows(&it.context.device_buffer(2 * n)?)?;
            many(n, |row| it.stream.write_with(&rows[row], |_, _| Ok(())))?;
            Ok(it.stream.synchronize()?)
        }),
    ]
}

/// Makes the fixture's stream wait for a new promise.
fn hold(it: &Fixture) -> ze_safe::Result<Promise> {
    let event = it.context.event();
    let promise = event.promise()?;
    it.stream.wait(&event).map(|()| promise)
}

pub fn table_of<M: Memory>(it: &Fixture, rows: &[Buffer<u32, M>]) -> ze_safe::Result<PointerTable> {
    it.stream.pointer_table(&Vec::from_iter(
        rows.iter().map(|row| row as &dyn AnyBuffer),
    ))
}

/// Makes each kind of wait time out `n` times, on a stream that can't progress.
fn time_out_every_wait(it: &Fixture, n: usize) -> Result<()> {
    let (stream, now) = (&it.stream, Duration::ZERO);
    let (buffer, mut recorder) = (it.context.host_buffer::<u32>(1)?, it.context.recorder());
    stream.fill(&buffer, 1)?;
    let events = [stream.record()?, stream.record()?];
    recorder.fill(&buffer, 2)?;
    let (list, queue) = (recorder.finish()?, it.context.queue()?);
    let fence = queue.submit(&list)?;
    time_out(n, || stream.synchronize_timeout(now))?;
    time_out(n, || {
        events[0]
            .wait_timeout(now)
            .or_else(|_| events[1].wait_timeout(now))
    })?;
    time_out(n, || fence.wait_timeout(now))?;
    time_out(n, || queue.submit_timeout(&list, now))?;
    time_out(n, || buffer.read_timeout(now))?;
    time_out(n, || stream.download_timeout(&it.cell, now))?;
    time_out(n, || stream.checkpoint_timeout(&[&it.cell], now))
}

fn time_out<T>(n: usize, wait: impl Fn() -> ze_safe::Result<T>) -> Result<()> {
    (0..n).try_for_each(|_| match wait() {
        Err(Error::Timeout { .. }) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => bail!("a wait that should have timed out succeeded"),
    })
}

/// Writes each of `n` rows of a new buffer from its own part of a new file.
pub fn rows_from_file(it: &Fixture, n: usize) -> Result<(Vec<Buffer<u32>>, NamedTempFile)> {
    let file = NamedTempFile::new()?;
    file.as_file().set_len(4 * n as u64)?;
    let rows = rows(&it.context.device_buffer(2 * n)?)?;
    many(n, |row| {
        it.stream
            .write_file(&rows[row], file.path(), 4 * row as u64)
    })?;
    Ok((rows, file))
}
