//! The copy engine's commands, on linear memory.

use super::Result;
use super::command::Command;
use super::streamer::Streamer;

/// The rows that a blit reads or writes.
#[derive(Clone, Copy)]
struct Rows {
    start: u64,
    pitch: u64,
}

/// The size of a blit: bytes in a row, and rows.
#[derive(Clone, Copy)]
struct Extent {
    width: usize,
    height: u64,
}

impl Streamer<'_> {
    /// Battlemage's `MEM_COPY`.
    pub(super) fn mem_copy(&mut self, command: &Command) -> Result {
        let source = Rows::new(command.pair(5), command, 3);
        let target = Rows::new(command.pair(7), command, 4);
        self.copy(source, target, Extent::in_bytes(command))
    }

    /// Battlemage's `MEM_SET`.
    pub(super) fn mem_set(&mut self, command: &Command) -> Result {
        let (target, byte) = (
            Rows::new(command.pair(4), command, 3),
            command.field(6, 24..=31),
        );
        self.fill(target, Extent::in_bytes(command), &[byte as u8])
    }

    /// `XY_BLOCK_COPY_BLT`.
    pub(super) fn block_copy(&mut self, command: &Command) -> Result {
        let source = Rows::of_surface(command, 9, 8, 7);
        let target = Rows::of_surface(command, 4, 1, 2);
        self.copy(source, target, Extent::in_pixels(command))
    }

    /// `XY_FAST_COLOR_BLT`.
    pub(super) fn fast_color(&mut self, command: &Command) -> Result {
        let color = &bytemuck::cast_slice(&command.words[7..11])[..pixel_size(command)];
        let target = Rows::of_surface(command, 4, 1, 2);
        self.fill(target, Extent::in_pixels(command), color)
    }

    fn copy(&mut self, source: Rows, target: Rows, extent: Extent) -> Result {
        self.before_work()?;
        let mut row = vec![0; extent.width];
        for index in 0..extent.height {
            self.check_cancelled()?;
            self.space.read(source.row(index), &mut row)?;
            self.space.write(target.row(index), &row)?;
        }
        Ok(())
    }

    fn fill(&mut self, target: Rows, extent: Extent, pattern: &[u8]) -> Result {
        self.before_work()?;
        let row = pattern.repeat(extent.width / pattern.len());
        for index in 0..extent.height {
            self.check_cancelled()?;
            self.space.write(target.row(index), &row)?;
        }
        Ok(())
    }
}

impl Rows {
    /// Reads the pitch from word `pitch_word`, which holds the pitch minus one.
    fn new(start: u64, command: &Command, pitch_word: usize) -> Self {
        let pitch = u64::from(command.field(pitch_word, 0..=17)) + 1;
        Self { start, pitch }
    }

    /// Returns the rows that start at a corner point of a surface. The arguments are the indices of
    /// the command's words that hold the address, the pitch and the corner.
    fn of_surface(command: &Command, address: usize, pitch: usize, corner: usize) -> Self {
        command.refuse_if(command.field(pitch, 30..=31) != 0, "tiling");
        command.refuse_if(command.field(address + 2, 0..=29) != 0, "a surface offset");
        let surface = Self::new(command.pair(address), command, pitch);
        let [x, y] = point(command, corner);
        Self {
            start: surface.row(y) + x * pixel_size(command) as u64,
            ..surface
        }
    }

    fn row(self, index: u64) -> u64 {
        self.start.wrapping_add(index * self.pitch)
    }
}

impl Extent {
    /// The command holds the width and the height, each minus one. A linear blit has no height.
    fn in_bytes(command: &Command) -> Self {
        command.refuse_if(command.flag(0, 19), "page mode");
        let is_matrix = command.field(0, 17..=18) != 0;
        let more_rows = if is_matrix {
            command.field(2, 0..=17)
        } else {
            0
        };
        Self {
            width: command.field(1, 0..=23) as usize + 1,
            height: u64::from(more_rows) + 1,
        }
    }

    fn in_pixels(command: &Command) -> Self {
        let ([left, top], [right, bottom]) = (point(command, 2), point(command, 3));
        Self {
            width: right.saturating_sub(left) as usize * pixel_size(command),
            height: bottom.saturating_sub(top),
        }
    }
}

fn point(command: &Command, word: usize) -> [u64; 2] {
    [0..=15, 16..=31].map(|bits| command.field(word, bits).into())
}

fn pixel_size(command: &Command) -> usize {
    const SIZES: [usize; 6] = [1, 2, 4, 8, 12, 16];
    let size = SIZES.get(command.field(0, 19..=21) as usize);
    *size.unwrap_or_else(|| stop!("unknown colour depth in the GPU command {command:x?}"))
}
