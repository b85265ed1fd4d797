//! What is larger than the rings.

use std::pin::pin;
use std::task::{self, Waker};

use crate::support::*;

#[test]
fn transfer_larger_than_a_small_dev_shm_uses_none_of_it() {
    let rig = Rig::new(cpu());
    let data = (0..=250u8).collect::<Vec<_>>().repeat(300_000);
    let buffer = rig.stream.upload(&data).unwrap();
    assert!(rig.stream.download(&buffer).unwrap() == data);
    let worker = rig.worker();
    let used = worker.read("maps") + &worker.descriptors().join("\n");
    assert!(used.contains("/memfd:ze-isolate") && !used.contains("/dev/shm"));
}

#[test]
fn message_of_many_rings_passes_both_ways() {
    let text = "0123456789".repeat(3_000_000);
    let echoed = ze_isolate::call(|text: String| text + "!", text.clone());
    assert!(echoed.unwrap() == text + "!");
}

#[test]
fn full_ring_holds_a_task_back_without_blocking_it_and_loses_nothing() {
    let rig = Rig::new(cpu());
    let (x, y) = (
        rig.stream.upload(&[1f32]).unwrap(),
        rig.stream.upload(&[0f32]).unwrap(),
    );
    rig.worker().signal(libc::SIGSTOP);
    let mut task = task::Context::from_waker(Waker::noop());
    let mut launches = 0.0;
    while pin!(rig.stream.ready()).poll(&mut task).is_ready() {
        rig.stream
            .launch(&rig.saxpy, 1, (1f32, &x, &y, 1u32))
            .unwrap();
        launches += 1.0;
        assert!(launches < 1e6, "the backlog has no bound");
    }
    rig.worker().signal(libc::SIGCONT);
    assert_eq!(rig.stream.download(&y).unwrap(), [launches]);
}
