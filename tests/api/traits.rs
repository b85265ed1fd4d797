//! The traits that every handle implements, and the size of `Result`.

use std::fmt::Debug;

use ze_safe::*;

const fn shareable<T: Send + Sync + Debug>() {}
const fn handle<T: Clone + Send + Sync + Debug + 'static>() {}

const _: () = {
    handle::<(
        Runtime,
        RuntimeBuilder,
        Driver,
        Device,
        Context,
        Stream,
        Queue,
        CommandList,
        Event,
    )>();
    handle::<(
        Spirv,
        NativeBinary,
        ModuleBuilder,
        Module,
        Kernel,
        Grid,
        Error,
        CrashReport,
    )>();
    handle::<(
        Buffer<f32>,
        HostBuffer<f32>,
        SharedBuffer<f32>,
        PointerTable,
        Arg<'static>,
    )>();
    shareable::<(
        Profile,
        Profiler,
        Recorder,
        GrowableBuffer<f32>,
        Fence,
        EventPool,
        Promise,
        ReadGuard<'_, f32>,
        WriteGuard<'_, f32>,
        Region<'_, f32, 2>,
    )>();
};

#[test]
fn result_is_small_enough_for_the_launch_path() {
    assert!(size_of::<Result<()>>() <= 88);
}
