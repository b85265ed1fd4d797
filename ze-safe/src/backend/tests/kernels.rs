//! Tests of the driver calls that launches make.

use bytemuck::{bytes_of, cast_slice};
use ze_sys::Function::*;

use super::fixture::{CONTEXT, DEVICE, Fixture, after, fill, on_new_and_old_driver};
use crate::protocol::*;
use crate::types::*;

fn saxpy(fixture: &Fixture) -> Id {
    let source = request::Source {
        spirv: include_bytes!("../../../../kernels/saxpy.spv"),
        constants: Vec::new(),
    };
    let compile = request::Compile {
        device: DEVICE,
        sources: vec![source],
        flags: "",
    };
    let binary = &fixture.request(Request::Compile(compile)).unwrap();
    let (module, id, name) = (fixture.id(), fixture.id(), "saxpy");
    let load = request::LoadModule {
        id: module,
        context: CONTEXT,
        device: DEVICE,
        prints: false,
        binary,
    };
    fixture.request(load).unwrap();
    fixture
        .request(request::CreateKernel { id, module, name })
        .unwrap();
    id
}

/// Adds `a` times `y` to `y`.
fn scale(fixture: &Fixture, stream: Id, kernel: Id, a: f32, y: Span, timer: Option<Id>) -> Point {
    let (mut arguments, n) = (ArgumentWriter::default(), y.len as u32 / 4);
    arguments.push(Argument::Value(bytes_of(&a)));
    for mode in [Mode::Read, Mode::Update] {
        arguments.push(Argument::Buffer(Access { span: y, mode }));
    }
    arguments.push(Argument::Value(bytes_of(&n)));
    // SAFETY: the arguments match our own `saxpy`, and the fixture keeps the kernel and `y` alive.
    let launch = unsafe { Launch::new(kernel, Shape::Global([n, 1, 1]), arguments.finish()) };
    match timer {
        Some(timer) => fixture.run(
            stream,
            Op::Timed {
                launch,
                extras: None,
                timer,
            },
        ),
        None => fixture.run(stream, Op::Step(Step::Launch(launch))),
    }
}

#[test]
fn a_repeated_launch_sets_nothing_again_and_needs_no_event() {
    on_new_and_old_driver(|fixture| {
        let (stream, kernel, y) = (fixture.stream(), saxpy(fixture), fixture.buffer(400));
        fixture.run(stream, Op::Step(fill(y, bytes_of(&1.0f32))));
        let setters = [
            zeKernelSetArgumentValue,
            zeKernelSetGroupSize,
            zeKernelSuggestGroupSize,
        ];
        scale(fixture, stream, kernel, 1.0, y, None);
        let first = setters.map(|function| fixture.calls(function));
        for _ in 0..9 {
            scale(fixture, stream, kernel, 1.0, y, None);
        }
        assert_eq!(setters.map(|function| fixture.calls(function)), first);
        fixture.expect_events(0);
        scale(fixture, stream, kernel, 2.0, y, None);
        assert_eq!(fixture.calls(zeKernelSetArgumentValue), first[0] + 1);
        fixture.expect(fixture.download(stream, y), cast_slice(&[3072.0f32; 100]));
    });
}

#[test]
fn a_new_buffer_is_bound_even_if_it_reuses_the_previous_address() {
    on_new_and_old_driver(|fixture| {
        let (stream, kernel) = (fixture.stream(), saxpy(fixture));
        for _ in 0..3 {
            let (y, before) = (fixture.buffer(4), fixture.calls(zeKernelSetArgumentValue));
            fixture.run(stream, Op::Step(fill(y, bytes_of(&1.0f32))));
            scale(fixture, stream, kernel, 1.0, y, None);
            assert!(fixture.calls(zeKernelSetArgumentValue) >= before + 2);
            fixture.expect(fixture.download(stream, y), bytes_of(&2.0f32));
            fixture.destroy(y.allocation);
        }
    });
}

#[test]
fn timers_are_used_again() {
    on_new_and_old_driver(|fixture| {
        let (stream, kernel, y) = (fixture.stream(), saxpy(fixture), fixture.buffer(4));
        fixture.run(stream, Op::Step(fill(y, bytes_of(&1.0f32))));
        for _ in 0..20 {
            let timer = fixture.id();
            let launched = scale(fixture, stream, kernel, 0.0, y, Some(timer));
            fixture.wait(launched).get().unwrap();
            // When nothing executes, Intel's driver waits for seconds for timestamps that are never
            // written.
            if fixture.executes {
                fixture.request(request::ReadTimer { timer }).unwrap();
            }
            fixture.destroy(timer);
        }
        assert!(fixture.calls(zeEventCreate) <= 4);
    });
}

#[test]
fn a_buffer_that_takes_a_freed_buffers_id_is_bound_again() {
    on_new_and_old_driver(|fixture| {
        let (stream, kernel, id) = (fixture.stream(), saxpy(fixture), fixture.id());
        for _ in 0..2 {
            let y = fixture.allocate(id, Memory::Device, 4);
            fixture.run(stream, Op::Step(fill(y, bytes_of(&1.0f32))));
            let before = fixture.calls(zeKernelSetArgumentValue);
            scale(fixture, stream, kernel, 2.0, y, None);
            assert!(fixture.calls(zeKernelSetArgumentValue) >= before + 2);
            fixture.expect(fixture.download(stream, y), bytes_of(&3.0f32));
            fixture.destroy(id);
        }
    });
}

#[test]
fn a_marker_that_flushes_no_cache_serves_only_a_wait_for_progress() {
    on_new_and_old_driver(|fixture| {
        let (stream, other, y) = (fixture.stream(), fixture.stream(), fixture.buffer(16));
        let kernel = saxpy(fixture);
        fixture.run(stream, Op::Step(fill(y, &[0])));
        fixture.post(Command::MarkerAtNextLaunch(stream)).unwrap();
        let point = scale(fixture, stream, kernel, 1.0, y, None);
        fixture.request(request::WaitForProgress { point }).unwrap();
        fixture.expect_events(1);
        fixture.run(other, after(point));
        // A monitor thread may already have seen the stream finish, and the wait then needs no event.
        fixture.expect_events(1 + usize::from(fixture.is_unmonitored));
    });
}
