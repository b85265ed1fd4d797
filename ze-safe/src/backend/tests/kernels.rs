//! Builds and launches.

use bytemuck::{bytes_of, cast_slice};
use ze_sys::Function::*;

use super::rig::{CONTEXT, DEVICE, Rig, fill, on_new_and_old};
use crate::protocol::*;
use crate::types::*;

fn saxpy(rig: &Rig) -> Id {
    let source = request::Source {
        spirv: include_bytes!("../../../../kernels/saxpy.spv"),
        constants: Vec::new(),
    };
    let compile = request::Compile {
        device: DEVICE,
        sources: vec![source],
        flags: "",
    };
    let binary = &rig.ask(Request::Compile(compile)).unwrap();
    let (module, id, name) = (rig.id(), rig.id(), "saxpy");
    let load = request::LoadModule {
        id: module,
        context: CONTEXT,
        device: DEVICE,
        binary,
    };
    rig.ask(load).unwrap();
    rig.ask(request::CreateKernel { id, module, name }).unwrap();
    id
}

/// Adds `a` times `y` to `y`.
fn scale(rig: &Rig, stream: Id, kernel: Id, a: f32, y: Span, timer: Option<Id>) -> Point {
    let (mut arguments, n) = (ArgumentWriter::default(), y.len as u32 / 4);
    arguments.push(Argument::Value(bytes_of(&a)));
    for mode in [Mode::Read, Mode::Update] {
        arguments.push(Argument::Buffer(Access { span: y, mode }));
    }
    arguments.push(Argument::Value(bytes_of(&n)));
    // SAFETY: the arguments are those of our own `saxpy`, and the rig keeps the kernel and `y` alive.
    let launch = unsafe { Launch::new(kernel, Shape::Global([n, 1, 1]), arguments.finish()) };
    match timer {
        Some(timer) => rig.run(stream, Op::Timed { launch, timer }),
        None => rig.run(stream, Op::Step(Step::Launch(launch))),
    }
}

#[test]
fn a_repeated_launch_sets_nothing_again_and_needs_no_event() {
    on_new_and_old(|rig| {
        let (stream, kernel, y) = (rig.stream(), saxpy(rig), rig.buffer(400));
        rig.run(stream, Op::Step(fill(y, bytes_of(&1.0f32))));
        let setters = [
            zeKernelSetArgumentValue,
            zeKernelSetGroupSize,
            zeKernelSuggestGroupSize,
        ];
        scale(rig, stream, kernel, 1.0, y, None);
        let first = setters.map(|function| rig.calls(function));
        for _ in 0..9 {
            scale(rig, stream, kernel, 1.0, y, None);
        }
        assert_eq!(setters.map(|function| rig.calls(function)), first);
        rig.expect_events(0);
        scale(rig, stream, kernel, 2.0, y, None);
        assert_eq!(rig.calls(zeKernelSetArgumentValue), first[0] + 1);
        rig.expect(rig.download(stream, y), cast_slice(&[3072.0f32; 100]));
    });
}

#[test]
fn a_new_buffer_is_bound_even_if_it_has_the_last_one_s_address() {
    on_new_and_old(|rig| {
        let (stream, kernel) = (rig.stream(), saxpy(rig));
        for _ in 0..3 {
            let (y, before) = (rig.buffer(4), rig.calls(zeKernelSetArgumentValue));
            rig.run(stream, Op::Step(fill(y, bytes_of(&1.0f32))));
            scale(rig, stream, kernel, 1.0, y, None);
            assert!(rig.calls(zeKernelSetArgumentValue) >= before + 2);
            rig.expect(rig.download(stream, y), bytes_of(&2.0f32));
            rig.destroy(y.memory);
        }
    });
}

#[test]
fn timers_are_used_again() {
    on_new_and_old(|rig| {
        let (stream, kernel, y) = (rig.stream(), saxpy(rig), rig.buffer(4));
        for _ in 0..20 {
            let timer = rig.id();
            let launched = scale(rig, stream, kernel, 0.0, y, Some(timer));
            rig.wait(launched).get().unwrap();
            // Intel's driver takes seconds to give up on timestamps that never come.
            if rig.executes {
                rig.ask(request::ReadTimer { timer }).unwrap();
            }
            rig.destroy(timer);
        }
        assert!(rig.calls(zeEventCreate) <= 4);
    });
}

#[test]
fn a_buffer_that_takes_a_freed_buffers_id_is_bound_again() {
    on_new_and_old(|rig| {
        let (stream, kernel, id) = (rig.stream(), saxpy(rig), rig.id());
        for _ in 0..2 {
            let y = rig.allocate(id, Memory::Device, 4);
            rig.run(stream, Op::Step(fill(y, bytes_of(&1.0f32))));
            let before = rig.calls(zeKernelSetArgumentValue);
            scale(rig, stream, kernel, 2.0, y, None);
            assert!(rig.calls(zeKernelSetArgumentValue) >= before + 2);
            rig.expect(rig.download(stream, y), bytes_of(&3.0f32));
            rig.destroy(id);
        }
    });
}
