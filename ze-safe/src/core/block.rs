//! One allocation of the driver, and all that is known about its contents.

use std::ops::Range;

use super::host::HostState;
use super::pool::Class;
use super::saved::Saves;
use crate::protocol::{Access, Mode};
use crate::types::{Error, Id, Point, RangeMap, Result};

#[derive(Debug)]
pub(crate) struct Block {
    pub(super) class: Class,
    pub(super) uses: Uses,
    /// What belongs to the buffer that has the block. In the pool, it is the default.
    pub(super) contents: Contents,
}

/// The last work on a block. Hazards are per block and not per range: ordering too much is
/// harmless, and keeps a submission's cost constant.
#[derive(Debug, Default)]
pub(super) struct Uses {
    writer: Option<Point>,
    /// The last reader on each timeline since the writer.
    readers: Vec<Point>,
}

#[derive(Debug, Default)]
pub(super) struct Contents {
    /// The buffer's bytes, which are at most the block's. Zero in the pool.
    pub(super) len: u64,
    /// Zeroing waits for the first use, which knows a stream and may make it needless.
    pub(super) needs_zeroing: bool,
    pub(super) lost: RangeMap<Loss>,
    pub(super) saves: Saves,
    /// Present once there has been a guard.
    pub(super) host: Option<Box<HostState>>,
}

/// Who makes an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Accessor {
    /// The host, through a guard.
    Guard,
    /// The device.
    Work,
}

/// Why bytes can't be read.
#[derive(Clone, Debug)]
pub(crate) enum Loss {
    Restart,
    Interrupted,
    Reload(String),
}

impl Block {
    /// Whether work on `timeline` can use the block with no check, no wait and no preparation, and
    /// changes nothing but its [`Uses`].
    #[inline(always)]
    pub(super) fn is_routine(&self, timeline: Id, mode: Mode) -> bool {
        let contents = &self.contents;
        contents.host.is_none()
            && contents.lost.is_empty()
            && !contents.needs_zeroing
            && (mode == Mode::Read || !contents.saves.any_current())
            && !self.uses.involve_another(timeline, mode)
    }
}

impl Uses {
    /// The points that a use in `mode` has to come after.
    #[inline]
    pub(super) fn hazards(&self, mode: Mode) -> impl Iterator<Item = Point> {
        let readers = if mode == Mode::Read {
            &[]
        } else {
            self.readers.as_slice()
        };
        self.writer.iter().chain(readers).copied()
    }

    /// Whether any of those points lies on another timeline than this.
    #[inline]
    fn involve_another(&self, timeline: Id, mode: Mode) -> bool {
        let is_foreign = |point: &Point| point.timeline != timeline;
        self.writer.as_ref().is_some_and(is_foreign)
            || mode != Mode::Read && self.readers.iter().any(is_foreign)
    }

    /// Notes work that has been ordered after its hazards.
    #[inline]
    pub(super) fn note(&mut self, mode: Mode, at: Point) {
        if mode != Mode::Read {
            self.writer = Some(at);
            self.readers.clear();
        } else if let Some(reader) = self
            .readers
            .iter_mut()
            .find(|it| it.timeline == at.timeline)
        {
            *reader = at;
        } else {
            self.readers.push(at);
        }
    }
}

impl Contents {
    /// Refuses an access that would race with a guard or read what is lost.
    #[inline]
    pub(super) fn check(&self, Access { span, mode }: Access, who: Accessor) -> Result<()> {
        if let Some(host) = &self.host {
            host.check(span.range(), mode, who)?;
        }
        if mode != Mode::Overwrite
            && !self.lost.is_empty()
            && let Some((range, loss)) = self.lost.first_in(span.range())
        {
            return Err(loss.error(&range, self.len));
        }
        Ok(())
    }

    /// Notes that the device is going to write.
    #[inline]
    pub(super) fn note_write(&mut self, Access { span, mode }: Access) {
        if mode == Mode::Overwrite && !self.lost.is_empty() {
            self.lost.remove(span.range());
        }
        if let Some(host) = &mut self.host {
            host.note_device_write(span.range());
        }
    }
}

impl Loss {
    #[cold]
    fn error(&self, range: &Range<u64>, len: u64) -> Error {
        let what = format!("bytes {range:?} of a buffer of {len} bytes");
        let (reason, help) = match self {
            Self::Restart => (
                format!("{what} were in the driver when it was restarted"),
                "overwrite them with `write`, `fill` or `copy`; to get contents back after a \
                 restart, use `checkpoint`, `write_file` or `write_with`",
            ),
            Self::Interrupted => (
                format!("a write to {what} has not been finished"),
                "write them again",
            ),
            Self::Reload(why) => (
                format!("{what} could not be reloaded after a restart: {why}"),
                "write them again",
            ),
        };
        Error::ContentsLost {
            reason,
            help: help.into(),
        }
    }
}
