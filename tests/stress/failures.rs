//! Checks that failed work is reported to the operations that depend on it, and to no others.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use ze_safe::{Buffer, Error, Result, Stream};
use ze_workspace::{Gpu, Mode, Words, alone, assert_error, mix_in, scaled, seed, signal_of, stir};

use crate::support::{builder, start};

#[test]
fn reports_name_the_stream_that_crashes_and_the_others_finish_without_it() -> Result<()> {
    let builder = builder().env("ZE_CPU_FAULTS", "kernel:count=segv");
    let (gpu, mut rng) = (Gpu::of(builder.spawn()?)?, Rng::with_seed(seed()));
    let words = Words::new(&gpu)?;
    let mut requests = Vec::new();
    for number in 0..16 {
        let stream = gpu.context.stream()?;
        stream.set_label(format!("request {number}"));
        requests.push((number, stream));
    }
    let crashing = rng.u32(..16);
    let serve = |requests: &[(u32, Stream)]| -> Result<()> {
        let mut answers = Vec::new();
        for (number, stream) in requests {
            let buffer = stream.upload(&[*number; 64])?;
            let kernel = if *number == crashing {
                &words.count
            } else {
                &words.stir
            };
            stream.launch(kernel, 64, (&buffer, 1u32))?;
            answers.push(buffer);
        }
        for ((number, stream), buffer) in requests.iter().zip(answers) {
            assert_eq!(stream.download(&buffer)?, [stir(*number, 1); 64]);
        }
        Ok(())
    };

    for _ in 0..scaled(5, 200) {
        rng.shuffle(&mut requests);
        let error = serve(&requests).unwrap_err();
        assert_eq!(
            error.report().and_then(signal_of),
            Some("SIGSEGV"),
            "{error}"
        );
        let busy = error.report().unwrap().in_flight.iter();
        let suspects = busy.filter(|it| it.kernels.iter().any(|kernel| kernel == "count"));
        let labels: Vec<_> = suspects.map(|it| it.label.clone()).collect();
        assert_eq!(labels, [Some(format!("request {crashing}"))], "{error}");
        gpu.runtime.recover()?;
    }
    requests.retain(|it| it.0 != crashing);
    serve(&requests)
}

const LEN: usize = 96;

/// The expected state of two buffers and four streams, when operations run one at a time. A word is
/// `None` if the work that should have written it has failed.
struct Model {
    words: [Vec<Option<u32>>; 2],
    has_failed: [bool; 4],
    /// How many launches have reached the driver.
    launches: usize,
}

/// The index of a buffer, and a range of words in it.
type View = (usize, Range<usize>);

impl Model {
    fn read(&self, (buffer, range): &View) -> Option<Vec<u32>> {
        self.words[*buffer][range.clone()].iter().copied().collect()
    }

    /// Records that an operation wrote `values`, or failed if they are `None`. A failed operation
    /// may return `Ok` and leave the error to a later call, but one that succeeded must not return
    /// an error.
    fn write(
        &mut self,
        stream: usize,
        (buffer, range): &View,
        values: Option<Vec<u32>>,
        result: Result<()>,
    ) {
        let values = values.filter(|_| !self.has_failed[stream]);
        if result.is_err() {
            assert!(values.is_none(), "{result:?}");
            assert_injected(result);
        }
        self.has_failed[stream] = values.is_none();
        for (at, word) in self.words[*buffer][range.clone()].iter_mut().enumerate() {
            *word = values.as_ref().map(|values| values[at]);
        }
    }
}

#[track_caller]
fn assert_injected<T>(result: Result<T>) {
    assert_error!(
        result,
        Error::Driver { .. },
        "zeCommandListAppendLaunchKernel"
    );
}

/// Runs random operations and compares each result with the model's. `failing` holds the numbers of
/// the launches that the driver will reject.
fn compare_with_model(gpu: &Gpu, failing: &BTreeSet<usize>, steps: usize) -> Result<()> {
    let (kernels, mut rng) = (Words::new(gpu)?, Rng::with_seed(seed()));
    let streams = [(); 4].map(|()| gpu.context.stream().unwrap());
    let buffers = [(); 2].map(|()| gpu.context.device_buffer::<u32>(LEN).unwrap());
    let slice =
        |(buffer, range): &View| -> Buffer<u32> { buffers[*buffer].slice(range.clone()).unwrap() };
    let mut model = Model {
        words: [(); 2].map(|()| vec![Some(0); LEN]),
        has_failed: [false; 4],
        launches: 0,
    };
    let (mut right, mut refused) = (0, 0);
    for _ in 0..steps {
        let (index, len, value) = (rng.usize(..4), rng.usize(1..LEN / 3), rng.u32(..));
        let [to, from] = &[(); 2].map(|()| {
            let start = rng.usize(..=LEN - len);
            (rng.usize(..2), start..start + len)
        });
        let apart = to.0 != from.0 || to.1.end <= from.1.start || from.1.end <= to.1.start;
        let stream = &streams[index];
        match rng.u8(..16) {
            0..3 => model.write(
                index,
                to,
                Some(vec![value; len]),
                stream.fill(&slice(to), value),
            ),
            3 if apart => model.write(
                index,
                to,
                model.read(from),
                stream.copy(&slice(from), &slice(to)),
            ),
            4..7 if apart => {
                let result = stream.launch(&kernels.mix_in, len, (&slice(to), &slice(from)));
                let inputs = model.read(to).zip(model.read(from));
                let inputs = inputs.filter(|_| !model.has_failed[index]);
                model.launches += usize::from(inputs.is_some());
                let inputs = inputs.filter(|_| !failing.contains(&model.launches));
                let values =
                    inputs.map(|(a, b)| a.into_iter().zip(b).map(|(a, b)| mix_in(a, b)).collect());
                model.write(index, to, values, result);
            }
            7..9 => match model.read(from).filter(|_| !model.has_failed[index]) {
                Some(expected) => {
                    assert_eq!(stream.download(&slice(from))?, expected);
                    right += 1;
                }
                None => {
                    assert_injected(stream.download(&slice(from)));
                    refused += 1;
                    // Overwrite the whole buffer. Otherwise failures would soon spread to every
                    // word.
                    let all = &(from.0, 0..LEN);
                    let result = stream.fill(&slice(all), value);
                    model.write(index, all, Some(vec![value; LEN]), result);
                }
            },
            _ if model.has_failed[index] => {
                assert_injected(stream.synchronize());
                stream.clear_error()?;
                model.has_failed[index] = false;
            }
            _ => {}
        }
    }
    println!(
        "{steps} steps, {} launches; {right} reads were right, {refused} failed",
        model.launches
    );
    assert!(right > steps / 50 && refused > steps / 500);
    Ok(())
}

fn check_overlapping_views(mode: Mode) {
    let (steps, mut rng) = (scaled(4000, 200_000), Rng::with_seed(seed()));
    let failing: BTreeSet<_> = (0..steps / 200).map(|_| rng.usize(1..steps / 10)).collect();
    let rules = failing
        .iter()
        .map(|nth| format!("zeCommandListAppendLaunchKernel#{nth}=unknown,"));
    let faults = rules.collect::<String>() + "kernel:mix_in@0.05=delay:1";
    let variables = [
        ("ZE_CPU_FAULTS", &*faults),
        ("ZE_CPU_SEED", &seed().to_string()),
        ("ZE_CPU_STRICT", "1"),
        // Streams are dropped with work in flight, just before the exit.
        ("ZE_CPU_EXIT_LEAKS", "0"),
    ];
    alone(&variables, || {
        compare_with_model(&start(mode), &failing, steps).unwrap()
    });
}

#[test]
fn only_reads_that_depend_on_a_failed_launch_fail_in_process() {
    check_overlapping_views(Mode::InProcess);
}

#[test]
fn only_reads_that_depend_on_a_failed_launch_fail_isolated() {
    check_overlapping_views(Mode::Isolated);
}
