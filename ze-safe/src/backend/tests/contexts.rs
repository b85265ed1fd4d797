//! One context after another.

use super::rig::{CONTEXT, DEVICE, Rig, fill};
use crate::protocol::*;

#[test]
fn a_context_takes_the_shell_of_one_that_is_over_and_none_of_its_objects() {
    let rig = Rig::without(None);
    let (owners, device) = (&rig.native.owners, DEVICE);
    let create = |id| rig.ask(request::CreateContext { id, device }).unwrap();
    let mut old = vec![CONTEXT, rig.stream(), rig.buffer(4).memory];
    rig.destroy(CONTEXT);
    rig.expect_no_objects();

    let second = rig.id();
    create(second);
    assert_eq!(owners.contexts().count(), 1);
    old.retain(|&id| owners.get(id).is_some());
    assert_eq!(old, []);

    create(CONTEXT);
    assert_eq!(owners.contexts().count(), 2);
    rig.destroy(second);
    let (stream, buffer) = (rig.stream(), rig.buffer(4));
    rig.run(stream, Op::Step(fill(buffer, &[7])));
    rig.expect(rig.download(stream, buffer), &[7; 4]);
    rig.finish();
}
