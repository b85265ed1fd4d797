//! Local memory that the library's check accepts and the driver refuses.

use ze_safe::{Arg, Error};
use ze_workspace::assert_error;

use crate::in_both_modes;

#[test]
fn launch_with_too_much_local_memory_does_not_fail_the_next_one() {
    in_both_modes(&[], |gpu| {
        let limit = gpu.context.device().properties().compute.max_local_memory as usize;
        let kernel = gpu.kernel("card/local_memory", "sum_of_three")?;
        let out = gpu.stream.upload(&[0u32])?;
        let launch = |items: usize, last: usize| {
            let [a, b, c] = [1, 128, last].map(Arg::local::<u8>);
            gpu.stream.launch(&kernel, items, (&out, a, b, c))?;
            gpu.stream.download(&out)
        };
        // These sizes fit only if the second argument is not aligned.
        assert_error!(launch(1, limit - 129), Error::OutOfMemory { .. });
        gpu.stream.clear_error()?;
        gpu.stream.fill(&out, 0)?;
        gpu.assert_values(&launch(2, 1)?, &[6]);
        Ok(())
    });
}
