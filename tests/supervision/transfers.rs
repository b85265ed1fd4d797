//! Transfers, messages and backlogs that are larger than the ring buffers.

use std::pin::pin;
use std::task::{self, Waker};

use crate::support::*;

#[test]
fn transfer_larger_than_a_small_dev_shm_uses_none_of_it() {
    let fixture = Fixture::new(cpu());
    let data = (0..=250u8).collect::<Vec<_>>().repeat(300_000);
    let buffer = fixture.stream.upload(&data).unwrap();
    assert!(fixture.stream.download(&buffer).unwrap() == data);
    let worker = fixture.worker();
    let used = worker.read("maps") + &worker.descriptors().join("\n");
    assert!(used.contains("/memfd:ze-isolate") && !used.contains("/dev/shm"));
}

#[test]
fn message_many_times_larger_than_the_ring_passes_both_ways() {
    let text = "0123456789".repeat(3_000_000);
    let echoed = ze_isolate::call(|text: String| text + "!", text.clone());
    assert!(echoed.unwrap() == text + "!");
}

#[test]
fn full_ring_makes_a_future_pending_and_loses_no_launch() {
    let fixture = Fixture::new(cpu());
    let (x, y) = (
        fixture.stream.upload(&[1f32]).unwrap(),
        fixture.stream.upload(&[0f32]).unwrap(),
    );
    fixture.worker().signal(libc::SIGSTOP);
    let mut task = task::Context::from_waker(Waker::noop());
    let mut launches = 0.0;
    while pin!(fixture.stream.ready()).poll(&mut task).is_ready() {
        fixture
            .stream
            .launch(&fixture.saxpy, 1, (1f32, &x, &y, 1u32))
            .unwrap();
        launches += 1.0;
        assert!(launches < 1e6, "the backlog has no bound");
    }
    fixture.worker().signal(libc::SIGCONT);
    assert_eq!(fixture.stream.download(&y).unwrap(), [launches]);
}
