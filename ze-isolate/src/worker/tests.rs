//! Tests in which a worker sends well-formed records that hold invalid messages.

use serde::Serialize;
use ze_safe::__private::{Reply, make};
use ze_safe::{Cause, Error, Result};

use super::sender;
use crate::call;

/// The tag of the first request after the start.
const TAG: u64 = 1;

/// Bytes that are sent as they are.
struct Verbatim(Vec<u8>);

impl Serialize for Verbatim {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeTuple;
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0
            .iter()
            .try_for_each(|it| tuple.serialize_element(it))?;
        tuple.end()
    }
}

/// Returns the detail of a `Cause::Corrupt`, and panics on any other result.
fn corruption(result: Result<()>) -> String {
    match result
        .as_ref()
        .err()
        .and_then(Error::report)
        .map(|it| &it.cause)
    {
        Some(Cause::Corrupt { detail, .. }) => detail.clone(),
        _ => panic!("{result:?}"),
    }
}

#[test]
fn reply_to_no_request_is_corruption() {
    let result = call(|()| sender::reply(77, Ok(Reply::Wait(()))), ());
    assert!(corruption(result).contains("unknown request"));
}

#[test]
fn reply_of_the_wrong_kind_is_corruption() {
    let result = call(|()| sender::reply(TAG, Ok(Reply::Poll(true))), ());
    assert!(corruption(result).contains("doesn't fit"));
}

#[test]
fn nested_error_is_corruption() {
    let nest = |()| sender::reply(TAG, Err(make::restart_limit(1, make::worker_error("", ""))));
    assert!(corruption(call(nest, ())).contains("only the application"));
}

#[test]
fn random_messages_give_typed_errors() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..100 {
        // Start like a real reply, so that the decoder reads far into the random bytes.
        let mut bytes = vec![0, TAG as u8, random.u8(..2), random.u8(..8)];
        bytes.truncate(random.usize(..=4));
        let most = [1, 3, 255][random.usize(..3)];
        bytes.extend((0..random.usize(..200)).map(|_| random.u8(..=most)));
        let send = |bytes| {
            sender::send(&Verbatim(bytes));
            7u32
        };
        assert!(call(send, bytes.clone()).is_err(), "{bytes:?}");
    }
}

#[test]
#[cfg(feature = "cpu")]
#[allow(unsafe_code, reason = "a raw function runs in the driver's worker")]
fn oversized_message_is_corruption_unless_a_long_reply_is_expected() {
    let builder = crate::Builder::new().driver(ze_safe::DriverChoice::Cpu);
    let device = builder.spawn().unwrap().default_device().unwrap();
    let stream = device.context().unwrap().stream().unwrap();
    let flood = |_: &ze_safe::raw::RawCall<'_>| {
        sender::reply(77, Ok(Reply::Bytes(&vec![0; 80 << 20])));
        Ok(())
    };
    // SAFETY: the function uses nothing that it is given.
    unsafe { stream.run_raw(flood, &[], &[]) }.unwrap();
    assert!(corruption(stream.synchronize()).contains("oversized message"));
}
