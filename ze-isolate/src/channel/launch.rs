//! A flat encoding of kernel launches (a header of fixed size, and then the arguments), for the fast
//! path.
//!
//! As an ordinary command, a launch is wrapped in several enums (`Command`, `Op` and `Step`), and
//! each of its numbers is encoded as a variable-length integer. Decoding that adds measurably to
//! the one or two microseconds that the driver takes for a launch.

use bytemuck::{cast, pod_read_unaligned};
use serde::{Deserialize, Serialize};
use ze_safe::__private::{Arguments, Id, Launch, Point, Shape};

/// The sequence number (two words), the timeline, the kernel, the global size or group count (three
/// words), and the group size (three words).
type Fields = [u32; 10];

/// The index of `Launch` among the variants of `ApplicationMessage`.
const VARIANT: u8 = 0;

/// A kernel launch, with its stream and sequence number.
#[derive(Debug, Serialize, Deserialize)]
pub struct FlatLaunch<'a> {
    #[serde(with = "serde_bytes")]
    fields: [u8; size_of::<Fields>()],
    #[serde(borrow)]
    arguments: Arguments<'a>,
}

impl<'a> FlatLaunch<'a> {
    #[inline(always)]
    pub fn new(at: Point, launch: &'a Launch<'_>) -> Self {
        // A real group size is never zero, so zero means that the caller gave only a global size.
        let ([x, y, z], [u, v, w]) = match launch.shape() {
            Shape::Global(global) => (global, [0; 3]),
            Shape::Groups { count, size } => (count, size),
        };
        let ([low, high], Id(timeline), Id(kernel)) = (cast(at.seq), at.timeline, launch.kernel());
        let fields: Fields = [low, high, timeline, kernel, x, y, z, u, v, w];
        Self {
            fields: cast(fields),
            arguments: launch.arguments().borrowed(),
        }
    }

    /// Decodes a message if it is a
    /// [`ApplicationMessage::Launch`](super::ApplicationMessage::Launch). This is written by hand,
    /// because the decoder that serde derives would copy the fields several times, and each copy
    /// would stall the CPU.
    #[inline(always)]
    #[allow(unsafe_code, reason = "rebuilds a launch that has been checked")]
    pub fn decode(message: &'a [u8]) -> Option<(Point, Launch<'a>)> {
        // Postcard writes the variant's index first, and then the length of `fields`.
        const PREFIX: [u8; 2] = [VARIANT, size_of::<Fields>() as u8];
        let message = message.strip_prefix(&PREFIX)?;
        let (fields, rest) = message.split_at_checked(size_of::<Fields>())?;
        let [low, high, timeline, kernel, x, y, z, u, v, w]: Fields = pod_read_unaligned(fields);
        let (arguments, []) = postcard::take_from_bytes(rest).ok()? else {
            return None;
        };
        let at = Point {
            timeline: Id(timeline),
            seq: cast([low, high]),
        };
        let shape = match u {
            0 => Shape::Global([x, y, z]),
            _ => Shape::Groups {
                count: [x, y, z],
                size: [u, v, w],
            },
        };
        // SAFETY: these are the parts of a `Launch` that the application made, and sent to its worker.
        Some((at, unsafe { Launch::new(Id(kernel), shape, arguments) }))
    }
}

#[cfg(test)]
mod tests {
    use ze_safe::__private::{Argument, ArgumentWriter};

    use super::*;
    use crate::channel::{ApplicationMessage, encode};

    #[test]
    #[allow(unsafe_code, reason = "makes a launch")]
    fn flat_launch_decodes_to_the_original() {
        let mut arguments = ArgumentWriter::default();
        let groups = Shape::Groups {
            count: [1, 2, 3],
            size: [4, 5, 6],
        };
        // The arguments grow until their length takes two bytes.
        for shape in [Shape::Global([7, 8, u32::MAX]), groups].repeat(5) {
            // SAFETY: the launch is never posted.
            let launch = unsafe { Launch::new(Id(9), shape, arguments.finish()) };
            let at = Point {
                timeline: Id(10),
                seq: 11 << 32 | 12,
            };
            let sent = encode(&ApplicationMessage::Launch(FlatLaunch::new(at, &launch)));
            let received = FlatLaunch::decode(&sent).unwrap();
            assert_eq!(encode(&received), encode(&(at, launch)));
            assert!((0..sent.len()).all(|len| FlatLaunch::decode(&sent[..len]).is_none()));
            arguments.push(Argument::Value(b"a value"));
        }
    }
}
