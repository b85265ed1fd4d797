//! One thread's random steps.

mod events;
mod growing;
mod lists;
mod raw;

use std::time::Duration;

use fastrand::Rng;
use ze_safe::memory::HostVisible;
use ze_safe::{Buffer, Engine, Error, Event, Result, Stream};
use ze_workspace::{assert_error, stall_worker};

use self::lists::List;
use crate::case::{COUNTERS, Common, boxed};
use crate::memory::{Handle, Place, Use, View, with_buffer};
use crate::work::{Effect, Table, Target, WORDS, Work, check_and_apply};

const STEPS: usize = 300;
/// The most objects of one kind that a thread keeps. The number is small, so that different pieces
/// of work often use the same memory.
const KEPT: usize = 10;
/// The number of streams that the threads share. These are kept until the end.
const FIXED_STREAMS: usize = 3;

pub struct Program {
    common: Common,
    rng: Rng,
    views: Vec<View>,
    tables: Vec<Table>,
    lists: Vec<List>,
    growing: Vec<growing::Growing>,
    /// The events, each with whether a signal has been submitted since its last reset.
    events: Vec<(Event, bool)>,
    /// The number of promises that have not been kept yet. While there are any, the thread takes no
    /// step that could wait for the work that they hold up.
    open_promises: usize,
    counted: u32,
}

impl Program {
    pub fn new(common: Common, rng: Rng) -> Self {
        Self {
            common,
            rng,
            views: Vec::new(),
            tables: Vec::new(),
            lists: Vec::new(),
            growing: Vec::new(),
            events: Vec::new(),
            open_promises: 0,
            counted: 0,
        }
    }

    /// Runs the program, and returns the total that it has added to each of the shared counters.
    pub fn run(mut self) -> Result<u32> {
        self.steps(STEPS)?;
        for view in self.views.clone() {
            self.download(&view)?;
        }
        // Leave work in flight while the handles are dropped or forgotten.
        (0..8).try_for_each(|_| self.work())?;
        let forgetting = self.common.forgetting;
        let mut handles = self.common.into_handles();
        handles.extend(boxed(self.views));
        handles.extend(boxed(self.tables));
        handles.extend(boxed(self.lists));
        handles.extend(boxed(self.growing));
        handles.extend(boxed(self.events));
        forgetting.give_up_in_any_order(handles, &mut self.rng);
        Ok(self.counted)
    }

    fn steps(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            self.step()?;
            let (forgetting, rng) = (self.common.forgetting, &mut self.rng);
            let mut surplus = boxed(remove_surplus(&mut self.views, 0, rng));
            surplus.extend(boxed(remove_surplus(&mut self.tables, 0, rng)));
            surplus.extend(boxed(remove_surplus(&mut self.lists, 0, rng)));
            surplus.extend(boxed(remove_surplus(&mut self.growing, 0, rng)));
            surplus.extend(boxed(remove_surplus(&mut self.events, 0, rng)));
            surplus.extend(boxed(remove_surplus(
                &mut self.common.streams,
                FIXED_STREAMS,
                rng,
            )));
            forgetting.give_up_in_any_order(surplus, rng);
        }
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        let Some(view) = self.rng.choice(&self.views).cloned() else {
            return self.allocate();
        };
        let len = self.rng.usize(..=view.len());
        let part = view.part(len, &mut self.rng);
        let either = if self.rng.bool() { &view } else { &part };
        match self.rng.u8(..100) {
            0..9 => self.allocate()?,
            9..13 => self.views.push(part),
            13..21 => self.write(either)?,
            21..39 | 58 | 60 | 70 if self.open_promises > 0 => self.step_behind_promises()?,
            21..31 => self.download(either)?,
            31..39 => match &either.handle {
                Handle::Device(_) => {}
                Handle::Host(buffer) => self.guard(buffer, &either.place)?,
                Handle::Shared(buffer) => self.guard(buffer, &either.place)?,
            },
            39..41 => self.make_table()?,
            41..44 => self.record()?,
            44..51 => self.replay()?,
            66..70 => self.update()?,
            51..58 => self.use_an_event()?,
            58 => self.work_behind_promises()?,
            59 => self.common.context.trim()?,
            60 => self.stream().1.synchronize()?,
            61 => self.make_stream()?,
            62..65 => self.count()?,
            65 if self.rng.bool() => self.burst()?,
            70 => self.call_raw(either)?,
            96.. => self.grow_or_shrink()?,
            _ => self.work()?,
        }
        Ok(())
    }

    fn stream(&mut self) -> (Engine, Stream) {
        self.rng.choice(&self.common.streams).unwrap().clone()
    }

    fn engine(&mut self) -> Engine {
        [Engine::Compute, Engine::Compute, Engine::Copy][self.rng.usize(..3)]
    }

    fn random_bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.rng.fill(&mut bytes);
        bytes
    }

    fn allocate(&mut self) -> Result<()> {
        let view = View::allocate(&self.common.context, &mut self.rng)?;
        self.views.push(view);
        Ok(())
    }

    fn make_stream(&mut self) -> Result<()> {
        let engine = self.engine();
        let stream = self.common.context.stream_on(engine)?;
        self.common.streams.push((engine, stream));
        Ok(())
    }

    fn make_table(&mut self) -> Result<()> {
        let targets: Vec<_> = (0..self.rng.usize(1..4))
            .filter_map(|_| self.rng.choice(&self.views)?.cast::<u32>(WORDS))
            .filter(|view| view.place.len() > 0 && !matches!(view.handle, Handle::Shared(_)))
            .collect();
        let buffers: Vec<_> = targets.iter().map(|view| view.handle.any()).collect();
        let pointers = self.stream().1.pointer_table(&buffers)?;
        let targets = targets.into_iter().map(|view| view.place).collect();
        self.tables.push(Table { pointers, targets });
        Ok(())
    }

    fn write(&mut self, View { handle, place }: &View) -> Result<()> {
        let (bytes, stream, to) = (
            self.random_bytes(place.len()),
            self.stream().1,
            place.clone(),
        );
        let result = with_buffer!(handle, buffer => stream.write(buffer, &bytes));
        let effect = Effect::new(&[(place, Use::Write)], move || to.set(&bytes));
        check_and_apply(result, &[effect]).map(drop)
    }

    fn download(&mut self, View { handle, place }: &View) -> Result<()> {
        let stream = self.stream().1;
        let result = with_buffer!(handle, buffer => match self.rng.u8(..3) {
            0 => stream.download(buffer),
            1 => stream.download_timeout(buffer, Duration::from_mins(2)),
            _ => pollster::block_on(stream.download_async(buffer)),
        });
        if let Some(bytes) = check_and_apply(result, &[Effect::new(&[(place, Use::Read)], || ())])?
        {
            place.assert_holds(&bytes);
        }
        Ok(())
    }

    /// Reads or overwrites the end of a buffer, with no guard.
    fn copy_part(
        &mut self,
        buffer: &Buffer<u8, impl HostVisible>,
        place: &Place,
        usage: Use,
    ) -> Result<()> {
        let start = self.rng.usize(..=place.len());
        let place = place.slice(start..place.len());
        let mut bytes = vec![0; place.len()];
        self.rng.fill(&mut bytes);
        match usage {
            Use::Read => buffer
                .read_at(start, &mut bytes)
                .map(|()| place.assert_holds(&bytes)),
            Use::Write => buffer.write_at(start, &bytes).map(|()| place.set(&bytes)),
        }
    }

    /// Takes a guard, and holds it through a few more steps.
    fn guard(&mut self, buffer: &Buffer<u8, impl HostVisible>, place: &Place) -> Result<()> {
        let usage = [Use::Read, Use::Write][self.rng.usize(..2)];
        if place.refuses_guard(usage) {
            match usage {
                Use::Read => assert_error!(buffer.read(), Error::Borrowed { .. }),
                Use::Write => assert_error!(buffer.write(), Error::Borrowed { .. }),
            }
            return Ok(());
        }
        if self.rng.u8(..3) == 0 {
            return self.copy_part(buffer, place, usage);
        }
        place.add_guard(usage);
        let (steps, forgetting) = (self.rng.usize(..6), self.common.forgetting);
        let forgotten = if usage == Use::Read {
            let guard = buffer.read()?;
            self.steps(steps)?;
            place.assert_holds(&guard);
            forgetting.drop_or_forget(guard, &mut self.rng)
        } else {
            let mut guard = buffer.write()?;
            self.steps(steps)?;
            place.assert_holds(&guard);
            // Change only a prefix, to check that the other bytes keep their values.
            let changed = self.rng.usize(..=guard.len());
            self.rng.fill(&mut guard[..changed]);
            place.set(&guard);
            forgetting.drop_or_forget(guard, &mut self.rng)
        };
        if !forgotten {
            place.remove_guard(usage);
        }
        Ok(())
    }

    fn work_for<'a>(&'a mut self, target: Target<'a>) -> Work<'a> {
        Work {
            target,
            words: &self.common.words,
            views: &self.views,
            tables: &self.tables,
            rng: &mut self.rng,
        }
    }

    fn work(&mut self) -> Result<()> {
        let (engine, stream) = self.stream();
        if let Some((result, effect)) = self.work_for(Target::Stream(&stream)).submit(engine) {
            check_and_apply(result, &[effect])?;
        }
        Ok(())
    }

    /// Submits much work to one stream while a worker is stalled, so that it makes batches. The work
    /// uses few buffers, and seldom shared ones, since one that migrates or needs a wait ends a batch.
    fn burst(&mut self) -> Result<()> {
        let streams = self.common.streams.iter();
        let streams: Vec<_> = streams.filter(|it| it.0 == Engine::Compute).collect();
        let (engine, stream) = self.rng.choice(streams).unwrap().clone();
        let may_share = self.rng.u8(..4) == 0;
        let views = self.views.iter().cloned();
        let views = views.filter(|it| may_share || !matches!(it.handle, Handle::Shared(_)));
        let views = self.rng.choose_multiple(views, 3);
        stall_worker(&stream, Duration::from_millis(3))?;
        for _ in 0..self.rng.usize(16..48) {
            let mut work = self.work_for(Target::Stream(&stream));
            work.views = &views;
            if let Some((result, effect)) = work.submit(engine) {
                check_and_apply(result, &[effect])?;
            }
        }
        Ok(())
    }

    fn count(&mut self) -> Result<()> {
        let ((engine, stream), amount) = (self.stream(), self.rng.u32(..1000));
        if engine == Engine::Compute {
            let arguments = (&self.common.counters, amount);
            stream.launch(&self.common.words.count, COUNTERS, arguments)?;
            self.counted += amount;
        }
        Ok(())
    }
}

/// Removes and returns one random object, other than the first `fixed`. It always does so if there
/// are more than `KEPT` objects, and otherwise only occasionally.
fn remove_surplus<T>(objects: &mut Vec<T>, fixed: usize, rng: &mut Rng) -> Vec<T> {
    let is_due = objects.len() > KEPT || (objects.len() > fixed && rng.u8(..50) == 0);
    Vec::from_iter(is_due.then(|| objects.swap_remove(rng.usize(fixed..objects.len()))))
}
