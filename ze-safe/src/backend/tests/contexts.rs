//! Tests of creating a context after another has been destroyed.

use super::fixture::{CONTEXT, DEVICE, Fixture, fill};
use crate::protocol::*;

#[test]
fn a_new_context_reuses_the_entry_of_a_destroyed_one_but_none_of_its_objects() {
    let fixture = Fixture::without(None);
    let (registry, device) = (&fixture.backend.registry, DEVICE);
    let create = |id| {
        fixture
            .request(request::CreateContext { id, device })
            .unwrap()
    };
    let mut old = vec![CONTEXT, fixture.stream(), fixture.buffer(4).allocation];
    fixture.destroy(CONTEXT);
    fixture.expect_no_objects();

    let second = fixture.id();
    create(second);
    assert_eq!(registry.contexts().count(), 1);
    old.retain(|&id| registry.get(id).is_some());
    assert_eq!(old, []);

    create(CONTEXT);
    assert_eq!(registry.contexts().count(), 2);
    fixture.destroy(second);
    let (stream, buffer) = (fixture.stream(), fixture.buffer(4));
    fixture.run(stream, Op::Step(fill(buffer, &[7])));
    fixture.expect(fixture.download(stream, buffer), &[7; 4]);
    fixture.finish();
}
