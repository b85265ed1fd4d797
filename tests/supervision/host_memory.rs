//! The host memory that a worker shares with the application.

use std::fs;
use std::os::unix::fs::MetadataExt;

use ze_safe::Error;

use crate::support::*;

const FILE: &str = "memfd:ze-host-memory";

/// The number of the worker's mappings of the shared file, other than that of its header.
fn mappings(worker: Process) -> usize {
    worker.read("maps").matches(FILE).count() - 1
}

fn open_file(worker: Process) -> fs::File {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", worker.0)).unwrap();
    let mut paths = descriptors.map(|it| it.unwrap().path());
    let is_file = |link: std::path::PathBuf| link.to_string_lossy().contains(FILE);
    let path = paths.find(|it| fs::read_link(it).is_ok_and(is_file));
    fs::File::open(path.unwrap()).unwrap()
}

/// The bytes of memory that the shared file takes.
fn file_size(worker: Process) -> u64 {
    open_file(worker).metadata().unwrap().blocks() * 512
}

#[test]
fn many_host_buffers_take_no_descriptors_and_a_bounded_number_of_mappings() {
    let fixture = Fixture::new(cpu());
    let descriptors = fixture.worker().descriptors().len();
    let buffers = Vec::from_iter((0..ze_workspace::scaled(3000, 100_000)).map(|value| {
        let buffer = fixture.context.host_buffer::<usize>(1).unwrap();
        buffer.write_at(0, &[value]).unwrap();
        buffer
    }));
    assert!((1..=1024).contains(&mappings(fixture.worker())));
    assert_eq!(fixture.worker().descriptors().len(), descriptors);
    for (value, buffer) in buffers.iter().enumerate().step_by(97) {
        assert_eq!(fixture.stream.download(buffer).unwrap(), [value]);
    }
}

#[test]
fn trim_frees_the_pages_of_dropped_buffers_and_of_staging() {
    let fixture = Fixture::new(cpu());
    let host = fixture.context.host_buffer::<u8>(4 << 20).unwrap();
    // The first upload asks for a staging slot, and the second uses it.
    for _ in 0..2 {
        fixture.stream.write(&host, &vec![1; 4 << 20]).unwrap();
        fixture.stream.synchronize().unwrap();
    }
    assert!(file_size(fixture.worker()) >= 6 << 20);
    drop(host);
    fixture.context.trim().unwrap();
    fixture.stream.synchronize().unwrap();
    eventually(|| mappings(fixture.worker()) == 0);
    assert!(file_size(fixture.worker()) <= 2 << 20);
}

#[test]
fn driver_that_refuses_the_shared_pages_gets_copies() {
    let fixture = Fixture::new(faulty("zeMemAllocHost#1=unknown"));
    let host = fixture.context.host_buffer::<f32>(2).unwrap();
    assert_eq!(mappings(fixture.worker()), 0);
    host.write_at(0, &[1.0, 2.0]).unwrap();
    let arguments = (2f32, &host, &host, 2u32);
    fixture.stream.launch(&fixture.saxpy, 2, arguments).unwrap();
    assert_eq!(*host.read().unwrap(), [3.0, 6.0]);
}

#[test]
fn lent_pages_outlive_their_worker_and_the_next_one_shares_new_pages() {
    let fixture = Fixture::new(cpu());
    let host = fixture.context.host_buffer::<u32>(4).unwrap();
    let large = fixture.stream.upload(&vec![1u8; 1 << 20]).unwrap();
    // SAFETY: no kernel runs, and the test doesn't fork.
    unsafe { host.lend_pages() };
    host.write_at(0, &[1, 2, 3, 4]).unwrap();
    let guard = host.read().unwrap();
    fixture.worker().signal(libc::SIGKILL);
    crashed(fixture.work());
    fixture.runtime.recover().unwrap();

    let lost = host.read_at(0, &mut [0]);
    assert!(matches!(lost, Err(Error::ContentsLost { .. })), "{lost:?}");
    host.write_at(0, &[5; 4]).unwrap();
    assert_eq!(mappings(fixture.worker()), 1);
    assert_eq!(*guard, [1, 2, 3, 4]);
    assert_eq!(fixture.stream.download(&host).unwrap(), [5; 4]);
    fixture.stream.write(&large, &vec![2; 1 << 20]).unwrap();
    assert!(fixture.stream.download(&large).unwrap() == vec![2; 1 << 20]);
}

#[test]
fn recovery_frees_the_host_memory_of_the_dead_worker() -> ze_safe::Result<()> {
    let fixture = Fixture::new(cpu());
    let host = fixture.context.host_buffer::<u8>(8 << 20)?;
    fixture.stream.fill(&host, 1)?;
    fixture.stream.synchronize()?;
    let file = open_file(fixture.worker());
    let resident = || file.metadata().unwrap().blocks() * 512;
    assert!(resident() >= 8 << 20);

    fixture.worker().signal(libc::SIGKILL);
    eventually(|| fixture.runtime.health().is_err());
    fixture.runtime.recover()?;
    assert!(resident() < 1 << 20);
    Ok(())
}

#[test]
fn first_guard_on_a_new_buffer_does_not_wait_for_unrelated_work() -> ze_safe::Result<()> {
    let fixture = Fixture::new(faulty("kernel:saxpy=hang").env("ZE_CPU_QUIRKS", "shared_queue"));
    fixture.context.host_buffer::<u8>(8)?.write()?.fill(1);
    let data = fixture.stream.upload(&[0f32])?;
    (fixture.stream).launch(&fixture.saxpy, 1, (1f32, &data, &data, 1u32))?;
    let host = fixture.context.host_buffer::<u8>(8)?;
    assert_eq!(*host.read_timeout(TIMEOUT * 10)?, [0; 8]);
    fixture.worker().signal(libc::SIGKILL);
    Ok(())
}
