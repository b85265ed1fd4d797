//! Divides a launch's work items into groups.

use crate::types::info::{ComputeProperties, KernelProperties};
use crate::types::{Error, Result};

/// The number of work groups in a launch, and the size of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Groups {
    pub(super) count: [u32; 3],
    pub(super) size: [u32; 3],
}

impl Groups {
    /// Divides `global` work items into groups of `size`. Returns `None` if there is a remainder.
    pub(super) fn dividing(global: [u32; 3], size: [u32; 3]) -> Option<Self> {
        let count = [0, 1, 2].map(|axis| global[axis].checked_div(size[axis]).unwrap_or(0));
        let exact = (0..3).all(|axis| count[axis] * size[axis] == global[axis]);
        exact.then_some(Self { count, size })
    }

    /// Fails if the groups exceed a limit of the kernel or of its device. Drivers check only some
    /// of these limits.
    #[inline]
    pub(super) fn check(
        self,
        name: &str,
        kernel: &KernelProperties,
        device: &ComputeProperties,
    ) -> Result<()> {
        let Self { count, size } = self;
        let within = |values: [u32; 3], limits: [u32; 3]| (0..3).all(|i| values[i] <= limits[i]);
        let items = size.into_iter().fold(1, u32::saturating_mul);
        let help = match kernel.required_group_size {
            Some(required) if required != size => {
                format!("the kernel requires groups of {required:?}")
            }
            _ if items > kernel.max_total_group_size || !within(size, device.max_group_size) => {
                format!(
                    "use groups of at most {} work items, and at most {:?}",
                    kernel.max_total_group_size, device.max_group_size
                )
            }
            _ if !within(count, device.max_group_count) => format!(
                "use at most {:?} groups, by choosing a grid that is a multiple of a larger group size",
                device.max_group_count
            ),
            _ if (0..3).any(|axis| count[axis].checked_mul(size[axis]).is_none()) => {
                "keep each dimension of the grid under 2^32 work items".to_owned()
            }
            _ => return Ok(()),
        };
        let problem = format!("kernel `{name}` can't run as {count:?} groups of {size:?}");
        Err(Error::invalid(problem, help))
    }
}

/// Reduces each dimension of the driver's suggested group size until it divides `global`.
pub(super) fn shrink_to_divide(suggested: [u32; 3], global: [u32; 3]) -> [u32; 3] {
    [0, 1, 2].map(|axis| {
        let mut smaller = (1..=suggested[axis].min(global[axis])).rev();
        smaller
            .find(|&it| global[axis].is_multiple_of(it))
            .unwrap_or(1)
    })
}

/// A direct-mapped cache from a kernel's recent global sizes to the groups chosen for them.
#[derive(Default)]
pub(super) struct GroupCache([([u32; 3], Groups); 16]);

impl GroupCache {
    #[inline]
    pub(super) fn get(&self, global: [u32; 3]) -> Option<Groups> {
        let (known, groups) = self.0[Self::index(global)];
        (known == global).then_some(groups)
    }

    pub(super) fn insert(&mut self, global: [u32; 3], groups: Groups) {
        self.0[Self::index(global)] = (global, groups);
    }

    #[inline]
    fn index(global: [u32; 3]) -> usize {
        let mix = |hash: u32, size: u32| (hash ^ size).wrapping_mul(0x9e37_79b9);
        (global.into_iter().fold(0, mix) >> 28) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grid_is_never_rounded() {
        assert_eq!(Groups::dividing([100, 1, 1], [64, 1, 1]), None);
        assert_eq!(shrink_to_divide([64, 0, 8], [100, 7, 4]), [50, 1, 4]);
        let groups = Groups::dividing([100, 7, 4], [50, 1, 4]);
        assert_eq!(groups.map(|it| it.count), Some([2, 7, 1]));
    }

    #[test]
    fn groups_beyond_a_limit_are_refused() {
        let kernel = KernelProperties {
            max_total_group_size: 256,
            ..Default::default()
        };
        let device = ComputeProperties {
            max_group_size: [1024, 1024, 64],
            max_group_count: [u32::MAX, 100, 100],
            ..Default::default()
        };
        let runs = |count, size| Groups { count, size }.check("k", &kernel, &device).is_ok();
        assert!(runs([9, 100, 1], [16, 16, 1]));
        assert!(!runs([1, 1, 1], [16, 17, 1]));
        assert!(!runs([1, 1, 1], [1, 1, 65]));
        assert!(!runs([1, 101, 1], [1, 1, 1]));
        assert!(!runs([1 << 24, 1, 1], [256, 1, 1]));
    }
}
