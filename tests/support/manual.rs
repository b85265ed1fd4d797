//! Makes `cargo test` compile the Rust code in the README and the manual.

macro_rules! pages {
    ($($name:ident $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme "README.md",
    arc "docs/arc.md",
    architecture "docs/architecture.md",
    command "docs/command.md",
    cpu_device "docs/cpu-device.md",
    failures "docs/failures.md",
    isolation "docs/isolation.md",
    memory "docs/memory.md",
    migrating "docs/migrating.md",
    performance "docs/performance.md",
    profiling "docs/profiling.md",
    safety "docs/safety.md",
    stress "docs/stress.md",
}
