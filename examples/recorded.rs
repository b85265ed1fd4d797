//! Records a command list once and replays it several times. Each replay costs one submission.

#![forbid(unsafe_code)]

mod common;

use ze_safe::Result;

ze_macros::include_kernels!("../kernels/examples/life.spv");

const SIDE: usize = 8;

fn main() -> Result<()> {
    let context = common::spawn()?.default_device()?.context()?;
    let kernels = LifeKernels::load(&context)?;
    let stream = context.stream()?;
    let board = stream.upload(&glider(0))?;
    let spare = context.device_buffer::<u8>(board.len())?;

    // In four generations of the Game of Life, a glider moves one cell down and to the right.
    let mut recorder = context.recorder();
    for _ in 0..2 {
        kernels.generation(&mut recorder, [SIDE, SIDE], &board, &spare)?;
        kernels.generation(&mut recorder, [SIDE, SIDE], &spare, &board)?;
    }
    let four_generations = recorder.finish()?;

    let queue = context.queue()?;
    let mut frames = vec![glider(0)];
    for replay in 1..=4 {
        queue.submit(&four_generations)?;
        frames.push(stream.download(&board)?); // waits for the replay
        assert_eq!(frames[replay], glider(replay));
    }

    println!("A glider at the start, and after each of four replays:\n");
    for row in 0..SIDE {
        let draw = |frame: &Vec<u8>| {
            frame[row * SIDE..][..SIDE]
                .iter()
                .map(|&cell| if cell == 1 { '#' } else { '.' })
                .collect()
        };
        println!(
            "  {}",
            frames.iter().map(draw).collect::<Vec<String>>().join("   ")
        );
    }
    Ok(())
}

/// A board with a glider that has made some moves.
fn glider(moves: usize) -> Vec<u8> {
    let mut board = vec![0; SIDE * SIDE];
    for (x, y) in [(1, 0), (2, 1), (0, 2), (1, 2), (2, 2)] {
        board[(y + moves) * SIDE + x + moves] = 1;
    }
    board
}
