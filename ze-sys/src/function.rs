//! Converts function identifiers to and from names and numbers.

use std::fmt;

use crate::Function;

impl Function {
    /// The C name, such as `"zeInit"`.
    pub const fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// The function with this C name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|it| it.name() == name)
    }

    /// The position in [`ALL`](Self::ALL). It may change between versions of this crate.
    pub const fn index(self) -> u16 {
        self as u16
    }

    /// The function at this position in [`ALL`](Self::ALL).
    pub fn from_index(index: u16) -> Option<Self> {
        Self::ALL.get(usize::from(index)).copied()
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
