//! The test fixture: a backend with one context, and helpers that send it commands and requests.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, ptr, thread};

use parking_lot::Mutex;
use ze_sys::{Api, Function};

use crate::backend::{LocalBackend, LocalOptions, Observer};
use crate::protocol::*;
use crate::report::Activity;
use crate::types::*;

pub(super) const CONTEXT: Id = Id(0);
pub(super) const DEVICE: DeviceId = DeviceId(0);

/// Runs a test twice: on a driver that can wait for a whole list, and then on one that, like older
/// drivers, can wait only for events.
pub(super) fn on_new_and_old_driver(test: impl Fn(&Fixture)) {
    for missing in [None, Some(Function::zeCommandListHostSynchronize)] {
        let fixture = Fixture::without(missing);
        test(&fixture);
        fixture.finish();
    }
}

#[derive(Debug, Default)]
struct CallCounter {
    calls: Mutex<HashMap<Function, usize>>,
    /// Each call in progress holds a clone of this.
    running: Arc<()>,
    /// The number of calls that began during another thread's call.
    overlaps: AtomicUsize,
}

impl Observer for CallCounter {
    fn count_call(&self, function: Function) -> Arc<()> {
        *self.calls.lock().entry(function).or_default() += 1;
        let running = Arc::clone(&self.running);
        if Arc::strong_count(&running) > 2 {
            self.overlaps.fetch_add(1, Relaxed);
        }
        running
    }
    fn thread_started(&self) {}
    fn activity(&self, _: Activity) {}
}

/// A reply that may not have arrived yet. It yields the reply's bytes, if it has any.
pub(super) struct PendingReply(Receiver<Result<Vec<u8>>>);

impl PendingReply {
    pub(super) fn get(self) -> Result<Vec<u8>> {
        self.0.recv_timeout(Duration::from_secs(120)).unwrap()
    }
}

pub(super) struct Fixture {
    pub(super) backend: LocalBackend,
    counter: &'static CallCounter,
    /// Whether the driver executes commands. Intel's driver doesn't under `cargo xtask
    /// with-driver`.
    pub(super) executes: bool,
    /// Whether the device needs no monitor thread, which creates events at any time.
    pub(super) is_unmonitored: bool,
    /// Whether the driver is so slow to destroy a list that a background thread does it.
    pub(super) destroys_in_background: bool,
    /// Whether the driver's contexts are reused by the other backends of this process.
    shares_contexts: bool,
    last_id: Cell<u32>,
    last_seq: Cell<u64>,
    /// The last sequence number of each timeline.
    ends: RefCell<HashMap<Id, u64>>,
}

impl Fixture {
    /// Opens the CPU device with the function `missing` removed, or the system's driver unchanged.
    pub(super) fn without(missing: Option<Function>) -> Self {
        let setup = env::var("ZE_TEST_DRIVER").unwrap_or_else(|_| "cpu".to_owned());
        let counter = &*Box::leak(Box::default());
        let options = |driver| LocalOptions {
            driver,
            observer: Some(counter as &CallCounter),
            wait_timeout: None,
            shared_file: None,
        };
        let lookup = |name: &CStr| match missing {
            Some(function) if name.to_bytes() == function.name().as_bytes() => ptr::null(),
            _ => ze_cpu::lookup(name),
        };
        let backend = if setup == "cpu" {
            // SAFETY: the addresses are the CPU device's own.
            let api = Box::leak(Box::new(unsafe { Api::from_lookup(lookup) }));
            LocalBackend::start(api, options(DriverChoice::Cpu), Default::default())
        } else {
            LocalBackend::open(options(DriverChoice::System), Default::default())
        };
        let fixture = Self {
            backend: backend.unwrap(),
            counter,
            executes: setup == "cpu" || setup == "gpu" || env::var_os("ZE_CARD").is_some(),
            is_unmonitored: setup == "cpu" || setup == "b580",
            destroys_in_background: setup == "old",
            shares_contexts: setup != "cpu" && setup != "old",
            last_id: Cell::new(0),
            last_seq: Cell::new(0),
            ends: RefCell::default(),
        };
        let (id, device) = (CONTEXT, DEVICE);
        fixture
            .request(request::CreateContext { id, device })
            .unwrap();
        fixture
    }

    /// Waits for all work, destroys the context, and checks that no driver object was leaked or
    /// misused.
    pub(super) fn finish(self) {
        for (timeline, seq) in self.ends.take() {
            let (point, fails_if_timeline_failed) = (Point { timeline, seq }, false);
            self.request(request::Wait {
                point,
                fails_if_timeline_failed,
            })
            .unwrap();
        }
        self.destroy(CONTEXT);
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.live_objects() > 0 {
            assert!(Instant::now() < deadline, "objects were leaked");
            thread::yield_now();
        }
        assert_eq!(ze_cpu::misuses().first().map(ToString::to_string), None);
    }

    /// Asserts how many events have been created or reset, unless a monitor thread adds its own.
    #[track_caller]
    pub(super) fn expect_events(&self, expected: usize) {
        let used = self.calls(Function::zeEventCreate) + self.calls(Function::zeEventHostReset);
        assert!(
            used == expected || used > expected && !self.is_unmonitored,
            "{used} events"
        );
    }

    /// Asserts that every driver object has been destroyed.
    #[track_caller]
    pub(super) fn expect_no_objects(&self) {
        if self.destroys_in_background {
            self.request(request::AwaitClosedContexts {}).unwrap();
        }
        assert_eq!(self.live_objects(), 0);
    }

    pub(super) fn live_objects(&self) -> usize {
        let calls = self.counter.calls.lock();
        let count = |words: [&str; 2]| -> usize {
            let is_counted = |name: &str| words.iter().any(|word| name.contains(word));
            let counted = calls.iter().filter(|(it, _)| is_counted(it.name()));
            let counted = counted.filter(|(it, _)| !it.name().contains("BuildLog"));
            let counted =
                counted.filter(|(it, _)| !(self.shares_contexts && it.name().contains("Context")));
            counted.map(|(_, count)| count).sum()
        };
        count(["Create", "MemAlloc"]) - count(["Destroy", "MemFree"])
    }

    pub(super) fn calls(&self, function: Function) -> usize {
        let calls = self.counter.calls.lock();
        calls.get(&function).copied().unwrap_or(0)
    }

    /// The number of driver calls that began during another thread's call.
    pub(super) fn overlapping_calls(&self) -> usize {
        self.counter.overlaps.load(Relaxed)
    }

    pub(super) fn id(&self) -> Id {
        self.last_id.update(|id| id + 1);
        Id(self.last_id.get())
    }

    /// Returns the next point of a timeline. The sequence numbers deliberately have gaps.
    fn next(&self, timeline: Id) -> Point {
        self.last_seq.update(|seq| seq + 2);
        let seq = self.last_seq.get();
        self.ends.borrow_mut().insert(timeline, seq);
        Point { timeline, seq }
    }

    pub(super) fn start<'a>(&self, request: impl Into<Request<'a>>) -> PendingReply {
        let (sender, receiver) = mpsc::channel();
        let responder = move |reply: Result<Reply<'_>>| {
            let _ = sender.send(reply.map(|reply| match reply {
                Reply::Bytes(bytes) => bytes.to_vec(),
                Reply::Compile(built) => built.binary,
                _ => Vec::new(),
            }));
        };
        // SAFETY: the tests pass only live ids, spans that are in bounds, and trusted kernels.
        unsafe { (self.backend).request(&request.into(), WaitMode::Async, Box::new(responder)) };
        PendingReply(receiver)
    }

    pub(super) fn request<'a>(&self, request: impl Into<Request<'a>>) -> Result<Vec<u8>> {
        self.start(request).get()
    }

    pub(super) fn post(&self, command: Command<'_>) -> Result<()> {
        // SAFETY: the tests pass only live ids, spans that are in bounds, and trusted kernels.
        unsafe { self.backend.post(&command) }
    }

    pub(super) fn try_run(&self, timeline: Id, op: Op<'_>) -> (Point, Result<()>) {
        let (at, internal) = (self.next(timeline), false);
        let work = Work { at, internal, op };
        (at, self.post(Command::Work(work)))
    }

    #[track_caller]
    pub(super) fn run(&self, timeline: Id, op: Op<'_>) -> Point {
        let (at, outcome) = self.try_run(timeline, op);
        outcome.unwrap();
        at
    }

    pub(super) fn destroy(&self, id: Id) {
        self.ends.borrow_mut().remove(&id);
        self.post(Command::Destroy(id)).unwrap();
    }

    pub(super) fn timeline(&self, id: Id, engine: Engine, kind: TimelineKind) -> Id {
        let create = request::CreateTimeline {
            id,
            context: CONTEXT,
            device: DEVICE,
            engine,
            kind,
        };
        self.request(create).map(|_| id).unwrap()
    }

    pub(super) fn stream(&self) -> Id {
        self.timeline(self.id(), Engine::Compute, TimelineKind::Stream)
    }

    pub(super) fn queue(&self) -> Id {
        self.timeline(self.id(), Engine::Compute, TimelineKind::Queue)
    }

    pub(super) fn buffer(&self, len: u64) -> Span {
        self.buffer_in(Memory::Device, len)
    }

    pub(super) fn buffer_in(&self, kind: Memory, len: u64) -> Span {
        self.allocate(self.id(), kind, len)
    }

    pub(super) fn allocate(&self, allocation: Id, kind: Memory, len: u64) -> Span {
        let allocate = request::Allocate {
            id: allocation,
            context: CONTEXT,
            device: DEVICE,
            memory: kind,
            len,
        };
        self.request(allocate).unwrap();
        let offset = 0;
        Span {
            allocation,
            offset,
            len,
        }
    }

    pub(super) fn list(&self, steps: &[Step<'_>]) -> Id {
        let (id, mut accesses) = (self.id(), Vec::new());
        for step in steps {
            step.for_each_access(|access| accesses.push(access));
        }
        let create = request::CreateList {
            record_now: true,
            id,
            context: CONTEXT,
            device: DEVICE,
            engine: Engine::Compute,
            steps: steps.into(),
            accesses: accesses.into(),
        };
        self.request(create).map(|_| id).unwrap()
    }

    pub(super) fn wait(&self, point: Point) -> PendingReply {
        let fails_if_timeline_failed = true;
        self.start(request::Wait {
            point,
            fails_if_timeline_failed,
        })
    }

    pub(super) fn download(&self, stream: Id, from: Span) -> PendingReply {
        let (at, internal) = (self.next(stream), false);
        self.start(Request::Download(request::Download {
            at,
            internal,
            from,
            to: None,
        }))
    }

    /// Checks a download's length, and its bytes too if the driver executes commands.
    #[track_caller]
    pub(super) fn expect(&self, download: PendingReply, expected: &[u8]) {
        let bytes = download.get().unwrap();
        assert_eq!(bytes.len(), expected.len());
        assert!(!self.executes || bytes == expected, "the bytes are wrong");
    }
}

pub(super) fn fill(to: Span, pattern: &[u8]) -> Step<'_> {
    let pattern = pattern.into();
    Step::Fill { to, pattern }
}

pub(super) fn after(point: Point) -> Op<'static> {
    let inherit_failure = true;
    Op::Await {
        point,
        inherit_failure,
    }
}

pub(super) fn part(span: Span, offset: u64, len: u64) -> Span {
    Span {
        offset,
        len,
        ..span
    }
}
