use std::sync::atomic::Ordering::Relaxed;

use serde_bytes::Bytes;

use super::*;
use crate::channel::{decode, encode};
use crate::os::futex;

fn ring() -> (Arc<SharedMemory>, Writer, Reader) {
    let (shared, _) = SharedMemory::create().unwrap();
    let writer = Writer::new(shared.clone(), Direction::ToWorker);
    let reader = Reader::new(shared.clone(), Direction::ToWorker);
    (shared, writer, reader)
}

/// Messages from one byte to more than the ring holds.
fn messages() -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..2000).map(move |_| {
        let most = [64, 64, 4096, 3 * MAX_RECORD_LEN][random.usize(..4)];
        let most = if random.u8(..) == 0 {
            2 * CAPACITY
        } else {
            most
        };
        vec![random.u8(..); random.usize(..most)]
    })
}

#[test]
fn messages_of_any_length_arrive_whole_and_in_order_between_ends_that_sleep() {
    let (_, mut writer, mut reader) = ring();
    let sender = std::thread::spawn(move || {
        for message in messages() {
            let message = Bytes::new(&message);
            let sent = writer.try_send(&message).unwrap();
            let mut rest = if sent { Vec::new() } else { encode(&message) };
            loop {
                rest.drain(..writer.send_some(&rest).unwrap());
                writer.wake_reader(futex::wake);
                if rest.is_empty() {
                    break;
                }
                futex::sleep_while_set(writer.parked_flag());
            }
        }
    });
    for expected in messages() {
        let mut message = Vec::new();
        loop {
            if let Some(record) = reader.peek().unwrap() {
                reader.copy(record, &mut message);
                reader.advance(record);
                if record.last {
                    break;
                }
            } else if reader.prepare_park() {
                reader.wake_writer(futex::wake);
                futex::sleep_while_set(reader.parked_flag());
            }
        }
        assert!(decode::<&[u8]>(&message).unwrap() == expected);
    }
    sender.join().unwrap();
}

#[test]
fn full_ring_wakes_its_writer_only_when_half_is_free() {
    let (_, mut writer, mut reader) = ring();
    while writer.send_some(&[7; 1016]).unwrap() > 0 {}
    let (mut freed, mut woken) = (0, false);
    while !woken {
        reader.advance(reader.peek().unwrap().unwrap());
        freed += 1024;
        reader.wake_writer(|_| woken = true);
    }
    assert_eq!(freed, CAPACITY / 2 - 1024);
}

#[test]
fn stray_header_is_refused() {
    let (shared, _, reader) = ring();
    let cursor = Cursor::new(shared, Direction::ToWorker);
    let (len, last) = (MAX_RECORD_LEN + 1, true);
    let too_long = Record { len, last }.to_word(0);
    let misplaced = Record { len: 8, last }.to_word(8);
    for word in [too_long, misplaced, u64::MAX, 2] {
        cursor.header(0).store(word, Relaxed);
        assert!(reader.peek().is_err(), "{word:#x}");
    }
}

#[test]
fn reader_that_claims_an_impossible_position_is_refused() {
    let (shared, mut writer, _) = ring();
    assert!(writer.try_send(&1u8).unwrap());
    for position in [3, 24, u64::MAX] {
        let control = shared.control(Direction::ToWorker);
        control.consumed.0.store(position, Relaxed);
        assert!(writer.reader_position_if_behind().is_err(), "{position}");
    }
}
