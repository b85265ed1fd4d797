//! A launch, as the ring carries it.
//!
//! The derived encoding would nest it five deep, and its numbers would each take a loop to read.
//! That shows beside the driver's microsecond or two, so this one order has a flat form too.

use bytemuck::{bytes_of, cast, pod_read_unaligned};
use serde::{Deserialize, Serialize};
use ze_safe::seam::{Arguments, Command, Id, Launch, Op, Point, Shape, Step, Work};

type Head = [u32; 10];

/// The user's launch of a kernel on a stream.
#[derive(Debug, Serialize, Deserialize)]
pub struct FlatLaunch<'a> {
    #[serde(with = "serde_bytes")]
    head: &'a [u8],
    #[serde(borrow)]
    arguments: Arguments<'a>,
}

impl<'a> FlatLaunch<'a> {
    /// Gives `send` the flat form of a command, if it has one.
    #[inline(always)]
    pub fn with<T>(command: &Command<'_>, send: impl FnOnce(FlatLaunch<'_>) -> T) -> Option<T> {
        let Command::Work(Work {
            at,
            housekeeping: false,
            op: Op::Step(Step::Launch(launch)),
        }) = command
        else {
            return None;
        };
        // No group is empty, so a size of zero stands for none.
        let ([x, y, z], [width, height, depth]) = match launch.shape {
            Shape::Global(global) => (global, [0; 3]),
            Shape::Groups { count, size } => (count, size),
        };
        let ([seq, more_seq], Id(timeline), Id(kernel)) =
            (cast(at.seq), at.timeline, launch.kernel);
        let head: Head = [
            seq, more_seq, timeline, kernel, x, y, z, width, height, depth,
        ];
        Some(send(FlatLaunch {
            head: bytes_of(&head),
            arguments: launch.arguments.borrowed(),
        }))
    }

    #[inline(always)]
    pub fn into_command(self) -> Command<'a> {
        let [
            seq,
            more_seq,
            timeline,
            kernel,
            x,
            y,
            z,
            width,
            height,
            depth,
        ]: Head = pod_read_unaligned(self.head);
        let launch = Launch {
            kernel: Id(kernel),
            shape: match width {
                0 => Shape::Global([x, y, z]),
                _ => Shape::Groups {
                    count: [x, y, z],
                    size: [width, height, depth],
                },
            },
            arguments: self.arguments,
        };
        Command::Work(Work {
            at: Point {
                timeline: Id(timeline),
                seq: cast([seq, more_seq]),
            },
            housekeeping: false,
            op: Op::Step(Step::Launch(launch)),
        })
    }
}

#[cfg(test)]
mod tests {
    use ze_safe::seam::{Argument, ArgumentWriter};

    use super::*;
    use crate::channel::{decode, encode};

    #[test]
    fn a_flat_launch_is_the_same_command() {
        let mut arguments = ArgumentWriter::default();
        arguments.push(Argument::Value(b"a value"));
        let groups = Shape::Groups {
            count: [1, 2, 3],
            size: [4, 5, 6],
        };
        for shape in [Shape::Global([7, 8, u32::MAX]), groups] {
            let launch = Launch {
                kernel: Id(9),
                shape,
                arguments: arguments.finish(),
            };
            let command = Command::Work(Work {
                at: Point {
                    timeline: Id(10),
                    seq: 11 << 32 | 12,
                },
                housekeeping: false,
                op: Op::Step(Step::Launch(launch)),
            });
            let sent = FlatLaunch::with(&command, |flat| encode(&flat)).unwrap();
            let received = decode::<FlatLaunch>(&sent).unwrap().into_command();
            assert_eq!(encode(&received), encode(&command));
        }
    }
}
