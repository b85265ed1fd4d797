//! Random work for a stream or a recorded list, with its effect on the model.

use std::array;

use bytemuck::Pod;
use fastrand::Rng;
use ze_safe::{Engine, Error, Grid, PointerTable, Recorder, Result, Stream};
use ze_workspace::{Words, assert_error, mix_in, stir};

use crate::memory::{Place, Use, View, with_buffer};

/// The most words that a kernel works on.
pub const WORDS: usize = 256;

pub enum Target<'a> {
    Stream(&'a Stream),
    Recorder(&'a mut Recorder),
}

/// Calls a method that streams and recorders both have.
macro_rules! submit {
    ($target:expr, $($call:tt)*) => {
        match &mut $target {
            Target::Stream(stream) => stream.$($call)*,
            Target::Recorder(recorder) => recorder.$($call)*,
        }
    };
}

/// What work does to the model.
pub struct Effect {
    uses: Vec<(Place, Use)>,
    apply: Box<dyn Fn()>,
}

impl Effect {
    pub fn new(uses: &[(&Place, Use)], apply: impl Fn() + 'static) -> Self {
        Self {
            uses: uses.iter().map(|&(it, how)| (it.clone(), how)).collect(),
            apply: Box::new(apply),
        }
    }
}

/// Checks the result of one submission, which has all of `effects` or none. If the model has a
/// conflicting guard, the result must be `Error::Borrowed`, and this returns `None`. It does that
/// for work beyond the end of a buffer too. Otherwise the effects are applied to the model.
#[track_caller]
pub fn check_and_apply<T>(result: Result<T>, effects: &[Effect]) -> Result<Option<T>> {
    let uses = || effects.iter().flat_map(|effect| &effect.uses);
    if uses().any(|(place, usage)| place.refuses_work(*usage)) {
        assert_error!(result, Error::Borrowed { .. });
        return Ok(None);
    }
    if uses().any(|(place, _)| place.is_beyond_the_end()) {
        assert_error!(result, Error::Invalid { .. }, "beyond the end");
        return Ok(None);
    }
    effects.iter().for_each(|effect| (effect.apply)());
    result.map(Some)
}

/// A table of pointers, and the words that a launch reaches through it.
pub struct Table {
    pub pointers: PointerTable,
    pub targets: Vec<Place>,
}

/// The result of a submission, and its effect on the model. It is `None` if the random choices gave
/// no valid work.
type Submitted = Option<(Result<()>, Effect)>;

/// Generates one random piece of work.
pub struct Work<'a> {
    pub target: Target<'a>,
    pub words: &'a Words,
    pub views: &'a [View],
    pub tables: &'a [Table],
    pub rng: &'a mut Rng,
}

impl Work<'_> {
    pub fn submit(mut self, engine: Engine) -> Submitted {
        let choices = if engine == Engine::Compute { 24 } else { 12 };
        match self.rng.u8(..choices) {
            0 => self.fill::<u8>(),
            1 => self.fill::<u32>(),
            2 => self.fill::<[u8; 3]>(),
            3 => self.fill::<[u64; 4]>(),
            4..8 => self.copy(),
            8 => self.copy_region::<2>(),
            9 => self.copy_region::<3>(),
            10 => Some((submit!(self.target, barrier()), Effect::new(&[], || ()))),
            11 => self.write(),
            12..15 => self.stir(),
            15..19 => self.mix_in(),
            19..22 => self.stir_part(),
            _ => self.count_each(),
        }
    }

    fn view(&mut self) -> Option<View> {
        self.rng.choice(self.views).cloned()
    }

    fn fill<T: Pod>(&mut self) -> Submitted {
        let View { handle, place } = self.view()?.cast::<T>(usize::MAX)?;
        let mut value = T::zeroed();
        self.rng.fill(bytemuck::bytes_of_mut(&mut value));
        let result = with_buffer!(&handle, to => submit!(self.target, fill(to, value)));
        let bytes = bytemuck::bytes_of(&value).repeat(place.len() / size_of::<T>());
        let effect = Effect::new(&[(&place.clone(), Use::Write)], move || place.set(&bytes));
        Some((result, effect))
    }

    fn write(&mut self) -> Submitted {
        let View { handle, place } = self.view()?.cast::<u8>(4 * WORDS)?;
        let mut bytes = vec![0; place.len()];
        self.rng.fill(&mut bytes);
        let result = with_buffer!(&handle, to => submit!(self.target, write(to, &bytes)));
        let effect = Effect::new(&[(&place.clone(), Use::Write)], move || place.set(&bytes));
        Some((result, effect))
    }

    fn copy(&mut self) -> Submitted {
        let (from, to) = (self.view()?, self.view()?);
        let len = from.len().min(to.len()) / self.rng.usize(1..=2);
        let (from, to) = (from.part(len, self.rng), to.part(len, self.rng));
        let result = with_buffer!(&from.handle, from => {
            with_buffer!(&to.handle, to => submit!(self.target, copy(from, to)))
        });
        copied(result, from.place, to.place, vec![(0, 0, len)])
    }

    fn copy_region<const N: usize>(&mut self) -> Submitted {
        let extent: [usize; N] = array::from_fn(|_| self.rng.usize(1..5));
        let (from, to) = (self.array(extent)?, self.array(extent)?);
        let source = with_buffer!(&from.view.handle, it => it.region(from.shape).at(from.origin));
        let target = with_buffer!(&to.view.handle, it => it.region(to.shape).at(to.origin));
        let result = submit!(self.target, copy_region(source, target, extent));
        let ((from, from_rows), (to, to_rows)) = (from.rows(extent), to.rows(extent));
        let rows = from_rows.into_iter().zip(to_rows);
        let rows = rows.map(|(from, to)| (from, to, extent[0] * 2));
        copied(result, from, to, rows.collect())
    }

    fn array<const N: usize>(&mut self, extent: [usize; N]) -> Option<Array<N>> {
        let origin: [usize; N] = array::from_fn(|_| self.rng.usize(..3));
        let shape = array::from_fn(|axis| origin[axis] + extent[axis] + self.rng.usize(..3));
        let len = shape.iter().product();
        let view = self.view()?.cast(len)?;
        (view.place.len() == len * 2).then_some(Array {
            view,
            shape,
            origin,
        })
    }

    pub fn stir(&mut self) -> Submitted {
        let View { handle, place } = self.view()?.cast::<u32>(WORDS)?;
        let salt = self.rng.u32(..);
        let (kernel, arguments) = (&self.words.stir, (handle.argument(), salt));
        let result = submit!(self.target, launch(kernel, place.len() / 4, arguments));
        let effect = Effect::new(&[(&place.clone(), Use::Write)], move || {
            place.map_words(|_, word| stir(word, salt));
        });
        Some((result, effect))
    }

    /// Stirs a range of words, with a global offset and possibly an indirect launch.
    fn stir_part(&mut self) -> Submitted {
        let View { handle, place } = self.view()?.cast::<u32>(WORDS)?;
        let (len, salt) = (place.len() / 4, self.rng.u32(..));
        let start = self.rng.choice(0..len)?;
        let size = self.rng.usize(1..=(len - start).min(8));
        let groups = (len - start) / size;
        let (kernel, arguments) = (&self.words.stir, (handle.argument(), salt));
        let (result, groups) = if self.rng.bool() {
            let grid = Grid::groups([groups], [size]).with_offset([start]);
            (
                submit!(self.target, launch(kernel, grid, arguments)),
                groups,
            )
        } else {
            let (group, groups) = (
                Grid::from(size).with_offset([start]),
                self.rng.usize(..=groups),
            );
            let counts = submit!(self.target, context()).device_buffer(3);
            let result = counts.and_then(|counts| {
                submit!(self.target, write(&counts, &[groups as u32, 1, 1]))?;
                submit!(
                    self.target,
                    launch_indirect(kernel, &counts, group, arguments)
                )
            });
            (result, groups)
        };
        let part = place.slice(4 * start..4 * (start + groups * size));
        let effect = Effect::new(&[(&place, Use::Write)], move || {
            part.map_words(|_, word| stir(word, salt));
        });
        Some((result, effect))
    }

    fn mix_in(&mut self) -> Submitted {
        let (words, other) = (self.view()?, self.view()?);
        let len = WORDS.min(words.len().min(other.len()).checked_sub(3)? / 4);
        let (words, other) = (words.cast::<u32>(len)?, other.cast::<u32>(len)?);
        // If the two buffers overlapped only in part, the work items would race with each other.
        if words.place.overlaps(&other.place) && !words.place.is(&other.place) {
            return None;
        }
        let arguments = vec![words.handle.argument(), other.handle.argument()];
        let result = submit!(self.target, launch(&self.words.mix_in, len, arguments));
        let (to, from) = (words.place.clone(), other.place.clone());
        let uses = [(&words.place, Use::Write), (&other.place, Use::Read)];
        let effect = Effect::new(&uses, move || {
            let other = from.words();
            to.map_words(|at, word| mix_in(word, other[at]));
        });
        Some((result, effect))
    }

    fn count_each(&mut self) -> Submitted {
        let Table { pointers, targets } = self.rng.choice(self.tables)?;
        let len = targets.iter().map(Place::len).min()?;
        let (grid, amount) = ([len / 4, targets.len()], self.rng.u32(..));
        let kernel = &self.words.count_each;
        let result = submit!(self.target, launch(kernel, grid, (pointers, amount)));
        let uses: Vec<_> = targets.iter().map(|it| (it, Use::Write)).collect();
        let reached: Vec<_> = targets.iter().map(|it| it.slice(0..len)).collect();
        let effect = Effect::new(&uses, move || {
            for place in &reached {
                place.map_words(|_, word| word.wrapping_add(amount));
            }
        });
        Some((result, effect))
    }
}

/// A copy of rows, each given as its start in `from`, its start in `to` and its length.
fn copied(
    result: Result<()>,
    from: Place,
    to: Place,
    rows: Vec<(usize, usize, usize)>,
) -> Submitted {
    if from.overlaps(&to) {
        assert_error!(result, Error::Invalid { .. }, "overlaps");
        return None;
    }
    let uses = [(&from.clone(), Use::Read), (&to.clone(), Use::Write)];
    let effect = Effect::new(&uses, move || {
        for &(source, target, len) in &rows {
            let bytes = from.slice(source..source + len).get();
            to.slice(target..target + len).set(&bytes);
        }
    });
    Some((result, effect))
}

/// One side of a region copy.
struct Array<const N: usize> {
    view: View<u16>,
    shape: [usize; N],
    origin: [usize; N],
}

impl<const N: usize> Array<N> {
    /// Returns the range from the region's first byte to its last, and the offset of each row in
    /// that range.
    fn rows(&self, extent: [usize; N]) -> (Place, Vec<usize>) {
        let along = |axis: usize| match axis < N {
            true => self.origin[axis]..self.origin[axis] + extent[axis],
            false => 0..1,
        };
        let start = |y, z| 2 * ((z * self.shape[1] + y) * self.shape[0] + self.origin[0]);
        let starts = along(2).flat_map(|z| along(1).map(move |y| start(y, z)));
        let starts: Vec<_> = starts.collect();
        let (first, end) = (starts[0], starts[starts.len() - 1] + 2 * extent[0]);
        let starts = starts.iter().map(|start| start - first).collect();
        (self.view.place.slice(first..end), starts)
    }
}
