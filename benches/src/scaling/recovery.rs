//! The cases that create N objects, kill the worker and recover.

use anyhow::Result;

use super::Case;
use super::cases::{rows_from_file, table_of};
use super::fixture::{Fixture, many, repeat, rows};
use crate::safe;

pub fn all() -> Vec<Case> {
    let case = |name, n, run| Case {
        needs_worker: true,
        ..Case::new(name, n, run)
    };
    vec![
        case("recovery of contexts", 200, |it, n| {
            let buffer = |_| it.context.device().context()?.device_buffer::<u8>(1);
            recover_with(it, many(n, buffer)?)
        }),
        case("recovery of streams", 100, |it, n| {
            recover_with(it, many(n, |_| it.context.stream())?)
        }),
        case("recovery of queues", 50, |it, n| {
            recover_with(it, many(n, |_| it.context.queue())?)
        }),
        case("recovery of buffers", 2000, |it, n| {
            recover_with(it, many(n, |_| it.context.device_buffer::<u8>(1))?)
        }),
        case("recovery of modules", 100, |it, n| {
            let binary = safe::build(&it.context)?.module().native_binary();
            let kernel = |_| it.context.native_module(&binary)?.kernel("saxpy");
            recover_with(it, many(n, kernel)?)
        }),
        case("recovery of recorded lists", 500, |it, n| {
            let list = |_| {
                let mut recorder = it.context.recorder();
                recorder.launch(&it.add, 1, (&it.cell, 1u32))?;
                recorder.finish()
            };
            recover_with(it, many(n, list)?)
        }),
        case("recovery of recorded steps", 5000, |it, n| {
            let mut recorder = it.context.recorder();
            repeat(n, || recorder.launch(&it.add, 1, (&it.cell, 1u32)))?;
            recover_with(it, recorder.finish()?)
        }),
        case("recovery of pointer tables", 500, |it, n| {
            let rows = rows(&it.context.device_buffer(16)?)?;
            recover_with(it, many(n, |_| table_of(it, &rows))?)
        }),
        case("recovery of checkpoints", 500, |it, n| {
            let rows = rows(&it.context.device_buffer(2 * n)?)?;
            many(n, |row| it.stream.checkpoint(&[&rows[row]]))?;
            recover_with(it, rows)
        }),
        case("recovery of write_file", 500, |it, n| {
            let (rows, _file) = rows_from_file(it, n)?;
            recover_with(it, rows)
        }),
        case("recovery of write_with", 500, |it, n| {
            let rows = rows(&it.context.device_buffer(2 * n)?)?;
            many(n, |row| it.stream.write_with(&rows[row], |_, _| Ok(())))?;
            recover_with(it, rows)
        }),
        case("recovery with guards", 5000, |it, n| {
            let rows = rows(&it.context.host_buffer(2 * n)?)?;
            recover_with(it, many(n, |row| rows[row].write())?)
        }),
        case("recovery with promises", 5000, |it, n| {
            recover_with(it, many(n, |_| it.context.event().promise())?)
        }),
    ]
}

/// Recovers while `_objects` are alive.
fn recover_with(fixture: &Fixture, _objects: impl Sized) -> Result<()> {
    fixture.crash_and_recover()
}
