use ze_safe::{AnyBuffer, Arguments, memory, typed};

struct Mine;

impl memory::Memory for Mine {}
impl AnyBuffer for Mine {}
impl Arguments<'_> for Mine {}

impl typed::Pointer<f32> for Mine {
    fn to_arg(&self) -> ze_safe::Arg<'_> {
        ze_safe::Arg::null()
    }
}

fn main() {}
