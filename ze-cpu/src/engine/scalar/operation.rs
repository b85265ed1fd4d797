//! A scalar function, applied to many work items in one call.

use std::fmt;
use std::sync::Arc;

type Loop = dyn Fn(&mut [u64], [&[u64]; 3]) + Send + Sync;

/// A pure function of up to three scalars.
#[derive(Clone)]
pub struct Operation {
    apply: Arc<Loop>,
    kind: Kind,
}

/// What the check for uninitialised bits may assume about an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Identity,
    Bitwise,
    /// `==` or `!=` on integers.
    Equality,
    /// A comparison of integers, with their sign bit, or zero if they are unsigned.
    Ordering {
        sign: u64,
    },
    /// The sum or difference of two integers.
    Sum,
    /// The product of two integers.
    Product,
    /// `a * b + c` on integers, in a matrix product.
    MatrixTerm,
    /// Takes or gives the value of a float, so that each bit of the result depends on all others.
    Float,
    Other,
}

impl Operation {
    /// Makes an operation with a loop of its own, which the optimiser can vectorise.
    pub fn ternary(f: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static) -> Self {
        let apply: Arc<Loop> = Arc::new(move |results, [a, b, c]| {
            let count = results.len();
            let (a, b, c) = (&a[..count], &b[..count], &c[..count]);
            let mut lane = 0;
            // A plain loop is used because iterators are slow in builds with little optimisation.
            while lane < count {
                results[lane] = f(a[lane], b[lane], c[lane]);
                lane += 1;
            }
        });
        Self {
            apply,
            kind: Kind::Other,
        }
    }

    /// Marks an operation that only moves, selects or combines single bits, so that an
    /// uninitialised bit of an operand need not spoil the whole result.
    pub fn bitwise(self) -> Self {
        Self {
            kind: Kind::Bitwise,
            ..self
        }
    }

    /// Sets the kind, unless the operation has one already.
    pub fn of_kind(mut self, kind: Kind) -> Self {
        if self.kind == Kind::Other {
            self.kind = kind;
        }
        self
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn is_identity(&self) -> bool {
        self.kind == Kind::Identity
    }

    pub fn binary(f: impl Fn(u64, u64) -> u64 + Send + Sync + 'static) -> Self {
        Self::ternary(move |a, b, _| f(a, b))
    }

    pub fn unary(f: impl Fn(u64) -> u64 + Send + Sync + 'static) -> Self {
        Self::ternary(move |a, _, _| f(a))
    }

    /// Makes an operation that calls `f` through a pointer. Functions that are rarely used, or slow
    /// anyway, share one loop in this way, which keeps this crate quick to compile.
    pub fn with_shared_loop(f: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static) -> Self {
        Self::boxed(Box::new(f))
    }

    fn boxed(f: Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>) -> Self {
        Self::ternary(f)
    }

    pub fn identity() -> Self {
        Self {
            kind: Kind::Identity,
            ..Self::unary(|a| a)
        }
    }

    /// `table[a % table.len()]`, for a table whose length is a power of two.
    pub fn look_up(table: Vec<u64>) -> Self {
        Self::unary(move |a| table[a as usize & (table.len() - 1)])
    }

    /// `if a { b } else { c }`
    pub fn select() -> Self {
        Self::ternary(|a, b, c| if a != 0 { b } else { c }).bitwise()
    }

    /// Applies it to slices that are at least as long as `results`.
    #[inline]
    pub fn apply(&self, results: &mut [u64], operands: [&[u64]; 3]) {
        (self.apply)(results, operands);
    }

    pub fn evaluate(&self, a: u64, b: u64, c: u64) -> u64 {
        let mut result = [0];
        self.apply(&mut result, [&[a], &[b], &[c]]);
        result[0]
    }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Operation")
    }
}
