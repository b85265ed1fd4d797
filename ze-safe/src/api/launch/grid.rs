//! Grids: the number of work items in a launch, and the size of its groups.

use crate::protocol::Shape;
use crate::types::info::{ComputeProperties, KernelProperties};
use crate::types::{Error, Result};

/// The work items of a launch, in one to three dimensions. A grid is exact, never rounded up.
///
/// A `usize`, or an array of them, converts to a grid of that many work items. Its groups have the
/// size that the kernel requires, if it requires one, and otherwise the size that the driver
/// suggests. The driver can only choose a group size that divides the grid, so a prime number of
/// work items runs slowly. In that case launch whole [groups](Self::groups), and have the kernel
/// check its index against the real count.
///
/// ```
/// # use ze_safe::Grid;
/// let n: usize = 1000;
/// assert_eq!(Grid::groups([n.div_ceil(64)], [64]), Grid::from(1024).with_group_size([64]));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "ze_group_count_t", alias = "LaunchConfig")]
#[must_use]
pub struct Grid {
    global: [usize; 3],
    group: Option<[usize; 3]>,
    /// It is `None` if it is zero in every dimension.
    offset: Option<[usize; 3]>,
}

impl Grid {
    /// Returns a grid of `count` groups of `size` work items, in each of one to three dimensions.
    #[inline]
    pub fn groups<const N: usize>(count: [usize; N], size: [usize; N]) -> Self {
        let (count, size) = (pad(count), pad(size));
        Self {
            global: [0, 1, 2].map(|axis| count[axis].saturating_mul(size[axis])),
            group: Some(size),
            offset: None,
        }
    }

    /// Returns the same grid with groups of `size`, which has to divide the grid in each dimension.
    #[doc(alias = "zeKernelSetGroupSize")]
    #[inline]
    pub fn with_group_size<const N: usize>(self, size: [usize; N]) -> Self {
        Self {
            group: Some(pad(size)),
            ..self
        }
    }

    /// Returns the same grid with a global offset: its first work item then has this global id.
    /// Group ids and the global size are unchanged. The offset plus the grid's size has to fit in
    /// 32 bits in each dimension.
    ///
    /// The offset applies only to the launches that are given this grid. It needs Level Zero 1.1.
    #[doc(alias = "zeKernelSetGlobalOffsetExp")]
    #[inline]
    pub fn with_offset<const N: usize>(self, offset: [usize; N]) -> Self {
        let offset = pad_with(offset, 0);
        Self {
            offset: (offset != [0; 3]).then_some(offset),
            ..self
        }
    }

    #[inline(always)]
    pub(crate) fn has_offset(&self) -> bool {
        self.offset.is_some()
    }

    /// Returns the offset, as the 32-bit values that the driver takes.
    pub(crate) fn checked_offset(self, kernel: &str) -> Result<[u32; 3]> {
        let offset = self.offset.unwrap_or_default();
        if (0..3).any(|axis| offset[axis].saturating_add(self.global[axis]) > u32::MAX as usize) {
            let problem = format!("with an offset of {offset:?}, their ids don't fit in 32 bits");
            let help = "pass the offset as an argument, or pass a slice of the buffer";
            return Err(self.error(kernel, problem, help));
        }
        Ok(offset.map(|n| n as u32))
    }

    /// Returns the grid as a single group, which is how an indirect launch is given its group size.
    pub(crate) fn as_one_group(self, kernel: &str) -> Result<Self> {
        if self.group.is_some_and(|size| size != self.global) {
            let problem = "an indirect launch takes its number of groups from a buffer".into();
            return Err(self.error(kernel, problem, "pass only the size of one group"));
        }
        Ok(self.with_group_size(self.global))
    }

    /// Returns the number of work items in each dimension, as the 32-bit values that the driver
    /// takes.
    #[inline(always)]
    pub(crate) fn global(self, kernel: &str) -> Result<[u32; 3]> {
        let [x, y, z] = self.global;
        match (x.try_into(), y.try_into(), z.try_into()) {
            (Ok(x), Ok(y), Ok(z)) => Ok([x, y, z]),
            _ => Err(Self::too_large([x, y, z], self.group, kernel)),
        }
    }

    /// Builds the error for [`global`](Self::global). It takes the grid's fields separately, so
    /// that the fast path can keep the grid in registers.
    #[cold]
    fn too_large(global: [usize; 3], group: Option<[usize; 3]>, kernel: &str) -> Error {
        Self {
            group,
            ..global.into()
        }
        .error(
            kernel,
            "the driver counts each dimension in 32 bits".into(),
            "use more dimensions, or several launches",
        )
    }

    /// Checks the grid against a kernel and its device. Returns `None` for an empty grid.
    #[inline(always)]
    pub(crate) fn shape(
        self,
        name: &str,
        kernel: &KernelProperties,
        device: &ComputeProperties,
    ) -> Result<Option<Shape>> {
        let global = self.global(name)?;
        if self.group.is_none() && kernel.required_group_size.is_none() {
            let is_empty = matches!(global, [0, ..] | [_, 0, _] | [.., 0]);
            return Ok((!is_empty).then_some(Shape::Global(global)));
        }
        let [x, y, z] = global;
        Self::shape_with_group_size([x, y, z], self.group, name, kernel, device)
    }

    /// The slow path of [`shape`](Self::shape), for a grid or a kernel that specifies a group size.
    fn shape_with_group_size(
        global: [u32; 3],
        group: Option<[usize; 3]>,
        name: &str,
        kernel: &KernelProperties,
        device: &ComputeProperties,
    ) -> Result<Option<Shape>> {
        let grid = Self {
            global: global.map(|n| n as usize),
            group,
            offset: None,
        };
        let required = kernel
            .required_group_size
            .map(|size| size.map(|n| n as usize));
        let size = group.or(required).unwrap_or([1; 3]);
        let reject = |problem, help| Err(grid.error(name, problem, help));
        if let Some(required) = required.filter(|&required| required != size) {
            return reject(
                format!("the kernel demands groups of {required:?}"),
                "leave the group size out",
            );
        }
        let total = size
            .iter()
            .fold(1, |total: usize, &n| total.saturating_mul(n));
        let limit = kernel.max_total_group_size.min(device.max_total_group_size) as usize;
        if total == 0
            || total > limit
            || (0..3).any(|axis| size[axis] > device.max_group_size[axis] as usize)
        {
            let problem = format!(
                "a group has from 1 to {limit} work items, and at most {:?} in each dimension",
                device.max_group_size
            );
            return reject(
                problem,
                "use `Kernel::suggest_group_size`, or leave the group size out",
            );
        }
        if global.contains(&0) {
            return Ok(None);
        }
        let size = size.map(|n| n as u32);
        if (0..3).any(|axis| !global[axis].is_multiple_of(size[axis])) {
            let help =
                "launch whole groups with `Grid::groups`, and have the kernel check its index";
            return reject(format!("groups of {size:?} don't divide the grid"), help);
        }
        let count = [0, 1, 2].map(|axis| global[axis] / size[axis]);
        if (0..3).any(|axis| count[axis] > device.max_group_count[axis]) {
            return reject(
                format!(
                    "the device takes at most {:?} groups",
                    device.max_group_count
                ),
                "use larger groups",
            );
        }
        Ok(Some(Shape::Groups { count, size }))
    }

    #[cold]
    fn error(self, kernel: &str, problem: String, help: &str) -> Error {
        let groups = self
            .group
            .map(|size| format!(" in groups of {size:?}"))
            .unwrap_or_default();
        Error::invalid(
            format!(
                "can't launch `{kernel}` on {:?} work items{groups}: {problem}",
                self.global
            ),
            help,
        )
    }
}

impl From<usize> for Grid {
    #[inline]
    fn from(work_items: usize) -> Self {
        [work_items].into()
    }
}

impl<const N: usize> From<[usize; N]> for Grid {
    #[inline]
    fn from(work_items: [usize; N]) -> Self {
        Self {
            global: pad(work_items),
            group: None,
            offset: None,
        }
    }
}

#[inline]
fn pad<const N: usize>(sizes: [usize; N]) -> [usize; 3] {
    pad_with(sizes, 1)
}

#[inline]
fn pad_with<const N: usize>(values: [usize; N], missing: usize) -> [usize; 3] {
    const { assert!(N >= 1 && N <= 3, "a grid has one to three dimensions") };
    [0, 1, 2].map(|axis| values.get(axis).copied().unwrap_or(missing))
}
