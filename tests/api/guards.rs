//! The host's access to host and shared memory.

use std::time::Duration;

use ze_safe::Error;
use ze_workspace::{Gpu, assert_error, in_both_modes};

use crate::{KERNELS, count_up};

in_both_modes!(
    fn host_and_device_see_each_others_writes(gpu: &Gpu) {
        let add = gpu.kernel(KERNELS, "add")?;
        let (host, shared) = (
            gpu.context.host_buffer::<u32>(100_000)?,
            gpu.context.shared_buffer::<u32>(100_000)?,
        );
        host.write()?.copy_from_slice(&count_up(100_000));
        gpu.stream.copy(&host, &shared)?;
        for round in 1..=3 {
            gpu.stream.launch(&add, 10, (&shared.slice(5..15)?, 1u32))?;
            shared.slice(7..8)?.write()?[0] += 100;
            gpu.assert_values(
                &shared.slice(4..9)?.read()?,
                &[4, 5 + round, 6 + round, 7 + 101 * round, 8 + round],
            );
        }
        gpu.assert_values(
            &gpu.stream.download(&shared.slice(15..)?)?,
            &count_up(100_000)[15..],
        );
    }

    fn work_that_conflicts_with_a_guard_is_an_error_not_a_wait(gpu: &Gpu) {
        let (host, device) = (
            gpu.context.host_buffer::<u32>(8)?,
            gpu.context.device_buffer::<u32>(8)?,
        );
        let reader = host.read()?;
        assert_error!(
            gpu.stream.fill(&host, 1),
            Error::Borrowed { .. },
            "write bytes 0..32",
            "`read` guard"
        );
        assert_error!(gpu.stream.write(&host, &[1; 8]), Error::Borrowed { .. });
        assert_error!(host.write(), Error::Borrowed { .. });
        gpu.stream.copy(&host, &device)?;
        assert_eq!(host.read()?.len(), reader.len());
        drop(reader);

        let writer = host.write()?;
        assert_error!(
            gpu.stream.copy(&host, &device),
            Error::Borrowed { .. },
            "`write` guard"
        );
        assert_error!(gpu.stream.download(&host), Error::Borrowed { .. });
        assert_error!(host.clone().read(), Error::Borrowed { .. });
        drop(writer);
        gpu.stream.fill(&host, 1)?;
    }

    fn kernel_that_only_reads_a_buffer_can_run_under_a_read_guard(gpu: &Gpu) {
        let sum = gpu.kernel(KERNELS, "sum")?;
        let (host, out) = (
            gpu.context.host_buffer::<u32>(4)?,
            gpu.context.device_buffer::<u32>(4)?,
        );
        host.write()?.fill(2);
        let _reader = host.read()?;
        gpu.stream.launch(&sum, 4, (&host, &host, &out))?;
        assert_error!(
            gpu.stream.launch(&sum, 4, (&out, &out, &host)),
            Error::Borrowed { .. }
        );
        gpu.assert_values(&gpu.stream.download(&out)?, &[4; 4]);
    }

    fn disjoint_ranges_are_independent(gpu: &Gpu) {
        let host = gpu.context.host_buffer::<u32>(6)?;
        let (first, second) = (host.slice(..2)?, host.slice(2..4)?);
        let (mut a, mut b) = (first.write()?, second.write()?);
        gpu.stream.fill(&host.slice(4..)?, 3)?;
        a.fill(1);
        b.fill(2);
        drop((a, b));
        gpu.assert_values(&gpu.stream.download(&host)?, &[1, 1, 2, 2, 3, 3]);
    }

    fn guard_borrows_a_whole_shared_buffer_unless_the_device_allows_concurrent_access(gpu: &Gpu) {
        let shared = gpu.context.shared_buffer::<u32>(4)?;
        let head = shared.slice(..2)?;
        let _guard = head.write()?;
        let allowed = gpu.context.device().properties().concurrent_shared_access;
        assert_eq!(gpu.stream.fill(&shared.slice(2..)?, 1).is_ok(), allowed);
    }

    fn forgotten_guard_blocks_its_buffer_and_not_the_next_owner(gpu: &Gpu) {
        let host = gpu.context.host_buffer::<u32>(4)?;
        let mut guard = host.write()?;
        guard.fill(9);
        std::mem::forget(guard);
        assert_error!(gpu.stream.download(&host), Error::Borrowed { .. });
        drop(host);
        gpu.assert_values(&gpu.context.host_buffer::<u32>(4)?.write()?, &[0; 4]);
    }

    fn guard_waits_for_the_work_on_its_buffer(gpu: &Gpu) {
        let (host, host_event) = (gpu.context.host_buffer::<u32>(4)?, gpu.context.event());
        let promise = host_event.promise()?;
        gpu.stream.wait(&host_event)?;
        gpu.stream.fill(&host, 7)?;
        assert_error!(
            host.read_timeout(Duration::from_millis(5)),
            Error::Timeout { .. }
        );
        assert_error!(
            host.write_timeout(Duration::from_millis(5)),
            Error::Timeout { .. }
        );
        promise.signal();
        gpu.assert_values(&host.read()?, &[7; 4]);
    }

    fn guard_is_aligned_for_its_elements(gpu: &Gpu) {
        #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C, align(512))]
        struct Sector([u8; 512]);
        let sectors = gpu.context.host_buffer::<u8>(1024)?.cast::<Sector>()?;
        assert!(sectors.read()?.as_ptr().is_aligned());
    }
);
