//! Captures of work on growable buffers and pointer tables, after raw calls, and after a recovery.

use std::fs;

use ze_safe::{GrowableBuffer, Result};
use ze_workspace::{Gpu, Mode};

use crate::workload::{checksum_kernel, device_lost, fault_on, faulting};
use crate::{
    CONTENTS, NO_CONTENTS, assert_c_program, assert_repeats, capture_of, needs_the_cpu_device,
    replay, start, with_folder,
};

/// An empty growable buffer. The caller is skipped if the driver has no virtual memory.
fn growable(gpu: &Gpu) -> Result<Option<GrowableBuffer<u32>>> {
    match gpu.context.growable_buffer(1 << 22) {
        Err(ze_safe::Error::Unsupported { .. }) => {
            ze_workspace::skip("this driver has no virtual memory");
            Ok(None)
        }
        other => other.map(Some),
    }
}

#[test]
fn a_list_and_a_table_follow_a_buffer_as_it_grows_and_shrinks() {
    with_folder(CONTENTS, |folder| {
        let gpu = start(Mode::Isolated, folder)?;
        let Some(mut cache) = growable(&gpu)? else {
            return Ok(());
        };
        let table = gpu.stream.pointer_table(&[&cache])?;
        let (mut recorder, queue) = (gpu.context.recorder(), gpu.context.queue()?);
        recorder.launch(&gpu.kernel("api/launch", "add")?, 2, (&cache, 3u32))?;
        let add_through_table = gpu.kernel("api/launch", "add_through_table")?;
        recorder.launch(&add_through_table, 1, (&table, 10u32))?;
        let list = recorder.finish()?;
        for len in [4, 1 << 20, 2, 8] {
            cache.resize(len)?;
            gpu.stream.fill(&cache.slice(len - 1..)?, 7)?;
            queue.submit(&list)?.wait()?;
        }
        let file = capture_of(&fault_on(&gpu, &cache)?);
        let omissions = assert_repeats(&file, &[]);
        assert!(omissions.contains("a growable buffer"), "{omissions}");
        assert!(!omissions.contains("left out"), "{omissions}");
        assert_c_program(&file, &[], 1, &["DEVICE_LOST"]);
        Ok(())
    });
}

#[test]
fn what_an_old_launch_wrote_to_a_grown_buffer_through_a_table_is_reported_missing() {
    with_folder(CONTENTS, |folder| {
        if !needs_the_cpu_device() {
            return Ok(());
        }
        let gpu = start(Mode::Isolated, folder)?;
        let mut cache = gpu.context.growable_buffer::<u32>(1 << 22)?;
        let table = gpu.stream.pointer_table(&[&cache])?;
        cache.resize(8)?;
        let add = gpu.kernel("api/launch", "add_through_table")?;
        gpu.stream.launch(&add, 1, (&table, 0x100u32))?;
        gpu.stream.synchronize()?;
        let other = gpu.context.device_buffer::<u32>(1)?;
        (0..1024).try_for_each(|it| gpu.stream.fill(&other, it))?;
        let file = capture_of(&fault_on(&gpu, &cache)?);
        replay(&file, &[], &[]).expect(1, &["32 bytes that the commands may read"]);
        Ok(())
    });
}

#[test]
fn restored_contents_tables_and_lists_are_captured_after_a_recovery() {
    const VALUES: [u32; 2] = [u32::from_ne_bytes(*b"K3y!"), 5];
    with_folder(CONTENTS, |folder| {
        let gpu = start(Mode::Isolated, folder)?;
        let (data, host) = (
            gpu.stream.upload(&VALUES)?,
            gpu.context.host_buffer::<u32>(2)?,
        );
        host.write()?.copy_from_slice(&VALUES);
        let table = gpu
            .stream
            .pointer_table(&[&data.slice(1..)?, &host.slice(1..)?])?;
        let mut recorder = gpu.context.recorder();
        let add = gpu.kernel("api/launch", "add_through_table")?;
        recorder.launch(&add, 2, (&table, 1u32))?;
        recorder.launch(&gpu.kernel("api/launch", "sum")?, 2, (&data, &host, &data))?;
        let list = recorder.finish()?;
        gpu.stream.checkpoint(&[&data, &host])?;
        fault_on(&gpu, &data)?;
        gpu.runtime.recover()?;
        let _ = gpu.stream.synchronize();

        gpu.context.queue()?.submit(&list)?.wait()?;
        let file = capture_of(&fault_on(&gpu, &data)?);
        assert!(!assert_repeats(&file, &[]).contains("left out"));
        assert_c_program(&file, &[], 1, &["DEVICE_LOST"]);
        Ok(())
    });
}

#[test]
#[allow(unsafe_code, reason = "`call_raw` is unsafe")]
fn neither_a_checkpoint_nor_the_data_of_a_raw_call_is_captured_by_default() {
    with_folder(NO_CONTENTS, |folder| {
        const SECRET: [u8; 4] = *b"K3y!";
        let values = [u32::from_ne_bytes(SECRET); 2];
        let gpu = start(Mode::Isolated, folder)?;
        let (data, kernel) = (gpu.stream.upload(&values)?, checksum_kernel(&gpu)?);
        gpu.stream.checkpoint(&[&data])?;
        fault_on(&gpu, &data)?;
        gpu.runtime.recover()?;
        let _ = gpu.stream.synchronize();

        // SAFETY: the function uses none of the driver's handles, and doesn't access the buffer.
        unsafe { (gpu.stream).call_raw(|call| Ok(call.data.into()), &[&data], &SECRET) }?;
        let launched = gpu.stream.launch(&kernel, 1, faulting(&data, &values));
        let file = capture_of(&device_lost(
            launched.and_then(|()| gpu.stream.synchronize()),
        ));
        assert!(!fs::read(&file).unwrap().windows(4).any(|it| it == SECRET));
        let notes = [
            "raw calls are left out",
            "8 bytes that the commands may read",
        ];
        replay(&file, &[], &[]).expect(1, &notes);
        Ok(())
    });
}
