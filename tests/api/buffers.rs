//! Allocation, views and transfers.

use std::io::Write;
use std::ops::Bound;

use ze_safe::{Advice, Error};
use ze_workspace::{Gpu, assert_error, in_both_modes};

use crate::{KERNELS, count_up};

in_both_modes!(
    fn new_buffers_of_every_kind_are_zeroed(gpu: &Gpu) {
        gpu.assert_values(
            &gpu.stream
                .download(&gpu.context.device_buffer::<u32>(1000)?)?,
            &[0; 1000],
        );
        gpu.assert_values(&gpu.context.host_buffer::<u32>(1000)?.read()?, &[0; 1000]);
        gpu.assert_values(&gpu.context.shared_buffer::<u32>(1000)?.read()?, &[0; 1000]);
    }

    fn partial_first_write_leaves_the_rest_zeroed(gpu: &Gpu) {
        let z = gpu.context.device_buffer::<f32>(1024)?;
        gpu.stream.write(&z.slice(512..)?, &[1.0; 512])?;
        gpu.assert_values(
            &gpu.stream.download(&z)?,
            &[[0.0; 512], [1.0; 512]].concat(),
        );
    }

    fn transfers_of_any_length_arrive_whole(gpu: &Gpu) {
        for len in [1, 3, 65_536, 65_537, 5_000_001] {
            let data = count_up(len);
            let buffer = gpu.stream.upload(&data)?;
            gpu.assert_values(&gpu.stream.download(&buffer)?, &data);
            let mut tail = vec![0; len - len / 2];
            gpu.stream.read(&buffer.slice(len / 2..)?, &mut tail)?;
            gpu.assert_values(&tail, &data[len / 2..]);
        }
    }

    fn uploaded_slice_can_change_as_soon_as_the_call_returns(gpu: &Gpu) {
        let host_event = gpu.context.event();
        let promise = host_event.promise()?;
        gpu.stream.wait(&host_event)?;
        let mut data = vec![1u8; 100];
        let buffer = gpu.stream.upload(&data)?;
        data.fill(2);
        promise.signal();
        gpu.assert_values(&gpu.stream.download(&buffer)?, &[1; 100]);
    }

    fn empty_buffers_and_work_do_nothing(gpu: &Gpu) {
        let (empty, other) = (
            gpu.stream.upload::<u32>(&[])?,
            gpu.context.shared_buffer::<u32>(0)?,
        );
        gpu.stream.copy(&empty, &other)?;
        gpu.stream.fill(&empty, 1)?;
        gpu.stream.prefetch(&other)?;
        gpu.stream
            .launch(&gpu.kernel(KERNELS, "add")?, 0, (&empty, 1u32))?;
        assert!(gpu.stream.download(&empty)?.is_empty() && other.write()?.is_empty());
        assert_eq!(gpu.stream.download(&gpu.stream.upload(&[(); 3])?)?, [(); 3]);
        assert_eq!(gpu.context.host_buffer::<()>(5)?.read()?.len(), 5);
        assert_eq!(gpu.context.memory_usage()?.reserved, 0);
    }

    fn slices_and_casts_share_memory(gpu: &Gpu) {
        let words = gpu.stream.upload(&[0x0403_0201u32, 0x0807_0605, 0])?;
        let bytes = words.slice(..2)?.cast::<u8>()?.slice(3..=5)?;
        gpu.assert_values(&gpu.stream.download(&bytes)?, &[4, 5, 6]);
        gpu.stream.fill(&bytes, 0xff)?;
        drop(bytes);
        gpu.assert_values(
            &gpu.stream.download(&words)?,
            &[0xff03_0201, 0x0807_ffff, 0],
        );
    }

    fn views_out_of_bounds_or_misaligned_are_refused(gpu: &Gpu) {
        let bytes = gpu.context.device_buffer::<u8>(16)?;
        assert_error!(
            bytes.slice(8..17),
            Error::Invalid { .. },
            "8..17",
            "16 elements"
        );
        assert_error!(bytes.slice(..=usize::MAX), Error::Invalid { .. });
        assert_error!(
            bytes.slice((Bound::Excluded(9), Bound::Excluded(9))),
            Error::Invalid { .. }
        );
        assert_error!(
            bytes.slice(2..10)?.cast::<u32>(),
            Error::Invalid { .. },
            "offset 2"
        );
        assert_error!(
            bytes.slice(..6)?.cast::<u32>(),
            Error::Invalid { .. },
            "6 bytes"
        );
        assert_error!(bytes.cast::<()>(), Error::Invalid { .. });
        assert_error!(
            gpu.stream.write(&bytes, &[0; 17]),
            Error::Invalid { .. },
            "17 elements into 16"
        );
        assert_error!(
            gpu.stream.read(&bytes, &mut [0; 15]),
            Error::Invalid { .. },
            "16 elements into 15"
        );
    }

    fn buffer_above_4_gib_gets_a_kernel_built_for_it(gpu: &Gpu) {
        let len = (4 << 30) + 4096;
        let size: u64 = gpu
            .context
            .device()
            .properties()
            .memory
            .iter()
            .map(|memory| memory.size)
            .sum();
        if size < 2 * len as u64 {
            ze_workspace::skip("the device has too little memory");
            return Ok(());
        }
        let large = gpu.context.unzeroed_device_buffer::<u8>(len)?;
        gpu.stream.launch(
            &gpu.kernel(KERNELS, "poke")?,
            1,
            (&large, len as u64 - 1, 7u8),
        )?;
        gpu.assert_values(&gpu.stream.download(&large.slice(len - 1..)?)?, &[7]);
    }

    fn hints_and_residency_keep_the_contents(gpu: &Gpu) {
        let shared = gpu.context.shared_buffer::<u32>(64)?;
        gpu.stream.write(&shared, &count_up(64))?;
        for advice in [
            Advice::ReadMostly(true),
            Advice::PreferDevice(true),
            Advice::Cached(false),
            Advice::ReadMostly(false),
        ] {
            gpu.stream.advise(&shared, advice)?;
        }
        gpu.stream.prefetch(&shared)?;
        let device = gpu.stream.upload(&count_up(64))?;
        match device.make_resident().and_then(|()| device.evict()) {
            Err(Error::Unsupported { .. }) if !ze_workspace::executes() => {
                ze_workspace::skip("a simulated device has no residency");
            }
            outcome => outcome?,
        }
        gpu.assert_values(&gpu.stream.download(&shared)?, &count_up(64));
        gpu.assert_values(&gpu.stream.download(&device)?, &count_up(64));
    }

    fn range_of_a_file_is_uploaded(gpu: &Gpu) {
        let data = count_up(200_000);
        let mut file = tempfile::Builder::new()
            .prefix("poids d'été ")
            .tempfile()
            .unwrap();
        file.write_all(bytemuck::cast_slice(&data)).unwrap();
        let buffer = gpu.context.device_buffer::<u32>(150_000)?;
        gpu.stream.write_file(&buffer, file.path(), 40)?;
        gpu.assert_values(&gpu.stream.download(&buffer)?, &data[10..150_010]);

        assert_error!(
            gpu.stream.write_file(&buffer, file.path(), 200_004),
            Error::File { .. },
            "800000 bytes, too few"
        );
        assert_error!(
            gpu.stream.write_file(&buffer, file.path(), u64::MAX),
            Error::File { .. }
        );
        assert_error!(
            gpu.stream.write_file(&buffer, "no such file", 0),
            Error::File { .. },
            "no such file"
        );
        assert_error!(
            gpu.stream.write_file(&buffer, "/", 0),
            Error::File { .. },
            "not a regular file"
        );
        gpu.assert_values(&gpu.stream.download(&buffer)?, &data[10..150_010]);
    }

    fn objects_of_another_context_are_refused(gpu: &Gpu) {
        let other = gpu.context.device().context()?;
        let (ours, theirs) = (
            gpu.context.device_buffer::<u32>(4)?,
            other.device_buffer::<u32>(4)?,
        );
        let add = gpu.kernel(KERNELS, "add")?;
        assert_error!(
            gpu.stream.copy(&ours, &theirs),
            Error::Invalid { .. },
            "another context"
        );
        assert_error!(
            gpu.stream.download(&theirs),
            Error::Invalid { .. },
            "another context"
        );
        assert_error!(
            gpu.stream.pointer_table(&[&theirs]),
            Error::Invalid { .. },
            "another context"
        );
        assert_error!(
            gpu.stream.launch(&add, 4, (&theirs, 1u32)),
            Error::Argument { position: 0, .. },
            "another context"
        );
        assert_error!(
            other.stream()?.launch(&add, 4, (&theirs, 1u32)),
            Error::Invalid { .. },
            "kernel belongs"
        );
        assert_error!(
            gpu.stream.signal(&other.event()),
            Error::Invalid { .. },
            "event belongs"
        );
        assert_error!(
            gpu.stream.wait(&other.stream()?.record()?),
            Error::Invalid { .. },
            "event belongs"
        );
        assert_error!(
            gpu.context.queue()?.submit(&other.recorder().finish()?),
            Error::Invalid { .. },
            "list belongs"
        );
        let stranger = ze_workspace::Gpu::new(gpu.mode)?;
        assert_error!(
            gpu.context.on(stranger.context.device()),
            Error::Invalid { .. },
            "another driver or runtime"
        );
    }

    fn children_keep_their_parents_alive(gpu: &Gpu) {
        let own = ze_workspace::Gpu::new(gpu.mode)?;
        let (add, stream, data) = (
            own.kernel(KERNELS, "add")?,
            own.stream.clone(),
            own.stream.upload(&[1u32])?,
        );
        drop(own);
        stream.launch(&add, 1, (&data, 2u32))?;
        drop((add, stream));
        gpu.assert_values(&data.context().stream()?.download(&data)?, &[3]);
    }
);
