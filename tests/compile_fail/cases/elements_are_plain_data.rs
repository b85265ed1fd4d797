use ze_safe::{Buffer, Stream};

fn misuse(stream: &Stream, bytes: &Buffer<u8>) {
    let _ = stream.context().device_buffer::<bool>(8);
    let _ = stream.upload(&[&1u8]);
    let _ = bytes.cast::<char>();
}

fn main() {}
