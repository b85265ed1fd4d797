//! Lists of weak references, which forget their dead entries as they grow.

use std::sync::Weak;

/// Appends `entry` to `list`. Dead entries are removed only when the list is full, so the average
/// cost of a call is constant.
pub(crate) fn push_weak<T: ?Sized>(list: &mut Vec<Weak<T>>, entry: Weak<T>) {
    if list.len() == list.capacity() {
        list.retain(|it| it.strong_count() > 0);
        list.reserve(list.len());
    }
    list.push(entry);
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn list_keeps_its_live_entries_and_few_dead_ones() {
        let (mut list, mut live) = (Vec::new(), Vec::new());
        for number in 0..10_000 {
            let entry = Arc::new(number);
            push_weak(&mut list, Arc::downgrade(&entry));
            live.extend((number % 100 == 0).then_some(entry));
        }
        assert!(list.iter().filter_map(Weak::upgrade).eq(live.clone()));
        assert!(list.len() <= 4 * live.len());
    }
}
