//! The timed workloads, and their targets.

mod floor;
mod host_buffer;
mod launch;
mod start;
pub(crate) mod token;
pub(crate) mod transfer;

use std::time::{Duration, Instant};

use anyhow::Result;
use launch::{
    after_idle, allocate, batch, batch_by_hand, batches, burst, multithreaded, replay,
    replay_and_wait, replay_burst, replays, round_trip,
};
use launch::{with_buffers, with_events, with_history};
use ze_safe::DriverChoice;

use crate::os::on_cores;
use crate::raw::Raw;
use crate::safe::Safe;

/// Does a workload once, and returns the time of the part that counts.
pub type Sampler = Box<dyn FnMut() -> Result<Duration>>;

/// One job, done in several ways.
#[derive(Debug)]
pub struct Workload {
    /// What the job is.
    pub name: &'static str,
    /// The baseline, and then what is compared with it.
    pub variants: &'static [Variant],
    /// How many operations a sample holds. A figure is for one of them.
    pub operations: u32,
    /// How many turns each variant takes in an interleaved run. They come in pairs, and an odd
    /// number of pairs has a median.
    pub rounds: u32,
    /// Whether the 99th percentile is reported too.
    pub tail: bool,
    /// The idle time before each turn. If each variant has a worker, this lets the previous one
    /// stop spinning. Otherwise, on two cores, Linux wakes the next one on the caller's core.
    pub pause: Duration,
}

/// One way to do a workload.
#[derive(Debug)]
pub struct Variant {
    /// How it differs from the other variants.
    pub name: &'static str,
    /// The most time that it may take, as a multiple of the baseline's.
    pub target: Option<f64>,
    /// Sets it up.
    pub prepare: fn(DriverChoice) -> Result<Sampler>,
}

const BURST: u32 = 256;
const BATCH: u32 = 10_000;
const RECORDED: u32 = 100;
const FEW: u32 = 10;
const MANY: u32 = 100_000;

/// Compares raw calls with both modes, on a function of a [`Job`](crate::Job).
macro_rules! against_raw {
    ($sampler:expr, $in_process:expr, $isolated:expr $(, floor: $floor:expr)?) => {
        &[
            variant("raw", None, |it| $sampler(Raw::new(it)?)),
            variant("in process", $in_process, |it| {
                $sampler(Safe::in_process(it)?)
            }),
            variant("isolated", $isolated, |it| $sampler(Safe::isolated(it)?)),
            $(
                variant("floor", None, |it| {
                    floor::on_another_thread(move || $floor(Raw::new(it)?))
                }),
                variant("floor with our checks", None, |it| {
                    floor::on_another_thread(move || $floor(Safe::in_process(it)?))
                }),
            )?
        ]
    };
}

/// Compares a launch while many objects are alive with one while few are. The cost should not grow,
/// and the target allows 10% for noise.
macro_rules! growth {
    ($name:literal, $mode:ident, $sampler:ident) => {
        Workload {
            operations: BURST,
            rounds: 42,
            pause: Duration::from_micros(300),
            ..workload(
                $name,
                &[
                    variant("10", None, |it| $sampler(Safe::$mode(it)?, FEW)),
                    variant("100,000", Some(1.1), |it| $sampler(Safe::$mode(it)?, MANY)),
                ],
            )
        }
    };
}

/// The workloads of `cargo bench --bench launch`.
pub const LAUNCH: &[Workload] = &[
    Workload {
        operations: BURST,
        ..workload(
            "launch in a burst of 256",
            against_raw!(burst, Some(1.08), Some(0.1)),
        )
    },
    Workload {
        rounds: 22,
        ..workload(
            "10,000 launches and a wait",
            against_raw!(|it| batch(it, BATCH), None, Some(0.6)),
        )
    },
    Workload {
        rounds: 22,
        ..workload(
            "10,000 launches and a wait, against batching by hand",
            &[
                variant("raw", None, |it| batch_by_hand(Raw::new(it)?, BATCH)),
                variant("isolated", Some(1.25), |it| {
                    batch(Safe::isolated(it)?, BATCH)
                }),
                variant("floor", None, |it| {
                    floor::on_another_thread(move || batches(Raw::new(it)?, BATCH))
                }),
            ],
        )
    },
    workload(
        "a transformer token's 384 launches",
        &[
            variant("raw", None, |it| token::raw(Raw::new(it)?)),
            variant("in process", None, |it| token::safe(Safe::in_process(it)?)),
            variant("isolated", Some(0.8), |it| token::safe(Safe::isolated(it)?)),
        ],
    ),
    Workload {
        tail: true,
        ..workload(
            "launch and wait",
            against_raw!(|it| batch(it, 1), None, Some(1.5), floor: round_trip),
        )
    },
    workload(
        "launch and wait, against its floor",
        &[
            variant("floor", None, |it| {
                floor::on_another_thread(move || round_trip(Raw::new(it)?))
            }),
            variant("floor with our checks and a message", None, |it| {
                floor::with_message(move || round_trip(Safe::in_process(it)?))
            }),
            variant("isolated", Some(1.15), |it| batch(Safe::isolated(it)?, 1)),
        ],
    ),
    Workload {
        rounds: 42,
        ..workload(
            "launch and wait after 10 ms idle",
            against_raw!(after_idle, None, None),
        )
    },
    workload(
        "replay of 100 launches and a wait",
        against_raw!(replay, Some(1.2), Some(1.2), floor: replay_and_wait),
    ),
    Workload {
        operations: BURST,
        ..workload(
            "replay of 100 launches in a burst of 256",
            against_raw!(replays, None, Some(1.1), floor: replay_burst),
        )
    },
    Workload {
        rounds: 14,
        ..workload(
            "10,000 isolated launches",
            &[
                variant("unpinned", None, |it| batch(Safe::isolated(it)?, BATCH)),
                variant("on one core", Some(3.0), |it| {
                    multithreaded(on_cores(1, || Safe::isolated(it))?, 1, 1)
                }),
                variant("from four threads on two cores", Some(3.0), |it| {
                    multithreaded(on_cores(2, || Safe::isolated(it))?, 4, 2)
                }),
            ],
        )
    },
    growth!(
        "launch in process, by live buffers",
        in_process,
        with_buffers
    ),
    growth!("launch in process, by live events", in_process, with_events),
    growth!(
        "launch in process, by finished launches",
        in_process,
        with_history
    ),
    growth!("isolated launch, by live buffers", isolated, with_buffers),
    growth!("isolated launch, by live events", isolated, with_events),
    growth!(
        "isolated launch, by finished launches",
        isolated,
        with_history
    ),
];

/// The workloads of `cargo bench --bench runtime`.
pub const RUNTIME: &[Workload] = &[
    Workload {
        operations: BURST,
        ..workload(
            "allocate and drop 1 MiB",
            against_raw!(allocate, Some(0.25), Some(0.25)),
        )
    },
    workload(
        "upload of 256 MiB",
        &[
            variant("in process", None, |it| {
                transfer::upload(Safe::in_process, it)
            }),
            variant("isolated", Some(1.1), |it| {
                transfer::upload(Safe::isolated, it)
            }),
        ],
    ),
    workload(
        "download of 256 MiB",
        &[
            variant("in process", None, |it| {
                transfer::download(Safe::in_process, it)
            }),
            variant("isolated", Some(1.1), |it| {
                transfer::download(Safe::isolated, it)
            }),
        ],
    ),
    slow(
        "read guard on a 64 MiB host buffer",
        &[
            variant("one memcpy", None, |_| host_buffer::memcpy(1)),
            variant("isolated", Some(1.3), |it| host_buffer::guard(it, false)),
        ],
    ),
    slow(
        "write guard on a 64 MiB host buffer",
        &[
            variant("two memcpys", None, |_| host_buffer::memcpy(2)),
            variant("isolated", Some(1.3), |it| host_buffer::guard(it, true)),
        ],
    ),
    workload(
        "one float written, launched on and read in a 64 MiB host buffer",
        &[
            variant("isolated launch and wait", None, |it| {
                batch(Safe::isolated(it)?, 1)
            }),
            variant(
                "with write_at and read_at",
                Some(2.0),
                host_buffer::one_float,
            ),
            variant("with lent pages", Some(2.0), host_buffer::one_lent_float),
        ],
    ),
    Workload {
        rounds: 42,
        ..workload(
            "first launch and wait after 10 ms idle",
            &[
                variant("raw", None, |it| after_idle(Raw::new(it)?)),
                variant("with a spin time of 12 ms", None, |it| {
                    after_idle(start::spinning(it)?)
                }),
            ],
        )
    },
    slow(
        "first result",
        &[
            variant("cold start in process", None, |it| start::cold(it, 1)),
            variant("spawn with the module cached", Some(1.0), start::cached),
        ],
    ),
    Workload {
        rounds: 6,
        ..workload(
            "next result with 20 modules",
            &[
                variant("cold start in process", None, |it| start::cold(it, 20)),
                variant("after a crash", Some(0.06), |it| {
                    start::recovery(it, 20, false)
                }),
                variant("after a crash, with a spare worker", Some(0.02), |it| {
                    start::recovery(it, 20, true)
                }),
                variant("floor", None, start::driver_start),
                variant("floor with a spare worker", None, |it| {
                    start::exit_and_load(it, 20)
                }),
            ],
        )
    },
];

const fn workload(name: &'static str, variants: &'static [Variant]) -> Workload {
    Workload {
        name,
        variants,
        operations: 1,
        rounds: 102,
        tail: false,
        pause: Duration::ZERO,
    }
}

const fn slow(name: &'static str, variants: &'static [Variant]) -> Workload {
    Workload {
        rounds: 10,
        ..workload(name, variants)
    }
}

const fn variant(
    name: &'static str,
    target: Option<f64>,
    prepare: fn(DriverChoice) -> Result<Sampler>,
) -> Variant {
    Variant {
        name,
        target,
        prepare,
    }
}

#[inline]
fn time<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let start = Instant::now();
    // The work's result is dropped after the time is taken.
    work().map(|_made| start.elapsed())
}
