//! The steps that create and resize growable buffers. Views of them take part in all other steps.

use ze_safe::{CommandList, Engine, Error, GrowableBuffer, Result};
use ze_workspace::{assert_error, stir, test_driver};

use super::Program;
use crate::memory::{Handle, Place, View};

/// Where the first piece of a growable buffer's memory ends.
const BOUNDARY: usize = 2 << 20;
/// The range within which a buffer's length varies.
const WINDOW: usize = 1500;
const SALT: u32 = 77;

pub struct Growing {
    buffer: GrowableBuffer<u8>,
    /// All the bytes that the buffer can have.
    place: Place,
    /// The shortest length. Some buffers stay near [`BOUNDARY`], so that their views cross it.
    shortest: usize,
    /// Stirs the first word. It was recorded with the whole buffer, while that was empty.
    list: CommandList,
}

impl Program {
    pub(super) fn grow_or_shrink(&mut self) -> Result<()> {
        if self.growing.is_empty() {
            return self.make_growable();
        }
        let Growing {
            buffer,
            place,
            shortest,
            list,
        } = self.rng.choice(&mut self.growing).unwrap();
        let mut len = *shortest + self.rng.usize(..=WINDOW);
        if self.open_promises > 0 {
            // Shrinking would wait for the work that the promises hold up.
            len = len.max(buffer.len());
        }
        buffer.resize(len)?;
        place.resize(len);
        self.views.push(View {
            handle: Handle::Device(buffer.slice(*shortest..)?),
            place: place.slice(*shortest..len),
        });
        if len >= 4 && self.open_promises == 0 {
            let mut queues = self.common.queues.iter();
            let (_, queue) = queues.find(|it| it.0 == Engine::Compute).unwrap();
            queue.submit(list)?;
            place.slice(0..4).map_words(|_, word| stir(word, SALT));
            let first = self.common.streams[0].1.download(&buffer.slice(..4)?)?;
            place.slice(0..4).assert_holds(&first);
        }
        Ok(())
    }

    fn make_growable(&mut self) -> Result<()> {
        let shortest = [0, 0, 0, BOUNDARY - WINDOW / 2][self.rng.usize(..4)];
        let buffer = self.common.context.growable_buffer(shortest + WINDOW);
        if test_driver() == "old"
            || std::env::var("ZE_SAFE_WITHOUT").is_ok_and(|it| it.contains("virtual-memory"))
        {
            assert_error!(buffer, Error::Unsupported { .. });
            return Ok(());
        }
        let (buffer, mut recorder) = (buffer?, self.common.context.recorder());
        recorder.launch(&self.common.words.stir, 1, (&buffer, SALT))?;
        self.growing.push(Growing {
            place: Place::growable(buffer.capacity()),
            list: recorder.finish()?,
            buffer,
            shortest,
        });
        Ok(())
    }
}
