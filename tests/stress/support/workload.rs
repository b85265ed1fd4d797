//! A workload that uses every kind of object, checks its own results, and continues after any
//! fault.
//!
//! Its handles are created once and must survive every recovery. So must the contents of three
//! buffers, which are restored from a function, a file and a checkpoint.

use std::io::Write;

use fastrand::Rng;
use tempfile::NamedTempFile;
use ze_safe::{Advice, Buffer, CommandList, Context, Engine, Error, Grid, Queue, Result, Stream};
use ze_workspace::{Gpu, Mode, Words, mix_in, on_card, stir};

use super::Retry;
use super::special_memory::SpecialMemory;

const SHAPE: [usize; 2] = [8, 4];
const LEN: usize = SHAPE[0] * SHAPE[1];
const SALT: u32 = 7;

type Values = [u32; LEN];

/// A buffer, and what it must hold after any recovery.
struct RestorableBuffer {
    buffer: Buffer<u32>,
    values: Values,
}

/// The streams and the queue to which the workload submits.
struct Timelines {
    compute: Stream,
    copier: Stream,
    queue: Queue,
}

/// The objects of one thread's workload. Each round combines random input with three buffers.
pub struct Workload<'a> {
    retry: Retry<'a>,
    rng: Rng,
    timelines: Timelines,
    words: Words,
    weights: RestorableBuffer,
    biases: RestorableBuffer,
    state: RestorableBuffer,
    /// The buffer on which `list` runs: it applies the `stir` kernel, and then adds two.
    stage: Buffer<u32>,
    list: CommandList,
    special_memory: SpecialMemory,
    _file: NamedTempFile,
}

impl Timelines {
    /// Repeats a step until it succeeds, clearing the errors of the previous attempt first.
    fn until_ok<T>(&self, retry: Retry<'_>, mut step: impl FnMut() -> Result<T>) -> T {
        retry.until_ok(|| {
            self.compute.clear_error()?;
            self.copier.clear_error()?;
            self.queue.clear_error()?;
            let value = step()?;
            self.compute.synchronize().map(|()| value)
        })
    }
}

impl<'a> Workload<'a> {
    pub fn new(retry: Retry<'a>, context: &Context, mut rng: Rng) -> Self {
        let timelines = Timelines {
            compute: retry.until_ok(|| context.stream()),
            copier: retry.until_ok(|| context.stream_on(Engine::Copy)),
            queue: retry.until_ok(|| context.queue()),
        };
        let stream = &timelines.compute;
        let gpu = Gpu {
            mode: Mode::of(retry.runtime),
            runtime: retry.runtime.clone(),
            context: context.clone(),
            stream: stream.clone(),
        };
        let words = retry.until_ok(|| Words::new(&gpu));
        retry.until_ok(|| match context.device().telemetry() {
            // Intel's driver 22.43 has no telemetry.
            Err(Error::Unsupported { .. }) if on_card() => Ok(()),
            result => result.map(drop),
        });

        let buffer = || retry.until_ok(|| context.device_buffer(LEN));
        let [weights, biases, state] = [(); 3].map(|()| RestorableBuffer {
            buffer: buffer(),
            values: random(&mut rng),
        });
        let values = weights.values;
        let fill = move |first: usize, piece: &mut [u32]| {
            piece.copy_from_slice(&values[first..][..piece.len()]);
            Ok(())
        };
        timelines.until_ok(retry, || stream.write_with(&weights.buffer, fill));
        let mut file = NamedTempFile::new().unwrap();
        let bytes = bytemuck::bytes_of(&biases.values);
        file.write_all(bytes).unwrap();
        timelines.until_ok(retry, || stream.write_file(&biases.buffer, file.path(), 0));

        let stage = buffer();
        let table = timelines.until_ok(retry, || stream.pointer_table(&[&stage, &stage]));
        let list = retry.until_ok(|| {
            let mut recorder = context.recorder();
            let (counts, half) = (context.device_buffer(3)?, Grid::from(LEN / 2));
            recorder.write(&counts, &[1, 1, 1])?;
            recorder.launch(&words.stir, half.with_offset([LEN / 2]), (&stage, SALT))?;
            recorder.launch_indirect(&words.stir, &counts, half, (&stage, SALT))?;
            let last = recorder.step_count();
            recorder.launch(&words.count_each, [LEN, 2], (&table, 99u32))?;
            let mut list = recorder.finish()?;
            list.update(last.., |new| {
                new.launch(&words.count_each, [LEN, 2], (&table, 1u32))
            })?;
            Ok(list)
        });
        let workload = Self {
            retry,
            rng,
            timelines,
            words,
            weights,
            biases,
            state,
            stage,
            list,
            special_memory: SpecialMemory::new(retry, context, LEN),
            _file: file,
        };
        workload.save_state();
        workload
    }

    /// Computes the next state, checks it, and saves it.
    pub fn round(&mut self) {
        let input = random(&mut self.rng);
        let output = self.timelines.until_ok(self.retry, || self.compute(&input));
        let expected: Values = std::array::from_fn(|at| {
            let others = [&self.weights, &self.biases, &self.state].map(|it| it.values[at]);
            stir(others.into_iter().fold(input[at], mix_in), SALT).wrapping_add(2)
        });
        assert_eq!(output, expected, "wrong result");
        let (memory, stream) = (&mut self.special_memory, &self.timelines.compute);
        let relayed = (self.timelines).until_ok(self.retry, || memory.relay(stream, &expected));
        assert_eq!(relayed, expected, "wrong copy");
        self.state.values = expected;
        self.save_state();
    }

    /// Runs a round while a profile is being recorded, which also times the other threads' work.
    pub fn profiled_round(&mut self) {
        let profiler = self.retry.until_ok(|| self.retry.runtime.start_profile());
        self.round();
        let profile = profiler.finish();
        let mix_in = profile.kernels().iter().find(|it| it.name == "mix_in");
        assert!(
            mix_in.is_some_and(|it| it.count >= 3) || !profile.omissions().is_empty(),
            "launches are missing, and the profile doesn't say so:\n{profile}"
        );
    }

    fn compute(&self, input: &Values) -> Result<Vec<u32>> {
        let Timelines {
            compute,
            copier,
            queue,
        } = &self.timelines;
        let context = compute.context();
        let (host, shared) = (context.host_buffer(LEN)?, context.shared_buffer(LEN)?);
        let sum = context.device_buffer::<u32>(LEN)?;
        let mut guard = host.write()?;
        assert_eq!(*guard, [0; LEN], "a new host buffer is not zeroed");
        assert_eq!(
            copier.download(&sum)?,
            [0; LEN],
            "a new buffer is not zeroed"
        );
        guard.copy_from_slice(input);
        drop(guard);

        let host_event = context.event();
        let promise = host_event.promise()?;
        copier.wait(&host_event)?;
        copier.copy(&host, &sum)?;
        promise.signal();
        compute.wait(&copier.record()?)?;
        let mix_in = &self.words.mix_in;
        compute.launch(mix_in, LEN, (&sum, &self.weights.buffer))?;
        compute.launch(mix_in, LEN, (&sum, &self.biases.buffer))?;
        let timed = compute.launch_timed(mix_in, LEN, (&sum, &self.state.buffer))?;
        compute.copy(&sum, &self.stage)?;
        compute.barrier()?;
        let fence = queue.submit(&self.list)?;
        compute.advise(&shared, Advice::ReadMostly(true))?;
        compute.prefetch(&shared)?;
        copier.copy_region(self.stage.region(SHAPE), shared.region(SHAPE), SHAPE)?;
        compute.fill(&sum, u32::MAX)?;
        sum.make_resident()?;
        fence.wait()?;
        timed.elapsed()?;

        // This waits for the stream, so it comes after the work that has to overlap.
        let bytes = bytemuck::bytes_of(input);
        #[allow(unsafe_code, reason = "`call_raw` is unsafe")]
        // SAFETY: the function uses none of the driver's handles, and doesn't access the buffer.
        let echo = unsafe { compute.call_raw(|call| Ok(call.data.into()), &[&sum], bytes) }?;
        assert_eq!(echo, bytes, "a raw call returned the wrong bytes");
        Ok(shared.read()?.to_vec())
    }

    fn save_state(&self) {
        let (stream, RestorableBuffer { buffer, values }) = (&self.timelines.compute, &self.state);
        let runtime = self.retry.runtime;
        // If the worker restarts between the write and the checkpoint, the buffer may revert to its
        // previous checkpoint, and those old values would be saved. Try again in that case.
        let save = || {
            let restarts = runtime.restarts();
            stream.write(buffer, values)?;
            stream.checkpoint(&[buffer])?;
            Ok(runtime.restarts() == restarts)
        };
        while !self.timelines.until_ok(self.retry, save) {}
    }
}

fn random(rng: &mut Rng) -> Values {
    std::array::from_fn(|_| rng.u32(..))
}
