//! One case: a context, and the threads that share it.

use std::any::Any;
use std::{mem, thread};

use fastrand::Rng;
use ze_safe::{Buffer, Context, Engine, Queue, Result, Stream};
use ze_workspace::{Gpu, Words};

use crate::program::Program;

pub const COUNTERS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forgetting {
    Never,
    Sometimes,
}

impl Forgetting {
    /// Drops a value, or forgets it. Returns whether it was forgotten.
    pub fn drop_or_forget<T>(self, value: T, rng: &mut Rng) -> bool {
        let forgets = self == Self::Sometimes && rng.u8(..8) == 0;
        if forgets {
            mem::forget(value);
        }
        forgets
    }

    pub fn give_up_in_any_order(self, mut values: Vec<Box<dyn Any>>, rng: &mut Rng) {
        rng.shuffle(&mut values);
        for value in values {
            self.drop_or_forget(value, rng);
        }
    }
}

/// What each thread starts with.
#[derive(Clone)]
pub struct Common {
    pub context: Context,
    pub words: Words,
    pub streams: Vec<(Engine, Stream)>,
    pub queues: Vec<(Engine, Queue)>,
    /// Every thread adds to these, so only their sums are known.
    pub counters: Buffer<u32>,
    pub forgetting: Forgetting,
}

pub fn run(gpu: Gpu, seed: u64, forgetting: Forgetting) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let programs = rng.usize(1..=4);
    println!("case {seed}, with {programs} programs");
    let mut common = Common {
        context: gpu.context.clone(),
        words: Words::new(&gpu)?,
        streams: vec![(Engine::Compute, gpu.stream.clone())],
        queues: Vec::new(),
        counters: gpu.context.device_buffer(COUNTERS)?,
        forgetting,
    };
    for engine in [Engine::Compute, Engine::Copy] {
        common
            .streams
            .push((engine, gpu.context.stream_on(engine)?));
        common.queues.push((engine, gpu.context.queue_on(engine)?));
    }

    let threads: Vec<_> = (0..programs)
        .map(|_| {
            let (common, rng) = (common.clone(), rng.fork());
            thread::spawn(move || Program::new(common, rng).run())
        })
        .collect();
    let mut counted = 0;
    for thread in threads {
        counted += thread
            .join()
            .expect("the thread has said why it panicked")?;
    }
    let counters = gpu.stream.download(&common.counters)?;
    gpu.assert_values(&counters, &[counted; COUNTERS]);

    // Leave a launch in flight while the last handles are dropped or forgotten.
    let launch = (&common.counters, 1u32);
    gpu.stream.launch(&common.words.count, COUNTERS, launch)?;
    let mut handles = common.into_handles();
    handles.push(Box::new(gpu));
    forgetting.give_up_in_any_order(handles, &mut rng);
    Ok(())
}

impl Common {
    pub fn into_handles(self) -> Vec<Box<dyn Any>> {
        let mut handles = boxed(self.streams);
        handles.extend(boxed(self.queues));
        handles.push(Box::new(self.context));
        handles.push(Box::new(self.words));
        handles.push(Box::new(self.counters));
        handles
    }
}

pub fn boxed<T: Any>(values: Vec<T>) -> Vec<Box<dyn Any>> {
    values.into_iter().map(|it| Box::new(it) as _).collect()
}
