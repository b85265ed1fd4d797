//! Updates of recorded lists that Intel's driver can't apply to a mutable list.

use ze_safe::Grid;

use crate::in_both_modes;

#[test]
fn update_to_a_large_group_of_uneven_sides_does_not_abort_the_driver() {
    in_both_modes(&[], |gpu| {
        let kernel = gpu.kernel("card/local_ids", "local_ids")?;
        let (queue, out) = (gpu.context.queue()?, gpu.stream.upload(&[0u32; 1024])?);
        let grid = |side: usize| Grid::groups([1, 1], [side, side]);
        let mut recorder = gpu.context.recorder();
        recorder.launch(&kernel, grid(4), (&out,))?;
        let mut list = recorder.finish()?;
        // The first update makes the driver's list mutable, and the later ones try to patch it.
        for side in [8, 22, 32, 30, 8] {
            list.update(.., |new| new.launch(&kernel, grid(side), (&out,)))?;
            queue.submit(&list)?.wait()?;
            let ids = (0..side * side).map(|at| (at % side + 100 * (at / side)) as u32);
            let written = gpu.stream.download(&out.slice(..side * side)?)?;
            gpu.assert_values(&written, &Vec::from_iter(ids));
        }
        Ok(())
    });
}
