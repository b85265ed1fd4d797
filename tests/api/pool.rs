//! The memory pool, which keeps freed buffers for reuse.

use ze_safe::Error;
use ze_workspace::{Gpu, assert_error, in_both_modes};

use crate::KERNELS;

const MIB: usize = 1 << 20;

in_both_modes!(
    fn memory_from_the_pool_is_zeroed_again(gpu: &Gpu) {
        drop(gpu.stream.upload(&[7u8; 1000])?);
        let reserved = gpu.context.memory_usage()?.reserved;
        let again = gpu.context.device_buffer::<u8>(1010)?;
        assert_eq!(gpu.context.memory_usage()?.reserved, reserved);
        gpu.assert_values(&gpu.stream.download(&again)?, &[0; 1010]);
    }

    fn buffer_dropped_in_flight_is_freed_after_the_kernel(gpu: &Gpu) {
        let (sum, host_event) = (gpu.kernel(KERNELS, "sum")?, gpu.context.event());
        let (input, out) = (
            gpu.stream.upload(&[21u32; 64])?,
            gpu.context.device_buffer::<u32>(64)?,
        );
        let promise = host_event.promise()?;
        gpu.stream.wait(&host_event)?;
        gpu.stream.launch(&sum, 64, (&input, &input, &out))?;
        drop((input, sum));
        let other = gpu.context.stream()?;
        other.fill(&gpu.context.device_buffer::<u32>(64)?, 1)?;
        other.synchronize()?;
        gpu.context.trim()?;
        promise.signal();
        gpu.assert_values(&gpu.stream.download(&out)?, &[42; 64]);
    }

    fn usage_follows_the_buffers_and_trim_empties_the_pool(gpu: &Gpu) {
        let buffer = gpu.context.device_buffer::<u8>(MIB)?;
        let view = buffer.slice(..1)?;
        drop(buffer);
        assert_eq!(gpu.context.memory_usage()?.in_use, MIB as u64);
        drop(view);
        let usage = gpu.context.memory_usage()?;
        assert_eq!((usage.in_use, usage.reserved), (0, MIB as u64));
        gpu.context.trim()?;
        assert_eq!(gpu.context.memory_usage()?.reserved, 0);
    }

    fn limit_is_enforced_and_pooled_memory_is_freed_to_stay_within_it(gpu: &Gpu) {
        gpu.context.set_memory_limit(Some(4 * MIB as u64))?;
        let first = gpu.context.device_buffer::<u8>(3 * MIB)?;
        gpu.stream.fill(&first, 1)?;
        assert_error!(
            gpu.context.host_buffer::<u8>(2 * MIB),
            Error::OutOfMemory { .. },
            "limit of 4194304"
        );
        drop(first);
        let _second = gpu.context.host_buffer::<u8>(2 * MIB)?;
        assert_eq!(gpu.context.memory_usage()?.reserved, 2 * MIB as u64);
    }

    fn more_than_the_device_has_is_refused(gpu: &Gpu) {
        let size: u64 = gpu
            .context
            .device()
            .properties()
            .memory
            .iter()
            .map(|memory| memory.size)
            .sum();
        assert_error!(
            gpu.context.device_buffer::<u8>(size as usize + 1),
            Error::OutOfMemory { .. },
            gpu.context.device().name()
        );
        assert_error!(
            gpu.context.device_buffer::<u64>(usize::MAX),
            Error::OutOfMemory { .. },
            "address space"
        );
        assert_error!(
            gpu.context.host_buffer::<u8>(1 << 60),
            Error::OutOfMemory { .. }
        );
        gpu.context.device_buffer::<u8>(MIB)?;
    }

    fn growing_sizes_keep_the_pool_under_twice_the_peak(gpu: &Gpu) {
        for len in (1..200).map(|step| step * 10_000) {
            let _buffer = gpu.context.device_buffer::<u8>(len)?;
            assert!(gpu.context.memory_usage()?.reserved < 2 * len as u64);
        }
    }
);
