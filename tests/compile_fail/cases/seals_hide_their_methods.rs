use ze_safe::memory::Memory;
use ze_safe::{AnyBuffer, Arguments};

fn peek<'a, M: Memory>(buffer: &dyn AnyBuffer, arguments: impl Arguments<'a>) {
    let _ = M::KIND;
    let _ = buffer.view();
    let _ = arguments.visit(|_| Ok(()));
}

fn main() {}
