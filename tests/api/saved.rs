//! The contents that a recovery restores: checkpoints, files, functions and scratch buffers.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::task::{Context, Waker};

use ze_safe::{Buffer, Error};
use ze_workspace::{Gpu, assert_error, in_both_modes};

use crate::count_up;
use crate::crash::crash;

/// The size of the chunks in which a file or function is read.
const CHUNK: usize = 256 << 10;

/// A function for `write_with` that gives one value.
fn constant(value: u8) -> impl Fn(usize, &mut [u8]) -> std::io::Result<()> {
    move |_, chunk| {
        chunk.fill(value);
        Ok(())
    }
}

in_both_modes!(
    fn checkpoint_is_restored_whatever_was_written_since(gpu: &Gpu) {
        let (a, b, c) = (
            gpu.stream.upload(&count_up(100_000))?,
            gpu.context.shared_buffer::<u8>(4)?,
            gpu.stream.upload(&[1u8])?,
        );
        b.write()?.fill(3);
        gpu.stream.checkpoint(&[&a, &b, &c])?;
        gpu.stream.fill(&a, 0)?;
        gpu.stream.checkpoint(&[&a.slice(1..3)?])?;
        c.discard_saved()?;
        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(
            &gpu.stream.download(&a)?,
            &[&[0, 0, 0], &count_up(100_000)[3..]].concat(),
        );
        gpu.assert_values(&b.read()?, &[3; 4]);
        assert_error!(gpu.stream.download(&c), Error::ContentsLost { .. });
    }

    fn reload_restores_only_bytes_that_were_not_written_since(gpu: &Gpu) {
        let data = gpu.context.device_buffer::<[u32; 3]>(50_000)?;
        gpu.stream.write_with(&data, |first, piece| {
            piece
                .iter_mut()
                .zip(first as u32..)
                .for_each(|(element, index)| *element = [index; 3]);
            Ok(())
        })?;
        let words = data.cast::<u32>()?;
        gpu.stream.fill(&words.slice(3..5)?, 0)?;
        crash!(gpu);
        gpu.runtime.recover()?;
        assert_error!(
            gpu.stream.download(&data),
            Error::ContentsLost { .. },
            "bytes 12..20"
        );
        gpu.assert_values(
            &gpu.stream.download(&words.slice(5..)?)?,
            &(5..150_000).map(|i| i / 3).collect::<Vec<_>>(),
        );
    }

    fn file_is_read_again_unless_it_has_changed(gpu: &Gpu) {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(&[1, 2, 3, 4]).unwrap();
        let data = gpu.context.device_buffer::<u8>(3)?;
        gpu.stream.write_file(&data, file.path(), 1)?;
        gpu.stream.synchronize()?;
        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(&gpu.stream.download(&data)?, &[2, 3, 4]);
        // The file's size and time stay the same.
        let (file, time) = (
            file.as_file(),
            file.as_file().metadata().unwrap().modified().unwrap(),
        );
        file.write_all_at(&[5], 2).unwrap();
        file.set_modified(time).unwrap();
        crash!(gpu);
        gpu.runtime.recover()?;
        assert_error!(
            gpu.stream.download(&data),
            Error::ContentsLost { .. },
            "has changed"
        );
    }

    fn file_comes_back_after_another_is_renamed_over_it(gpu: &Gpu) {
        let folder = tempfile::tempdir().unwrap();
        let (path, new) = (folder.path().join("weights"), folder.path().join("new"));
        let mut expected: Vec<u8> = (0..700_000u32).map(|it| (it % 251) as u8).collect();
        fs::write(&path, &expected).unwrap();
        let data = gpu.context.device_buffer::<u8>(expected.len() - 3)?;
        gpu.stream.write_file(&data, &path, 3)?;
        // The part that is left starts in the middle of a chunk.
        let expected = expected.split_off(3 + 1000);
        gpu.stream.fill(&data.slice(..1000)?, 0)?;
        fs::write(&new, [9; 700_000]).unwrap();
        fs::rename(&new, &path).unwrap();
        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(
            &gpu.context.stream()?.download(&data.slice(1000..)?)?,
            &expected,
        );
    }

    fn file_has_been_read_when_write_file_returns(gpu: &Gpu) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (data, event) = (gpu.context.device_buffer::<u8>(4)?, gpu.context.event());
        let promise = event.promise()?;
        gpu.stream.wait(&event)?;
        fs::write(file.path(), [1; 4]).unwrap();
        gpu.stream.write_file(&data, file.path(), 0)?;
        fs::write(file.path(), [2; 4]).unwrap();
        promise.signal();
        gpu.assert_values(&gpu.stream.download(&data)?, &[1; 4]);
    }

    fn reload_that_fails_or_recovers_loses_only_its_own_buffer(gpu: &Gpu) {
        let (data, kept) = (
            gpu.context.device_buffer::<u8>(4)?,
            gpu.stream.upload(&[1u8])?,
        );
        gpu.stream.checkpoint(&[&kept])?;
        let (runtime, armed) = (gpu.runtime.clone(), Arc::new(AtomicBool::new(false)));
        let is_armed = Arc::clone(&armed);
        gpu.stream
            .write_with(&data, move |_, _| match is_armed.load(Ordering::SeqCst) {
                true => runtime.recover().map_err(std::io::Error::other),
                false => Ok(()),
            })?;
        armed.store(true, Ordering::SeqCst);
        crash!(gpu);
        gpu.runtime.recover()?;
        assert_error!(
            gpu.stream.download(&data),
            Error::ContentsLost { .. },
            "could not be reloaded",
            "`recover` was called"
        );
        gpu.assert_values(&gpu.stream.download(&kept)?, &[1]);
    }

    fn guard_that_was_only_waiting_leaves_the_checkpoint(gpu: &Gpu) {
        let state = gpu.context.host_buffer::<u32>(4)?;
        state.write()?.fill(7);
        gpu.stream.checkpoint(&[&state])?;
        let event = gpu.context.event();
        let _promise = event.promise()?;
        gpu.stream.wait(&event)?;
        gpu.stream.fill(&state, 8)?;
        let mut waiting = Box::pin(state.write_async());
        let task = &mut Context::from_waker(Waker::noop());
        assert!(waiting.as_mut().poll(task).is_pending());

        crash!(gpu);
        gpu.runtime.recover()?;
        assert!(pollster::block_on(waiting).is_err());
        gpu.assert_values(&gpu.context.stream()?.download(&state)?, &[7; 4]);
    }

    fn function_that_fails_or_panics_leaves_the_checkpoint(gpu: &Gpu) {
        let data = gpu.stream.upload(&[7u32; 4])?;
        gpu.stream.checkpoint(&[&data])?;
        let failing = |_, _: &mut [u32]| Err(std::io::Error::other("no data"));
        assert_error!(
            gpu.stream.write_with(&data, failing),
            Error::ContentsLost { .. }
        );
        let panicking = || {
            gpu.stream
                .write_with(&data, |_, _| resume_unwind(Box::new(())))
        };
        assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());

        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(&gpu.context.stream()?.download(&data)?, &[7; 4]);
    }

    fn function_that_panics_in_a_recovery_loses_only_its_bytes(gpu: &Gpu) {
        let (data, other) = (
            gpu.context.device_buffer::<u32>(4)?,
            gpu.stream.upload(&[7u32])?,
        );
        gpu.stream.checkpoint(&[&other])?;
        let has_run = AtomicBool::new(false);
        gpu.stream.write_with(&data, move |_, _| {
            match has_run.swap(true, Ordering::Relaxed) {
                true => resume_unwind(Box::new(())),
                false => Ok(()),
            }
        })?;

        crash!(gpu);
        gpu.runtime.recover()?;
        let stream = gpu.context.stream()?;
        assert_error!(
            stream.download(&data),
            Error::ContentsLost { .. },
            "it panicked"
        );
        gpu.assert_values(&stream.download(&other)?, &[7]);
    }

    fn function_gets_the_same_chunks_in_a_recovery(gpu: &Gpu) {
        let data = gpu.context.device_buffer::<[u32; 3]>(50_000)?;
        gpu.stream.write_with(&data, |first, chunk| {
            chunk.fill([first as u32, chunk.len() as u32, 7]);
            Ok(())
        })?;
        let rest = data.slice(1..)?;
        let expected = gpu.stream.download(&rest)?;
        gpu.stream.fill(&data.slice(..1)?, [0; 3])?;
        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(&gpu.context.stream()?.download(&rest)?, &expected);
    }

    fn overlapping_functions_come_back_as_they_were_written(gpu: &Gpu) {
        // Two chunks. The second write runs between the chunks of the first.
        let data = gpu.context.device_buffer::<u8>(512 << 10)?;
        let (turn, is_first_run) = (Arc::new(Barrier::new(2)), AtomicBool::new(true));
        let first = {
            let turn = Arc::clone(&turn);
            move |start, chunk: &mut [u8]| {
                if start > 0 && is_first_run.swap(false, Ordering::Relaxed) {
                    turn.wait();
                    turn.wait();
                }
                chunk.fill(1);
                Ok(())
            }
        };
        let second = |_, chunk: &mut [u8]| {
            chunk.fill(2);
            Ok(())
        };
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| gpu.stream.write_with(&data, first));
            turn.wait();
            let written = gpu.stream.write_with(&data, second);
            turn.wait();
            written.and(writer.join().unwrap())
        })?;
        let expected = [vec![2; 256 << 10], vec![1; 256 << 10]].concat();
        gpu.assert_values(&gpu.stream.download(&data)?, &expected);

        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(&gpu.context.stream()?.download(&data)?, &expected);
    }

    fn function_that_gives_other_elements_is_a_failed_reload(gpu: &Gpu) {
        let (data, calls) = (
            gpu.context.device_buffer::<u8>(3 * CHUNK)?,
            AtomicU8::new(0),
        );
        data.set_label("noise");
        gpu.stream.write_with(&data, move |first, chunk| {
            let call = calls.fetch_add(1, Ordering::Relaxed);
            assert!(call < 5, "a function that has failed was called again");
            chunk.fill(if first == 0 { 7 } else { call });
            Ok(())
        })?;
        assert!(gpu.runtime.failed_reloads().is_empty());
        crash!(gpu);
        gpu.runtime.recover()?;
        let [failure] = &gpu.runtime.failed_reloads()[..] else {
            panic!("{:?}", gpu.runtime.failed_reloads());
        };
        assert_error!(
            gpu.stream.download(&data),
            Error::ContentsLost { .. },
            "different elements"
        );
        let error = failure.to_string();
        for part in ["bytes 262144..786432", "\"noise\"", "different elements"] {
            assert!(error.contains(part), "{error}");
        }
        gpu.assert_values(&gpu.stream.download(&data.slice(..CHUNK)?)?, &[7; CHUNK]);
    }

    fn change_in_a_file_loses_only_its_own_chunk(gpu: &Gpu) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(file.path(), [1; 2 * CHUNK]).unwrap();
        let data = gpu.context.device_buffer::<u8>(2 * CHUNK)?;
        gpu.stream.write_file(&data, file.path(), 0)?;
        file.as_file().write_all_at(&[2], 5).unwrap();
        crash!(gpu);
        gpu.runtime.recover()?;
        assert_error!(
            gpu.stream.download(&data),
            Error::ContentsLost { .. },
            "bytes 0..262144"
        );
        gpu.assert_values(&gpu.stream.download(&data.slice(CHUNK..)?)?, &[1; CHUNK]);
    }

    fn function_that_fails_midway_leaves_the_earlier_one(gpu: &Gpu) {
        let data = gpu.context.device_buffer::<u8>(2 * CHUNK)?;
        gpu.stream.write_with(&data, constant(1))?;
        let panicking = || {
            gpu.stream.write_with(&data, |first, chunk| match first {
                0 => constant(2)(first, chunk),
                _ => resume_unwind(Box::new(())),
            })
        };
        assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(&gpu.stream.download(&data)?, &[1; 2 * CHUNK]);
    }

    fn checkpoint_in_flight_does_not_replace_newer_saved_contents(gpu: &Gpu) {
        let (reloaded, saved) = (gpu.stream.upload(&[1u8])?, gpu.stream.upload(&[1u8])?);
        let (slow, event) = (gpu.context.stream()?, gpu.context.event());
        let promise = event.promise()?;
        slow.wait(&event)?;
        let whole = reloaded.clone();
        let buffers: [&dyn ze_safe::AnyBuffer; _] = [&whole];
        let also: [&dyn ze_safe::AnyBuffer; _] = [&saved];
        let mut older = [&buffers, &also].map(|it| Box::pin(slow.checkpoint_async(it)));
        let task = &mut Context::from_waker(Waker::noop());
        assert!(
            older
                .iter_mut()
                .all(|it| it.as_mut().poll(task).is_pending())
        );
        promise.signal();
        gpu.stream.write_with(&reloaded, constant(2))?;
        gpu.stream.fill(&saved, 3)?;
        gpu.stream.checkpoint(&[&saved])?;
        older.into_iter().try_for_each(pollster::block_on)?;

        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(&gpu.stream.download(&reloaded)?, &[2]);
        gpu.assert_values(&gpu.stream.download(&saved)?, &[3]);
    }

    fn checkpoint_shows_all_its_buffers_at_one_moment(gpu: &Gpu) {
        let both = [gpu.stream.upload(&[1u8])?, gpu.stream.upload(&[1u8])?];
        let event = gpu.context.event();
        let promise = event.promise()?;
        gpu.stream.wait(&event)?;
        let buffers = [&both[0] as _, &both[1] as _];
        let mut checkpoint = Box::pin(gpu.stream.checkpoint_async(&buffers));
        let task = &mut Context::from_waker(Waker::noop());
        assert!(checkpoint.as_mut().poll(task).is_pending());
        both.iter().try_for_each(|it| gpu.stream.fill(it, 2))?;
        promise.signal();
        pollster::block_on(checkpoint)?;

        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(
            &gpu.stream.download(&both[0])?,
            &gpu.stream.download(&both[1])?,
        );
    }

    fn function_replaces_a_checkpoint_even_where_it_was_overwritten_meanwhile(gpu: &Gpu) {
        let data = gpu.stream.upload(&[1u8; 2 * CHUNK])?;
        gpu.stream.checkpoint(&[&data])?;
        let meanwhile = std::sync::Mutex::new(Some((gpu.stream.clone(), data.slice(..1)?)));
        gpu.stream.write_with(&data, move |first, chunk| {
            if let Some((stream, head)) = meanwhile.lock().unwrap().take_if(|_| first > 0) {
                stream.fill(&head, 3).unwrap();
            }
            constant(2)(first, chunk)
        })?;
        crash!(gpu);
        gpu.runtime.recover()?;
        assert_error!(
            gpu.stream.download(&data),
            Error::ContentsLost { .. },
            "bytes 0..1 "
        );
        gpu.assert_values(&gpu.stream.download(&data.slice(1..3)?)?, &[2; 2]);
    }

    fn chunk_is_produced_once_however_many_writes_have_split_it(gpu: &Gpu) {
        let (data, calls) = (
            gpu.context.device_buffer::<u8>(20)?,
            Arc::new(AtomicUsize::new(0)),
        );
        let counter = Arc::clone(&calls);
        gpu.stream.write_with(&data, move |first, chunk| {
            counter.fetch_add(1, Ordering::Relaxed);
            constant(1)(first, chunk)
        })?;
        for at in (1..20).step_by(2) {
            gpu.stream.write_with(&data.slice(at..=at)?, constant(2))?;
        }
        crash!(gpu);
        gpu.runtime.recover()?;
        gpu.assert_values(&gpu.stream.download(&data)?, &[1, 2].repeat(10));
        assert_eq!(calls.load(Ordering::Relaxed), 2);

        // The function is dropped once nothing can call it.
        data.discard_saved()?;
        assert_eq!(Arc::strong_count(&calls), 1);
    }

    fn strided_copy_leaves_the_bytes_between_its_rows_alone(gpu: &Gpu) {
        let (from, to) = (
            gpu.stream.upload(&[7u8; 4])?,
            gpu.context.device_buffer::<u8>(8)?,
        );
        gpu.stream.checkpoint(&[&from])?;
        gpu.stream.write_with(&to, constant(1))?;
        let rows = |from, to| {
            (
                Buffer::region(from, [1, 2, 2]),
                Buffer::region(to, [2, 2, 2]),
            )
        };
        let copy = |(from, to)| gpu.stream.copy_region(from, to, [1, 2, 2]);
        copy(rows(&from, &to))?;
        crash!(gpu);
        gpu.runtime.recover()?;
        assert_error!(
            gpu.stream.download(&to.slice(1..)?),
            Error::ContentsLost { .. },
            "bytes 2..3"
        );
        // Only the rows are read, and only they are overwritten.
        let (between, back) = (to.slice(1..)?, gpu.context.device_buffer::<u8>(3)?);
        gpu.stream
            .copy_region(between.region([2, 3]), back.region([1, 3]), [1, 3])?;
        gpu.assert_values(&gpu.stream.download(&back)?, &[1; 3]);
        copy(rows(&from, &to))?;
        gpu.assert_values(&gpu.stream.download(&to)?, &[7, 1].repeat(4));
    }

    fn scratch_buffer_comes_back_zeroed_where_nothing_was_saved(gpu: &Gpu) {
        let data = gpu.stream.upload(&[7u32; 4])?;
        data.slice(..3)?.mark_as_scratch()?;
        gpu.stream.checkpoint(&[&data.slice(1..2)?])?;
        for _ in 0..2 {
            gpu.stream.fill(&data, 8)?;
            crash!(gpu);
            gpu.runtime.recover()?;
            gpu.assert_values(&gpu.stream.download(&data.slice(..3)?)?, &[0, 7, 0]);
            assert_error!(
                gpu.stream.download(&data),
                Error::ContentsLost { .. },
                "bytes 12..16"
            );
        }
    }

    fn file_error_keeps_its_kind_through_serde(gpu: &Gpu) {
        let (data, folder) = (
            gpu.context.device_buffer::<u8>(4)?,
            tempfile::tempdir().unwrap(),
        );
        fs::write(folder.path().join("short"), [1]).unwrap();
        let cases = [
            ("missing", ErrorKind::NotFound),
            ("short", ErrorKind::UnexpectedEof),
            ("short/below", ErrorKind::NotADirectory),
            (".", ErrorKind::InvalidInput),
        ];
        for (name, expected) in cases {
            let error = gpu
                .stream
                .write_file(&data, folder.path().join(name), 0)
                .unwrap_err();
            let copy = serde_json::from_value(serde_json::to_value(&error).unwrap()).unwrap();
            for error in [error, copy] {
                assert!(
                    matches!(error, Error::File { kind, .. } if kind == expected),
                    "{error}"
                );
            }
        }
        let without_kind = serde_json::from_str(r#"{"file": {"path": "a", "problem": "b"}}"#);
        assert!(matches!(
            without_kind,
            Ok(Error::File {
                kind: ErrorKind::Other,
                ..
            })
        ));
    }
);
